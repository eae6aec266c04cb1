"""A picture in any form → the upright RGB pixels that the backbone sees."""

import io
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError, MissingExtraError
from pelm.extras import require
from pelm.inputs import pixels
from pelm.inputs.framing import Crop, Framing

Picture: TypeAlias = bytes | Image.Image | Array

# Named, because Pillow would also hand EPS to Ghostscript and take almost any bytes for some rare formats.
_FORMATS = (
    "JPEG",
    "PNG",
    "WEBP",
    "BMP",
    "TIFF",
    "GIF",
    "PPM",
    "AVIF",
    "JPEG2000",
    "QOI",
    "ICO",
    "PCX",
    "TGA",
)
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_ORIENTATION_TAG = 0x0112
_LARGE_PIXELS = 25_000_000
_pillow_settings = threading.Lock()
_one_large_picture = threading.Lock()


def looks_like_picture(start: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a common picture format."""
    return (
        start.startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*"))
        or (start[:4] == b"RIFF" and start[8:12] == b"WEBP")
        or (start[:2] == b"BM" and start[6:10] == b"\0\0\0\0")
        or (start[4:8] == b"ftyp" and start[8:12] in (*_HEIF_BRANDS, b"avif"))
    )


def load_picture(source: Picture, framing: Framing, crop: Crop | None = None, bgr: bool = False) -> Array:
    """(height, width, 3) uint8 RGB. An error's message is a clause, for the caller to put a name before."""
    with _opened(source, bgr) as image:
        return np.asarray(framing.pad(_Decoded(image, framing, crop, isinstance(source, bytes)).region(framing)))


def load_and_keep(source: Picture, framing: Framing, crop: Crop | None, bgr: bool) -> tuple[Array, Image.Image]:
    """`load_picture`'s pixels, and the picture to keep."""
    owned = isinstance(source, bytes)
    with _opened(source, bgr) as image:
        decoded = _Decoded(image, framing, crop, owned)
        pixels = np.asarray(framing.pad(decoded.region(framing)))
        keeping = framing.for_keeping(decoded.size, decoded.orientation, crop)
        if keeping.scale(decoded.size, decoded.orientation, crop) <= decoded.scale * 1.005:
            return pixels, decoded.region(keeping)
    # The decoder skipped to a size that is enough for the backbone, but not for keeping.
    with _opened(source, bgr) as image:
        return pixels, _Decoded(image, keeping, crop, owned).region(keeping)


@contextmanager
def _opened(source: Picture, bgr: bool) -> Iterator[Image.Image]:
    try:
        if isinstance(source, np.ndarray):
            yield pixels.from_array(source, bgr)
        elif isinstance(source, Image.Image):
            yield source
        else:
            with _open(source) as image:
                yield image
    except InputError:
        raise
    except MissingExtraError as error:
        raise InputError(str(error).rstrip(".")) from error
    except UnidentifiedImageError as error:
        cause = "it is not a picture in a format that pelm reads" if source else "the file is empty"
        raise InputError(f"{cause}; replace or remove it") from error
    except MemoryError as error:
        raise InputError("there is not enough memory to decode it; scale it down") from error
    except Exception as error:
        # Decoders report damage with every kind of exception.
        raise InputError(f"the picture is damaged or cut short ({error}); replace or remove it") from error


@cache
def _readable_formats() -> tuple[str, ...]:
    Image.init()
    # Damaged EXIF and the like are ignored on purpose, and pelm has its own limit on pixels.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _open(data: bytes) -> Image.Image:
    formats = _readable_formats()
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[:48]:
        require("pillow_heif", "heic", "reading HEIC").register_heif_opener()
        formats = ("HEIF",)
    with _pillow_settings:
        # Pillow's own limit, which has no argument, refuses a 200-megapixel phone photo.
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.MAX_PIXELS // 2
        try:
            image = Image.open(io.BytesIO(data), formats=formats)
            if image.format == "TIFF" and image.width * image.height > _LARGE_PIXELS:
                image.load()  # TIFF checks that limit again here.
            return image
        except Image.DecompressionBombError as error:
            raise InputError(pixels.TOO_LARGE) from error
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(_ORIENTATION_TAG)
    except Exception:
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


class _Decoded:
    """A picture, decoded at a size that is enough for one framing."""

    def __init__(self, image: Image.Image, framing: Framing, crop: Crop | None, owned: bool) -> None:
        pixels.check_size(*image.size)
        self._crop, self.size, self.scale = crop, image.size, 1.0
        draft = None
        if owned and image.format in ("JPEG", "MPO"):
            # The JPEG decoder can skip straight to a half, a quarter or an eighth of the size.
            scale = framing.scale(image.size, _orientation(image), crop)
            if scale < 1:
                draft = image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        with _one_large_picture if image.width * image.height > _LARGE_PIXELS else nullcontext():
            # Loading comes first: it stands a TIFF up by itself, and drops the tag.
            image.load()
            self.orientation, self._profile = _orientation(image), image.info.get("icc_profile")
            if image.mode not in ("RGB", "L", "CMYK") or image.has_transparency_data:
                image = pixels.to_rgb(image)
        self._image, self._extent = image, draft[1][2:] if draft else image.size
        if draft:
            self.scale = self._extent[0] / self.size[0]
        else:
            self.size = image.size

    def region(self, framing: Framing) -> Image.Image:
        image = framing.region(self._image, self._extent, self.orientation, self._crop)
        return pixels.to_rgb(pixels.to_srgb(image, self._profile))

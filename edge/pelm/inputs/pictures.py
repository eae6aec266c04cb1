"""A picture in any form → the upright RGB pixels that the backbone sees."""

import io
import math
import threading
import warnings
from contextlib import nullcontext
from functools import cache

import numpy as np
from PIL import Image, UnidentifiedImageError

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError, MissingExtraError
from pelm.extras import require
from pelm.inputs import pixels
from pelm.inputs.framing import Crop, Framing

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


def load_picture(
    source: bytes | Image.Image | Array, framing: Framing, crop: Crop | None = None, bgr: bool = False
) -> Array:
    """(height, width, 3) uint8 RGB. An error's message is a clause, for the caller to put a name before."""
    try:
        if isinstance(source, np.ndarray):
            return _frame(pixels.from_array(source, bgr), framing, crop, owned=False)
        if isinstance(source, Image.Image):
            return _frame(source, framing, crop, owned=False)
        with _open(source) as image:
            return _frame(image, framing, crop, owned=True)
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


def _frame(image: Image.Image, framing: Framing, crop: Crop | None, owned: bool) -> Array:
    pixels.check_size(*image.size)
    extent: tuple[float, float] = (0, 0)
    if owned and image.format in ("JPEG", "MPO"):
        # The JPEG decoder can skip straight to a half, a quarter or an eighth of the size.
        scale = framing.scale(image.size, _orientation(image), crop)
        wanted = math.ceil(image.width * scale), math.ceil(image.height * scale)
        if scale < 1 and (draft := image.draft(None, wanted)):
            extent = draft[1][2:]
    with _one_large_picture if image.width * image.height > _LARGE_PIXELS else nullcontext():
        # Loading comes first: it stands a TIFF up by itself, and drops the tag.
        image.load()
        orientation, profile = _orientation(image), image.info.get("icc_profile")
        if image.mode not in ("RGB", "L", "CMYK") or image.has_transparency_data:
            image = pixels.to_rgb(image)
        image = framing.region(image, extent if extent[0] else image.size, orientation, crop)
    return np.asarray(framing.pad(pixels.to_rgb(pixels.to_srgb(image, profile))))

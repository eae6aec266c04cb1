"""A picture in any form → the upright RGB pixels that the backbone sees."""

import io
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from pelm.arrays import Array
from pelm.errors import InputError, MissingExtraError
from pelm.extras import require
from pelm.inputs import pixels
from pelm.inputs.decoding import Decoded, decode_file, decode_image, has_16_bits, own_pixel_limit
from pelm.inputs.framing import Crop, Framing
from pelm.inputs.pixels import Levels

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


def looks_like_picture(start: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a common picture format."""
    return (
        start.startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*"))
        or (start[:4] == b"RIFF" and start[8:12] == b"WEBP")
        or (start[:2] == b"BM" and start[6:10] == b"\0\0\0\0")
        or (start[4:8] == b"ftyp" and start[8:12] in (*_HEIF_BRANDS, b"avif"))
    )


def load_picture(
    source: Picture, framing: Framing, crop: Crop | None = None, bgr: bool = False, levels: Levels | None = None
) -> Array:
    """(height, width, 3) uint8 RGB. An error's message is a clause, for the caller to put a name before."""
    with _decoding(source, framing, crop, bgr, levels) as decoded:
        return np.asarray(framing.pad(decoded.region(framing, crop)))


def load_and_keep(
    source: Picture, framing: Framing, crop: Crop | None, bgr: bool, levels: Levels | None
) -> tuple[Array, Image.Image]:
    """`load_picture`'s pixels, and the picture to keep."""
    with _decoding(source, framing, crop, bgr, levels) as decoded:
        seen = np.asarray(framing.pad(decoded.region(framing, crop)))
        keeping = framing.for_keeping(decoded.size, decoded.orientation, crop)
        if decoded.is_enough_for(keeping, crop):
            return seen, decoded.region(keeping, crop)
    # The decoder skipped to a size that is enough for the backbone, but not for keeping.
    with _decoding(source, keeping, crop, bgr, levels) as decoded:
        return seen, decoded.region(keeping, crop)


def is_deep(source: Picture) -> bool:
    """Whether it has more than 8 bits to a value."""
    if isinstance(source, np.ndarray):
        return pixels.is_deep_array(source)
    with _explained(source):
        return has_16_bits(source if isinstance(source, Image.Image) else _open(source))


@contextmanager
def _decoding(
    source: Picture, framing: Framing, crop: Crop | None, bgr: bool, levels: Levels | None
) -> Iterator[Decoded]:
    with _explained(source), ExitStack() as stack:
        if isinstance(source, bytes):
            image = stack.enter_context(_open(source))
            yield stack.enter_context(decode_file(image, source, framing, crop, levels))
        else:
            image = pixels.from_array(source, bgr, levels) if isinstance(source, np.ndarray) else source
            yield decode_image(image, levels)


@contextmanager
def _explained(source: Picture) -> Iterator[None]:
    try:
        yield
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
def _quieten_pillow() -> None:
    """Damaged EXIF and the like are ignored on purpose, and pelm has its own limit on pixels."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _formats_to_try(data: bytes) -> tuple[str, ...]:
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[:48]:
        require("pillow_heif", "heic", "reading HEIC").register_heif_opener()
        return ("HEIF",)
    if data.startswith(b"\x89PNG"):
        return ("PNG",)
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _open(data: bytes) -> Image.Image:
    _quieten_pillow()
    if data.startswith(b"\xff\xd8\xff"):
        # `Image.open` would load the plugins of other formats, which takes longer than decoding a photo.
        return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    formats = _formats_to_try(data)
    with own_pixel_limit():
        return Image.open(io.BytesIO(data), formats=formats)

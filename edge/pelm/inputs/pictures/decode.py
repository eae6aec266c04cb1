"""Decode a picture in any form into the upright RGB pixels that the backbone sees.

A large picture is never copied at full size, and is refused if there is no memory for it.
"""

import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError, MissingExtraError, require
from pelm.inputs.pictures import memory, pixels
from pelm.inputs.pictures.bands import Bands, Png, bands_of, shrink
from pelm.inputs.pictures.framing import Box, Crop, Framing, upright
from pelm.inputs.pictures.pixels import Levels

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
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_READ_AHEAD_BYTES = 16
_ORIENTATION_TAG = 0x0112
_BYTES_A_PIXEL = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2, "I;16L": 2}
"""What Pillow holds for each pixel of a mode. Every other mode takes four bytes."""
_DECODER_BYTES_A_PIXEL = {"WEBP": 13, "AVIF": 9, "HEIF": 9, "JPEG2000": 18, "TIFF": 5, "PPM": 4, "QOI": 8}
"""What a decoder holds beside Pillow's picture, as measured. The others work a few rows at a time."""
_CONVERTING_BYTES_A_PIXEL = 24
_WHOLE_PIXELS = 1_000_000
"""A picture of up to this many is decoded and converted to RGB in one piece."""
_PROBED_SIDE = 256
_pillow_settings = threading.Lock()


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """The pixels. If they come in `bands`, this has only their mode and the file's metadata."""
    size: tuple[int, int]
    """The size that the file states."""
    extent: tuple[float, float]
    """The size as decoded, which is smaller if a JPEG was decoded at a reduced scale."""
    orientation: int
    bands: Bands
    levels: Levels | None

    def is_enough_for(self, framing: Framing, crop: Crop | None) -> bool:
        # The framing's size is rounded, so it may ask for a hair more than there is.
        return self.extent == self.size or (
            framing.scale(self.size, self.orientation, crop) * self.size[0] <= self.extent[0] + 1
        )

    def region(self, framing: Framing, crop: Crop | None) -> Image.Image:
        """Return the scaled region as upright RGB, not yet padded."""
        size, box = framing.place(self.extent, self.orientation, crop)
        scaled = self._scaled(size, box, framing.reducing_gap, lambda band: pixels.to_rgb(band, self.levels))
        if self.image.mode in ("RGBA", "LA") and np.asarray(scaled).min() == 255 and self._alpha_is_padding():
            scaled = self._scaled(size, box, framing.reducing_gap, lambda band: band.convert("RGB"))
        return pixels.to_rgb(pixels.to_srgb(upright(scaled, self.orientation), self.image.info.get("icc_profile")))

    def _scaled(
        self, size: tuple[int, int], box: Box, gap: float, to_rgb: Callable[[Image.Image], Image.Image]
    ) -> Image.Image:
        image, full = self.image, (math.ceil(self.extent[0]), math.ceil(self.extent[1]))
        is_whole = image.size == full
        if is_whole and (pixels.is_plain(image) or _converts_whole(image)):
            image = image if pixels.is_plain(image) else to_rgb(image)
            return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=gap)
        return shrink(self.bands, full, size, box, gap, (lambda band: band) if pixels.is_plain(image) else to_rgb)

    def _alpha_is_padding(self) -> bool:
        """Whether it has colours but is transparent throughout, as screen grabbers and cameras leave it."""
        most = np.zeros(len(self.image.mode), np.uint8)
        for band in self.bands(_every_row(self.size)):
            most = np.maximum(most, np.asarray(band).max(axis=(0, 1)))
        return bool(most[:-1].any() and not most[-1])

    def check_not_flat(self) -> None:
        """Refuse a 16-bit picture that uses too little of its range. Only the opaque parts are judged."""
        if self.image.has_transparency_data and self.image.mode not in ("RGBA", "LA"):
            return
        step = max(self.size) // _PROBED_SIDE + 1
        values = np.concatenate([np.asarray(band)[::step, ::step].copy() for band in self.bands(_every_row(self.size))])
        if self.image.mode in ("RGBA", "LA"):
            if np.ptp(values[..., -1]) > 127:
                return
            values = values[..., :-1]
        if values.dtype == np.uint8:
            pixels.check_not_flat(values, 255)
        elif self.image.mode == "I" and self.image.format not in ("PNG", "PPM") and values.max() < 256:
            return
        elif np.ptp(values) or 0 < values.max() < 4096:
            pixels.check_not_flat(values, 65535)


def load_picture(
    source: Picture, framing: Framing, crop: Crop | None = None, bgr: bool = False, levels: Levels | None = None
) -> Array:
    """Return (height, width, 3) uint8 RGB. An error's message is a clause, for the caller to put a name before."""
    with _decoding(source, framing, crop, bgr, levels) as decoded:
        return np.asarray(framing.pad(decoded.region(framing, crop)))


def load_crops(source: Picture, framing: Framing, crops: list[Crop], bgr: bool, levels: Levels | None) -> list[Array]:
    """Return `load_picture`'s pixels for each of several crops, from one decoding."""
    smallest = 0.0, 0.0, min(crop[2] for crop in crops), min(crop[3] for crop in crops)
    with _decoding(source, framing, smallest, bgr, levels) as decoded:
        return [np.asarray(framing.pad(decoded.region(framing, crop))) for crop in crops]


def load_and_keep(
    source: Picture, framing: Framing, crop: Crop | None, bgr: bool, levels: Levels | None
) -> tuple[Array, Image.Image]:
    """Return `load_picture`'s pixels, and the picture to keep."""
    with _decoding(source, framing, crop, bgr, levels) as decoded:
        seen = np.asarray(framing.pad(decoded.region(framing, crop)))
        keeping = framing.for_keeping(decoded.size, decoded.orientation, crop)
        if decoded.is_enough_for(keeping, crop):
            return seen, decoded.region(keeping, crop)
    # The decoder skipped to a size that is enough for the backbone, but not for keeping.
    with _decoding(source, keeping, crop, bgr, levels) as decoded:
        return seen, decoded.region(keeping, crop)


def upright_size(source: Picture) -> tuple[int, int]:
    """Return the width and height of a picture as it is shown."""
    with _decoding(source, Framing(1, 1, "crop"), None, False, None) as decoded:
        return decoded.size[::-1] if decoded.orientation >= 5 else decoded.size


def stored_shape(source: Picture) -> tuple[tuple[int, int], int]:
    """Return the size that a picture's file states, and its EXIF orientation."""
    assert isinstance(source, bytes)
    with _explained(source), open_picture(source) as image:
        return image.size, _orientation(image)


def is_deep(source: Picture) -> bool:
    """Whether it has more than 8 bits to a value."""
    if isinstance(source, np.ndarray):
        return pixels.is_deep_array(source)
    with _explained(source):
        return has_16_bits(source if isinstance(source, Image.Image) else open_picture(source))


@contextmanager
def _decoding(
    source: Picture, framing: Framing, crop: Crop | None, bgr: bool, levels: Levels | None
) -> Iterator[Decoded]:
    with _explained(source), ExitStack() as stack:
        if isinstance(source, bytes):
            image = stack.enter_context(open_picture(source))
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
    if data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS and b"avif" not in data[:48]:
        require("pillow_heif", "heic", "reading HEIC").register_heif_opener()
        return ("HEIF",)
    if data.startswith(b"\x89PNG"):
        return ("PNG",)
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def open_picture(data: bytes) -> Image.Image:
    _quieten_pillow()
    if data.startswith(b"\xff\xd8\xff"):
        # `Image.open` would load the plugins of other formats, which takes longer than decoding a photo.
        return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    formats = _formats_to_try(data)
    with own_pixel_limit():
        return Image.open(io.BytesIO(data), formats=formats)


def has_16_bits(image: Image.Image) -> bool:
    """Whether it has 16 bits a value. Pillow opens such colour as plain RGB, and only its decoding plan tells."""
    plan: list[Any] = getattr(image, "tile", None) or []
    is_colour = any(re.search(r";16[BLN]|', 65535", str(tile[3])) for tile in plan[:1])
    return is_colour or image.mode == "I" or image.mode.startswith("I;")


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Apply pelm's limit on pixels, since Pillow's refuses a 200-megapixel photo. Pillow raises at twice its own."""
    with _pillow_settings:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.MAX_PIXELS // 2
        try:
            yield
        except Image.DecompressionBombError as error:
            raise InputError(pixels.TOO_LARGE) from error
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def decode_image(image: Image.Image, levels: Levels | None) -> Decoded:
    pixels.check_size(*image.size)
    is_deep = has_16_bits(image)
    # Loading comes first: it stands a TIFF up by itself, and drops the tag.
    image.load()
    return _checked(Decoded(image, image.size, image.size, _orientation(image), bands_of(image), levels), is_deep)


@contextmanager
def decode_file(
    image: Image.Image, data: bytes, framing: Framing, crop: Crop | None, levels: Levels | None
) -> Iterator[Decoded]:
    """Decode `image`, which is `data` opened but not yet loaded."""
    pixels.check_size(*image.size)
    area, is_deep = image.width * image.height, has_16_bits(image)
    if image.format == "JPEG":
        yield from _decode_jpeg(image, data, framing, crop)
        return
    if is_deep and levels is not None and image.mode in ("RGB", "RGBA", "LA"):
        with memory.claimed(area * 2 * _CONVERTING_BYTES_A_PIXEL):
            yield decode_image(pixels.deep_colour(data, levels), None)
        return
    needed = area * (_BYTES_A_PIXEL.get(image.mode, 4) + _DECODER_BYTES_A_PIXEL.get(image.format or "", 0))
    if image.format == "PNG" and area > _WHOLE_PIXELS and (png := Png(data)).comes_in_rows:
        yield _checked(Decoded(png.stub, png.size, png.size, _orientation(png.stub), png.bands, levels), is_deep)
        return
    with memory.claimed(needed + (area * _CONVERTING_BYTES_A_PIXEL if image.mode in ("I", "F") else 0)):
        if image.format == "TIFF" and needed > memory.SMALL_BYTES:
            # TIFF checks Pillow's limit again when it loads.
            with own_pixel_limit():
                image.load()
        image.load()
        yield _checked(Decoded(image, image.size, image.size, _orientation(image), bands_of(image), levels), is_deep)


def _decode_jpeg(image: Any, data: bytes, framing: Framing, crop: Crop | None) -> Iterator[Decoded]:
    size, orientation, held = image.size, _orientation(image), 0
    if image.info.get("progressive"):
        # The decoder holds all its coefficients, at two bytes each, whatever size it is decoded to.
        blocks = [across * down for _, across, down, _ in image.layer]
        held = 2 * size[0] * size[1] * sum(blocks) // max(blocks)
    # The decoder can skip straight to a half, a quarter or an eighth of the size.
    scale = framing.scale(size, orientation, crop)
    draft = image.draft(None, (math.ceil(size[0] * scale), math.ceil(size[1] * scale))) if scale < 1 else None
    with memory.claimed(held + image.width * image.height * (3 + _BYTES_A_PIXEL.get(image.mode, 4))):
        decoded = _jpeg_pixels(image, data)
        yield Decoded(decoded, size, draft[1][2:] if draft else size, orientation, bands_of(decoded), None)


def _jpeg_pixels(image: Image.Image, data: bytes) -> Image.Image:
    """Decode at the size of `image`. Pillow hides libjpeg's warnings, so it would take damaged data for a picture."""
    space, raw_mode = {"L": ("GRAY", "L"), "CMYK": ("CMYK", "CMYK;I")}.get(image.mode, ("RGB", "RGB"))
    try:
        values = simplejpeg.decode_jpeg(data, space, min_width=image.width, min_height=image.height)
    except ValueError as error:
        # Webcams pad a frame with zeros before its end marker. It is whole if the decoder took none for picture.
        spare = int(match[1]) if (match := re.search(r"(\d+) extraneous bytes", str(error))) else 0
        if spare and spare <= len(data) - 2 - len(data[:-2].rstrip(b"\0")) <= spare + _READ_AHEAD_BYTES:
            return _jpeg_pixels(image, data[: -2 - spare] + data[-2:])
        if re.search("corrupt|premature", str(error), re.IGNORECASE):
            raise
        # The other complaints are of odd headers, which some phones write and Pillow reads rightly.
        image.load()
        return image
    decoded = Image.frombuffer(image.mode, values.shape[1::-1], values, "raw", raw_mode, 0, 1)
    decoded.info = image.info
    return decoded


def _checked(decoded: Decoded, is_deep: bool) -> Decoded:
    if not is_deep:
        return replace(decoded, levels=None)
    if decoded.levels is None:
        decoded.check_not_flat()
    return decoded


def _converts_whole(image: Image.Image) -> bool:
    """32-bit grey is scaled by the range of all its values, so it cannot be converted in bands."""
    return image.width * image.height <= _WHOLE_PIXELS or image.mode in ("I", "F")


def _every_row(size: tuple[int, int]) -> list[int]:
    return [*range(0, size[1], max(_WHOLE_PIXELS // size[0], 1)), size[1]]


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(_ORIENTATION_TAG)
    except Exception:
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1

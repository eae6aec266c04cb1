"""Pictures as they travel: what a device accepts, and how a host makes one small."""

import io
from contextlib import suppress

from PIL import Image, JpegImagePlugin, PngImagePlugin

from pelm.arrays import Array
from pelm.inputs.pictures.decode import open_picture
from pelm.inputs.pictures.framing import Framing

MAX_PIXELS = 1920 * 1088
MAX_UPLOAD_PIXELS = 64 * 2**20
_MAX_SIDE = 4096
_BYTES_A_PIXEL = 0.45
_LEAST_BUDGET_BYTES = 4096
_QUALITIES = (92, 88, 84, 78, 70, 60, 50, 40, 30, 20)


def budget_bytes(framing: Framing) -> int:
    """The most bytes that a picture takes on the line: 22,579 at 224 × 224."""
    return max(int(framing.width * framing.height * _BYTES_A_PIXEL), _LEAST_BUDGET_BYTES)


def max_pixels(framing: Framing) -> int:
    return max(MAX_PIXELS, framing.width * framing.height)


def to_jpeg(pixels: Array) -> bytes:
    """Encode (height, width, 3) uint8 RGB at the best quality that fits the budget."""
    image = Image.fromarray(pixels)
    for quality in _QUALITIES:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality, optimize=True)
        if file.tell() <= budget_bytes(Framing(*image.size)):
            break
    return file.getvalue()


def to_png(pixels: Array) -> bytes:
    """Encode (height, width, 3) uint8 RGB without loss, for a network."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def upload_objection(data: bytes) -> str | None:
    """Say why the HTTP API will not decode this. It takes a phone's photos, in any format that pelm reads."""
    # What cannot be opened is refused when it is decoded, with the cause.
    with suppress(Exception), open_picture(data) as picture:
        if picture.width * picture.height > MAX_UPLOAD_PIXELS:
            return f"at {picture.width} × {picture.height} it is too large for the device; scale it down"
    return None


def objection(data: bytes, framing: Framing) -> str | None:
    """Say why a device will not decode this, if it will not. A few hundred bytes can describe gigabytes of pixels."""
    is_png = data.startswith(b"\x89PNG")
    # Each compressed note may unpack to a megabyte, and each scan of a JPEG is a pass over all of it.
    if sum(map(data.count, (b"zTXt", b"iTXt", b"iCCP"))) > 4 if is_png else data.count(b"\xff\xda") > 64:
        return "it has too many notes or scans; save it again without them"
    size = None
    # Decoders report damage with every kind of exception.
    with suppress(Exception):
        size = (PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile)(io.BytesIO(data)).size
    if size is None:
        return "it is not a sound JPEG or PNG, which are all that the line takes; convert it"
    if size[0] * size[1] > max_pixels(framing) or max(size) > _MAX_SIDE:
        return (
            f"at {size[0]} × {size[1]} it is too large for the device; scale it to {framing.width} × {framing.height}"
        )
    return None

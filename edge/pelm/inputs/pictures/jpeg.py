"""What Pillow does not say about a JPEG: the memory that it needs, and whether half of it is missing."""

import io
from typing import Any

from PIL import Image, JpegImagePlugin

_END = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_GREY = 128
_READ_AHEAD = bytes(16)
"""The decoder reads a few bytes past those that it needs."""
_LEAST_ZEROS = 64


def coefficient_bytes(image: Any) -> int:
    """Return the memory for a progressive JPEG's coefficients: two bytes a value, whatever size it is decoded to."""
    if not image.info.get("progressive"):
        return 0
    across, down = [layer[1] for layer in image.layer], [layer[2] for layer in image.layer]
    values_a_pixel = sum(h * v for h, v in zip(across, down, strict=True)) / (max(across) * max(down))
    return int(2 * values_a_pixel * image.width * image.height)


def check_whole(image: Image.Image, data: bytes) -> None:
    """`image` is `data`, loaded. Raises OSError if the picture's data ends early.

    The decoder paints the rest grey when it meets the end marker too soon, and takes zeros for picture. Either way
    it only warns, which Pillow hides. But with neither marker nor zeros to stop at, it runs out, and that is an error.
    """
    if data.endswith(bytes(_LEAST_ZEROS)) and not data.rstrip(b"\0").endswith(_END):
        _decode_without_end(data.rstrip(b"\0"), image)
    elif data.endswith(bytes(_LEAST_ZEROS) + _END) and not _needs_its_zeros(data.removesuffix(_END), image):
        _decode_without_end(data.removesuffix(_END).rstrip(b"\0"), image)
    elif _ends_grey(image):
        _decode_without_end(data.rstrip(b"\0").removesuffix(_END), image)


def _ends_grey(image: Image.Image) -> bool:
    corner = image.crop((image.width - 1, image.height - 1, image.width, image.height))
    return all(abs(value - _GREY) <= 1 for value in corner.tobytes())


def _needs_its_zeros(unended: bytes, image: Image.Image) -> bool:
    """With tables made for it, a plain area is coded as zeros, and then the decoder uses every one."""
    try:
        _decode_without_end(unended[: -_LEAST_ZEROS // 2], image)
    except OSError:
        _decode_without_end(unended, image)
        return True
    return bool(image.info.get("progressive"))


def _decode_without_end(unended: bytes, image: Image.Image) -> None:
    if image.info.get("progressive"):
        # It cannot be decoded without its end. Its first scan covers the whole picture, so a second must follow.
        if unended.rpartition(b"\xff\xc2")[2].count(_START_OF_SCAN) == 1:
            raise OSError("it ends in its first scan")
        return
    if unended.rpartition(b"\xff\xc0")[2].count(_START_OF_SCAN) > 1:
        # The same goes for the rare kind that has a scan for each colour.
        return
    with JpegImagePlugin.JpegImageFile(io.BytesIO(unended + _READ_AHEAD)) as again:
        again.draft(None, (1, 1))
        try:
            again.load()
        except OSError as error:
            raise OSError("its lower part is missing") from error

"""Decides which part of a picture the backbone sees, and at what size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from pelm.errors import Argument, InputError

FITS = ("whole", "crop", "pad")
PADDING = (128, 128, 128)
Crop = tuple[float, float, float, float]
"""X, Y, W and H of a region, as fractions of the upright picture."""
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_T = Image.Transpose
# EXIF orientation → the turn that stands the picture up.
_UPRIGHT = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}
_MOST_ELONGATED = 4
KEPT_SIDE = 256
_KEPT_LONGEST_SIDE = 4096


def parse_crop(crop: str | Sequence[float] | None) -> Crop | None:
    if crop is None:
        return None
    try:
        x, y, w, h = (float(part) for part in (crop.split(",") if isinstance(crop, str) else crop))
        if x >= 0 and y >= 0 and w > 0 and h > 0 and x + w <= 1 + 1e-9 and y + h <= 1 + 1e-9:
            return x, y, w, h
    except (TypeError, ValueError):
        pass
    raise InputError(
        Argument("crop"),
        f" takes X,Y,W,H as fractions that lie inside the picture, like 0.25,0.25,0.5,0.5, not {crop!r}.",
    )


@dataclass(frozen=True)
class Framing:
    width: int
    height: int
    fit: str = "crop"
    """`whole` scales all of the region to `size_for` it. `crop` keeps its centre, and `pad` puts all of it on grey."""
    step: int = 32
    """For `whole`, the sides are multiples of this. With 0 they are always `width` and `height`."""

    @property
    def reducing_gap(self) -> float:
        """Pillow first averages blocks of pixels, down to this many times the wanted size.

        Less is quicker, and as accurate. The other fits keep the value that their stores were taught with.
        """
        return 1.4 if self.fit == "whole" else 3.0

    def size_for(self, width: float, height: float) -> tuple[int, int]:
        """Return the width and height at which the backbone sees an upright region of this size.

        For `whole` that is the nearest shape with no more than the framing's area: at 224 × 224, a 16:9 frame becomes
        288 × 160. Such a shape maps to itself, so a picture that a host has framed is not scaled again by the device.
        """
        if self.fit != "whole" or not self.step:
            return self.width, self.height
        cells = max(self.width * self.height // self.step**2, 1)
        elongation = max(width / height, height / width)
        shorter_sides = range(math.ceil(math.sqrt(cells / _MOST_ELONGATED)), math.isqrt(cells) + 1)
        shorter = min(shorter_sides, key=lambda side: abs(math.log(cells // side / side / elongation)))
        sides = cells // shorter * self.step, shorter * self.step
        return sides if width >= height else sides[::-1]

    def scale(self, size: tuple[int, int], orientation: int, crop: Crop | None) -> float:
        """Return the output pixels for each pixel of a stored picture of this size."""
        width, height = size[::-1] if orientation >= 5 else size
        _, _, w, h = crop or (0, 0, 1, 1)
        seen = self.size_for(w * width, h * height)
        ratios = seen[0] / (w * width), seen[1] / (h * height)
        return min(ratios) if self.fit == "pad" else max(ratios)

    def for_keeping(self, size: tuple[int, int], orientation: int, crop: Crop | None) -> "Framing":
        """Return the framing of a kept picture: all of the region in its own shape, and never enlarged."""
        width, height = size[::-1] if orientation >= 5 else size
        _, _, w, h = crop or (0, 0, 1, 1)
        shorter, longer = sorted((w * width, h * height))
        scale = min(1, max(KEPT_SIDE, self.width, self.height) / shorter, _KEPT_LONGEST_SIDE / longer)
        return Framing(max(1, round(w * width * scale)), max(1, round(h * height * scale)), "crop")

    def place(self, extent: tuple[float, float], orientation: int, crop: Crop | None) -> tuple[tuple[int, int], Box]:
        """Return the size to scale to, and the box to scale, for a stored picture that fills `extent`.

        Both are in the stored orientation. Turning comes last, so that a large photo is never copied at full size.
        """
        turned = orientation >= 5
        width, height = extent[::-1] if turned else extent
        x, y, w, h = crop or (0, 0, 1, 1)
        ratios = self.width / (w * width), self.height / (h * height)
        if self.fit == "whole":
            size = self.size_for(w * width, h * height)
        elif self.fit == "crop":
            size = self.width, self.height
            seen_w, seen_h = w * ratios[0] / max(ratios), h * ratios[1] / max(ratios)
            x, y, w, h = x + (w - seen_w) / 2, y + (h - seen_h) / 2, seen_w, seen_h
        else:
            size = max(1, round(w * width * min(ratios))), max(1, round(h * height * min(ratios)))
        if turned:
            x, y, w, h, size = y, x, h, w, (size[1], size[0])
        if orientation in (2, 3, 7, 8):
            x = 1 - x - w
        if orientation in (3, 4, 6, 7):
            y = 1 - y - h
        box = (
            max(x, 0) * extent[0],
            max(y, 0) * extent[1],
            min(x + w, 1) * extent[0],
            min(y + h, 1) * extent[1],
        )
        return size, box

    def pad(self, image: Image.Image) -> Image.Image:
        if self.fit != "pad" or image.size == (self.width, self.height):
            return image
        canvas = Image.new("RGB", (self.width, self.height), PADDING)
        canvas.paste(image, ((self.width - image.width) // 2, (self.height - image.height) // 2))
        return canvas


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image

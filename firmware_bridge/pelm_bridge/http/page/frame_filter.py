"""Which frames of a held button are worth learning. Blurred ones mislead, and repeats only tilt a class."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from pelm.arrays import Array

FrameVerdict: TypeAlias = Literal["kept", "blurred", "repeat"]

_EDGE_SIDE = 112
_EDGE_SPAN = 6
"""Pixels, of `_EDGE_SIDE`, over which an edge's whole height is taken."""
_STRONGEST_PERCENTILE = 99.5
_LEAST_EDGE_LEVELS = 16
"""A picture with no edge this high, such as a bare wall, says nothing of its focus."""
_LEAST_STEEPNESS = 0.27
"""Of 335 ordinary photos and webcam pictures none fell below this. Smeared by 15 px in 224, nearly all did."""
_OUTLINE_SIDE = 24
_CHANGED_LEVELS = 12
_LEAST_CHANGED_SHARE = 0.02
_EMPTY_SCENE_REPEATS = 8
"""An empty scene holds still by nature, and a class of one frame would know nothing of the camera's noise."""


def steepness(pixels: Array) -> float:
    """Measure the share of its height that a strong edge climbs in one pixel: from 1 / `_EDGE_SPAN` to 1 if sharp.

    The worse axis counts, since a moving hand smears only one. `pixels` is (height, width, 3) uint8.
    """
    small = Image.fromarray(pixels).convert("L").resize((_EDGE_SIDE, _EDGE_SIDE), Image.Resampling.BOX)
    grey = np.asarray(small, np.float32)
    shares = [1.0]
    for rows in (grey, grey.T):
        step = np.percentile(np.abs(rows[1:] - rows[:-1]), _STRONGEST_PERCENTILE)
        height = np.percentile(np.abs(rows[_EDGE_SPAN:] - rows[:-_EDGE_SPAN]), _STRONGEST_PERCENTILE)
        if height >= _LEAST_EDGE_LEVELS:
            shares.append(float(step / height))
    return min(shares)


@dataclass
class FrameFilter:
    """Judges the frames of one take, each against those that it kept."""

    empty_scene: bool = False
    _outlines: list[Array] = field(default_factory=list)

    def judge(self, pixels: Array) -> FrameVerdict:
        """`pixels` is (height, width, 3) uint8."""
        # An empty scene often lies out of focus, and that is how it will be seen.
        if not self.empty_scene and steepness(pixels) < _LEAST_STEEPNESS:
            return "blurred"
        small = Image.fromarray(pixels).resize((_OUTLINE_SIDE, _OUTLINE_SIDE), Image.Resampling.BOX)
        outline = np.asarray(small, np.int16)
        may_repeat = self.empty_scene and len(self._outlines) < _EMPTY_SCENE_REPEATS
        if not may_repeat and any(_changed_share(outline, kept) < _LEAST_CHANGED_SHARE for kept in self._outlines):
            return "repeat"
        self._outlines.append(outline)
        return "kept"


def _changed_share(one: Array, other: Array) -> float:
    return float(np.mean(np.abs(one - other).max(axis=2) > _CHANGED_LEVELS))

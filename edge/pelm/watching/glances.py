"""Whether two frames show the same scene, at a small part of the backbone's cost.

Frames are compared as thumbnails, whose cells average the sensor's noise away. The light is divided out, and
reported apart. A cell may take any value that its neighbours had, and the whole picture may shift a little, so a
shaking camera sees no change.
"""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from pelm.arrays import Array
from pelm.inputs.pictures.framing import Crop

_CELLS = 64
_MOST_SHIFT = 3
"""In cells. With the neighbours, that is a shake of 6% of the picture's side."""
_NOISE_LEVELS = 10.0
"""Of 255. A cell may lie this far outside its neighbours' range."""
_CONTRAST_SHARE = 0.35
"""And further by this share of that range, since a fine detail is fainter where it falls between two cells."""
_CHANGED_SHARE = 0.005
_LIGHT_FACTOR = 1.25
_RELIT_FACTOR = 2.0
"""A plain scene that is brighter or darker than this may as well be a covered lens."""
_BLACK_LEVEL = 8.0
"""Added before any ratio is taken, so that the noise in a dark scene is not taken for a change of light."""

_INNER = _CELLS - 2 * _MOST_SHIFT


class Glance:
    """A thumbnail of the region (X, Y, W, H in fractions) of a (height, width, 3) uint8 frame."""

    def __init__(self, frame: Array, region: Crop = (0, 0, 1, 1)) -> None:
        x, y, w, h = region
        height, width = frame.shape[:2]
        box = x * width, y * height, min(x + w, 1) * width, min(y + h, 1) * height
        thumbnail = Image.fromarray(frame).resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, box, reducing_gap=1.5)
        self._cells = np.asarray(thumbnail).transpose(2, 0, 1).astype(np.float32, order="C") + _BLACK_LEVEL
        self._brightness = self._cells.mean(axis=(1, 2), keepdims=True)

    @cached_property
    def _range(self) -> tuple[Array, Array]:
        """Each (3, cells, cells): the least and the most that a cell may be, if the scene has only shaken."""
        least, most = _among_neighbours(self._cells, np.minimum), _among_neighbours(self._cells, np.maximum)
        slack = _NOISE_LEVELS + _CONTRAST_SHARE * (most - least)
        return least - slack, most + slack

    def differs_from(self, other: "Glance") -> bool:
        """True if something has come, gone or moved, or the light is clearly another."""
        light = self._brightness / other._brightness
        return _exceeds(light, _LIGHT_FACTOR) or self._differs_in_shape(other, light)

    def is_relit(self, other: "Glance") -> bool:
        """True if it shows just what the other does, though perhaps much brighter or dimmer."""
        light = self._brightness / other._brightness
        is_plausible = not _exceeds(light, _RELIT_FACTOR) and not _exceeds(light / light.mean(), _LIGHT_FACTOR)
        return is_plausible and not self._differs_in_shape(other, light)

    def _differs_in_shape(self, other: "Glance", light: Array) -> bool:
        return self._differs_at(other, light, 0, 0) and self._differs_at(other, light, *self._best_shift(other, light))

    def _differs_at(self, other: "Glance", light: Array, down: int, right: int) -> bool:
        cells, least, most = (_shifted(values, 0, 0) for values in (self._cells, *self._range))
        theirs, their_least, their_most = (_shifted(v, down, right) * light for v in (other._cells, *other._range))
        # Both ways, since the range around a thin thing holds the background's value too.
        changed = (cells < their_least) | (cells > their_most) | (theirs < least) | (theirs > most)
        return bool(np.count_nonzero(changed.any(axis=0)) > _CHANGED_SHARE * _INNER**2)

    def _best_shift(self, other: "Glance", light: Array) -> tuple[int, int]:
        grey = _shifted(self._cells, 0, 0).sum(axis=0)
        candidates = sliding_window_view((other._cells * light).sum(axis=0), grey.shape)
        misfits = np.abs(candidates[..., ::2, ::2] - grey[::2, ::2]).sum(axis=(2, 3))
        down, right = divmod(int(misfits.argmin()), len(misfits))
        return down - _MOST_SHIFT, right - _MOST_SHIFT


def _exceeds(ratios: Array, factor: float) -> bool:
    return bool(ratios.max() > factor or ratios.min() < 1 / factor)


def _among_neighbours(cells: Array, pick: np.ufunc) -> Array:
    rows = cells.copy()
    pick(rows[:, 1:], cells[:, :-1], out=rows[:, 1:])
    pick(rows[:, :-1], cells[:, 1:], out=rows[:, :-1])
    both = rows.copy()
    pick(both[:, :, 1:], rows[:, :, :-1], out=both[:, :, 1:])
    pick(both[:, :, :-1], rows[:, :, 1:], out=both[:, :, :-1])
    return both


def _shifted(cells: Array, down: int, right: int) -> Array:
    top, left = _MOST_SHIFT + down, _MOST_SHIFT + right
    return cells[:, top : top + _INNER, left : left + _INNER]

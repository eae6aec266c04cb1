"""Whether two frames show the same scene, at a small part of the backbone's cost.

Frames are compared as thumbnails, whose cells average the sensor's noise away. The light is divided out, and
reported apart. A cell may take any value that its neighbours had, and the whole picture may shift a little, so a
shaking camera sees no change.
"""

import itertools
from functools import cached_property

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.inputs.framing import Crop

_CELLS = 64
_MOST_SHIFT = 2
"""In cells. With the neighbours, that is a shake of 5% of the picture's side."""
_NOISE_LEVELS = 10.0
"""A cell has changed if it is this far, of 255, outside its neighbours' range."""
_CHANGED_SHARE = 0.004
_LIGHT_FACTOR = 1.25
_BLACK_LEVEL = 8.0
"""Added before any ratio is taken, so that the noise in a dark cell is not taken for a change of light."""

_INNER = _CELLS - 2 * _MOST_SHIFT
_SHIFTS = sorted(itertools.product(range(-_MOST_SHIFT, _MOST_SHIFT + 1), repeat=2), key=lambda s: s[0] ** 2 + s[1] ** 2)


class Glance:
    """A thumbnail of the region (X, Y, W, H in fractions) of a (height, width, 3) uint8 frame."""

    def __init__(self, frame: Array, region: Crop = (0, 0, 1, 1)) -> None:
        x, y, w, h = region
        height, width = frame.shape[:2]
        box = x * width, y * height, min(x + w, 1) * width, min(y + h, 1) * height
        thumbnail = Image.fromarray(frame).resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, box, reducing_gap=1.5)
        self._cells = np.asarray(thumbnail).transpose(2, 0, 1).astype(np.float32, order="C") + _BLACK_LEVEL

    @cached_property
    def _range(self) -> tuple[Array, Array]:
        """Each (3, cells, cells): the least and the most among a cell and its eight neighbours."""
        return _among_neighbours(self._cells, np.minimum), _among_neighbours(self._cells, np.maximum)

    def differs_from(self, other: "Glance") -> bool:
        """True if something has come, gone or moved, or the light is clearly another."""
        ratios = (self._cells[:, ::4, ::4] / other._cells[:, ::4, ::4]).reshape(3, -1)
        light = np.sort(ratios)[:, ratios.shape[1] // 2, None, None]
        if light.max() > _LIGHT_FACTOR or light.min() < 1 / _LIGHT_FACTOR:
            return True
        cells, least, most = (_shifted(values, 0, 0) for values in (self._cells, *self._range))
        relit = [values * light for values in (other._cells, *other._range)]
        for down, right in _SHIFTS:
            their_cells, their_least, their_most = (_shifted(values, down, right) for values in relit)
            # Both ways, since the range around a thin thing holds the background's value too.
            outside = np.maximum(_outside(cells, their_least, their_most), _outside(their_cells, least, most))
            if np.count_nonzero(outside.max(axis=0) > _NOISE_LEVELS) <= _CHANGED_SHARE * _INNER**2:
                return False
        return True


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


def _outside(cells: Array, least: Array, most: Array) -> Array:
    return np.asarray(np.maximum(least - cells, cells - most))

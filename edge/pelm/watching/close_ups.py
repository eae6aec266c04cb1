"""The ways to show a small thing to the store, which may have been taught it from near, or lying in the middle."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pelm.arrays import Array
from pelm.watching.tracks import Bounds

_ZOOMS = 1.0, 1.5, 3.0
"""The sides of the close-ups, in sizes of the thing."""
_LEAST_SIDE = 16


def views_of(bounds: Bounds) -> list[Callable[[Array, Bounds], Array]]:
    """Return functions that each make a picture of a thing that lies about here, the closest first."""
    zooms = [zoom for zoom in _ZOOMS if zoom == _ZOOMS[0] or zoom * bounds.size.max() < 1]
    is_off_centre = (np.abs(bounds.centre - 0.5) > bounds.size).any()
    return [*(partial(_zoomed, zoom=zoom) for zoom in zooms), *([_centred] if is_off_centre else [])]


def _zoomed(frame: Array, bounds: Bounds, zoom: float) -> Array:
    """Return a square round the thing, as far as the frame allows."""
    extent = np.array(frame.shape[1::-1])
    return frame[_window(extent, bounds.centre, max(zoom * (bounds.size * extent).max(), _LEAST_SIDE))]


def _centred(frame: Array, bounds: Bounds) -> Array:
    """Return the frame with the thing and the middle exchanged, since a backbone attends most to the middle."""
    extent, moved = np.array(frame.shape[1::-1]), frame.copy()
    there, middle = (_window(extent, centre, bounds.size * extent + 2) for centre in (bounds.centre, np.full(2, 0.5)))
    moved[there] = frame[middle]
    moved[middle] = frame[there]
    return moved


def _window(extent: Array, centre: Array, sides: Array | float) -> tuple[slice, slice]:
    """Return the rows and columns of a box with these sides in pixels, moved to lie inside the frame."""
    width, height = size = np.minimum(sides, extent).round().astype(int)
    left, top = (centre * extent - size / 2).clip(0, extent - size).round().astype(int)
    return slice(top, top + height), slice(left, left + width)

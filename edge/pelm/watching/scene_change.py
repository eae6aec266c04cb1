"""Detect changes of scene cheaply, so that the backbone runs only when its answer may be new.

Frames are compared as thumbnails, whose cells average the sensor's noise away. The overall brightness is divided
out. A cell may take any value that its neighbours had, and the whole picture may shift a little, so that a shaking
camera sees no change.
"""

import math
from collections import deque
from enum import Enum, auto
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from pelm.arrays import Array

_CELLS = 64
_MOST_SHIFT = 3
"""The largest shift, in cells. With the neighbours, this allows a shake of 6% of the picture's side."""
_NOISE_LEVELS = 10.0
"""A cell may lie this many levels of 255 outside its neighbours' range."""
_CONTRAST_SHARE = 0.35
"""It may also exceed the range by this share, since a fine detail is fainter where it falls between two cells."""
_LEAST_CHANGED = 17
"""That many cells are 0.5% of the view."""
LIGHT_FACTOR = 1.25
RELIT_FACTOR = 2.0
"""A plain scene that has brightened or darkened by more than this factor could be a covered lens."""
BLACK_LEVEL = 8.0
"""Added before any ratio is taken, so that the noise in a dark scene is not taken for a change of light."""
_INNER = _CELLS - 2 * _MOST_SHIFT

LOOK_S = 0.1
QUICK_LOOK_S = 1 / 30
"""The time between looks, as a rule and while a thing is being followed."""
_DRIFT_CHECK_S = 1.0
_REFRESH_S = 30.0
"""A scene that looks unchanged is asked about this often, for what a thumbnail cannot show."""
_RESTLESS_S = 5.0
"""Something that has moved for this long, such as a person or a fan, may never come to rest."""
_QUIET_FRAMES = 20
_QUIET_INTERVAL_S = 0.3
"""A quiet scene is compared only this often. A movement lasts longer, so no event is delayed."""
_ROUNDING_S = 0.01


class Thumbnail:
    """A small copy of a (height, width, 3) uint8 frame. It differs from another in at least `least_changed` cells."""

    def __init__(self, frame: Array, least_changed: int = _LEAST_CHANGED) -> None:
        self._least_changed = least_changed
        # Even a small region needs a few pixels to a cell, to average the noise away.
        picture = Image.fromarray(frame).reduce(max(min(frame.shape[:2]) // (2 * _CELLS), 2))
        thumbnail = picture.resize((_CELLS, _CELLS), Image.Resampling.BILINEAR)
        self._cells = np.asarray(thumbnail).transpose(2, 0, 1).astype(np.float32, order="C") + BLACK_LEVEL
        self._brightness = self._cells.mean(axis=(1, 2), keepdims=True)

    @cached_property
    def _range(self) -> tuple[Array, Array]:
        """The least and the most that each cell may be if the camera has only shaken, each (3, cells, cells)."""
        least, most = among_neighbours(self._cells, np.minimum), among_neighbours(self._cells, np.maximum)
        slack = _NOISE_LEVELS + _CONTRAST_SHARE * (most - least)
        return least - slack, most + slack

    def differs_from(self, other: "Thumbnail") -> bool:
        """Whether something has come, gone or moved, or the light has clearly changed."""
        if other is self:
            return False
        light = self._brightness / other._brightness
        return _exceeds(light, LIGHT_FACTOR) or self._differs_in_shape(other, light)

    def is_relit(self, other: "Thumbnail") -> bool:
        """Whether this shows the same scene as the other, though perhaps much brighter or dimmer."""
        light = self._brightness / other._brightness
        is_plausible = not _exceeds(light, RELIT_FACTOR) and not _exceeds(light / light.mean(), LIGHT_FACTOR)
        return is_plausible and not self._differs_in_shape(other, light)

    def _differs_in_shape(self, other: "Thumbnail", light: Array) -> bool:
        return self._differs_at(other, light, 0, 0) and self._differs_at(other, light, *self._best_shift(other, light))

    def _differs_at(self, other: "Thumbnail", light: Array, down: int, right: int) -> bool:
        cells, least, most = (_shifted(values, 0, 0) for values in (self._cells, *self._range))
        theirs, their_least, their_most = (_shifted(v, down, right) * light for v in (other._cells, *other._range))
        # Compared both ways, since the range around a thin thing holds the background's value too.
        changed = (cells < their_least) | (cells > their_most) | (theirs < least) | (theirs > most)
        return bool(np.count_nonzero(changed.any(axis=0)) >= self._least_changed)

    def _best_shift(self, other: "Thumbnail", light: Array) -> tuple[int, int]:
        grey = _shifted(self._cells, 0, 0).sum(axis=0)
        candidates = sliding_window_view((other._cells * light).sum(axis=0), grey.shape)
        misfits = np.abs(candidates[..., ::2, ::2] - grey[::2, ::2]).sum(axis=(2, 3))
        down, right = divmod(int(misfits.argmin()), len(misfits))
        return down - _MOST_SHIFT, right - _MOST_SHIFT


def _exceeds(ratios: Array, factor: float) -> bool:
    return bool(ratios.max() > factor or ratios.min() < 1 / factor)


def among_neighbours(cells: Array, pick: np.ufunc) -> Array:
    """Return the least or the most in the 3 × 3 round each of the (channels, rows, columns) cells."""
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


class Reason(Enum):
    """Why the store should be asked about the scene."""

    NONE = auto()
    SETTLED = auto()
    """Something moved, and the scene has come to rest looking different."""
    TAUGHT = auto()
    """The store has changed, or has never been asked."""
    DRIFTED = auto()
    """The scene may have changed with no clear start and end."""


class Trigger:
    """Decides when to ask. A scene is at rest once it has not moved for `settle_s`, and for `views` frames.

    If a change may be too `subtle` for a thumbnail, as a defect is, it asks after every movement.
    """

    def __init__(self, settle_s: float, views: int, restless_s: float = _RESTLESS_S, subtle: bool = False) -> None:
        self._is_subtle = subtle
        self._settle_s, self._views, self._most_restless_s = settle_s, views, restless_s
        self._still: deque[tuple[float, Thumbnail]] = deque()
        """The thumbnails since the last movement, reaching back no further than `settle_s` needs."""
        self.still_frames = 0
        self._frames = 0
        self._has_moved = self._has_changed = False
        self._is_taught = True
        self._answered: Thumbnail | None = None
        self._asked_at = self._checked_at = -math.inf
        self._rested_at = math.inf
        self.is_at_rest = False

    @property
    def is_quiet(self) -> bool:
        return self.still_frames >= _QUIET_FRAMES and not (self._has_moved or self._is_taught)

    @property
    def interval_s(self) -> float:
        """The time until it needs another frame."""
        return _QUIET_INTERVAL_S if self.is_quiet else LOOK_S

    @property
    def still_since_s(self) -> float:
        return self._still[0][0]

    @property
    def restless_s(self) -> float:
        """The time since the scene was last at rest."""
        return self._still[-1][0] - self._rested_at

    def note_teaching(self) -> None:
        self._is_taught = True

    def see(self, time_s: float, thumbnail: Thumbnail, in_doubt: bool = False, has_moved: bool = False) -> Reason:
        """Take the next frame, and return any reason to ask about it.

        `in_doubt` brings the next question sooner. `has_moved` tells of a movement that a thumbnail may not show.
        """
        self._frames += 1
        self._has_changed |= has_moved
        self._rested_at = min(self._rested_at, time_s)
        self.is_at_rest = self._has_rested(time_s, thumbnail, has_moved)
        if self.is_at_rest:
            self._rested_at = time_s
            reason = self._reason_at_rest(time_s, thumbnail, in_doubt)
        else:
            is_restless = self.restless_s >= self._most_restless_s + self._settle_s and self._frames >= self._views
            reason = Reason.DRIFTED if is_restless and time_s - self._asked_at >= _DRIFT_CHECK_S else Reason.NONE
        if reason is not Reason.NONE:
            self._answered = thumbnail
            self._asked_at = self._checked_at = time_s
        return reason

    def _has_rested(self, time_s: float, thumbnail: Thumbnail, has_moved: bool) -> bool:
        long_ago_s = time_s - self._settle_s + _ROUNDING_S
        while len(self._still) > 1 and self._still[1][0] <= long_ago_s:
            self._still.popleft()
        # Compared with the oldest, so that a slow movement adds up. A drift of the light is too slow even for that.
        if has_moved or (self._still and thumbnail.differs_from(self._still[0][1])):
            self._still.clear()
            self.still_frames = 0
            self._has_moved = True
        self._still.append((time_s, thumbnail))
        self.still_frames += 1
        return self._still[0][0] <= long_ago_s and self.still_frames >= self._views

    def _reason_at_rest(self, time_s: float, thumbnail: Thumbnail, in_doubt: bool) -> Reason:
        has_moved, has_changed = self._has_moved, self._has_changed
        self._has_moved = self._has_changed = False
        if self._is_taught or self._answered is None:
            self._is_taught = False
            return Reason.TAUGHT
        if has_changed or (has_moved and (in_doubt or self._is_subtle or thumbnail.differs_from(self._answered))):
            return Reason.SETTLED
        if time_s - self._checked_at < _DRIFT_CHECK_S:
            return Reason.NONE
        self._checked_at = time_s
        is_due = in_doubt or time_s - self._asked_at >= _REFRESH_S or thumbnail.differs_from(self._answered)
        return Reason.DRIFTED if is_due else Reason.NONE

"""Follow things from frame to frame, by where each should be next. It does no I/O.

Places are fractions of the frame, and speeds are fractions a second.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from pelm.arrays import Array

EDGE = 0.005
_SMALL_AREA = 0.25
_SPEED_S = 0.6
"""A speed is measured over this time."""
_STILL_SPEED, _STARTING_SPEED = 0.05, 0.7
"""A thing that lies still may set off at this speed, as when a belt starts."""
_FIRST_STEP = 0.3
"""How far a thing may move between two frames while no speed is known."""


@dataclass(frozen=True)
class Bounds:
    left: float
    top: float
    right: float
    bottom: float

    @property
    def centre(self) -> Array:
        return np.array([(self.left + self.right) / 2, (self.top + self.bottom) / 2])

    @property
    def size(self) -> Array:
        return np.array([self.right - self.left, self.bottom - self.top])

    @property
    def edges_touched(self) -> tuple[bool, bool]:
        """Whether it touches the frame's left or right edge, and its top or bottom one."""
        return min(self.left, 1 - self.right) < EDGE, min(self.top, 1 - self.bottom) < EDGE

    @property
    def is_inside(self) -> bool:
        return not any(self.edges_touched)

    @property
    def is_small(self) -> bool:
        return bool(self.size.prod() < _SMALL_AREA)

    def gap_to(self, other: "Bounds") -> float:
        """Return the distance between the two, which is negative if they overlap."""
        return max(self.left - other.right, other.left - self.right, self.top - other.bottom, other.top - self.bottom)

    def joined(self, other: "Bounds") -> "Bounds":
        left, top = min(self.left, other.left), min(self.top, other.top)
        return Bounds(left, top, max(self.right, other.right), max(self.bottom, other.bottom))


Notes = TypeVar("Notes")


@dataclass(eq=False)
class Track(Generic[Notes]):
    """One thing's way through the view. `notes` is for whatever its user gathers about the thing."""

    bounds: Bounds
    born_s: float
    notes: Notes
    velocity: Array | None = None
    sightings: int = 0
    misses: int = 0
    """The frames since it was last seen."""
    recent: deque[tuple[float, Array]] = field(default_factory=deque)
    """The times and centres of its latest sightings."""

    def __post_init__(self) -> None:
        self.start = self.bounds.centre
        self.note(self.born_s, self.bounds)

    @property
    def seen_s(self) -> float:
        return self.recent[-1][0]

    @property
    def travel(self) -> float:
        return float(np.linalg.norm(self.bounds.centre - self.start))

    def note(self, time_s: float, bounds: Bounds) -> None:
        self.bounds, self.sightings, self.misses = bounds, self.sightings + 1, 0
        self.recent.append((time_s, bounds.centre))
        while len(self.recent) > 2 and self.recent[0][0] < time_s - _SPEED_S:
            self.recent.popleft()
        then_s, centre = self.recent[0]
        if time_s > then_s:
            self.velocity = (bounds.centre - centre) / (time_s - then_s)


class Tracker(Generic[Notes]):
    """A track ends once it has been missed for `patience_s` and for `patience_frames`."""

    def __init__(self, new_notes: type[Notes], patience_s: float, patience_frames: int) -> None:
        self._new_notes, self._patience_s, self._patience_frames = new_notes, patience_s, patience_frames
        self.tracks: list[Track[Notes]] = []
        self._time_s = 0.0
        self._flow: Array | None = None
        """The usual velocity of things here, as on a belt."""

    def update(self, time_s: float, seen: Sequence[Bounds]) -> tuple[list[Track[Notes]], list[Track[Notes]]]:
        """Take what a frame shows. Returns the track of each of those things, and the tracks that have ended."""
        for track in self.tracks:
            track.misses += 1
        matched = self._match(time_s, time_s - self._time_s, seen)
        self._time_s = time_s
        for index, bounds in enumerate(seen):
            if index in matched:
                matched[index].note(time_s, bounds)
            else:
                matched[index] = Track(bounds, time_s, self._new_notes())
                self.tracks.append(matched[index])
        steady = [
            t.velocity for t in matched.values() if t.sightings > 2 and t.velocity is not None and t.bounds.is_inside
        ]
        if steady:
            self._flow = np.median(steady, axis=0)
        ended = [t for t in self.tracks if t.misses >= self._patience_frames and time_s - t.seen_s >= self._patience_s]
        self.tracks = [track for track in self.tracks if track not in ended]
        return [matched[index] for index in range(len(seen))], ended

    def _match(self, time_s: float, elapsed_s: float, seen: Sequence[Bounds]) -> dict[int, Track[Notes]]:
        """Pair things with tracks, the nearest first."""
        if not seen or not self.tracks:
            return {}
        centres, sizes = np.array([each.centre for each in seen]), np.array([each.size for each in seen])
        costs = np.empty((len(self.tracks), len(seen)))
        for row, track in enumerate(self.tracks):
            # A few noisy sightings tell a thing's velocity less well than the things before it do.
            velocity = self._flow if self._flow is not None and track.sightings < 4 else track.velocity
            step = np.zeros(2) if velocity is None else velocity * (time_s - track.seen_s)
            slack = _FIRST_STEP if velocity is None else np.abs(step) / 2
            if velocity is not None and np.abs(velocity).max() < _STILL_SPEED:
                slack = _STARTING_SPEED * elapsed_s
            offsets = np.abs(centres - track.bounds.centre - step)
            is_near = (offsets < 0.7 * np.maximum(sizes, track.bounds.size) + slack).all(axis=1)
            unlikeness = np.linalg.norm(offsets, axis=1) + np.linalg.norm(sizes - track.bounds.size, axis=1) / 4
            costs[row] = np.where(is_near, unlikeness, np.inf)
        matched = {}
        while np.isfinite(costs.min()):
            row, column = divmod(int(costs.argmin()), len(seen))
            matched[column] = self.tracks[row]
            costs[row] = costs[:, column] = np.inf
        return matched

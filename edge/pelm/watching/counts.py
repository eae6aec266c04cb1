"""Watch one view of a find store: how many things are in it, or which things cross a line. It does no I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median_low

import numpy as np

from pelm.arrays import Array
from pelm.results import Prediction, Thing
from pelm.watching.hysteresis import LIKE_ANSWERS, Report, Verdict
from pelm.watching.options import CountingLine
from pelm.watching.scene_change import LOOK_S, QUICK_LOOK_S, Reason, Thumbnail, Trigger
from pelm.watching.tracks import Bounds, Track, Tracker

_LEAST_CHANGED_CELLS = 2
"""The things that a store finds may be very small."""
_RESTLESS_S = 1.0
_SIDE_MARGIN = 0.2
"""A thing is on one side of the line once it is this share of its size away, since its centre wavers."""
_LEAST_SIGHTINGS = 3
_STILL_SPEED = 0.005

Find = Callable[[Array], Prediction]


class CountWatch:
    """Reports the counts when they change."""

    def __init__(self, find: Find, settle_s: float, views: int) -> None:
        self._find, self._trigger = find, Trigger(settle_s, views, _RESTLESS_S, subtle=True)
        self._latest: deque[Array] = deque(maxlen=views)
        self._standing: Counter[str] | None = None
        self._doubts: list[Counter[str]] = []
        """The equal counts in a row that contradict the standing ones."""

    @property
    def interval_s(self) -> float:
        return self._trigger.interval_s

    def note_teaching(self) -> None:
        self._trigger.note_teaching()

    def see(self, time_s: float, frame: Array) -> Iterator[Report]:
        self._latest.append(frame)
        reason = self._trigger.see(time_s, Thumbnail(frame, _LEAST_CHANGED_CELLS), bool(self._doubts))
        if reason is Reason.NONE:
            return
        is_drift = reason is Reason.DRIFTED and self._standing is not None
        answers = [self._find(each) for each in ([frame] if is_drift else self._latest)]
        # The median, so that a thing that one frame misses still counts.
        labels = answers[-1].counts or {}
        counts = Counter({label: median_low((each.counts or {}).get(label, 0) for each in answers) for label in labels})
        self._doubts = [] if counts == self._standing else [*(each for each in self._doubts if each == counts), counts]
        if len(self._doubts) >= (LIKE_ANSWERS if is_drift else 1):
            self._standing, self._doubts = counts, []
            things = [thing for answer in answers for thing in answer.things or () if counts[thing.label]]
            if best := max(things, key=lambda thing: thing.score, default=None):
                yield Report(Verdict("known", best.label, dict(counts)), best.score)
            else:
                yield Report(Verdict("empty" if labels else "unknown", None, dict(counts)), 0.0)


@dataclass
class _Crosser:
    scores: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The sum of its scores under each label that it was found with."""
    side: int = 0
    """The side of the line that it came from: 1, -1, or 0 while that is not known."""
    is_counted: bool = False


class LineCounter:
    """Follows things, and reports each once as it crosses the line, with the totals so far."""

    def __init__(self, find: Find, line: CountingLine, labels: Iterable[str]) -> None:
        self._find, self._totals = find, dict.fromkeys(labels, 0)
        self._start, self._along = np.array(line[:2]), np.subtract(line[2:], line[:2])
        self._across = np.array([-self._along[1], self._along[0]]) / np.linalg.norm(self._along)
        self._tracker = Tracker(_Crosser, patience_s=0.3, patience_frames=5)
        self._answered: Thumbnail | None = None
        self.interval_s = QUICK_LOOK_S

    def see(self, time_s: float, frame: Array) -> Iterator[Report]:
        thumbnail, tracks = Thumbnail(frame, _LEAST_CHANGED_CELLS), self._tracker.tracks
        is_still = all(
            not t.misses and t.velocity is not None and np.abs(t.velocity).max() < _STILL_SPEED for t in tracks
        )
        if is_still and self._answered is not None and not thumbnail.differs_from(self._answered):
            self.interval_s = LOOK_S
            return
        self._answered, self.interval_s = thumbnail, QUICK_LOOK_S
        things = _distinct(self._find(frame).things or ())
        seen, _ = self._tracker.update(time_s, [_bounds(thing) for thing in things])
        for track, thing in zip(seen, things, strict=True):
            scores = track.notes.scores
            scores[thing.label] += thing.score
            if direction := self._crossing(track):
                label = max(scores, key=scores.__getitem__)
                self._totals[label] = self._totals.get(label, 0) + 1
                yield Report(Verdict("known", label, dict(self._totals), direction), scores[label] / track.sightings)

    def _crossing(self, track: Track[_Crosser]) -> str | None:
        """Return the way in which the thing went, if it has just crossed for the first time."""
        notes, place = track.notes, track.bounds.centre - self._start
        distance = float(place @ self._across)
        if notes.is_counted or abs(distance) < _SIDE_MARGIN * np.abs(self._across) @ track.bounds.size:
            return None
        side = 1 if distance > 0 else -1
        notes.side = notes.side or side
        if side == notes.side or track.sightings < _LEAST_SIGHTINGS:
            return None
        # Where its way from the first sighting met the line, which may be beyond either end.
        first = track.start - self._start
        met = first + (place - first) * abs(first @ self._across) / abs((place - first) @ self._across)
        if not 0 <= met @ self._along <= self._along @ self._along:
            notes.side, track.start = side, track.bounds.centre
            return None
        notes.is_counted = True
        x, y = side * self._across
        return ("right" if x > 0 else "left") if abs(x) >= abs(y) else ("down" if y > 0 else "up")


def _bounds(thing: Thing) -> Bounds:
    return Bounds(thing.x - thing.w / 2, thing.y - thing.h / 2, thing.x + thing.w / 2, thing.y + thing.h / 2)


def _distinct(things: Iterable[Thing]) -> list[Thing]:
    """Leave out a find that lies on a stronger one, as when one thing is found under two labels."""
    kept: list[Thing] = []
    for thing in sorted(things, key=lambda thing: -thing.score):
        if not any(abs(thing.x - other.x) < other.w / 2 and abs(thing.y - other.y) < other.h / 2 for other in kept):
            kept.append(thing)
    return kept

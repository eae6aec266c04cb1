"""The things in front of the empty scene: whether they move, and when one has passed. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from pelm.arrays import Array
from pelm.watching.backdrop import Backdrop, Patch
from pelm.watching.tracks import EDGE, Bounds, Track, Tracker

_BEST_FRAMES = 2
_STEP = 0.025
"""A thing has moved once it is this far from where it last moved to, as a share of the frame."""
_BRISK_STEP_S, _SLOWEST_STEP_S = 0.15, 0.9
"""Between these times for a step, a thing on a slow belt would seem to rest after each."""
_LEAST_TRAVEL = 0.2
_LEAST_SIGHTINGS = 3
_LARGE_AREA = 0.04
_MINOR_SHARE = 0.1
"""A patch with less than this share of all that differs may flicker without counting as movement."""
_TRANSIT_S = 1.0
_STRAIGHT = 0.7
"""A straight way ends at least this share of its length from its start."""
_GHOST_S = 0.15
_MANY, _WIDE = 3, 0.7
"""So many patches that appear at once, over this share of the view, may be a belt's pattern."""


@dataclass(frozen=True)
class Sighting:
    frame: Array
    bounds: Bounds
    others: Sequence[Bounds]
    is_whole: bool

    @property
    def merit(self) -> tuple[bool, float]:
        """The best frames show the whole thing, near the centre, where a lens is sharpest."""
        return self.is_whole, -float(np.linalg.norm(self.bounds.centre - 0.5))


@dataclass(frozen=True)
class Pass:
    """Something that went through the view without coming to rest."""

    best: Sequence[Sighting]
    is_sure: bool
    """False if it may as well be a reaching arm or a flash of light, which deserve no event."""


@dataclass
class _Passage:
    best: list[Sighting] = field(default_factory=list)
    is_reported: bool = False
    has_rested: bool = False
    anchor: Array | None = None
    """Where its last step ended."""
    moved_s: float = 0.0
    step_s: float = 0.0
    """How long its last step took."""
    path: float = 0.0
    depth: float = 0.0
    """How far it has come into the view, until its first step."""
    area: float = 0.0
    edge_sightings: Array = field(default_factory=lambda: np.zeros(2))
    """How often it touched the left or right edge, and the top or bottom one."""


class Foreground:
    def __init__(self, backdrop: Backdrop, time_s: float) -> None:
        self.backdrop, self._time_s = backdrop, time_s
        self._tracker = Tracker(_Passage, patience_s=0.15, patience_frames=2)
        self._belt_velocity: Array | None = None
        self._has_moved = False

    @property
    def is_clear(self) -> bool:
        return not self._visible

    @property
    def is_moving(self) -> bool:
        """Whether a thing has just appeared or moved, so that every frame is worth a look."""
        return any(self._time_s - track.notes.moved_s < _TRANSIT_S / 2 for track in self._tracker.tracks)

    @property
    def is_in_transit(self) -> bool:
        """Whether a thing is on a straight way through the view, and does not just move about in it."""
        return any(
            self._time_s - track.notes.moved_s < _TRANSIT_S + track.notes.step_s and _is_straight(track)
            for track in self._tracker.tracks
        )

    @property
    def is_all_new(self) -> bool:
        """Whether something is in view, and all that was reported before has left."""
        return not self.is_clear and not any(track.notes.is_reported for track in self._tracker.tracks)

    @property
    def largest(self) -> Bounds | None:
        track = max(self._visible, key=lambda track: track.notes.area, default=None)
        return self.backdrop.in_frame(track.bounds) if track else None

    @property
    def _visible(self) -> list[Track[_Passage]]:
        return [track for track in self._tracker.tracks if not track.misses]

    def take_movement(self) -> bool:
        """Return whether a thing has come, gone or moved since the last call."""
        has_moved, self._has_moved = self._has_moved, False
        return has_moved

    def absorb_ghosts(self) -> None:
        """The store finds the scene empty, so a patch needs less evidence that its thing has left."""
        for track in self._visible:
            if self.backdrop.absorb_if_gone(track.bounds, margin=1):
                self._tracker.tracks.remove(track)

    def mark_reported(self) -> None:
        for track in self._tracker.tracks:
            track.notes.is_reported, track.notes.has_rested, track.notes.best = True, True, []

    def see(self, time_s: float, frame: Array, cells: Array, is_quiet: bool) -> list[Pass]:
        """Take the next frame with its cells, and return the things that have now passed."""
        patches = self.backdrop.find(cells, max(time_s - self._time_s, 0), is_quiet)
        self._time_s = time_s
        rested = [track.bounds for track in self._tracker.tracks if track.notes.has_rested]
        passed = [track.bounds for track in self._tracker.tracks if track.notes.is_reported]
        tracks, ended = self._tracker.update(time_s, [patch.bounds for patch in patches])
        born = [track.bounds for track in tracks if track.sightings == 1]
        if len(born) >= _MANY and reduce(Bounds.joined, born).size.max() > _WIDE:
            self.backdrop.allow_for_pattern()
        area = sum(patch.area for patch in patches)
        is_large = area > _LARGE_AREA
        minor_area = _MINOR_SHARE * area
        leaving = []
        for track, patch in zip(tracks, patches, strict=True):
            notes = track.notes
            notes.area = patch.area
            notes.edge_sightings += patch.bounds.edges_touched
            if track.sightings == 1:
                # A piece that breaks off a reported thing is no new thing.
                reach = _LEAST_TRAVEL if track.bounds.is_inside else 0
                notes.has_rested = any(bounds.gap_to(track.bounds) < reach for bounds in rested)
                notes.is_reported = notes.has_rested or any(bounds.gap_to(track.bounds) < 0 for bounds in passed)
            # A jolt of the camera leaves patches for one frame, so a thing has come only once it is seen twice.
            has_moved = self._note_movement(track, is_large) or (track.sightings == 2 and not is_large)
            if has_moved and track.sightings > 1 and patch.area >= minor_area:
                self._has_moved = True
            if self._may_be_a_ghost(track, patches) and self.backdrop.absorb_if_gone(track.bounds, margin=2):
                self._tracker.tracks.remove(track)
            elif not notes.is_reported:
                others = [other.bounds for other in patches if other is not patch]
                sighting = Sighting(frame, self.backdrop.in_frame(patch.bounds), others, patch.bounds.is_inside)
                notes.best = sorted([*notes.best, sighting], key=lambda each: each.merit)[-_BEST_FRAMES:]
                if notes.best[-1].is_whole and _has_reached_the_far_edge(track):
                    leaving.append(track)
        gone = [track for track in self._tracker.tracks if track.misses == 1 and track.notes.area >= minor_area]
        self._has_moved |= any(track.sightings > 1 for track in gone) and not is_large
        leaving += [track for track in ended if not any(_has_joined(track, patch) for patch in patches)]
        return [self._pass(track) for track in leaving if track.notes.best and track.sightings >= _LEAST_SIGHTINGS]

    def _may_be_a_ghost(self, track: Track[_Passage], patches: Sequence[Patch]) -> bool:
        """Whether a patch has stayed where it appeared, and is no piece of a larger thing."""
        is_still = self._time_s - track.born_s >= _GHOST_S and track.travel < _STEP
        return is_still and not any(
            patch.area > track.notes.area and patch.bounds.gap_to(track.bounds) < _LEAST_TRAVEL for patch in patches
        )

    def _note_movement(self, track: Track[_Passage], is_large: bool) -> bool:
        """Return whether a thing has moved a step, or is so slow that its next step is not due yet.

        A thumbnail sees a large thing come and go, and its pieces may waver, so then only a belt's even steps count.
        """
        notes, waited_s = track.notes, self._time_s - track.notes.moved_s
        # Its place in the frame, since the backdrop takes a slow belt's travel for a shake of the camera.
        centre = self.backdrop.in_frame(track.bounds).centre
        if notes.anchor is None:
            is_entering = not track.bounds.is_inside and track.bounds.size.min() < 2 * _STEP
            notes.step_s = _SLOWEST_STEP_S if is_entering else 0.0
        elif (length := float(np.linalg.norm(step := centre - notes.anchor))) < _STEP:
            if notes.path or not notes.step_s:
                return waited_s < 2 * (notes.step_s - _BRISK_STEP_S)
            # Before its first step, a thing that comes in at the edge shows that it moves by growing.
            depth, notes.depth = notes.depth, max(notes.depth, float(track.bounds.size.min()))
            return notes.depth > depth
        else:
            is_onward = step @ (track.bounds.centre - track.start) > _STRAIGHT * length * track.travel
            is_onward = is_onward and track.travel > _STRAIGHT * (notes.path + length)
            is_even = notes.step_s > 0 and 1 / 3 < waited_s / notes.step_s < 2
            notes.path += length
            notes.step_s = waited_s if is_onward and (is_even or waited_s < 2 * _BRISK_STEP_S) else 0.0
            is_large = is_large and not (is_onward and is_even)
        notes.anchor, notes.moved_s = centre, self._time_s
        return not is_large

    def _pass(self, track: Track[_Passage]) -> Pass:
        best, track.notes.best, track.notes.is_reported = track.notes.best, [], True
        velocity = (track.bounds.centre - track.start) / max(track.seen_s - track.born_s, 1e-3)
        if track.travel < _LEAST_TRAVEL or not _is_straight(track):
            return Pass(best, is_sure=False)
        across = int(np.abs(velocity).argmin())
        is_free = track.notes.edge_sightings[across] < track.sightings / 3
        if is_free or best[-1].bounds.size[across] > 1 - 2 * _STEP:
            self._belt_velocity = velocity
        # An arm touches one side of the frame. So may a large part, but that moves as the parts before it did.
        belt = self._belt_velocity
        return Pass(best, belt is not None and bool(np.linalg.norm(velocity - belt) < np.linalg.norm(belt) / 2))


def _is_straight(track: Track[_Passage]) -> bool:
    return track.travel > _STRAIGHT * track.notes.path > _STEP / 2


def _has_reached_the_far_edge(track: Track[_Passage]) -> bool:
    way, bounds = track.bounds.centre - track.start, track.bounds
    axis = int(np.abs(way).argmax())
    room = (1 - bounds.right, 1 - bounds.bottom)[axis] if way[axis] > 0 else (bounds.left, bounds.top)[axis]
    return room < EDGE and track.travel >= _LEAST_TRAVEL


def _has_joined(track: Track[_Passage], patch: Patch) -> bool:
    """Whether a track that has ended was a piece of this patch, and did not leave the view."""
    gap = patch.bounds.gap_to(track.bounds)
    return (gap < 0 and track.bounds.is_inside) or (gap < _LEAST_TRAVEL and track.notes.area < patch.area / 3)

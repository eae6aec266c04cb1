"""Watch one view of a classify or inspect store: the whole frame, or a region.

A scene that comes to rest is asked about as a whole. Once the empty scene has been seen, the things in front of it
are followed too. That finds things that never stop, things too small for the whole frame to show, and a thing that
takes the place of its like.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.results import Prediction, State
from pelm.watching import close_ups
from pelm.watching.backdrop import Backdrop, shrink
from pelm.watching.hysteresis import Hysteresis, Report, Verdict, is_clear
from pelm.watching.passes import Foreground, Pass
from pelm.watching.scene_change import LOOK_S, QUICK_LOOK_S, Reason, Thumbnail, Trigger
from pelm.watching.tracks import Bounds

_LOOKOUT_S = 0.25
"""The empty scene is looked at this often, so that nothing passes unseen."""
_RECENT_S = 1.0
_PICTURE_S = 2.0
_MEDIAN_FRAMES, _MEDIAN_SIDE = 5, 640

Ask = Callable[[Sequence[Array]], Prediction]
"""Answers for frames that show one thing."""


@dataclass(frozen=True)
class _Look:
    time_s: float
    frame: Array
    cells: Array


@dataclass(frozen=True)
class _Answer:
    prediction: Prediction
    picture: Array
    """What the store was shown."""


class SceneWatch:
    """`on_answer` is shown each answer about a scene at rest or a thing that passed, with its picture.

    `subtle` is for `Trigger`.
    """

    def __init__(
        self, ask: Ask, on_answer: Callable[[Prediction, Array], None], settle_s: float, views: int, subtle: bool
    ) -> None:
        self._ask, self._on_answer = ask, on_answer
        self._trigger, self._hysteresis = Trigger(settle_s, views, subtle=subtle), Hysteresis()
        self._latest: deque[Array] = deque(maxlen=views)
        self._recent: deque[_Look] = deque()
        """The last second's frames, from which the empty scene is learned."""
        self._foreground: Foreground | None = None
        self._backdrop_verdict = Verdict("empty")
        self._clear_view: tuple[float, Thumbnail] | None = None
        self._probed: tuple[float, Thumbnail] | None = None
        self._looked_s = -math.inf
        self._strictness, self._backgrounds, self._follows_things = 0.5, 0, False

    @property
    def interval_s(self) -> float:
        """The time until it needs another frame."""
        if self._foreground is None:
            return self._trigger.interval_s
        return QUICK_LOOK_S if self._foreground.is_moving else min(self._trigger.interval_s, _LOOKOUT_S)

    def note_teaching(self, strictness: float, backgrounds: int, follows_things: bool) -> None:
        """The store has changed. It now holds `backgrounds` samples of this view's empty scene."""
        self._trigger.note_teaching()
        if backgrounds != self._backgrounds:
            self._foreground = None
        self._strictness, self._backgrounds, self._follows_things = strictness, backgrounds, follows_things

    def see(self, time_s: float, frame: Array) -> Iterator[Report]:
        look = _Look(time_s, frame, shrink(frame)) if self._follows_things else None
        if look and self._recent and look.cells.shape != self._recent[-1].cells.shape:
            self._foreground = None
            self._recent.clear()
        if look and self._foreground:
            yield from self._follow(self._foreground, look)
        if time_s - self._looked_s < LOOK_S - QUICK_LOOK_S / 2:
            return
        self._looked_s = time_s
        self._latest.append(frame)
        if look:
            self._recent.append(look)
            while self._recent[0].time_s < time_s - _RECENT_S - LOOK_S / 2:
                self._recent.popleft()

        foreground, thumbnail = self._foreground, self._thumbnail(time_s, frame)
        has_moved = foreground is not None and foreground.take_movement()
        reason = self._trigger.see(time_s, thumbnail, self._hysteresis.in_doubt, has_moved)
        if reason is Reason.DRIFTED and foreground and foreground.is_in_transit:
            return
        if reason is not Reason.NONE:
            yield from self._judge(reason, thumbnail)
        elif look and not foreground and not self._trigger.is_at_rest:
            yield from self._look_for_the_empty_scene(look, thumbnail)

    def _thumbnail(self, time_s: float, frame: Array) -> Thumbnail:
        """With nothing in front of the empty scene, its model stands for the frame, so a running belt is at rest."""
        if self._foreground is None or not self._foreground.is_clear:
            self._clear_view = None
            return Thumbnail(frame)
        if self._clear_view is None or time_s - self._clear_view[0] >= _PICTURE_S:
            self._clear_view = time_s, Thumbnail(self._foreground.backdrop.picture())
        return self._clear_view[1]

    # A scene at rest

    def _judge(self, reason: Reason, thumbnail: Thumbnail) -> Iterator[Report]:
        # One frame is enough to raise a doubt, and most drifts change nothing.
        is_routine = reason is Reason.DRIFTED and not self._hysteresis.in_doubt
        frames, foreground = list(self._latest)[-1 if is_routine else 0 :], self._foreground
        answer = _Answer(self._ask(frames), frames[-1])
        if foreground and answer.prediction.state == "empty":
            foreground.absorb_ghosts()
        # A backdrop that the store did not call empty gives way to a scene that it does.
        is_overruled = answer.prediction.state == "empty" != self._backdrop_verdict.state
        if foreground and (bounds := foreground.largest) and not is_overruled:
            answer = self._look_closer(answer, frames, [bounds] * len(frames))
        prediction = answer.prediction
        is_new_thing = foreground is not None and foreground.is_all_new and reason is Reason.SETTLED
        if self._follows_things and not self._update_backdrop(prediction):
            return
        if foreground:
            foreground.mark_reported()
        # Until a thing has been taught, the bare backdrop is unknown too, and that is no doubt.
        is_bare = not prediction.best and self._foreground is not None and self._foreground.is_clear
        if self._trigger.is_at_rest and not is_bare:
            self._on_answer(prediction, answer.picture)
        if verdict := self._hysteresis.update(prediction, thumbnail, self._strictness, reason, is_new_thing):
            yield Report(verdict, prediction.score)

    def _update_backdrop(self, prediction: Prediction) -> bool:
        """Learn or drop the empty scene, as an answer calls for. Returns False if the answer has proved wrong."""
        foreground = self._foreground
        if prediction.state == "empty":
            self._backdrop_verdict = Verdict("empty")
            if foreground is None or not foreground.is_clear:
                backdrop = self._learn_backdrop("empty", self._still_looks())
                return foreground is not None or not self._uncover_things(backdrop)
        elif foreground is None:
            # The empty scene may be untaught, or lie in a light that it was not taught in.
            if prediction.label is None and (not self._backgrounds or self._hysteresis.standing is None):
                self._learn_backdrop(prediction.state, self._still_looks())
        elif foreground.is_clear and prediction.label is not None:
            self._foreground = None
        return True

    def _still_looks(self) -> Sequence[_Look]:
        """Return the frames since the scene came to rest, or if it never does, all the recent ones."""
        since_s = self._trigger.still_since_s if self._trigger.is_at_rest else -math.inf
        return [look for look in self._recent if look.time_s >= since_s]

    def _uncover_things(self, backdrop: Backdrop) -> bool:
        """Take any small known thing that lay there from the start out of the model, so that it is found next."""
        frame, found = self._latest[-1], False
        for bounds in backdrop.spots():
            if is_clear(self._close_up([frame], [bounds]).prediction, self._strictness):
                backdrop.paint_out(bounds)
                found = True
        if found:
            self._trigger.note_teaching()
        return found

    def _look_closer(self, whole: _Answer, frames: Sequence[Array], places: Sequence[Bounds]) -> _Answer:
        """Choose between the answer for the whole frame and that for a close-up, since either may have been taught."""
        if not places[-1].is_small and whole.prediction.state != "empty":
            return whole
        close = self._close_up(frames, places)
        if known := [answer for answer in (close, whole) if answer.prediction.label is not None]:
            return max(known, key=lambda answer: answer.prediction.score)
        return whole if whole.prediction.state == "defective" or close.prediction.state == "empty" else close

    def _close_up(self, frames: Sequence[Array], places: Sequence[Bounds]) -> _Answer:
        """Answer for the view of a thing that the store knows best, or else for the closest."""
        views = close_ups.views_of(places[-1])
        tries = [self._ask([view(frames[-1], places[-1])]) for view in views]
        best = max(range(len(views)), key=lambda index: tries[index].score if tries[index].label else 0)
        pictures = [views[best](frame, bounds) for frame, bounds in zip(frames, places, strict=True)]
        return _Answer(self._ask(pictures) if len(pictures) > 1 else tries[best], pictures[-1])

    # Things that pass

    def _follow(self, foreground: Foreground, look: _Look) -> Iterator[Report]:
        for passed in foreground.see(look.time_s, look.frame, look.cells, self._trigger.is_quiet):
            answer = self._identify(foreground.backdrop, passed)
            prediction = answer.prediction
            if prediction.state == "empty" or not (passed.is_sure or is_clear(prediction, self._strictness)):
                continue
            if self._hysteresis.standing is None:
                yield Report(self._backdrop_verdict, 0.0)
            self._on_answer(prediction, answer.picture)
            yield Report(self._hysteresis.note_pass(prediction), prediction.score)

    def _identify(self, backdrop: Backdrop, passed: Pass) -> _Answer:
        frames = [backdrop.without(each.frame, each.others) for each in passed.best]
        whole, places = _Answer(self._ask(frames), frames[-1]), [each.bounds for each in passed.best]
        # Each close-up of an arm would be one more chance to take it for a known thing.
        return self._look_closer(whole, frames, places) if passed.is_sure or passed.best[-1].is_whole else whole

    def _look_for_the_empty_scene(self, look: _Look, thumbnail: Thumbnail) -> Iterator[Report]:
        """Catch the empty scene though the view does not rest: in a short gap between things, or on a running belt."""
        probed_s, probed = self._probed or (self._recent[0].time_s, None)
        is_due = look.time_s - probed_s >= _RECENT_S and self._trigger.restless_s >= _RECENT_S - LOOK_S / 2
        is_gap = self._trigger.still_frames == 2 and (probed is None or thumbnail.differs_from(probed))
        standing = self._hysteresis.standing
        if is_due:
            self._probed = look.time_s, thumbnail
            # The median over time shows a belt without its things, even if it is never empty.
            answer = self._ask([_median_frame([each.frame for each in self._recent])])
            if answer.state == "empty" or (answer.label is None and (standing is None or not self._backgrounds)):
                self._learn_backdrop("empty" if self._backgrounds else answer.state, self._recent)
            elif self._backgrounds and self._ask([look.frame]).state == "empty":
                self._learn_backdrop("empty", self._recent, look.cells)
        elif is_gap and self._backgrounds and standing is not None:
            self._probed = look.time_s, thumbnail
            if self._ask([look.frame]).state == "empty":
                self._learn_backdrop("empty", list(self._recent)[-2:])
        if self._foreground and standing is None:
            # Things may have passed since the watch began.
            for earlier in list(self._recent):
                yield from self._follow(self._foreground, earlier)

    def _learn_backdrop(self, state: State, looks: Sequence[_Look], typical: Array | None = None) -> Backdrop:
        backdrop = Backdrop([look.cells for look in looks], typical)
        self._foreground, self._backdrop_verdict = Foreground(backdrop, self._looked_s), Verdict(state)
        return backdrop


def _median_frame(frames: Sequence[Array]) -> Array:
    step = max(max(frames[0].shape) // _MEDIAN_SIDE, 1)
    chosen = np.linspace(0, len(frames) - 1, _MEDIAN_FRAMES).round().astype(int)
    return np.asarray(np.sort([frames[index][::step, ::step] for index in chosen], axis=0)[_MEDIAN_FRAMES // 2])

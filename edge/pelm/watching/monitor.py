"""Turn a camera's frames into events, with a watch for each of its views. This is what `Learner.watch` does."""

import io
import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.cameras.camera import Camera, cut_out
from pelm.cameras.video import Frame
from pelm.errors import Argument, CancelledError, EmptyStoreError, InputError, StoreError
from pelm.events import Event
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.results import Prediction, Region, Summary
from pelm.target import CropArgument, Progress, Target
from pelm.watching.counts import CountWatch, LineCounter
from pelm.watching.doubts import RepeatFilter, is_doubtful
from pelm.watching.faults import FaultLog
from pelm.watching.hysteresis import RIVALS
from pelm.watching.options import SETTLE_S, VIEWS, CountingLine, check_pace, parse_line
from pelm.watching.scene import SceneWatch
from pelm.watching.scene_change import QUICK_LOOK_S

_STORE_CHECK_S = 0.5
_WHOLE: Crop = (0, 0, 1, 1)
_NOTHING_TAUGHT = Prediction("", None, "", 0.0, (), state="unknown")


class Offer(Protocol):
    def __call__(self, picture: Array, answer: Prediction, *, camera: int) -> object:
        """Put a frame into the inbox."""


def check_watchable(summary: Summary, line: object) -> None:
    if summary.input_size is None:
        raise InputError("This store has no backbone, so it cannot watch a camera; use one that has.")
    if line is not None and summary.task != "find":
        raise InputError(Argument("line"), " counts the things that a store finds; make one with `init --task find`.")


def follow(
    target: Target,
    offer: Offer,
    camera: Camera,
    number: int,
    *,
    crop: CropArgument = None,
    line: str | Sequence[float] | None = None,
    settle_s: float | None = None,
    views: int | None = None,
    cancel: threading.Event | None = None,
    progress: Progress | None = None,
) -> Iterator[Event]:
    """Yield events until a video ends or `cancel` is set. `progress` gets the number of frames looked at."""
    check_pace(settle_s, views)
    settle_s, cancel = SETTLE_S if settle_s is None else settle_s, cancel or threading.Event()
    monitor = _Monitor(target, offer, number, parse_crop(crop), parse_line(line), settle_s, views or VIEWS)
    numbers, is_video = itertools.count(1), camera.kind == "file"

    def sleep(seconds: float) -> None:
        if cancel.wait(seconds):
            raise CancelledError

    with suppress(CancelledError):
        for count, frame in enumerate(camera.stream(lambda: monitor.interval_s, sleep), 1):
            if progress:
                progress(count, None)
            seen_at = round(frame.time_s if is_video else time.time(), 3)
            for event in monitor.see(frame):
                yield replace(event, time=seen_at, number=next(numbers), in_video=is_video)


@dataclass
class _View:
    box: Crop | None
    watch: SceneWatch | CountWatch | LineCounter
    due_s: float = -math.inf


class _Monitor:
    """Keeps one view for each of the camera's regions, or one for the whole frame, in step with the store."""

    def __init__(
        self,
        target: Target,
        offer: Offer,
        camera: int,
        crop: Crop | None,
        line: CountingLine | None,
        settle_s: float,
        views: int,
    ) -> None:
        self._target, self._offer, self._camera = target, offer, camera
        self._crop, self._line, self._pace = crop, line, (settle_s, views)
        self._summary = target.summary()
        check_watchable(self._summary, line)
        self._views: dict[Region | None, _View] = {}
        self._repeats, self._inbox_faults = RepeatFilter(), FaultLog("The inbox")
        self._time_s = self._checked_s = -math.inf
        self._follow_the_store()
        for frame in target.inbox():
            if frame.camera == camera and (jpeg := target.inbox_picture(frame.id)):
                self._repeats.remember(frame.region, np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB")))

    @property
    def interval_s(self) -> float:
        return max(min(view.due_s for view in self._views.values()) - self._time_s, QUICK_LOOK_S)

    def see(self, frame: Frame) -> Iterator[Event]:
        self._time_s = frame.time_s
        if frame.time_s - self._checked_s >= _STORE_CHECK_S:
            self._checked_s, earlier, self._summary = frame.time_s, self._summary, self._target.summary()
            if self._summary.revision != earlier.revision:
                self._follow_the_store()
        first_due_s = min(view.due_s for view in self._views.values())
        for region, view in self._views.items():
            if view.due_s <= max(frame.time_s, first_due_s) + QUICK_LOOK_S / 2:
                for report in view.watch.see(frame.time_s, cut_out(frame.pixels, view.box)):
                    event = Event(0, **vars(report.verdict), score=round(report.score, 4))
                    yield replace(event, region=region.name if region else None)
                view.due_s = frame.time_s + view.watch.interval_s

    def _follow_the_store(self) -> None:
        summary, is_one_view = self._summary, self._crop or self._line
        own = [each for each in self._target.regions() if each.camera == self._camera and each.box and not is_one_view]
        regions: Sequence[Region | None] = own or [None]
        self._views = {region: self._views.get(region) or self._new_view(region) for region in regions}
        for region, view in self._views.items():
            if isinstance(view.watch, SceneWatch):
                prefix = f"{region.kind}/" if region else ""
                backgrounds = sum(count for label, count in summary.background.items() if label.startswith(prefix))
                # A door or a parking space has no empty scene, and whoever walks past it is no event.
                view.watch.note_teaching(summary.strictness, backgrounds, region is None or backgrounds > 0)
            elif isinstance(view.watch, CountWatch):
                view.watch.note_teaching()

    def _new_view(self, region: Region | None) -> _View:
        box = region.box if region else self._crop
        if self._line:
            # The line is in fractions of the whole frame, and so are the things that are found in a crop of it.
            return _View(
                None, LineCounter(lambda frame: self._ask(None, [frame], box), self._line, self._summary.classes)
            )
        if self._summary.task == "find":
            return _View(box, CountWatch(lambda frame: self._ask(region, [frame]), *self._pace))
        return _View(box, SceneWatch(partial(self._ask, region), self._consider, *self._pace))

    def _ask(self, region: Region | None, pictures: Sequence[Array], crop: Crop | None = None) -> Prediction:
        """Answer for pictures of one thing, which have been cut to the region already."""
        views = len(pictures) if self._summary.task == "classify" else 1
        try:
            answers = self._target.predict(
                list(pictures), top=RIVALS, views=views, region=[region.name] if region else [], crop=crop or _WHOLE
            )
        except EmptyStoreError:
            return replace(_NOTHING_TAUGHT, region=region.name if region else None)
        # A task that answers each picture alone gets the middle answer, or of two the less sure.
        return sorted(answers, key=lambda answer: answer.score)[(len(answers) - 1) // 2]

    def _consider(self, answer: Prediction, picture: Array) -> None:
        is_wanted = self._summary.keeps_pictures and is_doubtful(answer, self._summary.strictness)
        if is_wanted and self._repeats.admits(self._time_s, answer.region, picture):
            try:
                self._offer(picture, answer, camera=self._camera)
            except StoreError as error:
                # A full or read-only disk must not stop the watch.
                self._inbox_faults.failed(error)
            else:
                self._inbox_faults.works()

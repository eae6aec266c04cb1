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
from pelm.errors import Argument, CancelledError, EmptyStoreError, InputError
from pelm.events import Event
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.results import Prediction, Region, State, Summary
from pelm.target import CropArgument, Progress, Target
from pelm.watching.counts import CountWatch, LineCounter
from pelm.watching.doubts import RepeatFilter, is_doubtful
from pelm.watching.hysteresis import RIVALS, Report
from pelm.watching.options import SETTLE_S, VIEWS, check_pace, parse_line
from pelm.watching.scene import SceneWatch
from pelm.watching.scene_change import QUICK_LOOK_S

_STORE_CHECK_S = 0.5
_INBOX_SIDE, _INBOX_QUALITY = 640, 95
_WHOLE: Crop = (0, 0, 1, 1)
_NOTHING_TAUGHT = Prediction("", None, "", 0.0, (), state="unknown")


class AddToInbox(Protocol):
    def __call__(
        self, jpeg: bytes, *, camera: int, region: str | None, state: State, best: str, score: float
    ) -> object: ...


def check_watchable(summary: Summary, line: object) -> None:
    if summary.input_size is None:
        raise InputError("This store has no backbone, so it cannot watch a camera; use one that has.")
    if line is not None and summary.task != "find":
        raise InputError(Argument("line"), " counts the things that a store finds; make one with `init --task find`.")


def watched_regions(summary: Summary, camera: int, is_one_view: bool) -> list[Region]:
    """Return the regions that a watch answers for. A crop or a counting line makes the frame one view."""
    return [] if is_one_view else [region for region in summary.regions if region.camera == camera]


@dataclass
class _View:
    watch: SceneWatch | CountWatch | LineCounter
    due_s: float = -math.inf


class Monitor:
    """Keeps one view for each of a camera's regions, or one for its whole frame, in step with the store."""

    def __init__(
        self,
        target: Target,
        add_to_inbox: AddToInbox,
        camera: int,
        *,
        crop: CropArgument = None,
        line: str | Sequence[float] | None = None,
        settle_s: float | None = None,
        views: int | None = None,
    ) -> None:
        check_pace(settle_s, views)
        self._target, self._add_to_inbox, self._camera = target, add_to_inbox, camera
        self._crop, self._line = parse_crop(crop), parse_line(line)
        self._pace = SETTLE_S if settle_s is None else settle_s, views or VIEWS
        self._summary = target.summary()
        check_watchable(self._summary, line)
        self._views: dict[tuple[Region | None, Crop | None], _View] = {}
        self._repeats = RepeatFilter()
        self._time_s = self._checked_s = -math.inf
        self._follow_the_store()
        for frame in target.inbox():
            # It may be dismissed meanwhile.
            with suppress(InputError), Image.open(io.BytesIO(target.inbox_picture(frame.id))) as picture:
                picture.draft("RGB", (64, 64))
                self._repeats.remember(frame.region, np.asarray(picture.convert("RGB")))

    def follow(self, camera: Camera, cancel: threading.Event, progress: Progress | None) -> Iterator[Event]:
        """Yield events until a video ends or `cancel` is set. `progress` gets the number of frames looked at."""
        numbers, is_video = itertools.count(1), camera.kind == "file"

        def sleep(seconds: float) -> None:
            if cancel.wait(seconds):
                raise CancelledError

        with suppress(CancelledError):
            for count, frame in enumerate(camera.stream(self._interval_s, sleep), 1):
                if progress:
                    progress(count, None)
                seen_at = round(frame.time_s if is_video else time.time(), 3)
                for region, report in self._see(frame):
                    score, name = round(report.score, 4), region.name if region else None
                    yield Event(
                        seen_at,
                        score=score,
                        number=next(numbers),
                        in_video=is_video,
                        region=name,
                        **vars(report.verdict),
                    )

    def _interval_s(self) -> float:
        return max(min(view.due_s for view in self._views.values()) - self._time_s, QUICK_LOOK_S)

    def _see(self, frame: Frame) -> Iterator[tuple[Region | None, Report]]:
        self._time_s = frame.time_s
        if frame.time_s - self._checked_s >= _STORE_CHECK_S:
            self._checked_s, earlier, self._summary = frame.time_s, self._summary, self._target.summary()
            if self._summary.revision != earlier.revision:
                self._follow_the_store()
        first_due_s = min(view.due_s for view in self._views.values())
        for (region, box), view in self._views.items():
            if view.due_s <= max(frame.time_s, first_due_s) + QUICK_LOOK_S / 2:
                for report in view.watch.see(frame.time_s, cut_out(frame.pixels, None if self._line else box)):
                    yield region, report
                view.due_s = frame.time_s + view.watch.interval_s

    def _follow_the_store(self) -> None:
        summary = self._summary
        regions = watched_regions(summary, self._camera, bool(self._crop or self._line))
        places: list[tuple[Region | None, Crop | None]] = [(region, region.box) for region in regions]
        places = places or [(None, self._crop or summary.squares.get(str(self._camera)))]
        self._views = {place: self._views.get(place) or self._new_view(*place) for place in places}
        for (region, _), view in self._views.items():
            if isinstance(view.watch, SceneWatch):
                prefix = f"{region.kind}/" if region else ""
                backgrounds = sum(count for label, count in summary.background.items() if label.startswith(prefix))
                # A door or a parking space has no empty scene, and whoever walks past it is no event.
                follows_things = region is None or backgrounds > 0
                # A store that knows no thing answers `unknown` for its empty scene too.
                can_answer = any(label.startswith(prefix) for label in summary.classes)
                view.watch.note_teaching(summary.strictness, backgrounds * can_answer, follows_things)
            elif isinstance(view.watch, CountWatch):
                view.watch.note_teaching()

    def _new_view(self, region: Region | None, box: Crop | None) -> _View:
        if self._line:
            # The line is in fractions of the whole frame, and so are the things that are found in a crop of it.
            return _View(LineCounter(lambda frame: self._ask(None, [frame], box), self._line, self._summary.classes))
        if self._summary.task == "find":
            return _View(CountWatch(lambda frame: self._ask(region, [frame]), *self._pace))
        return _View(
            SceneWatch(partial(self._ask, region), self._consider, *self._pace, self._summary.task == "inspect")
        )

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
        is_wanted = self._summary.keeps_pictures and is_doubtful(answer)
        if is_wanted and self._repeats.admits(self._time_s, answer.region, picture):
            small, jpeg = Image.fromarray(picture), io.BytesIO()
            small.thumbnail((_INBOX_SIDE, _INBOX_SIDE))
            small.save(jpeg, "JPEG", quality=_INBOX_QUALITY, subsampling=0)
            self._add_to_inbox(
                jpeg.getvalue(),
                camera=self._camera,
                region=answer.region,
                state=answer.state,
                best=answer.best,
                score=round(answer.score, 4),
            )

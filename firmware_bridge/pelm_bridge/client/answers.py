"""A device's predictions, snapshots and events."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pelm import DeviceCamera, limits
from pelm.arrays import Array
from pelm.batches import batched
from pelm.cameras import as_camera
from pelm.errors import Argument, InputError
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.inputs.samples import Sample, load
from pelm.results import Prediction
from pelm.target import CropArgument, OnError, Pictures
from pelm_bridge.client.calls import Calls
from pelm_bridge.client.payloads import PART_BYTES, Intake, Payload, camera_fields, request_fields
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Command

Question = list[Payload]
"""The views that give one answer."""


def predict_each(
    calls: Calls,
    threads: int,
    images: Pictures,
    top: int,
    views: int,
    crop: CropArgument,
    bgr: bool,
    on_error: OnError | None,
) -> Iterator[Prediction]:
    for name, value in (("top", top), ("views", views)):
        if value < 1:
            raise InputError(Argument(name), f" must be 1 or more, not {value}.")
    if views > MAX_SAMPLES:
        raise InputError("Over the line, ", Argument("views"), f" may be at most {MAX_SAMPLES}.")
    asking = _Asking(calls, min(int(top), limits.MAX_CLASSES), int(views), on_error)
    intake = Intake.of(calls).for_asking()
    sources = intake.find(images, crop, bgr)
    totals = [source.count if isinstance(source, DeviceCamera) else source.total for source in sources]
    if None not in totals and sum(filter(None, totals)) % views:
        raise _left_over(views)

    def payloads() -> Iterator[Payload]:
        for source in sources:
            if isinstance(source, DeviceCamera):
                yield from _frames(source, parse_crop(crop), views)
            else:
                yield from intake.prepare_each(source, threads)

    yield from asking.answers(payloads(), live=None in totals)


def snapshot(calls: Calls, image: Pictures, crop: CropArgument) -> Array:
    """(height, width, 3) uint8 RGB: a frame, or a picture of the host's, as the device's backbone sees it."""
    intake = Intake.of(calls).for_asking()
    if intake.framing is None:
        raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
    source = intake.find(image, crop, False)[0]
    if isinstance(source, DeviceCamera):
        payload = Payload(source.name, calls.call(Command.SNAPSHOT, camera_fields(source, parse_crop(crop))))
    else:
        payload = next(intake.prepare_each(source, 1), Payload("nothing"))
    if "image" not in payload.fields:
        raise payload.error or InputError(f"Cannot show {payload.name}; give a picture or camera:N.")
    return load(Sample(payload.name, payload.fields["image"])).pixels(intake.framing)


def camera_number(camera: str | DeviceCamera) -> int:
    if (found := as_camera(camera)) is None:
        raise InputError(f"Only a camera can be watched, not {camera!r}; give one such as camera:0.")
    return found.number


def _frames(camera: DeviceCamera, crop: Crop | None, views: int) -> Iterator[Payload]:
    """The host paces the answers, and the device the views of each."""
    fields = {**camera_fields(camera, crop), "interval_ms": round(camera.interval_s * 1000)}
    due = 0.0
    for index in itertools.count() if camera.count is None else range(camera.count):
        if index % views == 0:
            if index and camera.until is not None and camera.until.is_set():
                return
            time.sleep(max(due - time.monotonic(), 0))
            due = time.monotonic() + views * camera.interval_s
        yield Payload(camera.name, fields)


def _left_over(views: int) -> InputError:
    return InputError("With ", Argument("views", views), f", the number of images must be a multiple of {views}.")


@dataclass(frozen=True)
class _Asking:
    calls: Calls
    top: int
    views: int
    on_error: OnError | None

    def answers(self, payloads: Iterable[Payload], live: bool) -> Iterator[Prediction]:
        """Small questions share a request, unless they come from a live source, whose answers must not wait."""
        most = 1 if live else min(MAX_SAMPLES // self.views, limits.MAX_CLASSES // self.top)
        waiting: list[Question] = []
        size = 0
        for question in batched(payloads, self.views):
            if len(question) < self.views:
                raise _left_over(self.views)
            # A frame or an error has no size.
            is_plain = all(view.size for view in question)
            if is_plain:
                waiting.append(question)
                size += sum(view.size for view in question)
            if not is_plain or len(waiting) >= most or size >= PART_BYTES:
                yield from self._ask_or_report(waiting)
                waiting, size = [], 0
            if not is_plain and (usable := self._sound(question)):
                yield from self._ask_or_report([usable])
        yield from self._ask_or_report(waiting)

    def _sound(self, question: Question) -> Question:
        for view in question:
            if view.error is not None:
                self._report(view.name, view.error)
        return [view for view in question if view.error is None]

    def _report(self, name: str, error: InputError) -> None:
        if self.on_error is None:
            raise error
        self.on_error(name, error)

    def _ask_or_report(self, questions: list[Question]) -> list[Prediction]:
        try:
            return self._ask(questions) if questions else []
        except InputError as error:
            if "camera" in questions[0][0].fields:
                raise
            if self.on_error is not None and len(questions) > 1:
                return [answer for question in questions for answer in self._ask_or_report([question])]
            self._report(questions[0][0].name, error)
            return []

    def _ask(self, questions: list[Question]) -> list[Prediction]:
        """Each has the same number of views."""
        views = len(questions[0])
        options = {
            "top": self.top if self.top > 1 else None,
            "views": views if views > 1 else None,
            "state": True,
        }
        samples = request_fields([view for question in questions for view in _filmed_together(question)])
        reply = self.calls.call(Command.PREDICT, {**samples, **options})
        answers = zip(questions, reply.get("answers", [reply]), strict=True)
        return [_prediction(question[0].name, answer) for question, answer in answers]


def _filmed_together(question: Question) -> Iterator[Payload]:
    """Consecutive frames of one camera become one filming."""
    for fields, run in itertools.groupby(question, lambda view: view.fields):
        views = list(run)
        yield from [Payload(views[0].name, {**fields, "count": len(views)})] if "camera" in fields else views


def _prediction(name: str, answer: Map) -> Prediction:
    label, best, score = answer["label"], answer["best"], answer["score"]
    ranked = tuple((other, value) for other, value in answer.get("top", [(best, score)]))
    return Prediction(name, label, best, score, ranked, answer["state"])

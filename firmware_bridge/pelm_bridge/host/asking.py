"""Predictions and snapshots over the line."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pelm import DeviceCamera, limits
from pelm.arrays import Array
from pelm.batches import batched
from pelm.errors import Argument, InputError
from pelm.filming import as_camera
from pelm.inputs.framing import Crop, parse_crop
from pelm.inputs.samples import Sample, load
from pelm.results import Prediction
from pelm.target import CropArgument, OnError, Pictures
from pelm_bridge.host.payloads import PART_BYTES, Payload, camera_fields, request_fields
from pelm_bridge.host.remote import Remote
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Command

Question = list[Payload]
"""The views that give one answer."""


def predict_each(
    remote: Remote, images: Pictures, top: int, views: int, crop: CropArgument, bgr: bool, on_error: OnError | None
) -> Iterator[Prediction]:
    if top < 1:
        raise InputError(Argument("top"), f" must be 1 or more, not {top}.")
    if not 1 <= views <= MAX_SAMPLES:
        raise InputError(Argument("views"), f" must be from 1 to {MAX_SAMPLES}, not {views}.")
    if views > 1:
        remote.need_newer("answers from several views")
    asking = _Asking(remote, min(int(top), limits.MAX_CLASSES), int(views), on_error)
    intake = remote.intake().for_asking()
    for source in intake.find(images, crop, bgr):
        if isinstance(source, DeviceCamera):
            yield from asking.about_camera(source, parse_crop(crop))
        else:
            yield from asking.about_samples(intake.prepare_each(source, remote.threads), live=source.total is None)


def snapshot(remote: Remote, image: Pictures, crop: CropArgument) -> Array:
    """(height, width, 3) uint8 RGB: a frame, or a picture of the host's, as the device's backbone sees it."""
    intake = remote.intake().for_asking()
    if intake.framing is None:
        raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
    source = intake.find(image, crop, False)[0]
    if isinstance(source, DeviceCamera):
        payload = Payload(source.name, remote.call(Command.SNAPSHOT, camera_fields(source, parse_crop(crop))))
    else:
        payload = next(intake.prepare_each(source, 1), Payload("nothing"))
    if "image" not in payload.fields:
        raise payload.error or InputError(f"Cannot show {payload.name}; give a picture or camera:N.")
    return load(Sample(payload.name, payload.fields["image"])).pixels(intake.framing)


def camera_number(camera: str | DeviceCamera) -> int:
    if (found := as_camera(camera)) is None:
        raise InputError(f"Only a camera can be watched, not {camera!r}; give one such as camera:0.")
    return found.number


@dataclass(frozen=True)
class _Asking:
    remote: Remote
    top: int
    views: int
    on_error: OnError | None

    def about_camera(self, camera: DeviceCamera, crop: Crop | None) -> Iterator[Prediction]:
        if camera.count is not None and camera.count % self.views:
            raise self._left_over(camera.count % self.views)
        fields = {**camera_fields(camera, crop), "count": self.views, "interval_ms": round(camera.interval_s * 1000)}
        due = 0.0
        for _ in itertools.count() if camera.count is None else range(camera.count // self.views):
            time.sleep(max(due - time.monotonic(), 0))
            due = time.monotonic() + self.views * camera.interval_s
            yield from self._ask([[Payload(camera.name, fields)]])
            if camera.until is not None and camera.until.is_set():
                return

    def about_samples(self, payloads: Iterable[Payload], live: bool) -> Iterator[Prediction]:
        """Small samples share a request, unless they come from a live source, whose answers must not wait."""
        most = 1 if live else min(MAX_SAMPLES // self.views, limits.MAX_CLASSES // self.top)
        waiting: list[Question] = []
        size = 0
        for question in batched(payloads, self.views):
            bad = next((view for view in question if view.error is not None), None)
            if bad is None and len(question) == self.views:
                waiting.append(question)
                size += sum(view.size for view in question)
                if len(waiting) < most and size < PART_BYTES:
                    continue
            yield from self._ask_or_report(waiting)
            waiting, size = [], 0
            if bad is not None and bad.error is not None:
                self._report(bad.name, bad.error)
            elif len(question) < self.views:
                raise self._left_over(len(question))
        yield from self._ask_or_report(waiting)

    def _left_over(self, count: int) -> InputError:
        return InputError(
            Argument("views", self.views),
            f" takes the images {self.views} at a time, and {count} are left over; give a whole number of sets.",
        )

    def _report(self, name: str, error: InputError) -> None:
        if self.on_error is None:
            raise error
        self.on_error(name, error)

    def _ask_or_report(self, questions: list[Question]) -> list[Prediction]:
        try:
            return self._ask(questions) if questions else []
        except InputError as error:
            if self.on_error is not None and len(questions) > 1:
                return [answer for question in questions for answer in self._ask_or_report([question])]
            self._report(questions[0][0].name, error)
            return []

    def _ask(self, questions: list[Question]) -> list[Prediction]:
        options = {
            "top": self.top > 1 and self.top,
            "views": self.views > 1 and self.views,
            "state": not self.remote.calls.is_first_release,
        }
        samples = request_fields([view for question in questions for view in question])
        reply = self.remote.call(Command.PREDICT, {**samples, **options})
        answers = zip(questions, reply.get("answers", [reply]), strict=True)
        return [_prediction(question[0].name, answer) for question, answer in answers]


def _prediction(name: str, answer: Map) -> Prediction:
    """An older device gives no `state`, so its empty scenes count as unknown."""
    label, best, score = answer["label"], answer["best"], answer["score"]
    ranked = tuple((other, value) for other, value in answer.get("top", [(best, score)]))
    return Prediction(name, label, best, score, ranked, answer.get("state", "unknown" if label is None else "known"))

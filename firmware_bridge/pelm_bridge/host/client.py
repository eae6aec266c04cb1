"""`Client`: a store on the far end of a serial line."""

import dataclasses
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from pelm import limits
from pelm.arrays import Array
from pelm.backbone.embedder import available_threads
from pelm.cameras import camera_number
from pelm.errors import InputError
from pelm.inputs.framing import Crop, Framing, parse_crop
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import Sample, load
from pelm.inputs.sources import Data, Images, Samples, find_data, find_images
from pelm.results import CheckReport, Enrolment, Info, Prediction, Removal, Solved
from pelm.target import CropArgument, OnError, Progress
from pelm_bridge.errors import LineError
from pelm_bridge.host import teaching
from pelm_bridge.host.calls import Calls
from pelm_bridge.host.link import Link
from pelm_bridge.host.payloads import (
    DeviceCamera,
    Intake,
    Payload,
    Spool,
    camera_fields,
    filming,
    in_parts,
    request_fields,
)
from pelm_bridge.ports import DEFAULT_BAUD
from pelm_bridge.wire.errors import to_error
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, PROTOCOL, Command, Refusal

__all__ = ["Client", "DeviceCamera"]
Sources = Images | DeviceCamera | list[Any]


class Client:
    """Has `Learner`'s methods, results and errors, for a device that runs `pelm serve`. One thread may use it.

    A change is durable on the device when its method returns. Lost messages are sent again, through a restart of
    the device if that takes under `timeout_s`; after that comes a LineError. Slow work has no time limit, so long
    as the device answers. `trace` gets a line for each message.
    """

    def __init__(
        self,
        port: "str | os.PathLike[str]",
        baud: int = DEFAULT_BAUD,
        *,
        timeout_s: float = 30.0,
        connect_timeout_s: float = 4.0,
        threads: int | None = None,
        trace: Callable[[str], None] | None = None,
    ) -> None:
        self._link, self._threads = Link(os.fspath(port), baud, trace), threads or available_threads()
        self._calls = Calls(self._link, connect_timeout_s)
        try:
            self.device = self._call(Command.HELLO)
            """The reply to the protocol's `hello`: abilities, cameras, input and limits."""
            if self.device["protocol"] != PROTOCOL:
                raise LineError(
                    f"The device speaks protocol {self.device['protocol']} and this pelm {PROTOCOL}; upgrade the older."
                )
        except BaseException:
            self.close()
            raise
        self._calls.timeout_s = timeout_s
        self._link.forgive()
        takes = self.device["input"]
        framing = Framing(takes["width"], takes["height"], takes["fit"]) if "width" in takes else None
        self._intake = Intake(takes["dim"], takes["raw"], framing)

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def enroll(
        self,
        label: str,
        images: Sources,
        *,
        background: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
    ) -> Enrolment:
        """`images` may also be, or list, `"camera:N"` or a DeviceCamera. All are checked before any is sent."""
        label, sources = clean_label(label), self._find(images, crop, bgr)
        self._check_writable()

        def payloads() -> Iterator[Payload]:
            for source in sources:
                if isinstance(source, DeviceCamera):
                    yield from filming(source, parse_crop(crop))
                else:
                    yield from self._prepare(source, labelled=False)

        options = {name: True for name, wanted in (("background", background), ("feedback", feedback)) if wanted}
        with closing(Spool(payloads())) as spool, _as_pelm_errors():
            if spool.count > (most := self.device["limits"]["batch"]):
                raise InputError(
                    f"One enrolment over the line holds at most {most:,} samples; split it, or use `learn`."
                )
            return teaching.enrol(self._calls, spool, options, _reporter(progress, spool.count), label)

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
    ) -> Enrolment:
        samples, strict = find_data(data, crop=crop, bgr=bgr), strict or self._intake.framing is None
        self._check_writable()
        with ExitStack() as stack, _as_pelm_errors():
            payloads = self._prepare(samples, labelled=True)
            if strict:
                payloads = iter(stack.enter_context(closing(Spool(payloads))))
            result = teaching.learn(self._calls, payloads, not strict, _reporter(progress, samples.total))
        return replace(result, warnings=samples.warnings + result.warnings)

    def predict(
        self, images: Sources, *, top: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]:
        return list(self.predict_each(images, top=top, crop=crop, bgr=bgr))

    def predict_each(
        self,
        images: Sources,
        *,
        top: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        if top < 1:
            raise InputError(f"--top must be 1 or more, not {top}.")
        top = min(top, limits.MAX_CLASSES)
        for source in self._find(images, crop, bgr):
            if isinstance(source, DeviceCamera):
                for frame in _watch(source, parse_crop(crop)):
                    yield from self._answers([frame], top)
            else:
                most = 1 if source.total is None else min(MAX_SAMPLES, limits.MAX_CLASSES // top)
                for part in in_parts(self._prepare(source, labelled=False), most):
                    yield from self._answers_or_errors(part, top, on_error)

    def snapshot(self, image: Sources = "camera:0", *, crop: CropArgument = None) -> Array:
        """(height, width, 3) uint8 RGB: a frame, or a picture of the host's, as the device's backbone sees it."""
        if (framing := self._intake.framing) is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        source = self._find(image, crop, False)[0]
        if isinstance(source, DeviceCamera):
            name, fields = source.name, self._call(Command.SNAPSHOT, camera_fields(source, parse_crop(crop)))
        else:
            payload = next(self._prepare(source, labelled=False), Payload("nothing"))
            if "image" not in payload.fields:
                raise payload.error or InputError(f"Cannot show {payload.name}; give a picture or camera:N.")
            name, fields = payload.name, payload.fields
        return load(Sample(name, fields["image"])).pixels(framing)

    def classes(self) -> dict[str, int]:
        return dict(self._call(Command.CLASSES)["classes"])

    def info(self) -> Info:
        return Info(**_fields_of(Info, self._call(Command.INFO)["info"]))

    def solve(self) -> Solved:
        return Solved(**self._call(Command.SOLVE))

    def undo(self) -> Removal:
        return Removal(**self._call(Command.UNDO))

    def forget(self, label: str) -> Removal:
        return Removal(**self._call(Command.FORGET, {"label": clean_label(label)}))

    def rename(self, old: str, new: str) -> tuple[str, ...]:
        return tuple(self._call(Command.RENAME, {"old": clean_label(old), "new": clean_label(new)})["warnings"])

    def config(self, **changes: Any) -> dict[str, Any]:
        texts = {key: str(value).encode(errors="replace").decode() for key, value in changes.items()}
        return dict(self._call(Command.CONFIG, {"set": texts})["settings"])

    def check(self, *, repair: bool = False) -> CheckReport:
        return CheckReport(**_fields_of(CheckReport, self._call(Command.CHECK, {"repair": repair})["report"]))

    def _call(self, command: Command, fields: Map | None = None) -> Map:
        with _as_pelm_errors():
            return self._calls.call(command, fields or {})

    def _check_writable(self) -> None:
        """Before the pictures are read. An enrolment of nothing brings the device's own refusal."""
        if "change" not in self.device["abilities"]:
            self._call(Command.ENROLL, {"group": bytes(8)})

    def _find(self, images: Any, crop: CropArgument, bgr: bool) -> list[Samples | DeviceCamera]:
        def find(items: Any) -> Samples:
            intake = self._intake
            return find_images(items, dim=intake.dim, pictures=intake.framing is not None, crop=crop, bgr=bgr)

        items = images if isinstance(images, list | tuple) else [images]
        if not any(map(_as_camera, items)):
            return [find(images)]
        return [_as_camera(item) or find([item]) for item in items]

    def _prepare(self, samples: Samples, labelled: bool) -> Iterator[Payload]:
        plain = replace(samples, walk=lambda: (replace(sample, label=None) for sample in samples))
        return self._intake.prepare_each(samples if labelled else plain, self._threads)

    def _answers_or_errors(self, part: list[Payload], top: int, on_error: OnError | None) -> list[Prediction]:
        try:
            return self._answers(part, top)
        except InputError as error:
            if on_error is None:
                raise
            if len(part) > 1:
                return [answer for payload in part for answer in self._answers_or_errors([payload], top, on_error)]
            on_error(part[0].name, error)
            return []

    def _answers(self, part: list[Payload], top: int) -> list[Prediction]:
        if part[0].error is not None:
            raise part[0].error
        fields = request_fields(part)
        try:
            reply = self._calls.call(Command.PREDICT, {**fields, **({"top": top} if top > 1 else {})})
        except Refusal as refusal:
            raise to_error(teaching.named(refusal, part)) from None
        predictions = []
        for payload, answer in zip(part, reply.get("answers", [reply]), strict=True):
            best, score = answer["best"], answer["score"]
            ranked = tuple((label, value) for label, value in answer.get("top", [(best, score)]))
            predictions.append(Prediction(payload.name, answer["label"], best, score, ranked))
        return predictions


@contextmanager
def _as_pelm_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise to_error(refusal) from None


def _as_camera(item: object) -> DeviceCamera | None:
    if isinstance(item, DeviceCamera):
        return item
    return None if (number := camera_number(item)) is None else DeviceCamera(number)


def _watch(camera: DeviceCamera, crop: Crop | None) -> Iterator[Payload]:
    due = 0.0
    for _ in itertools.count() if camera.count is None else range(camera.count):
        time.sleep(max(due - time.monotonic(), 0))
        due = time.monotonic() + camera.interval_s
        yield Payload(camera.name, camera_fields(camera, crop))


def _reporter(progress: Progress | None, total: int | None) -> Callable[[int], None]:
    return lambda done: progress(done, total) if progress else None


def _fields_of(kind: Any, values: Map) -> Map:
    """Those of a result's fields that this pelm knows, with arrays as tuples."""
    names = {field.name for field in dataclasses.fields(kind)}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items() if key in names}

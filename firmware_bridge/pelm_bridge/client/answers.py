"""A device's predictions and events."""

import itertools
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from pelm import limits
from pelm.batches import Progress
from pelm.cameras import DeviceCamera
from pelm.engine import regions
from pelm.engine.frontend import Question, count_of
from pelm.errors import Argument, InputError
from pelm.events import Event
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Sample
from pelm.results import Prediction
from pelm_bridge.client.calls import Calls
from pelm_bridge.client.payloads import Packer, Payload, camera_fields, request_fields
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Command

Views = list[Payload]
"""The views of one thing, which give one answer."""
_BETWEEN_POLLS_S = 0.02
_EVENTS_PAGE_BYTES = 4096
log = logging.getLogger("pelm.watch")


@dataclass(frozen=True)
class RemoteQuestion:
    calls: Calls
    question: Question

    def answers(self, packer: Packer) -> Iterator[Prediction]:
        if not self.question.regions:
            yield from self._answers(packer)
            return
        for source in self.question.sources:
            if isinstance(source, DeviceCamera):
                yield from RemoteQuestion(self.calls, replace(self.question, sources=[source]))._answers(packer)
            else:
                for views in self.question.things(source):
                    yield from self._regions_of(views, packer)

    def _regions_of(self, views: list[Sample], packer: Packer) -> Iterator[Prediction]:
        """The device cuts the regions out of a file that is small enough to send. Otherwise the host does."""
        files = [file for view in views if (file := packer.pack_file(view, len(self.question.regions)))]
        if len(files) == len(views):
            yield from self._ask_or_report([files])
        else:
            for part in regions.split(self.question, views, packer.intake):
                yield from RemoteQuestion(self.calls, part)._answers(packer)

    def _answers(self, packer: Packer) -> Iterator[Prediction]:
        """Small samples share a request, unless they come from a live source, whose answers must not wait."""
        question = self.question
        if question.views > MAX_SAMPLES:
            raise InputError("On a device, ", Argument("views"), f" may be at most {MAX_SAMPLES}.")
        payloads = itertools.chain.from_iterable(
            _frames(source, question.crop, question.views)
            if isinstance(source, DeviceCamera)
            else packer.pack_each(source)
            for source in question.sources
        )
        is_live = count_of(question.sources) is None
        most = 1 if is_live else min(MAX_SAMPLES // question.views, limits.MAX_CLASSES // self._top)
        waiting: list[Views] = []
        size = 0
        for views in question.things(payloads):
            if is_plain := all(view.size for view in views):
                waiting.append(views)
                size += sum(view.size for view in views)
            if not is_plain or len(waiting) >= most or size >= self.calls.part_bytes:
                yield from self._ask_or_report(waiting)
                waiting, size = [], 0
            if not is_plain and (usable := self._usable(views)):
                yield from self._ask_or_report([usable])
        yield from self._ask_or_report(waiting)

    @property
    def _top(self) -> int:
        return min(int(self.question.top), limits.MAX_CLASSES)

    def _usable(self, views: Views) -> Views:
        for view in views:
            if view.error is not None:
                self._report(view.name, view.error)
        return [view for view in views if view.error is None]

    def _report(self, name: str, error: InputError) -> None:
        if self.question.on_error is None:
            raise error
        self.question.on_error(name, error)

    def _ask_or_report(self, things: list[Views]) -> list[Prediction]:
        try:
            return self._ask(things) if things else []
        except InputError as error:
            if "camera" in things[0][0].fields:
                raise
            if self.question.on_error is not None and len(things) > 1:
                return [answer for views in things for answer in self._ask_or_report([views])]
            self._report(things[0][0].name, error)
            return []

    def _ask(self, things: list[Views]) -> list[Prediction]:
        """Each of the things has the same number of views."""
        samples = request_fields([view for views in things for view in _filmed_together(views)])
        options = {"top": self._top, "views": len(things[0]), "heat": self.question.heat, "whole": True}
        names = [region.name for region in self.question.regions] or None
        answers = self.calls.call(Command.PREDICT, {**samples, **options, "regions": names})["answers"]
        # Each thing has an answer for each region.
        named = [
            {**answer, "image": things[at * len(things) // len(answers)][0].name} for at, answer in enumerate(answers)
        ]
        return msgspec.convert(named, list[Prediction])


def _frames(camera: DeviceCamera, crop: Crop | None, views: int) -> Iterator[Payload]:
    """The host paces the answers, and the device paces the views of each."""
    due = 0.0
    for index in itertools.count() if camera.count is None else range(camera.count):
        if index % views == 0:
            if index and camera.until is not None and camera.until.is_set():
                return
            time.sleep(max(due - time.monotonic(), 0))
            due = time.monotonic() + views * camera.interval_s
        yield Payload(camera.name, camera_fields(camera, crop))


def _filmed_together(views: Views) -> Iterator[Payload]:
    """Join consecutive frames of one camera into one filming."""
    for fields, run in itertools.groupby(views, lambda view: view.fields):
        alike = list(run)
        yield from [Payload(alike[0].name, {**fields, "count": len(alike)})] if "camera" in fields else alike


def follow_events(calls: Calls, request: Map, cancel: threading.Event, progress: Progress | None) -> Iterator[Event]:
    """Poll for events, from the state that holds now or from the start of a video."""
    count = 0
    while not cancel.is_set():
        reply, events = poll_events(calls, request)
        last_seen = request.get("since", 0) if request.get("watch") == reply["watch"] else 0
        if last_seen and events and (missed := events[0].number - last_seen - 1):
            log.warning("warning: The device no longer held %d of its events; read them sooner.", missed)
        request = {**request, "watch": reply["watch"], "since": reply["next"]}
        yield from events
        if reply["ended"]:
            return
        count += len(events)
        if progress:
            progress(count, None)
        if not events:
            cancel.wait(_BETWEEN_POLLS_S)


def poll_events(calls: Calls, request: Map) -> tuple[Map, list[Event]]:
    reply = calls.call(Command.EVENTS, {**request, "whole": True, "page": _EVENTS_PAGE_BYTES})
    return reply, msgspec.convert([{**event, "in_video": reply["video"]} for event in reply["events"]], list[Event])

"""`Client`: a store on the far end of a serial line."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from pelm import DeviceCamera
from pelm.arrays import Array
from pelm.backbone.embedder import available_threads
from pelm.errors import Argument, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_label
from pelm.inputs.sources import Data, PathName
from pelm.operations import OPERATIONS, Operation
from pelm.results import (
    Enrolment,
    Prediction,
    Summary,
    Tuning,
)
from pelm.target import CropArgument, OnError, Pictures, Progress, Target
from pelm_bridge.client import answers, backups, payloads, sink
from pelm_bridge.client.batch import Teaching
from pelm_bridge.client.calls import Calls, Control
from pelm_bridge.client.link import Link
from pelm_bridge.policy import read_key
from pelm_bridge.ports import DEFAULT_BAUD
from pelm_bridge.wire.messages import Map, to_plain
from pelm_bridge.wire.numbers import Command

if TYPE_CHECKING:
    from pelm.watching import Event

__all__ = ["Client", "DeviceCamera"]


class Client(Target):
    """Has `Learner`'s methods, results and errors, for a device that runs `pelm serve`. Threads may share it.

    A change is durable on the device when its method returns. Lost messages are sent again, through a restart of
    the device if that takes under `timeout_s`; after that comes a LineError. Slow work has no time limit, so long
    as the device answers. `key_file` is a copy of the device's. `trace` gets a line for each message.
    """

    def __init__(
        self,
        port: "str | os.PathLike[str]",
        baud: int = DEFAULT_BAUD,
        *,
        key_file: "str | os.PathLike[str] | None" = None,
        timeout_s: float = 30.0,
        connect_timeout_s: float = 4.0,
        threads: int | None = None,
        trace: Callable[[str], None] | None = None,
    ) -> None:
        key = None if key_file is None else read_key(key_file)
        self._calls = Calls(Link(os.fspath(port), baud, trace), connect_timeout_s, key)
        self._threads = threads or available_threads()
        self._summary: Summary | None = None
        try:
            self._calls.greet()
        except BaseException:
            self.close()
            raise
        self._calls.timeout_s = timeout_s
        self._calls.link.forgive()

    @property
    def name(self) -> str:
        return self._calls.link.name

    @property
    def device(self) -> Map:
        """The reply to the protocol's `hello`: abilities, cameras, input and limits."""
        return self._calls.hello

    def close(self) -> None:
        self._calls.close()

    def intake(self) -> Intake:
        takes = payloads.Intake.of(self._calls)
        return Intake(takes.dim, takes.framing, takes.raw, takes.features)

    _enroll = _sink = _predict = None  # type: ignore[assignment]

    # Teaching

    def enroll(  # type: ignore[override]
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment:
        """Files and lists are all checked before any is sent. An iterator's pictures are sent as they come."""
        if background and not_this:
            raise InputError("A class cannot be both ", Argument("background"), " and ", Argument("not_this"), ".")
        kinds = {"background": background, "not_this": not_this, "feedback": feedback}
        options = {name: True for name, wanted in kinds.items() if wanted}
        lesson = Teaching(
            self._calls, self._threads, progress or _ignore, cancel or threading.Event(), mirror, clean_label(label)
        )
        return sink.enroll(lesson, images, crop, bgr, options)

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment:
        lesson = Teaching(self._calls, self._threads, progress or _ignore, cancel or threading.Event(), mirror)
        return sink.learn(lesson, data, crop, bgr, strict)

    # Asking

    def predict(
        self, images: Pictures, *, top: int = 1, views: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]:
        return list(self.predict_each(images, top=top, views=views, crop=crop, bgr=bgr))

    def predict_each(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        return answers.predict_each(self._calls, self._threads, images, top, views, crop, bgr, on_error)

    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> "Iterator[Event]":
        from pelm_bridge.client import events

        ask, number = partial(self._calls.call, Command.EVENTS), answers.camera_number(camera)
        return events.follow(ask, number, crop=crop, settle_s=settle_s, views=views, cancel=cancel, progress=progress)

    def events(self, since: int = 0, camera: str | DeviceCamera = "camera:0") -> "list[Event]":
        """The events after that number which the device still holds."""
        from pelm_bridge.client import events

        return events.since(partial(self._calls.call, Command.EVENTS), answers.camera_number(camera), since)

    def snapshot(self, image: Pictures = "camera:0", *, crop: CropArgument = None) -> Array:
        return answers.snapshot(self._calls, image, crop)

    def _perform(self, operation: Operation, arguments: Mapping[str, Any], progress: Progress | None = None) -> Any:
        fields = to_plain(operation.arguments(**arguments))
        control = Control(lambda done, total: progress and progress(done, total or None))
        reply = self._calls.call(operation.number, {**fields, "whole": True}, control)
        if operation.name == "config":
            self._calls.greet(again=True)
        return msgspec.convert(reply["result"], operation.returns, builtin_types=(bytes,))

    def summary(self) -> Summary:
        """It crosses the line only when it has changed, so it may be polled."""
        last = self._summary
        told = self._calls.call(OPERATIONS["summary"].number, {"unless": last and last.revision})["summary"]
        self._summary = current = last if last and told is None else msgspec.convert(told, Summary)
        return current

    def classes(self) -> dict[str, int]:
        return dict(self.summary().classes)

    def _tune_kept(self, strangers: float | None, progress: Progress | None) -> Tuning:
        result: Tuning = self._perform(OPERATIONS["tune"], {"strangers": strangers}, progress)
        return result

    def backup(self, file: PathName, *, backbone: bool = True, progress: Progress | None = None) -> None:
        """`progress` counts bytes. After an interruption, the same call goes on from where it was."""
        backups.back_up(self._calls, Path(file).expanduser(), backbone, progress or _ignore)

    def restore(self, file: PathName, *, progress: Progress | None = None) -> None:
        """Make the device's store hold what a backup holds, in place of anything that it holds now."""
        backups.restore(self._calls, Path(file).expanduser(), progress or _ignore)

    def exchange(self, request: bytes) -> bytes:
        return bytes(self._calls.call(Command.EXCHANGE, {"request": request})["reply"])


def _ignore(done: int, total: int | None) -> None:
    pass

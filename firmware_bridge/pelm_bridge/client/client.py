"""`Client`: a store on a device that runs `pelm serve`."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from pelm.arrays import Array
from pelm.backbone.embedder import available_threads
from pelm.batches import Progress
from pelm.cameras import DeviceCamera, camera_of
from pelm.engine.frontend import CropArgument, EnrollRequest, Pictures, Question, TeachOptions, find_sources
from pelm.errors import InputError
from pelm.events import Event
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Sample, load
from pelm.inputs.sources import PathName
from pelm.operations import OPERATIONS, Operation, Permission
from pelm.results import Enrolment, Prediction, Summary, Tuning
from pelm.target import Target
from pelm_bridge.client import answers, backups
from pelm_bridge.client.calls import Calls, Control, until_whole
from pelm_bridge.client.link import SerialLink
from pelm_bridge.client.payloads import Packer, Payload
from pelm_bridge.client.sink import RemoteSink
from pelm_bridge.policy import read_key
from pelm_bridge.ports import DEFAULT_BAUD, is_url
from pelm_bridge.wire.messages import Map, to_plain
from pelm_bridge.wire.numbers import Command

__all__ = ["Client", "DeviceCamera"]


class Client(Target):
    """Has `Learner`'s methods, results and errors, for a device that runs `pelm serve`. Threads may share it.

    A change is durable on the device when its method returns. Lost messages are sent again, through a restart of
    the device if that takes under `timeout_s`; after that comes a LineError. Slow work has no time limit, so long
    as the device answers.

    `port` is a serial port or a URL. `key_file` is a copy of the device's. `trace` gets a line for each message.
    """

    def __init__(
        self,
        port: PathName,
        baud: int = DEFAULT_BAUD,
        *,
        key_file: PathName | None = None,
        timeout_s: float = 30.0,
        connect_timeout_s: float = 4.0,
        threads: int | None = None,
        trace: Callable[[str], None] | None = None,
    ) -> None:
        key = None if key_file is None else read_key(key_file)
        if is_url(name := os.fspath(port)):
            from pelm_bridge.client.network import HttpLink

            self._calls = Calls(HttpLink(name, key, trace), connect_timeout_s, None)
        else:
            self._calls = Calls(SerialLink(name, baud, trace), connect_timeout_s, key)
        self.name = self._calls.link.name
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
    def device(self) -> Map:
        """The reply to the protocol's `hello`: abilities, cameras, input and limits."""
        return self._calls.hello

    def close(self) -> None:
        self._calls.close()

    def intake(self) -> Intake:
        self._calls.greet()
        return self._calls.intake

    # Plain operations

    def _perform(self, operation: Operation, arguments: Mapping[str, Any], progress: Progress | None = None) -> Any:
        control = Control(lambda done, total: progress and progress(done, total or None))
        given = operation.arguments(**arguments)
        reply = self._calls.call(operation.number, {**to_plain(given), "whole": True}, control)
        if Permission.CHANGE in operation.permission(given):
            self._calls.expire_hello()
        return msgspec.convert(reply["result"], operation.returns, builtin_types=(bytes,))

    def _tune_kept(self, known: float | None, progress: Progress | None) -> Tuning:
        result: Tuning = self._perform(OPERATIONS["tune"], {"known": known}, progress)
        return result

    def summary(self) -> Summary:
        """It crosses the line only when it has changed, so it may be polled."""
        last = self._summary
        told = self._calls.call(OPERATIONS["summary"].number, {"unless": last and last.revision})["summary"]
        self._summary = current = last if last and told is None else msgspec.convert(told, Summary)
        return current

    def classes(self) -> dict[str, int]:
        return dict(self._calls.call(OPERATIONS["classes"].number)["classes"])

    # Teaching and asking

    def _packer(self, teaching: bool) -> Packer:
        return Packer(self.intake(), self._threads, teaching, self._calls.link.is_fast)

    @contextmanager
    def _sink(self, options: TeachOptions) -> Iterator[RemoteSink]:
        with self._calls.sending:
            yield RemoteSink(self._calls, self._packer(teaching=True), options)

    def _enroll(self, request: EnrollRequest) -> Enrolment:
        with self._sink(request.options) as sink:
            return sink.enroll(request)

    def _predict(self, question: Question) -> Iterator[Prediction]:
        return answers.RemoteQuestion(self._calls, question).answers(self._packer(teaching=False))

    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        line: str | Sequence[float] | None = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Event]:
        from pelm.watching.options import check_pace, parse_line

        check_pace(settle_s, views)
        pace = {"settle_ms": None if settle_s is None else round(settle_s * 1000), "views": views}
        request = {"camera": camera_of(camera), "crop": parse_crop(crop), "line": parse_line(line), **pace}
        return answers.follow_events(self._calls, request, cancel or threading.Event(), progress)

    def events(self, since: int = 0, camera: str | DeviceCamera = "camera:0") -> list[Event]:
        """List the events after that number which the device still holds."""
        request = {"camera": camera_of(camera), "since": since}
        found: list[Event] = []
        while events := answers.poll_events(self._calls, request)[1]:
            found += events
            request["since"] = events[-1].number
        return found

    def snapshot(self, image: Pictures = "camera:0", *, crop: CropArgument = None) -> Array:
        packer = self._packer(teaching=False)
        if (framing := packer.intake.framing) is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        source = find_sources(image, packer.intake, crop)[0]
        if isinstance(source, DeviceCamera):
            request = {"camera": source.number, "crop": parse_crop(crop)}
            payload = Payload(source.name, self._calls.call(Command.SNAPSHOT, request))
        else:
            payload = next(packer.pack_each(source), Payload("nothing"))
        if "image" not in payload.fields:
            raise payload.error or InputError(f"Cannot show {payload.name}; give a picture or camera:N.")
        return load(Sample(payload.name, payload.fields["image"])).pixels(framing)

    # Copying

    def backup(
        self, file: PathName, *, backbone: bool = True, force: bool = False, progress: Progress | None = None
    ) -> None:
        """`progress` counts bytes. After an interruption, the same call goes on from where it was."""
        backups.back_up(self._calls, Path(file).expanduser(), backbone, force, progress or _ignore)

    def restore(self, file: PathName, *, force: bool = False, progress: Progress | None = None) -> None:
        """Make the device's store hold what a backup holds. Without `force`, no sample may be lost by that."""
        from pelm import sync

        if not force:
            # A device that allows no restore says so first, since consent would not help.
            self._calls.call(Command.RESTORE)
            sync.check_restore(self, file)
        backups.restore(self._calls, Path(file).expanduser(), progress or _ignore)

    def exchange(self, request: bytes, attachment: Path | None = None) -> bytes:
        def send() -> bytes:
            file = {"file": backups.send_file(self._calls, attachment, _ignore)} if attachment else {}
            return bytes(self._calls.call(Command.EXCHANGE, {"request": request, **file})["reply"])

        with self._calls.sending:
            return until_whole(send)


def _ignore(done: int, total: int | None) -> None:
    pass

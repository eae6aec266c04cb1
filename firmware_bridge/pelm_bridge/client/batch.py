"""One enrolment's requests. The device stages its parts and commits them at once; if it restarts, they go again."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from pelm.errors import InputError
from pelm.results import Enrolment, Feedback
from pelm.target import Progress
from pelm_bridge.client.calls import Calls, Control, until_whole
from pelm_bridge.client.payloads import Payload, in_parts, request_fields
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Command

_LEASE_MS = 10_000
"""The device stops filming if it hears nothing for this long, so that the next host need not wait."""


@dataclass(frozen=True)
class Teaching:
    """What is the same for every request of one `enroll` or `learn`."""

    calls: Calls
    threads: int
    progress: Progress
    cancel: threading.Event
    mirror: bool = False
    label: str | None = None
    lenient: bool = False
    """A sample that only the device refuses is then named, and passed over."""
    total: int | None = None
    earlier: int = 0
    """The samples that were done before this enrolment began."""

    @property
    def copies(self) -> int:
        """The samples that the device makes of each one sent."""
        return 2 if self.mirror else 1

    def report(self, done: int) -> None:
        self.progress((self.earlier + done) * self.copies, self.total and self.total * self.copies)


def enrol(teaching: Teaching, payloads: Iterable[Payload], options: Map) -> Enrolment:
    """One transaction on the device. `payloads` is walked again if the device loses what it had staged."""
    return until_whole(lambda: _Batch(teaching).send(payloads, options))


class _Batch:
    def __init__(self, teaching: Teaching) -> None:
        self._teaching = teaching
        self._name = os.urandom(4)
        self._parts = 0
        self._names: list[str] = []
        """Of the samples sent so far."""
        self._failed: list[str] = []

    def send(self, payloads: Iterable[Payload], options: Map) -> Enrolment:
        parts = in_parts(payloads, MAX_SAMPLES)
        part = next(parts, [])
        # The last samples ride with the commit, unless their failure must not be the commit's. Frames never do,
        # so that a host that dies while the device films teaches nothing.
        while (following := next(parts, [])) or (part and (self._teaching.lenient or "camera" in part[0].fields)):
            self._stage(part)
            part = following
        reply = self._call(Command.ENROLL, part, {**options, "warnings": True, "classes": True})
        return Enrolment(
            reply["added"],
            reply["skipped"],
            failed=tuple(self._failed),
            warnings=tuple(reply["warnings"]),
            feedback=self._feedback(reply["feedback"]) if reply.get("feedback") else None,
            classes=reply["classes"],
        )

    def _stage(self, part: list[Payload]) -> None:
        if self._parts and part[0].until is not None and part[0].until.is_set():
            return
        try:
            self._call(Command.STAGE, part, {"lease_ms": _LEASE_MS})
            self._parts += 1
        except InputError as refusal:
            if not self._teaching.lenient:
                raise
            if len(part) == 1:
                self._failed.append(str(refusal))
                return
            for payload in part:
                self._stage([payload])

    def _call(self, command: Command, part: list[Payload], more: Map) -> Map:
        teaching = self._teaching
        fields = {
            **({"batch": self._name, "part": self._parts} if self._parts or command == Command.STAGE else {}),
            **(request_fields(part) if part else {}),
            **({"label": teaching.label} if teaching.label else {}),
            **({"mirror": True} if teaching.mirror else {}),
            **more,
        }
        until = (part[0].until if part else None) or threading.Event()
        reply = teaching.calls.call(
            command, fields, Control(lambda done, _: self._report(done), teaching.cancel, until)
        )
        for payload in part:
            frames = [f"{payload.name}[{frame}]" for frame in range(payload.count)]
            self._names += frames if "camera" in payload.fields else [payload.name]
        if until.is_set():
            del self._names[reply["staged"] // teaching.copies :]
        self._report(0)
        return reply

    def _report(self, more: int) -> None:
        self._teaching.report(len(self._names) + len(self._failed) + more)

    def _feedback(self, told: Map) -> Feedback:
        suspects = [(name, reason) for name, (_, reason) in zip(told["names"], told["suspects"], strict=True)]
        return msgspec.convert({**told, "suspects": suspects}, Feedback)

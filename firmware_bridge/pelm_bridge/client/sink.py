"""Teaching a device. It stages the parts of an enrolment and commits them at once; if it restarts, they go again."""

import hashlib
import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import msgspec

from pelm.cameras import DeviceCamera
from pelm.engine.frontend import EnrollRequest, TeachOptions, count_of
from pelm.engine.learn import Sink
from pelm.errors import InputError
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Samples, mirrored_id
from pelm.results import Enrolment
from pelm_bridge.client.calls import Calls, Control, until_whole
from pelm_bridge.client.payloads import Packer, Payload, Spool, camera_fields, in_parts, request_fields
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES, MAX_SAMPLES, Command

_PARTS_A_COMMIT, _COMMIT_SAMPLES = 18, 1024
"""`learn` commits this often: about every 20 s at 115200 baud, which is all that an interruption costs."""
_WORTH_ASKING_BYTES = 2048
_LEASE_MS = 10_000
"""The device stops filming if it hears nothing for this long, so that the next host need not wait."""


class RemoteSink(Sink[Payload]):
    """Serves one `enroll` or `learn`."""

    def __init__(self, calls: Calls, packer: Packer, options: TeachOptions) -> None:
        self._calls, self._packer, self._options = calls, packer, options
        self._cancel = options.cancel or threading.Event()
        self._commit_bytes = _PARTS_A_COMMIT * calls.part_bytes
        self._total: int | None = None
        self._done = 0
        # An empty batch brings the device's refusal before any picture is read or sent.
        if "change" not in (abilities := calls.hello["abilities"]) or "key" in abilities:
            calls.call(Command.STAGE, {"batch": b"?", "part": 0})

    def enroll(self, request: EnrollRequest) -> Enrolment:
        def payloads() -> Iterator[Payload]:
            for source in request.sources:
                if isinstance(source, DeviceCamera):
                    yield from _filming(source, request.crop)
                else:
                    for payload in self._packer.pack_each(source):
                        payload.fields.pop("label", None)
                        yield payload

        ending: Map = {"feedback": request.feedback, **({} if request.kind == "thing" else {request.kind: True})}
        if request.request_id is not None:
            ending["once"] = hashlib.sha256(request.request_id + request.label.encode()).digest()
        with closing(Spool(payloads())) as spool:
            # Files and lists are all checked before any is sent. An iterator's pictures are sent as they come.
            if count_of(request.sources) is not None:
                self._total, most = spool.check_all(), self._calls.hello["limits"]["batch"]
                if self._total * self._copies > most:
                    raise InputError(f"A device takes at most {most:,} samples in one enrolment; use `learn`.")
            return self._send(spool, {"label": request.label}, ending)

    def prepare(self, samples: Samples) -> Iterator[Payload]:
        self._total = samples.total
        for payload in self._packer.pack_each(samples):
            self._done += payload.error is not None
            yield payload

    def is_due(self, waiting: Sequence[Payload], age_s: float) -> bool:
        return len(waiting) >= MAX_SAMPLES or sum(payload.size for payload in waiting) >= self._commit_bytes

    def commit(self, prepared: Iterable[Payload], group: bytes) -> Enrolment:
        learned = Enrolment(0, 0)
        with closing(Spool(prepared)) as spool:
            spool.check_all()
            for part in in_parts(spool, _COMMIT_SAMPLES, self._commit_bytes):
                new = self._unknown(part)
                self._advance(len(part) - len(new))
                learned += Enrolment(0, (len(part) - len(new)) * self._copies)
                if new:
                    learned += self._send(new, {}, {"group": group, "more": True})
        return learned

    def conclude(self, group: bytes, review: bool) -> Enrolment:
        return msgspec.convert(
            self._calls.call(Command.ENROLL, {"group": group, "suspects": review, "warnings": True}), Enrolment
        )

    @property
    def _copies(self) -> int:
        """How many samples the device makes of each that it is sent."""
        return 2 if self._options.mirror else 1

    def _unknown(self, payloads: list[Payload]) -> list[Payload]:
        """Leave out the pictures that the device holds already, so that they do not cross the line again."""
        if len(payloads) > MAX_SAMPLES or sum(one.size for one in payloads) <= _WORTH_ASKING_BYTES * len(payloads):
            return payloads
        if self._packer.intake.marks:
            # A picture that it holds may come with new marks.
            return payloads
        held = []
        for id_of in (bytes, mirrored_id)[: self._copies]:
            ids = [[payload.fields["label"], id_of(payload.id)] for payload in payloads]
            held.append(self._calls.call(Command.KNOWN, {"ids": ids}, Control(cancel=self._cancel))["known"])
        return [payload for payload, *copies in zip(payloads, *held, strict=True) if not all(copies)]

    def _send(self, payloads: Iterable[Payload], shared: Map, ending: Map) -> Enrolment:
        """Make one transaction on the device. `shared` goes with every request, and `ending` with the last."""
        done_before = self._done

        def attempt() -> Enrolment:
            self._done = done_before
            batch = {**shared, "batch": os.urandom(4), "part": 0, **({"mirror": True} if self._options.mirror else {})}
            parts, failed = in_parts(payloads, MAX_SAMPLES, self._calls.part_bytes), []
            part = next(parts, [])
            # On a slow line the last samples ride with the commit, unless their failure must not be the commit's.
            # Frames never do, so that a host that dies while the device films teaches nothing.
            may_ride = self._options.strict and not self._calls.link.is_fast
            while (following := next(parts, [])) or (part and not (may_ride and part[0].size)):
                failed += self._stage(batch, part)
                part = following
            reply = self._call(Command.ENROLL, {**batch, **ending, "warnings": True, "classes": True}, part)
            return replace(msgspec.convert(reply, Enrolment), failed=tuple(failed))

        return until_whole(attempt)

    def _stage(self, batch: Map, part: list[Payload]) -> list[str]:
        """Add a part to the batch. Unless it is strict, returns a sentence for each sample that the device refuses."""
        if batch["part"] and part[0].until is not None and part[0].until.is_set():
            return []
        try:
            if part[0].until is not None:
                self._film_until(batch, part[0], part[0].until)
                return []
            self._call(Command.STAGE, {**batch, "lease_ms": _LEASE_MS}, part)
        except InputError as error:
            if self._options.strict:
                raise
            if len(part) > 1:
                return [sentence for payload in part for sentence in self._stage(batch, [payload])]
            self._advance(1)
            return [str(error)]
        batch.update(part=batch["part"] + 1, first=None)
        return []

    def _film_until(self, batch: Map, filming: Payload, until: threading.Event) -> None:
        """Only frames that the device confirmed before `until` was set count, since word of it may arrive late."""
        confirmed = 0

        def follow(done: int, _: int) -> None:
            nonlocal confirmed
            if not until.is_set():
                confirmed = done
                self._report(done)

        control = Control(follow, self._cancel, until)
        self._calls.call(Command.STAGE, {**batch, **filming.fields, "lease_ms": _LEASE_MS}, control)
        self._advance(confirmed if until.is_set() else filming.count)
        if not self._done:
            control.check_not_ended()
        batch.update(part=batch["part"] + 1, first=self._done * self._copies)

    def _call(self, command: Command, fields: Map, part: list[Payload]) -> Map:
        control = Control(lambda done, _: self._report(done), self._cancel)
        reply = self._calls.call(command, {**fields, **request_fields(part)}, control)
        self._advance(sum(payload.count for payload in part))
        return reply

    def _advance(self, count: int) -> None:
        self._done += count
        self._report(0)

    def _report(self, more: int) -> None:
        if self._options.progress is not None:
            self._options.progress(self._done + more, self._total)


def _filming(camera: DeviceCamera, crop: Crop | None) -> Iterator[Payload]:
    """Split an enrolment's frames into as many requests as the device's limits call for."""
    if camera.count is None:
        raise InputError("A camera that teaches needs a count; say how many frames to take.")
    fields = {**camera_fields(camera, crop), "spread": camera.spread, "burst": secrets.token_hex(8)}
    most = min(MAX_FRAMES, MAX_FILMING_MS // max(fields["interval_ms"], 1) + 1)
    for start in range(0, camera.count, most):
        yield Payload(camera.name, {**fields, "count": min(most, camera.count - start)}, until=camera.until)

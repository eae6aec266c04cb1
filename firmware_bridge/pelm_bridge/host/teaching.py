"""Enrolments over the line. The device stages their parts and commits them at once; if it restarts, they go again."""

import os
from collections.abc import Callable, Iterable, Iterator

from pelm.errors import InputError
from pelm.results import Enrolment, Feedback
from pelm_bridge.host.calls import Calls
from pelm_bridge.host.payloads import Payload, in_parts, request_fields
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Command, Rc, Refusal

_MAX_STARTS = 8
_COMMIT_BYTES, _COMMIT_SAMPLES = 200_000, 1024
"""`learn` commits this often: about every 20 s at 115200 baud, which is all that an interruption costs."""
_WORTH_ASKING_BYTES = 2048


def named(refusal: Refusal, part: list[Payload]) -> Refusal:
    """The device knows a sample only by its place in the request."""
    text = str(refusal)
    for place, payload in enumerate(part):
        if text.startswith(prefix := f"Cannot use sample {place}:"):
            return Refusal(refusal.rc, f"Cannot use {payload.name}:{text.removeprefix(prefix)}")
    return refusal


def enrol(
    calls: Calls,
    payloads: Iterable[Payload],
    options: Map,
    progress: Callable[[int], None],
    label: str | None = None,
    lenient: bool = False,
) -> Enrolment:
    """One transaction on the device. `payloads` is walked again if the device loses what it had staged."""
    for _ in range(_MAX_STARTS - 1):
        try:
            return _enrol(calls, payloads, options, progress, label, lenient)
        except Refusal as refusal:
            if refusal.rc != Rc.NO_BATCH:
                raise
    return _enrol(calls, payloads, options, progress, label, lenient)


def _enrol(
    calls: Calls,
    payloads: Iterable[Payload],
    options: Map,
    progress: Callable[[int], None],
    label: str | None,
    lenient: bool,
) -> Enrolment:
    batch, staged = os.urandom(4), 0
    names: list[str] = []
    failed: list[str] = []

    def send(command: Command, part: list[Payload], more: Map) -> Map:
        place = {"batch": batch, "part": staged} if staged or command == Command.STAGE else {}
        fields = {**place, **(request_fields(part) if part else {}), **({"label": label} if label else {}), **more}
        try:
            reply = calls.call(command, fields, lambda done: progress(len(names) + len(failed) + done))
        except Refusal as refusal:
            raise named(refusal, part) from None
        for payload in part:
            frames = [f"{payload.name}[{frame}]" for frame in range(payload.count)]
            names.extend(frames if "camera" in payload.fields else [payload.name])
        progress(len(names) + len(failed))
        return reply

    def stage(part: list[Payload]) -> None:
        nonlocal staged
        try:
            send(Command.STAGE, part, {})
            staged += 1
        except Refusal as refusal:
            if not lenient or refusal.rc != Rc.BAD_INPUT:
                raise
            if len(part) == 1:
                failed.append(str(refusal))
                return
            for payload in part:
                stage([payload])

    parts = in_parts(payloads, MAX_SAMPLES)
    part = next(parts, [])
    # The last samples ride with the commit, unless their failure must not be the commit's.
    while (following := next(parts, [])) or (part and lenient):
        stage(part)
        part = following
    reply = send(Command.ENROLL, part, {**options, "warnings": True})
    feedback = None
    if told := reply.get("feedback"):
        suspects = tuple((names[place], reason) for place, reason in told["suspects"])
        feedback = Feedback(told["separation"], told["confused_with"], suspects)
    return Enrolment(reply["added"], reply["skipped"], tuple(failed), tuple(reply["warnings"]), feedback)


def learn(calls: Calls, payloads: Iterable[Payload], lenient: bool, progress: Callable[[int], None]) -> Enrolment:
    """In commits that `undo` takes as one. What the device holds already does not cross the line again."""
    group = os.urandom(8)
    added = skipped = done = 0
    failed: list[str] = []
    warnings: dict[str, None] = {}

    def report(more: int) -> None:
        progress(done + more)

    for commit in _commits(payloads):
        failed += [str(payload.error) for payload in commit if payload.error is not None]
        sound = [payload for payload in commit if payload.error is None]
        new = _unknown(calls, sound)
        skipped, done = skipped + len(sound) - len(new), done + len(commit) - len(new)
        if new:
            result = enrol(calls, new, {"group": group, "more": True}, report, lenient=lenient)
            added, skipped, done = added + result.added, skipped + result.skipped, done + len(new)
            failed += result.failed
            warnings.update(dict.fromkeys(result.warnings))
        progress(done)
    if not added + skipped:
        raise InputError(
            f"No sample could be learned. {failed[0]}" if failed else "The data is empty; give some samples."
        )
    calls.call(Command.ENROLL, {"group": group})
    return Enrolment(added, skipped, tuple(failed), tuple(warnings))


def _commits(payloads: Iterable[Payload]) -> Iterator[list[Payload]]:
    commit, size = [], 0
    for payload in payloads:
        commit.append(payload)
        size += payload.size
        if size >= _COMMIT_BYTES or len(commit) == _COMMIT_SAMPLES:
            yield commit
            commit, size = [], 0
    yield commit


def _unknown(calls: Calls, payloads: list[Payload]) -> list[Payload]:
    if len(payloads) > MAX_SAMPLES or sum(payload.size for payload in payloads) <= _WORTH_ASKING_BYTES * len(payloads):
        return payloads
    known = calls.call(Command.KNOWN, {"ids": [[payload.fields["label"], payload.id] for payload in payloads]})["known"]
    return [payload for payload, is_known in zip(payloads, known, strict=True) if not is_known]

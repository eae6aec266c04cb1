"""`enroll` and `learn` over the line."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import msgspec

from pelm import DeviceCamera
from pelm.errors import InputError, check_cancelled
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import mirrored_id
from pelm.inputs.sources import Data, Samples, find_data
from pelm.results import Enrolment, Suspect
from pelm.target import CropArgument, Pictures
from pelm_bridge.client.batch import Teaching, enrol
from pelm_bridge.client.calls import Control
from pelm_bridge.client.payloads import Intake, Payload, Spool, filming
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Command

_COMMIT_BYTES, _COMMIT_SAMPLES = 200_000, 1024
"""`learn` commits this often: about every 20 s at 115200 baud, which is all that an interruption costs."""
_WORTH_ASKING_BYTES = 2048


def enroll(teaching: Teaching, images: Pictures, crop: CropArgument, bgr: bool, options: Map) -> Enrolment:
    intake = Intake.of(teaching.calls)
    sources = intake.find(images, crop, bgr)

    def payloads() -> Iterator[Payload]:
        for source in sources:
            if isinstance(source, DeviceCamera):
                yield from filming(source, parse_crop(crop), {"spread": source.spread})
            else:
                yield from _heeding_cancel(teaching, intake.prepare_each(source, teaching.threads))

    with _turn_to_teach(teaching), closing(Spool(payloads())) as spool:
        if any(isinstance(source, Samples) and source.total is None for source in sources):
            return enrol(teaching, spool, options)
        total, most = spool.check_all(), teaching.calls.hello["limits"]["batch"]
        if total * teaching.copies > most:
            raise InputError(f"One enrolment over the line holds at most {most:,} samples; split it, or use `learn`.")
        return enrol(replace(teaching, total=total), spool, options)


def learn(teaching: Teaching, data: Data, crop: CropArgument, bgr: bool, strict: bool) -> Enrolment:
    intake = Intake.of(teaching.calls)
    samples = find_data(data, crop=crop, bgr=bgr, features=intake.features)
    wants_suspects = intake.framing is not None or isinstance(data, str | os.PathLike | Samples)
    lenient = not strict and intake.framing is not None
    with _turn_to_teach(teaching), ExitStack() as stack:
        payloads: Iterable[Payload] = _heeding_cancel(teaching, intake.prepare_each(samples, teaching.threads, True))
        if not lenient:
            payloads = spool = stack.enter_context(closing(Spool(payloads)))
            spool.check_all()
        learned = _learn(replace(teaching, lenient=lenient, total=samples.total), payloads, wants_suspects)
    return replace(learned, warnings=samples.warnings + learned.warnings)


@contextmanager
def _turn_to_teach(teaching: Teaching) -> Iterator[None]:
    with teaching.calls.sending:
        # An empty batch brings the device's refusal before any picture is read or sent.
        if "change" not in (abilities := teaching.calls.hello["abilities"]) or "key" in abilities:
            teaching.calls.call(Command.STAGE, {"batch": b"?", "part": 0})
        yield


def _heeding_cancel(teaching: Teaching, payloads: Iterable[Payload]) -> Iterator[Payload]:
    for payload in payloads:
        check_cancelled(teaching.cancel)
        yield payload


def _learn(teaching: Teaching, payloads: Iterable[Payload], wants_suspects: bool) -> Enrolment:
    """In commits that `undo` takes as one. What the device holds already does not cross the line again."""
    group, learned, done = os.urandom(8), Enrolment(0, 0), 0
    for commit in _commits(payloads):
        sound = [payload for payload in commit if payload.error is None]
        failed = tuple(str(payload.error) for payload in commit if payload.error is not None)
        new = _unknown(teaching, sound)
        learned += Enrolment(0, (len(sound) - len(new)) * teaching.copies, failed)
        done += len(commit)
        if new:
            learned += enrol(replace(teaching, earlier=done - len(new)), new, {"group": group, "more": True})
        teaching.report(done)
    if not learned.added + learned.skipped:
        failed = learned.failed
        raise InputError(
            f"No sample could be learned. {failed[0]}" if failed else "The data is empty; give some samples."
        )
    judging = {"suspects": wants_suspects and learned.added > 0}
    ending = teaching.calls.call(Command.ENROLL, {"group": group, **judging})
    return replace(learned, suspects=msgspec.convert(ending.get("suspects", ()), tuple[Suspect, ...]))


def _commits(payloads: Iterable[Payload]) -> Iterator[list[Payload]]:
    commit, size = [], 0
    for payload in payloads:
        commit.append(payload)
        size += payload.size
        if size >= _COMMIT_BYTES or len(commit) == _COMMIT_SAMPLES:
            yield commit
            commit, size = [], 0
    yield commit


def _unknown(teaching: Teaching, payloads: list[Payload]) -> list[Payload]:
    if len(payloads) > MAX_SAMPLES or sum(payload.size for payload in payloads) <= _WORTH_ASKING_BYTES * len(payloads):
        return payloads

    def known(hash_of: Callable[[bytes], bytes]) -> list[bool]:
        ids = [[payload.fields["label"], hash_of(payload.id)] for payload in payloads]
        return list(teaching.calls.call(Command.KNOWN, {"ids": ids}, Control(cancel=teaching.cancel))["known"])

    plain = known(bytes)
    mirrored = known(mirrored_id) if teaching.mirror else plain
    return [payload for payload, *held in zip(payloads, plain, mirrored, strict=True) if not all(held)]

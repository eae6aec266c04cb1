"""The commands that use the store. A handler checks its request at once, and returns the work for a job to do."""

import inspect
import logging
import math
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cbor2

from pelm import DeviceCamera, Learner, limits
from pelm.errors import InputError, NotSharedError, StoreError
from pelm.inputs.sources import Samples
from pelm.operations import OPERATIONS, Operation, Permission
from pelm.results import Enrolment, Kind, Prediction
from pelm_bridge.server import requests
from pelm_bridge.server.batch import Batches
from pelm_bridge.server.jobs import Job, Work
from pelm_bridge.server.requests import malformed, read, take, take_only
from pelm_bridge.server.samples import RequestSamples, find_camera
from pelm_bridge.server.service import Service
from pelm_bridge.wire import pictures
from pelm_bridge.wire.blocks import block_hash, pack, unpack
from pelm_bridge.wire.errors import denial
from pelm_bridge.wire.messages import Map, to_plain
from pelm_bridge.wire.numbers import BLOCK_BYTES, Command, Rc, Refusal

_PAGE_OVERHEAD_BYTES = 40
log = logging.getLogger("pelm.serve")


@dataclass
class Call:
    """One request, as its handler sees it."""

    fields: Map
    identity: bytes | None
    """A hash of the `rid`, the command and its arguments, which a request shares with its retries."""
    page: int
    batches: Batches
    need: Callable[[Permission], None]
    """Refuses the request unless its sender has that permission."""

    def request_id(self) -> bytes:
        """The id that the store commits with a change, so that it acts once."""
        if self.identity is None:
            raise malformed("`rid` is missing, and a change needs it to act only once")
        return self.identity


def _plain(operation: Operation, service: Service, call: Call) -> Work:
    whole = take(call.fields, "whole", bool)
    arguments = read(call.fields, operation.arguments)
    call.need(needed := operation.permission(arguments))
    acts_once = "request_id" in inspect.signature(getattr(service.learner, operation.name)).parameters
    request_id = call.request_id() if acts_once and Permission.CHANGE in needed else None

    def work(job: Job) -> Map:
        result = to_plain(service.perform(operation, arguments, request_id=request_id, progress=job.report))
        reply = "result" if whole else operation.reply
        return {reply: result} if isinstance(reply, str) else {key: result[key] for key in reply}

    return work


def _classes(service: Service, call: Call) -> Work:
    start = take_only(call.fields, "start", requests.Unsigned)

    def work(job: Job) -> Map:
        found = list(service.learner.classes().items())
        if start is None:
            return {"classes": found, "next": None}
        end, room = start, call.page - _PAGE_OVERHEAD_BYTES
        while end < len(found) and ((room := room - len(cbor2.dumps(found[end]))) >= 0 or end == start):
            end += 1
        return {"classes": found[start:end], "next": end if end < len(found) else None}

    return work


def _summary(service: Service, call: Call) -> Work:
    seen = take_only(call.fields, "unless", str)
    return lambda job: {"summary": None if (now := service.learner.summary()).revision == seen else to_plain(now)}


def _predict(service: Service, call: Call) -> Work:
    request = read(call.fields, requests.Predict)
    given, top, views = RequestSamples(request, service.cameras), request.top, request.views
    if not given.count and request.samples is None:
        raise malformed("there is no `image`, `vector` or `camera`")
    if given.has_camera and given.count > views:
        raise Refusal(Rc.TOO_LARGE, "A request with a camera gets one answer; give only that one's `views`.")
    if given.count % views:
        raise malformed("`views` must divide the number of samples or frames")
    if given.count // views * max(len(request.regions), 1) * min(top, limits.MAX_CLASSES) > limits.MAX_CLASSES:
        raise Refusal(Rc.TOO_LARGE, "The reply would be too long; send fewer samples, or lower `top`.")

    def work(job: Job) -> Map:
        learner = service.learner
        if given.has_camera:
            # Solve first, so that a frame does not go stale meanwhile. `solve` itself would write to the card.
            learner.classifier()
        # With no total, pictures are embedded one at a time, which keeps the learner to one runtime session.
        total = None if service.intake.pictures else given.count
        samples = Samples(lambda: given.walk(learner, job, whole=bool(request.regions)), total)
        with service.slots.taken(given.has_camera):
            predictions = learner.predict(samples, top=top or 1, views=views, region=request.regions, heat=request.heat)
        answers = [_answer(prediction, request) for prediction in predictions]
        is_single = request.samples is None and not (request.whole or request.regions)
        return answers[0] if is_single else {"answers": answers}

    return work


def _answer(prediction: Prediction, request: requests.Predict) -> Map:
    """Any key beyond the first three is sent only on request."""
    fields = to_plain(prediction)
    keys = ["label", "best", "score", *(key for key in ("top", "state", "counts", "heat") if getattr(request, key))]
    if request.regions:
        keys.append("region")
    if request.whole:
        keys += [key for key, value in fields.items() if value is not None and key != "image"]
    return {key: fields[key] for key in keys}


def _stage(service: Service, call: Call) -> Work:
    call.need(Permission.CHANGE)
    request = read(call.fields, requests.Stage)
    given = RequestSamples(request, service.cameras, request.part)

    def work(job: Job) -> Map:
        job.lease_s = math.inf if request.lease_ms is None else request.lease_ms / 1000
        service.taught_at = time.monotonic()
        samples = given.walk(service.learner, job)
        with service.slots.taken(given.has_camera):
            return {"staged": call.batches.stage(request, samples)}

    return work


def _enroll(service: Service, call: Call) -> Work:
    call.need(Permission.CHANGE)
    request = read(call.fields, requests.Enroll)
    request_id = request.once or call.request_id()
    if request.background and request.not_this:
        raise malformed("`not_this` cannot go with `background`")
    kind: Kind = "background" if request.background else "not_this" if request.not_this else "thing"
    given = RequestSamples(request, service.cameras, request.part)

    def reply(result: Enrolment) -> Map:
        wanted = [key for key in ("classes", "feedback", "suspects", "warnings") if getattr(request, key)]
        fields = to_plain(result)
        return {key: fields[key] for key in ("added", "skipped", *wanted)}

    def work(job: Job) -> Map:
        # A retry is recognised first, since after a restart its batch is gone and a camera shows something new.
        if (earlier := service.learner.enrolled(request_id)) is not None:
            return reply(earlier)
        samples = given.walk(service.learner, job)
        with service.slots.taken(given.has_camera), call.batches.ending(request, samples) as lesson:
            job.sleep()
            judged, last = request.feedback or request.suspects, not request.more
            result = lesson.commit(kind=kind, group=request.group, last=last, feedback=judged, request_id=request_id)
        service.enrolled(result)
        return reply(result)

    return work


def _known(service: Service, call: Call) -> Work:
    pairs = read(call.fields, requests.Known).ids
    return lambda job: {"known": [service.learner.engine.knows(label, sample_id) for label, sample_id in pairs]}


def _snapshot(service: Service, call: Call) -> Work:
    call.need(Permission.CAMERA)
    request = read(call.fields, requests.Snapshot)
    find_camera(service.cameras, request.camera)

    def work(job: Job) -> Map:
        pixels = service.learner.snapshot(DeviceCamera(request.camera), crop=request.crop)
        return {"image": pictures.to_jpeg(pixels)}

    return work


def _exchange(service: Service, call: Call) -> Work:
    from pelm import sync

    request = read(call.fields, requests.Exchange)
    is_change = sync.is_change(request.request)
    call.need(Permission.CHANGE if is_change else Permission.PRIVATE)

    def work(job: Job) -> Map:
        before = service.count_samples() if is_change else 0
        try:
            with service.transfers.arrived(request.file) if request.file else nullcontext() as file:
                reply = service.learner.exchange(request.request, file, share=service.policy.share)
        except NotSharedError:
            raise denial(Rc.NOT_SHARED) from None
        if is_change:
            service.transfers.drop()
            if gained := service.count_samples() - before:
                log.info("From another store: %+d samples.", gained)
        return {"reply": reply}

    return work


def _backup(service: Service, call: Call) -> Work:
    call.need(Permission.SHARE)
    request = read(call.fields, requests.Backup)

    def write(path: Path) -> None:
        if not request.backbone:
            service.learner.backup(path, backbone=False, force=True)
        elif (source := service.learner.backbone_path()) is not None:
            shutil.copyfile(source, path)
        else:
            raise InputError("This store has no backbone; ask for its backup alone.")

    def work(job: Job) -> Map:
        if request.file is not None:
            block = service.transfers.read(request.file, request.at, BLOCK_BYTES)
            return {"block": None if block_hash(block) == request.have else pack(block)}
        digest, length = service.transfers.offer(write)
        log.info("Offered %s of %s bytes.", "the backbone" if request.backbone else "a backup", f"{length:,}")
        return {"file": digest, "length": length, "backbone": service.learner.settings().backbone_sha256}

    return work


def _restore(service: Service, call: Call) -> Work:
    request = read(call.fields, requests.Restore)
    # The blocks may be for a merge, which needs no --share. Whoever replaces a store must be able to back it up.
    is_block = request.file is not None and not request.commit
    call.need(Permission.CHANGE if is_block else Permission.CHANGE | Permission.SHARE)
    block = b"" if request.block is None else unpack(request.block)

    def work(job: Job) -> Map:
        if request.file is None:
            # The store may be damaged, since a restore is how that is mended.
            with suppress(StoreError):
                return {"backbone": service.learner.backbone_path() and service.learner.settings().backbone_sha256}
            return {"backbone": None}
        if is_block:
            return {"at": service.transfers.write(request.file, request.length, request.at, block)}
        with service.transfers.arrived(request.file) as file:
            service.learner.rest()
            Learner.restore(service.learner.name, file, force=True).close()
        service.refresh()
        log.info("Restored a backup of %d samples.", service.count_samples())
        return {}

    return work


HANDLERS: dict[int, Callable[[Service, Call], Work]] = {
    **{operation.number: partial(_plain, operation) for operation in OPERATIONS.values()},
    # On the line these two take keys of their own, which keep their replies short.
    OPERATIONS["classes"].number: _classes,
    OPERATIONS["summary"].number: _summary,
    Command.PREDICT: _predict,
    Command.STAGE: _stage,
    Command.ENROLL: _enroll,
    Command.KNOWN: _known,
    Command.SNAPSHOT: _snapshot,
    Command.EXCHANGE: _exchange,
    Command.BACKUP: _backup,
    Command.RESTORE: _restore,
}

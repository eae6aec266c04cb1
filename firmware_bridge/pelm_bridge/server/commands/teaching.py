"""`stage`, `enroll` and `known`."""

import logging
import math
import time
from dataclasses import asdict

from pelm.inputs.samples import ID_BYTES
from pelm.results import Enrolment, Kind
from pelm_bridge.server.access import Request
from pelm_bridge.server.fields import Fields, malformed
from pelm_bridge.server.intake import read_lesson, walk
from pelm_bridge.server.jobs import Job, Work
from pelm_bridge.server.service import Service
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES

_ON_REQUEST = ("warnings", "feedback", "classes", "suspects")
log = logging.getLogger("pelm.serve")


def stage(service: Service, request: Request) -> Work:
    request.need_writing()
    fields = request.fields
    name, part = fields.token("batch"), fields.integer("part")
    intake, mirror = read_lesson(fields, service.cameras, part), fields.flag("mirror")
    lease_s = fields.integer("lease_ms") / 1000 if "lease_ms" in fields else math.inf
    if name is None:
        raise malformed("batch", "is missing")

    def work(job: Job) -> Map:
        job.lease_s, service.taught_at = lease_s, time.monotonic()
        return {"staged": service.batches.stage(name, part, walk(intake, service.settings(), job), mirror)}

    return work


def enroll(service: Service, request: Request) -> Work:
    request_id, fields = request.need_change(), request.fields
    name, group = fields.token("batch"), fields.token("group", 8, 8)
    part = fields.integer("part") if name else 0
    intake, mirror = read_lesson(fields, service.cameras, part), fields.flag("mirror")
    kind, last = _kind(fields), not fields.flag("more")
    wanted = {key for key in _ON_REQUEST if fields.flag(key)}

    def work(job: Job) -> Map:
        # Before anything else: after a restart the batch is gone, and a camera would show something new.
        if (earlier := service.learner.enrolled(request_id)) is not None:
            return _reply(earlier, wanted, None)
        with service.batches.ending(name, part, walk(intake, service.settings(), job), mirror) as batch:
            job.sleep()
            judged = bool(wanted & {"feedback", "suspects"})
            result = batch.lesson.commit(kind=kind, group=group, last=last, feedback=judged, request_id=request_id)
            service.taught_at = time.monotonic()
            if labels := ", ".join(map(repr, sorted(batch.lesson.labels))):
                log.info("Enrolled %s: %d new, %d known already.", labels, result.added, result.skipped)
            if result.feedback is None:
                return _reply(result, wanted, None)
            suspects = result.feedback.suspects
            places = [[batch.place_of(name), reason] for name, reason in suspects]
            names = [name for name, _ in suspects]
            return _reply(result, wanted, {**asdict(result.feedback), "suspects": places, "names": names})

    return work


def known(service: Service, request: Request) -> Work:
    pairs = request.fields.required("ids", list)
    if len(pairs) > MAX_SAMPLES or not all(
        isinstance(pair, list) and list(map(type, pair)) == [str, bytes] and len(pair[1]) == ID_BYTES for pair in pairs
    ):
        raise malformed("ids", f"must hold at most {MAX_SAMPLES} pairs of a label and an id")
    return lambda job: {"known": [service.learner.knows(label, sample_hash) for label, sample_hash in pairs]}


def _kind(fields: Fields) -> Kind:
    background, not_this = fields.flag("background"), fields.flag("not_this")
    if background and not_this:
        raise malformed("not_this", "cannot go with `background`")
    return "background" if background else "not_this" if not_this else "thing"


def _reply(result: Enrolment, wanted: set[str], feedback: Map | None) -> Map:
    on_request = {
        "warnings": result.warnings,
        "feedback": feedback,
        "classes": result.classes,
        "suspects": [asdict(suspect) for suspect in result.suspects],
    }
    return {"added": result.added, "skipped": result.skipped, **{key: on_request[key] for key in sorted(wanted)}}

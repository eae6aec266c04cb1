"""The commands that correct what was taught, or change a setting. Each change is logged with its labels."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pelm.results import Removal
from pelm_bridge.server.access import Request
from pelm_bridge.server.fields import malformed
from pelm_bridge.server.jobs import Job, Work
from pelm_bridge.server.service import Service
from pelm_bridge.wire.messages import Map

log = logging.getLogger("pelm.serve")


def undo(service: Service, request: Request) -> Work:
    if request.fields.flag("dry_run"):
        return lambda job: asdict(service.learner.undo(dry_run=True))
    request_id = request.need_change()
    return lambda job: _removed(service, "Undid", service.learner.undo(request_id=request_id))


def forget(service: Service, request: Request) -> Work:
    request_id, label = request.need_change(), request.fields.required("label", str)
    return lambda job: _removed(service, "Forgot", service.learner.forget(label, request_id=request_id))


def remove(service: Service, request: Request) -> Work:
    ids = request.fields.texts("ids")
    if request.fields.flag("dry_run"):
        return lambda job: asdict(service.learner.remove(*ids, dry_run=True))
    request_id = request.need_change()
    return lambda job: _removed(service, "Removed", service.learner.remove(*ids, request_id=request_id))


def relabel(service: Service, request: Request) -> Work:
    request_id = request.need_change()
    label, ids = request.fields.required("label", str), request.fields.texts("ids")

    def work(job: Job) -> Map:
        result = service.learner.relabel(label, *ids, request_id=request_id)
        log.info("Relabelled %s as %r.", _counts(result.moved), label)
        return asdict(result)

    return work


def rename(service: Service, request: Request) -> Work:
    request_id, fields = request.need_change(), request.fields
    old, new, join = fields.required("old", str), fields.required("new", str), fields.flag("join")

    def work(job: Job) -> Map:
        warnings = service.learner.rename(old, new, join=join, request_id=request_id)
        log.info("%s %r to %r.", "Joined" if join else "Renamed", old, new)
        return {"warnings": warnings}

    return work


def config(service: Service, request: Request) -> Work:
    changes: dict[str, Any] = request.fields.optional("set", dict) or {}
    request_id = request.need_change() if changes else None
    if not all(type(key) is str and type(value) in (str, int, float, bool) for key, value in changes.items()):
        raise malformed("set", "must map names to text, numbers, true or false")

    def work(job: Job) -> Map:
        # First, so that only the name of a setting ever becomes a keyword argument.
        service.settings().changed(changes)
        settings = service.learner.config(request_id=request_id, **changes)
        if changes:
            log.info("Set %s.", ", ".join(f"{key}={settings[key]}" for key in changes))
        return {"settings": settings}

    return work


def tune(service: Service, request: Request) -> Work:
    if (strangers := request.fields.optional("strangers", float)) is not None:
        request.need_writing()

    def work(job: Job) -> Map:
        tuning = service.learner.tune(strangers=strangers, progress=job.report)
        if strangers is not None:
            log.info("Tuned the strictness to %g.", tuning.strictness)
        return {"tuning": asdict(tuning)}

    return work


def check(service: Service, request: Request) -> Work:
    if repair := request.fields.flag("repair"):
        request.need_writing()

    def work(job: Job) -> Map:
        report = service.learner.check(repair=repair)
        for repaired in report.repaired:
            log.info("Repaired: %s", repaired)
        return {"report": asdict(report)}

    return work


def _removed(service: Service, verb: str, removal: Removal) -> Map:
    service.transfers.drop()
    log.info("%s %s.", verb, _counts(removal.removed))
    return asdict(removal)


def _counts(by_label: Mapping[str, int]) -> str:
    return ", ".join(f"{count} of {label!r}" for label, count in by_label.items()) or "nothing"

"""The commands by which pictures and embeddings leave the device, and by which another store's arrive."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from pelm import Learner, limits
from pelm.errors import InputError, NotSharedError, StoreError
from pelm_bridge.server.access import Request
from pelm_bridge.server.fields import Fields, malformed
from pelm_bridge.server.intake import read_camera, read_filming
from pelm_bridge.server.jobs import Job, Work
from pelm_bridge.server.service import Service
from pelm_bridge.wire import pictures
from pelm_bridge.wire.blocks import BLOCK_HASH_BYTES, block_hash, pack, unpack
from pelm_bridge.wire.errors import denial
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import BLOCK_BYTES, Rc

log = logging.getLogger("pelm.serve")


def snapshot(service: Service, request: Request) -> Work:
    request.need_snapshots()
    filming = read_filming(request.fields, service.cameras)

    def work(job: Job) -> Map:
        if (framing := service.settings().framing) is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        pixels = service.learner.snapshot(filming.camera.frame(), crop=filming.crop)
        return {"image": pictures.to_jpeg(pixels, framing)}

    return work


def preview(service: Service, request: Request) -> Work:
    request.need_snapshots()
    camera, side = read_camera(request.fields, service.cameras), request.fields.integer("side", 320)
    return lambda job: {"image": service.learner.preview(camera, side=side)}


def picture(service: Service, request: Request) -> Work:
    request.need_sharing()
    sample_id = request.fields.required("id", str)
    return lambda job: {"image": service.learner.picture(sample_id)}


def exchange(service: Service, request: Request) -> Work:
    from pelm import sync

    step = request.fields.required("request", bytes)
    request.need_key()
    if is_change := sync.is_change(step):
        request.need_writing()

    def work(job: Job) -> Map:
        before = _counts(service) if is_change else {}
        try:
            reply = service.learner.exchange(step, share=service.policy.share)
        except NotSharedError:
            raise denial(Rc.NOT_SHARED) from None
        if is_change:
            service.transfers.drop()
            _log_difference(before, _counts(service))
        return {"reply": reply}

    return work


def backup(service: Service, request: Request) -> Work:
    request.need_sharing()
    fields = request.fields
    if "file" in fields:
        digest, offset = _digest(fields), _large(fields, "at")
        return _reading(service, digest, offset, fields.token("have", BLOCK_HASH_BYTES, BLOCK_HASH_BYTES))
    only_backbone = fields.flag("backbone")

    def write(path: Path) -> None:
        if not only_backbone:
            service.learner.backup(path, backbone=False)
        elif (source := service.learner.backbone_path()) is not None:
            shutil.copyfile(source, path)
        else:
            raise InputError("This store has no backbone; ask for its backup alone.")

    def work(job: Job) -> Map:
        digest, length = service.transfers.offer(write)
        log.info("Offered %s of %s bytes.", "the backbone" if only_backbone else "a backup", f"{length:,}")
        return {"file": digest, "length": length, "backbone": service.settings().backbone_sha256}

    return work


def restore(service: Service, request: Request) -> Work:
    request.need_writing()
    fields = request.fields
    if "file" not in fields:
        return lambda job: {"backbone": _sound_backbone(service)}
    digest = _digest(fields)
    if not fields.flag("commit"):
        length, offset = _large(fields, "length"), _large(fields, "at")
        block = unpack(fields.required("block", bytes)) if "block" in fields else b""
        return lambda job: {"at": service.transfers.write(digest, length, offset, block)}

    def work(job: Job) -> Map:
        with service.transfers.arrived(digest) as file:
            service.learner.rest()
            Learner.restore(service.learner.name, file).close()
        log.info("Restored a backup, which holds %s.", ", ".join(map(repr, _counts(service))) or "no class")
        return {}

    return work


def _reading(service: Service, digest: bytes, offset: int, have: bytes | None) -> Work:
    def work(job: Job) -> Map:
        block = service.transfers.read(digest, offset, BLOCK_BYTES)
        return {"block": None if block_hash(block) == have else pack(block)}

    return work


def _sound_backbone(service: Service) -> str | None:
    """A restore is also how a damaged store is mended."""
    with suppress(StoreError):
        if service.learner.backbone_path() is not None:
            return service.settings().backbone_sha256
    return None


def _digest(fields: Fields) -> bytes:
    if len(digest := fields.required("file", bytes)) != 32:
        raise malformed("file", "must be a SHA-256")
    return digest


def _large(fields: Fields, key: str) -> int:
    return fields.integer(key, 0, most=limits.MAX_BACKUP_BYTES)


def _counts(service: Service) -> dict[str, int]:
    summary = service.learner.summary()
    return {**summary.classes, **summary.background, **summary.not_this}


def _log_difference(before: dict[str, int], after: dict[str, int]) -> None:
    changes = {label: after.get(label, 0) - before.get(label, 0) for label in sorted({*before, *after})}
    if told := ", ".join(f"{change:+} of {label!r}" for label, change in changes.items() if change):
        log.info("From another store: %s.", told)

"""Backups over the line, a block at a time.

The backbone is most of a backup and never changes, so it travels apart, and only to an end that lacks it. What has
arrived stays in a file, and the next try sends only the rest.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pelm import Learner, disk
from pelm.backbone.cache import cache_folder
from pelm.errors import InputError
from pelm.target import Progress
from pelm_bridge.client.calls import Calls, until_whole
from pelm_bridge.errors import LineError
from pelm_bridge.wire.blocks import block_hash, pack, unpack
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import BLOCK_BYTES, Command

_BACKBONE_SUFFIXES = (".onnx", ".tflite", ".backbone")


def back_up(calls: Calls, file: Path, with_backbone: bool, force: bool, progress: Progress) -> None:
    from pelm import sync

    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InputError(f"Cannot write {file}; name a file in a folder that exists.")
    arriving = file.with_name(f"{file.name}.part")
    with calls.sending, _explained(file):
        sha256 = until_whole(lambda: _download(calls, {}, arriving, progress))["backbone"]
        if with_backbone and sha256 is not None:
            sync.with_backbone(
                arriving, _cached_backbone(sha256) or _fetch_backbone(calls, sha256, progress), file, force
            )
        else:
            sync.without_backbone(arriving, file, force)
        arriving.unlink()


def restore(calls: Calls, file: Path, progress: Progress) -> None:
    from pelm import sync

    if file.is_dir():
        raise InputError(f"{file} is a folder; make a backup of it with `pelm backup`, and restore that.")
    # Opening it checks it, before minutes are spent on sending it.
    with Learner.open(file) as backup:
        sha256 = backup.settings().backbone_sha256
    with calls.sending, _explained(file), disk.scratch_folder() as scratch:
        if calls.call(Command.RESTORE)["backbone"] == sha256 and sha256 is not None:
            sync.without_backbone(file, lighter := scratch / "backup")
            file = lighter
        until_whole(lambda: calls.call(Command.RESTORE, {"file": send_file(calls, file, progress), "commit": True}))
    calls.expire_hello()


def _download(calls: Calls, wanted: Map, path: Path, progress: Progress) -> Map:
    """A block that `path` already holds is only compared, even if the backup has changed since."""
    offer = calls.call(Command.BACKUP, wanted)
    length = offer["length"]
    path.touch(0o600)
    with path.open("r+b") as file:
        for offset in range(0, length, BLOCK_BYTES):
            progress(offset, length)
            file.seek(offset)
            held = file.read(min(BLOCK_BYTES, length - offset))
            request = {"file": offer["file"], "at": offset, **({"have": block_hash(held)} if held else {})}
            if (block := calls.call(Command.BACKUP, request)["block"]) is not None:
                file.seek(offset)
                file.write(unpack(block))
                file.flush()
        file.truncate(length)
    if not disk.matches(path, offer["file"].hex()):
        raise LineError(f"What came from {calls.link.name} is not what the device offered; check its card and cable.")
    progress(length, length)
    return offer


def send_file(calls: Calls, path: Path, progress: Progress) -> bytes:
    """Send what the device still lacks of a file. Returns the SHA-256 by which a request can then name it."""
    digest, length = bytes.fromhex(disk.sha256(path)), path.stat().st_size
    with path.open("rb") as file:
        offset, block = 0, b""
        while True:
            request = {"file": digest, "length": length, "at": offset, "block": pack(block)}
            offset = calls.call(Command.RESTORE, request)["at"]
            progress(offset, length)
            file.seek(offset)
            if not (block := file.read(BLOCK_BYTES)):
                return digest


def _cached_backbone(sha256: str) -> Path | None:
    backbones = (path for path in cache_folder().rglob("*") if path.suffix in _BACKBONE_SUFFIXES)
    return next((path for path in backbones if disk.matches(path, sha256)), None)


def _fetch_backbone(calls: Calls, sha256: str, progress: Progress) -> Path:
    """Fetch it into the cache, so that it crosses once for a whole fleet."""
    # The name comes from the device, so only its digits are trusted.
    path = cache_folder() / f"{bytes.fromhex(sha256).hex()[:32]}.backbone"
    path.parent.mkdir(parents=True, exist_ok=True)
    until_whole(lambda: _download(calls, {"backbone": True}, path, progress))
    return path


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename or file} ({error.strerror}); check its folder's room and permissions."
        ) from error

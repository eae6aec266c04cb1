"""Every write to a store's own files goes through `DISK`, which tests replace with one that loses power."""

import hashlib
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

try:
    import fcntl
except ImportError:
    fcntl = None  # type: ignore[assignment]


def hand_over(path: Path, descriptor: int | None = None) -> None:
    """Give what root has made to its folder's owner, so that `sudo pelm` does not lock a service out of its store."""
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        folder = path.parent.stat()
        # FAT and some shares have no owners to change.
        with suppress(OSError):
            if descriptor is None:
                os.lchown(path, folder.st_uid, folder.st_gid)
            else:
                os.fchown(descriptor, folder.st_uid, folder.st_gid)


def create_owned(path: Path) -> BinaryIO:
    file = path.open("xb")
    hand_over(path, file.fileno())
    return file


class Disk:
    def create(self, path: Path) -> BinaryIO:
        return create_owned(path)

    def write(self, file: BinaryIO, data: bytes) -> None:
        file.write(data)

    def sync(self, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        # On macOS fsync stops short of the drive's own cache.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            with suppress(OSError):
                fcntl.fcntl(file.fileno(), full_sync)

    def sync_folder(self, folder: Path) -> None:
        # Windows cannot open a folder, and NTFS journals its names anyway.
        if os.name != "nt":
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def rename(self, source: Path, target: Path) -> None:
        os.replace(source, target)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)


DISK = Disk()


def resolved(name: str | os.PathLike[str]) -> Path:
    """Make a path absolute, so that a later `os.chdir` changes nothing. Links stay, so one may be pointed elsewhere."""
    return Path(name if os.path.lexists(name) else os.path.expanduser(name)).absolute()


def token() -> str:
    return secrets.token_hex(8)


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with DISK.create(path) as file:
        for chunk in chunks:
            DISK.write(file, chunk)
        DISK.sync(file)


def write_new(path: Path, chunks: Iterable[bytes]) -> None:
    """Make a file under a name never used before. It is durable on return, so the database may name it."""
    _write(path, chunks)
    DISK.sync_folder(path.parent)


def replace(path: Path, chunks: Iterable[bytes]) -> None:
    """After a power cut, `path` is wholly the old file or wholly the new one."""
    draft = path.with_name(f"{path.name}.{token()}.tmp")
    try:
        _write(draft, chunks)
        DISK.rename(draft, path)
    except BaseException:
        discard(draft)
        raise
    DISK.sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    folder = folder.absolute()
    if not folder.parent.is_dir():
        make_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    with suppress(PermissionError):
        DISK.sync_folder(folder.parent)


def discard(path: Path) -> None:
    """Remove a file that nothing needs. Windows refuses while it is mapped, and a later sweep tries again."""
    with suppress(OSError):
        DISK.remove(path)


def read_chunks(path: Path) -> Iterable[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            yield chunk


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    for chunk in read_chunks(path):
        digest.update(chunk)
    return digest.hexdigest()


def matches(path: Path, expected_sha256: str | None) -> bool:
    try:
        return sha256(path) == expected_sha256
    except OSError:
        return False

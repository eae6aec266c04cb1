"""Every write to a store's own files goes through `DISK`, which tests replace with one that loses power."""

import hashlib
import os
import secrets
import shutil
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from pelm.errors import InputError

try:
    import fcntl
except ImportError:
    fcntl = None  # type: ignore[assignment]

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
_SCRATCH_PREFIX = "pelm-scratch-"
_SCRATCH_USERS: list[None] = []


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


def create_owned(path: Path, mode: int | None = None) -> BinaryIO:
    """Create a file with exactly that `mode`, or else with the mode that the umask gives."""
    file = open(path, "xb", opener=partial(os.open, mode=0o666 if mode is None else mode))  # noqa: SIM115
    if mode is not None:
        # FAT and some shares have no modes to change.
        with suppress(OSError):
            path.chmod(mode)
    hand_over(path, file.fileno())
    return file


class Disk:
    def create(self, path: Path, mode: int | None = None) -> BinaryIO:
        return create_owned(path, mode)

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
    if os.fspath(name).startswith(("http:/", "https:/")):
        raise InputError("A device's URL cannot be used here; name a folder or a file on this computer.")
    return Path(name if os.path.lexists(name) else os.path.expanduser(name)).absolute()


def token() -> str:
    return secrets.token_hex(8)


def _write(path: Path, chunks: Iterable[bytes], mode: int | None) -> None:
    with DISK.create(path, mode) as file:
        for chunk in chunks:
            DISK.write(file, chunk)
        DISK.sync(file)


def write_new(path: Path, chunks: Iterable[bytes], mode: int | None = None) -> None:
    """Make a file under a name never used before. It is durable on return, so the database may name it."""
    _write(path, chunks, mode)
    DISK.sync_folder(path.parent)


def replace(path: Path, chunks: Iterable[bytes], mode: int | None = None) -> None:
    """Write a file, which after a power cut is wholly old or wholly new. One that is replaced keeps its mode."""
    draft = path.with_name(f"{path.name}.{token()}.tmp")
    try:
        _write(draft, chunks, mode_of(path, mode))
        DISK.rename(draft, path)
    except BaseException:
        discard(draft)
        raise
    DISK.sync_folder(path.parent)


def mode_of(path: Path, if_absent: int | None) -> int | None:
    try:
        return stat.S_IMODE(path.stat().st_mode)
    except FileNotFoundError:
        return if_absent


def make_folder(folder: Path, mode: int = 0o777) -> None:
    folder = folder.absolute()
    if not folder.parent.is_dir():
        make_folder(folder.parent)
    folder.mkdir(mode, exist_ok=True)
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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a private temporary folder. It is deleted on leaving, on SIGTERM or SIGHUP, or by the next process."""
    sweep_scratch_folders()
    with ExitStack() as stack:
        stack.enter_context(_exiting_on_signals())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", _SCRATCH_PREFIX, ignore_cleanup_errors=True)))
        _lock(folder, stack, wait=True)
        yield folder


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """While any scratch folder exists, SIGTERM and SIGHUP unwind a program that has no handlers, as Ctrl-C does."""
    _SCRATCH_USERS.append(None)
    _swap_handlers(signal.SIG_DFL, _exit)
    try:
        yield
    finally:
        _SCRATCH_USERS.pop()
        if not _SCRATCH_USERS:
            _swap_handlers(_exit, signal.SIG_DFL)


def _swap_handlers(old: Any, new: Any) -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is old:
            signal.signal(number, new)


def _exit(number: int, _: object) -> None:
    sys.exit(128 + number)


def _lock(folder: Path, stack: ExitStack, wait: bool) -> bool:
    """Lock a folder until the stack closes or this process dies. Windows and some file systems cannot."""
    with suppress(OSError):
        if fcntl is not None:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
    return False


def sweep_scratch_folders() -> None:
    """Delete the scratch folders of processes that were killed, which may hold whole copies of a store."""
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
            with suppress(OSError), ExitStack() as stack:
                # A live process locks its folder before it puts anything in it.
                if any(folder.iterdir()) and _lock(folder, stack, wait=False):
                    shutil.rmtree(folder)

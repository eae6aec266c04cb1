"""Files on their way to or from a peer. They are far too large for memory, so they wait in the temporary folder.

Each is named by its SHA-256. Those that arrive have a folder whose name is the same after a restart, so that a restore
can go on from there. Those that leave are copies of the store, and never outlast the process.
"""

import hashlib
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pelm import disk
from pelm.errors import StoreError
from pelm_bridge.wire.numbers import Rc, Refusal

_MOST_FILES = 3
_ROOM_TO_CHECK = 2
"""A backup that has arrived is unpacked beside itself, to be checked."""


class Transfers:
    """Holds a few files each way, and drops the oldest."""

    def __init__(self, store: str) -> None:
        owner_and_store = os.fsencode(f"{os.path.expanduser('~')} {os.path.abspath(store)}")
        self._folder = Path(tempfile.gettempdir(), f"pelm-line-{hashlib.sha256(owner_and_store).hexdigest()[:16]}")
        self._offered: dict[bytes, tuple[Path, ExitStack]] = {}
        self._used_at = time.monotonic()
        self._lock = threading.RLock()

    def offer(self, write: Callable[[Path], object]) -> tuple[bytes, int]:
        """Hold the file that `write` makes, for a peer to read. Returns its SHA-256 and length."""
        with self._using(), ExitStack() as stack:
            write(path := stack.enter_context(disk.scratch_folder()) / "offered")
            digest = bytes.fromhex(disk.sha256(path))
            if digest not in self._offered:
                if len(self._offered) >= _MOST_FILES:
                    self._offered.pop(next(iter(self._offered)))[1].close()
                self._offered[digest] = path, stack.pop_all()
            return digest, path.stat().st_size

    def read(self, digest: bytes, offset: int, length: int) -> bytes:
        with self._using():
            if digest not in self._offered:
                raise _gone()
            with self._offered[digest][0].open("rb") as file:
                file.seek(offset)
                return file.read(length)

    def write(self, digest: bytes, length: int, offset: int, data: bytes) -> int:
        """Add to a file that is arriving, if `offset` is where it ends. Returns where it ends now."""
        with self._using() as folder:
            if not (path := folder / f"{digest.hex()}.in").exists():
                self._make_room()
                if shutil.disk_usage(folder).free < _ROOM_TO_CHECK * length:
                    raise StoreError(
                        f"The device needs {_ROOM_TO_CHECK * length:,} bytes free in {folder.parent} to take this "
                        "backup; free some, or set TMPDIR for `pelm serve`."
                    )
            with path.open("ab") as file:
                if file.tell() == offset:
                    file.write(data[: max(length - offset, 0)])
                return file.tell()

    @contextmanager
    def arrived(self, digest: bytes) -> Iterator[Path]:
        """Yield a file that has arrived whole, and delete it afterwards."""
        with self._using() as folder:
            path = folder / f"{digest.hex()}.in"
            try:
                if not disk.matches(path, digest.hex()):
                    raise _gone()
                yield path
            finally:
                path.unlink(missing_ok=True)

    def drop(self) -> None:
        with self._lock:
            self._drop_offered()
            shutil.rmtree(self._folder, ignore_errors=True)

    def drop_stale(self, after_s: float) -> None:
        if time.monotonic() - self._used_at >= after_s and self._lock.acquire(blocking=False):
            try:
                self._used_at = time.monotonic()
                self.drop()
            finally:
                self._lock.release()

    def close(self) -> None:
        """Only a file that was arriving is kept. One that was leaving can be made again."""
        self._drop_offered()
        if not any(self._folder.glob("*.in")):
            self.drop()

    @contextmanager
    def _using(self) -> Iterator[Path]:
        with self._lock:
            try:
                self._folder.mkdir(0o700, exist_ok=True)
                status = self._folder.lstat()
                if os.name == "posix" and (status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode)):
                    raise StoreError(f"{self._folder} on the device is another user's; remove it, or set TMPDIR.")
                yield self._folder
            except OSError as error:
                raise StoreError(
                    f"The device cannot use {self._folder.parent} ({error.strerror}); free some room there, or set "
                    "TMPDIR for `pelm serve`."
                ) from error
            finally:
                self._used_at = time.monotonic()

    def _drop_offered(self) -> None:
        while self._offered:
            self._offered.popitem()[1][1].close()

    def _make_room(self) -> None:
        for path in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True)[_MOST_FILES - 1 :]:
            path.unlink()


def _gone() -> Refusal:
    return Refusal(Rc.NO_BATCH, "The device does not hold the whole of that file; start it again.")

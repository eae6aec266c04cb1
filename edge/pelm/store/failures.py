"""Turning the failures of SQLite and the disk into messages for a user."""

import errno
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pelm.errors import StoreBusyError, StoreDamagedError, StoreError


class Damage(StoreDamagedError):
    """Damage, as a whole sentence for the user. Lower layers raise StoreDamagedError with only the `clause`."""

    def __init__(self, folder: Path, clause: str, fix: str = "run `pelm check --repair` on it") -> None:
        super().__init__(f"{folder} is damaged: {clause}; {fix}.")
        self.clause = clause

    def __reduce__(self) -> tuple[type[StoreDamagedError], tuple[str]]:
        return StoreDamagedError, (str(self),)


class DiskFull(StoreError):
    """There was no room for a change, which was not made."""


def _is_full(error: Exception) -> bool:
    # Python 3.10 does not give SQLite's error codes, only its messages.
    return "disk is full" in str(error) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn each failure into one sentence about the store at `folder`."""
    try:
        yield
    except Damage:
        raise
    except (StoreDamagedError, UnicodeError) as error:
        raise Damage(folder, str(error)) from error
    except (sqlite3.Error, OSError) as error:
        text, code = str(error), getattr(error, "errno", None)
        if "locked" in text and code is None:
            raise StoreBusyError(f"The store {folder} is busy in another process; try again.") from error
        if _is_full(error):
            raise DiskFull(f"The disk is full, so {folder} was left as it was; free some space.") from error
        if "readonly" in text or "unable to open" in text or code in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise StoreError(
                f"The store {folder} is read-only, closed to this user or on a full disk ({text}); check its "
                "permissions and how it is mounted."
            ) from error
        if "disk I/O" in text or isinstance(error, OSError):
            raise StoreError(f"The disk failed under {folder} ({text}); check the card and its free space.") from error
        raise Damage(folder, f"SQLite says: {text[:200]!r}") from error


@contextmanager
def explained_temporary() -> Iterator[None]:
    """Wrap work that writes only temporary files, so that a full disk is blamed on the right folder."""
    try:
        yield
    except (sqlite3.Error, OSError, DiskFull) as error:
        has_no_folder = isinstance(error, FileNotFoundError) and tempfile.tempdir is None and error.filename is None
        if not (_is_full(error) or has_no_folder or isinstance(error, DiskFull)):
            raise
        where = "" if has_no_folder else f" {tempfile.gettempdir()}"
        raise StoreError(f"The temporary folder{where} is full; set TMPDIR to one with room.") from error

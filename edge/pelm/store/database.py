"""The SQLite file: how it is opened, and what its failures mean to a user.

The journal is SQLite's plain one, not WAL: one flipped bit in a WAL silently drops committed rows, it
keeps deleted embeddings, and it does not open on read-only media.
"""

import errno
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pelm.errors import StoreBusyError, StoreDamagedError, StoreError
from pelm.store.tables import SCHEMA

NAME = "store.db"
FORMAT_VERSION = 1
BUSY_TIMEOUT_S = 60.0
_APPLICATION_ID = int.from_bytes(b"pelm", "big")


def connect(folder: Path, mode: str = "rw") -> sqlite3.Connection:
    uri = (folder / NAME).resolve().as_uri()
    # SQLite wants a Windows share's host in the path.
    uri = uri if uri.startswith("file:///") else "file:////" + uri.removeprefix("file://")
    connection = sqlite3.connect(
        f"{uri}?mode={mode}", BUSY_TIMEOUT_S, uri=True, isolation_level=None, check_same_thread=False
    )
    # Rot in a text is then found by its row's seal, like any other.
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    try:
        for pragma in (
            "trusted_schema = OFF", "cell_size_check = ON", "secure_delete = ON", "fullfsync = ON",
            "synchronous = EXTRA", "page_size = 4096", "journal_mode = DELETE",
        ):  # fmt: skip
            connection.execute(f"PRAGMA {pragma}").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def connect_to_copy(folder: Path, scratch: Path) -> sqlite3.Connection:
    """For read-only media that lost power in mid-change: SQLite must roll back before it can read."""
    for name in (NAME, f"{NAME}-journal"):
        shutil.copyfile(folder / name, scratch / name)
    connection = connect(scratch)
    connection.execute("PRAGMA query_only = ON")
    return connection


def is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()


def mark(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


def is_marked(connection: sqlite3.Connection) -> bool:
    """A blank database with the mark is a store being made. Without it, it may be one that was wiped."""
    return connection.execute("PRAGMA application_id").fetchall() == [(_APPLICATION_ID,)]


def create_tables(connection: sqlite3.Connection) -> None:
    mark(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for statement in SCHEMA:
        connection.execute(statement)


def check_format(connection: sqlite3.Connection, folder: Path) -> None:
    """The schema must be ours to the letter, so that a stranger's views and triggers never run."""
    (version,) = connection.execute("PRAGMA user_version").fetchall()[0]
    if not is_marked(connection):
        raise StoreDamagedError(f"{NAME} is not marked as pelm's")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {version}, and this pelm reads up to {FORMAT_VERSION}; upgrade pelm."
        )
    found = {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}
    if version != FORMAT_VERSION or found != set(SCHEMA):
        raise StoreDamagedError("the database's tables are not pelm's")


def structural_damage(connection: sqlite3.Connection) -> str | None:
    (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchall()[0]
    return None if verdict == "ok" else f"SQLite's own check fails ({' '.join(verdict.split())})"


class Damage(StoreDamagedError):
    """Damage as the user is told of it. Lower layers raise StoreDamagedError with only the `clause`."""

    def __init__(self, folder: Path, clause: str, fix: str = "run `pelm check --repair` on it") -> None:
        super().__init__(f"{folder} is damaged: {clause}; {fix}.")
        self.clause = clause

    def __reduce__(self) -> tuple[type[StoreDamagedError], tuple[str]]:
        return StoreDamagedError, (str(self),)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn the failures of SQLite and the disk into one sentence each."""
    try:
        yield
    except Damage:
        raise
    except (StoreDamagedError, UnicodeError) as error:
        raise Damage(folder, str(error)) from error
    except sqlite3.ProgrammingError as error:
        raise StoreError(f"The store {folder} cannot be used ({error}); open it again.") from error
    except (sqlite3.Error, OSError) as error:
        # Python 3.10 does not give SQLite's error codes, only its messages.
        text, code = str(error), getattr(error, "errno", None)
        if "locked" in text and code is None:
            raise StoreBusyError(f"The store {folder} is busy in another process; try again.") from error
        if "disk is full" in text or code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StoreError(f"The disk is full, so {folder} was left as it was; free some space.") from error
        if "readonly" in text or "unable to open" in text or code in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise StoreError(
                f"The store {folder} is read-only, closed to this user or on a full disk ({text}); check its "
                "permissions and how it is mounted."
            ) from error
        if "disk I/O" in text or isinstance(error, OSError):
            raise StoreError(f"The disk failed under {folder} ({text}); check the card and its free space.") from error
        raise Damage(folder, f"SQLite says: {text[:200]!r}") from error

"""The SQLite file: how it is opened, and how its format is told.

The journal is SQLite's plain one, not WAL: one flipped bit in a WAL silently drops committed rows, it
keeps deleted embeddings, and it does not open on read-only media.
"""

import os
import shutil
import sqlite3
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pelm import disk
from pelm.errors import NoStoreError, StoreDamagedError, StoreError
from pelm.store import files
from pelm.store.db import schema
from pelm.store.db.schema import FORMAT_1, FORMAT_2
from pelm.store.db.tables import Layout
from pelm.store.failures import explained_temporary

NAME = "store.db"
JOURNAL = f"{NAME}-journal"
LAYOUTS = {layout.version: layout for layout in (FORMAT_1, FORMAT_2)}
FORMAT_VERSION = FORMAT_2.version
PAGE_BYTES = 4096
BUSY_TIMEOUT_S = 60.0
_APPLICATION_ID = int.from_bytes(b"pelm", "big")
_PRAGMAS = (
    # The system caches the file too, so SQLite keeps only 256 KiB of it. A change may still hold 500 pages unwritten.
    "cache_size = -256",
    "cache_spill = 500",
    "trusted_schema = OFF",
    "cell_size_check = ON",
    "secure_delete = ON",
    "fullfsync = ON",
    "synchronous = EXTRA",
    f"page_size = {PAGE_BYTES}",
    "journal_mode = DELETE",
)


def connect(folder: Path, create: bool = False) -> sqlite3.Connection:
    if create:
        # Made here and not by SQLite, so that it belongs to the folder's owner.
        with suppress(FileExistsError):
            disk.create_owned(folder / NAME).close()
    uri = (folder / NAME).resolve().as_uri()
    # SQLite wants a Windows share's host in the path.
    uri = uri if uri.startswith("file:///") else "file:////" + uri.removeprefix("file://")
    connection = sqlite3.connect(
        f"{uri}?mode=rw", BUSY_TIMEOUT_S, uri=True, isolation_level=None, check_same_thread=False
    )
    # Rot in a text is then found by its row's seal, like any other.
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    try:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def connect_to_copy(folder: Path, scratch: Path) -> sqlite3.Connection:
    """For read-only media that lost power in mid-change: SQLite must roll back before it can read."""
    for name in (NAME, JOURNAL):
        shutil.copyfile(folder / name, scratch / name)
    connection = connect(scratch)
    connection.execute("PRAGMA query_only = ON")
    return connection


def temporary(layout: Layout = FORMAT_2) -> sqlite3.Connection:
    """Empty tables, in an open transaction. They lie in memory while they are small, and go when it is closed."""
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    connection.execute("BEGIN")
    schema.create_tables(connection, layout)
    return connection


def is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()


def mark(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


def is_marked(connection: sqlite3.Connection) -> bool:
    """A blank database with the mark is a store being made. Without it, it may be one that was wiped."""
    return connection.execute("PRAGMA application_id").fetchall() == [(_APPLICATION_ID,)]


def version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])


def check_format(connection: sqlite3.Connection, folder: Path) -> Layout:
    """The schema must be ours to the letter, so that a stranger's views and triggers never run."""
    if not is_marked(connection):
        raise StoreDamagedError(f"{NAME} is not marked as pelm's")
    stated = version(connection)
    if stated > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {stated}, and this pelm reads up to {FORMAT_VERSION}; upgrade pelm."
        )
    found = {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}
    if stated not in LAYOUTS or found != set(LAYOUTS[stated].statements):
        raise StoreDamagedError("the database's tables are not pelm's")
    return LAYOUTS[stated]


def check_structure(connection: sqlite3.Connection) -> None:
    (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchall()[0]
    if verdict != "ok":
        raise StoreDamagedError(f"SQLite's own check fails ({' '.join(verdict.split())})")


def replace_tables(connection: sqlite3.Connection, source: sqlite3.Connection) -> None:
    """Within the caller's transaction, drop every table and copy those of a database of format 2."""
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        connection.execute(f"DROP TABLE {table}")
    mark(connection)
    schema.create_tables(connection)
    for table in schema.TABLES:
        rows = source.execute(f"SELECT * FROM {table}")
        connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


class _Signature(NamedTuple):
    """What tells that a connection no longer shows the folder as it is, or no longer has the rights to it."""

    file: tuple[int, int]
    changed: tuple[int, int, int]
    is_writable: bool


def _signature(folder: Path) -> _Signature:
    path = folder / NAME
    status = path.stat()
    changed = status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return _Signature((status.st_dev, status.st_ino), changed, os.access(path, os.W_OK) and os.access(folder, os.W_OK))


def no_store(folder: Path, unfinished: bool = False) -> StoreError:
    if not unfinished and any(folder.glob("checkpoint-*.bin")):
        return StoreDamagedError(f"its {NAME} is missing or empty")
    return NoStoreError(f"There is no store at {folder}; check the path, or make one with `pelm init`.")


class Link:
    def __init__(self, folder: Path) -> None:
        if not (folder / NAME).is_file():
            raise no_store(folder)
        self._folder = folder
        self._signature = _signature(folder)
        self._layout: Layout | None = None
        with ExitStack() as resources:
            try:
                self.connection = connect(folder)
            except sqlite3.OperationalError as error:
                if "locked" in str(error) or not (folder / JOURNAL).exists():
                    raise
                with explained_temporary():
                    self.connection = connect_to_copy(folder, resources.enter_context(files.scratch_folder()))
            resources.callback(self.connection.close)
            self._resources = resources.pop_all()

    def layout(self) -> Layout:
        """Within a transaction, since another process may migrate the store at any other time."""
        if self._layout is None or self._layout.version != version(self.connection):
            if is_blank(self.connection):
                raise no_store(self._folder, is_marked(self.connection))
            self._layout = check_format(self.connection, self._folder)
        return self._layout

    def is_current(self) -> bool:
        try:
            return self._signature == _signature(self._folder)
        except OSError:
            return False

    def committed(self) -> None:
        """The connection's own change need not make it stale."""
        now = _signature(self._folder)
        self._signature = self._signature._replace(changed=now.changed)

    def close(self) -> None:
        self._resources.close()

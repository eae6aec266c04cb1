"""The SQLite file: opening it, and telling its format.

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
from pelm.store.db.schema import FORMAT_1, FORMAT_2, FORMAT_3, create_tables
from pelm.store.db.tables import PAGE_BYTES, Schema, Tables
from pelm.store.failures import explained_temporary

NAME = files.DATABASE
JOURNAL = f"{NAME}-journal"
SCHEMAS = {schema.version: schema for schema in (FORMAT_1, FORMAT_2, FORMAT_3)}
FORMAT_VERSION = FORMAT_3.version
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
            disk.create_owned(folder / NAME, disk.PRIVATE_FILE).close()
    uri = (folder / NAME).resolve().as_uri()
    # SQLite wants a Windows share's host in the path.
    uri = uri if uri.startswith("file:///") else "file:////" + uri.removeprefix("file://")
    connection = sqlite3.connect(
        f"{uri}?mode=rw", BUSY_TIMEOUT_S, uri=True, isolation_level=None, check_same_thread=False
    )
    # Damaged text must reach the check of its row's seal, like any other damage.
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    try:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}").fetchall()
        if create and not (folder / NAME).stat().st_size:
            connection.execute("PRAGMA auto_vacuum = FULL")
    except BaseException:
        connection.close()
        raise
    return connection


def connect_to_copy(folder: Path, scratch: Path) -> sqlite3.Connection:
    """Connect to a copy, for read-only media: SQLite must roll back an interrupted change before it can read."""
    for name in (NAME, JOURNAL):
        shutil.copyfile(folder / name, scratch / name)
    connection = connect(scratch)
    connection.execute("PRAGMA query_only = ON")
    return connection


def temporary(schema: Schema = FORMAT_3) -> sqlite3.Connection:
    """Make a temporary database of empty tables, in an open transaction. It is deleted when it is closed."""
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    connection.execute("BEGIN")
    create_tables(connection, schema)
    return connection


def is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()


def mark(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


def is_marked(connection: sqlite3.Connection) -> bool:
    """Whether pelm made it. A blank database with the mark is a store being made; one without may have been wiped."""
    return connection.execute("PRAGMA application_id").fetchall() == [(_APPLICATION_ID,)]


def version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])


def check_format(connection: sqlite3.Connection, folder: Path) -> Schema:
    """Return the database's schema. It must match ours exactly, so that a stranger's views and triggers never run."""
    if not is_marked(connection):
        raise StoreDamagedError(f"{NAME} is not marked as pelm's")
    stated = version(connection)
    if stated > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {stated}, and this pelm reads up to {FORMAT_VERSION}; upgrade pelm."
        )
    found = {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}
    if stated not in SCHEMAS or found != set(SCHEMAS[stated].statements):
        raise StoreDamagedError("the database's tables are not pelm's")
    return SCHEMAS[stated]


def check_structure(connection: sqlite3.Connection) -> None:
    (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchall()[0]
    if verdict != "ok":
        raise StoreDamagedError(f"SQLite's own check fails ({' '.join(verdict.split())})")


def is_marked_read_only(connection: sqlite3.Connection, folder: Path) -> bool:
    """Tell whether a damaged byte makes SQLite refuse a file that could be written. The caller must roll back."""
    try:
        connection.execute(f"PRAGMA user_version = {version(connection)}")
    except sqlite3.OperationalError as error:
        return "readonly" in str(error) and all(os.access(path, os.W_OK) for path in (folder, folder / NAME))
    return False


def replace_tables(connection: sqlite3.Connection, source: Tables) -> None:
    """Within the caller's transaction, drop every table and copy those of a database of format 2 or later."""
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        connection.execute(f"DROP TABLE {table}")
    mark(connection)
    create_tables(connection, source.schema)
    for table in ("header", *source.schema.columns, "hashes"):
        rows = source.connection.execute(f"SELECT * FROM {table}")
        connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


def vacuum(connection: sqlite3.Connection) -> None:
    """Give back the free pages of a database from an older format, which from then on does so at every commit."""
    if connection.execute("PRAGMA freelist_count").fetchall() != [(0,)]:
        connection.execute("PRAGMA auto_vacuum = FULL")
        connection.execute("VACUUM")


class _Signature(NamedTuple):
    """The state of the database's file. When it changes, the file may have been replaced, so we reconnect."""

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
    """A connection to the database that is in a folder now."""

    def __init__(self, folder: Path) -> None:
        if not (folder / NAME).is_file():
            raise no_store(folder)
        self._folder = folder
        self._signature = _signature(folder)
        self._layout: Schema | None = None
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

    def schema(self) -> Schema:
        """Call this within a transaction, since another process may migrate the store at any other time."""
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
        """Note a commit made through this connection, so that it does not count as a change by someone else."""
        now = _signature(self._folder)
        self._signature = self._signature._replace(changed=now.changed)

    def close(self) -> None:
        self._resources.close()

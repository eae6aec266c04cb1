"""An open store, and its transactions.

SQLite's write lock is the only lock. Files are written before the commit that names them, and removed
only under that lock, so a reader that has seen a name in its transaction can always open the file.
"""

import json
import os
import re
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pelm.errors import InputError, NoStoreError, StoreDamagedError, StoreError
from pelm.store import database, disk
from pelm.store.database import explained
from pelm.store.settings import Settings
from pelm.store.tables import Head, Tables
from pelm.store.transaction import State, Transaction, read_state

SOLUTION = "solution.bin"
REMEMBERED_REQUESTS = 256
OWN_FILE = re.compile(r"(checkpoint|backbone)-[0-9a-f]{16}\.[a-z]+|[a-z.]+\.[0-9a-f]{16}\.tmp")
Result = dict[str, Any]


class Store:
    """Threads may share one; their transactions take turns."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.make_room: Callable[[], None] = lambda: None
        """Called before a change holds M, so that the owner can let go of its own matrix of that size."""
        self._lock = threading.RLock()
        self._state: State | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        with explained(folder):
            if not (folder / database.NAME).is_file():
                raise no_store(folder)
            try:
                self._connection = database.connect(folder)
            except sqlite3.OperationalError as error:
                if "locked" in str(error) or not (folder / f"{database.NAME}-journal").exists():
                    raise
                self._scratch = tempfile.TemporaryDirectory(prefix="pelm-")
                self._connection = database.connect_to_copy(folder, Path(self._scratch.name))
            try:
                if database.is_blank(self._connection):
                    raise no_store(folder, database.is_marked(self._connection))
                database.check_format(self._connection, folder)
                self.sweep()
            except BaseException:
                self.close()
                raise

    @classmethod
    def create(cls, folder: Path, settings: Settings, backbone: Path | None = None) -> "Store":
        """Until the one commit, the folder holds a blank database, which counts as no store."""
        check_vacant(folder)
        with explained(folder):
            disk.make_folder(folder)
            connection = database.connect(folder, "rwc")
            try:
                connection.execute("BEGIN IMMEDIATE")
                if not database.is_blank(connection):
                    raise _taken(folder)
                if backbone is not None and settings.backbone is not None:
                    name = f"backbone-{disk.token()}.{settings.backbone.format}"
                    disk.write_new(folder / name, disk.read_chunks(backbone))
                    sha256 = disk.sha256(backbone)
                    settings = replace(settings, backbone_file=name, backbone_sha256=sha256)
                database.create_tables(connection)
                tables = Tables(connection, Head())
                for row in settings.to_rows().items():
                    tables.insert("settings", *row)
                tables.write_head()
                connection.execute("COMMIT")
            finally:
                connection.close()
        return cls(folder)

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            if self._scratch is not None:
                self._scratch.cleanup()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _transaction(self, begin: str, wait: bool = True) -> Iterator[Transaction]:
        with self._lock, explained(self.folder):
            self._connection.execute(f"PRAGMA busy_timeout = {int(database.BUSY_TIMEOUT_S * 1000 * wait)}")
            self._connection.execute(begin)
            try:
                tables = Tables(self._connection)
                if self._state is None or self._state.revision != tables.head.revision:
                    self._state = read_state(tables)
                yield Transaction(self.folder, tables, self._state, self.make_room)
            finally:
                if self._connection.in_transaction:
                    self._connection.rollback()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One whole state. Keep it short, since no writer can commit meanwhile."""
        with self._transaction("BEGIN") as transaction:
            yield transaction

    @contextmanager
    def locked(self) -> Iterator[Transaction]:
        """The write lock, if it is free now, for work on files alone."""
        with self._transaction("BEGIN IMMEDIATE", wait=False) as transaction:
            yield transaction

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """On a clean exit the change is durable. Otherwise none of it happened."""
        try:
            with self._transaction("BEGIN IMMEDIATE") as transaction:
                yield transaction
                if transaction.scrub:
                    # It holds class means, and the mean of one sample is that sample.
                    disk.DISK.remove(self.folder / SOLUTION)
                if transaction.tables.changed:
                    transaction.tables.write_head()
                    self._connection.execute("COMMIT")
                    self._state = replace(transaction.state, revision=transaction.head.revision)
        finally:
            self.sweep()

    def change(self, action: Callable[[Transaction], Result], request_id: bytes | None = None) -> Result:
        """Do `action` once for each request id. The id and its result are committed with the change."""
        if request_id is not None and not (isinstance(request_id, bytes) and 0 < len(request_id) <= 32):
            raise InputError("A request id must be 1 to 32 bytes; use os.urandom(8).")
        with self.write() as transaction:
            if request_id is None:
                return action(transaction)
            if (earlier := _result_of(transaction, request_id)) is not None:
                return earlier
            result, tables = action(transaction), transaction.tables
            number = (tables.first("requests", "1 ORDER BY number DESC") or (0,))[0] + 1
            tables.insert("requests", number, request_id, json.dumps(result))
            tables.delete("requests", "number <= ?", number - REMEMBERED_REQUESTS)
            return result

    def result_of(self, request_id: bytes) -> Result | None:
        with self.read() as transaction:
            return _result_of(transaction, request_id)

    def state(self) -> State:
        with self.read() as transaction:
            return transaction.state

    def sweep(self) -> None:
        """Remove files that the database no longer names, or never came to. It can wait if it cannot run."""
        with suppress(StoreError, OSError):
            with self._transaction("BEGIN", wait=False) as transaction:
                if not _strays(transaction):
                    return
            with self.locked() as transaction:
                # If the named checkpoint is missing, a stray one may be all that is left.
                if all((self.folder / name).exists() for name in named_files(transaction)):
                    for name in _strays(transaction):
                        disk.discard(self.folder / name)
                    disk.DISK.sync_folder(self.folder)


def named_files(transaction: Transaction) -> set[str]:
    return {name for name in (transaction.head.checkpoint, transaction.state.settings.backbone_file) if name}


def _strays(transaction: Transaction) -> set[str]:
    return set(filter(OWN_FILE.fullmatch, os.listdir(transaction.folder))) - named_files(transaction)


def _result_of(transaction: Transaction, request_id: bytes) -> Result | None:
    results = {row[1]: row[2] for row in transaction.tables.everything("requests")}
    return dict(json.loads(results[request_id])) if request_id in results else None


def no_store(folder: Path, unfinished: bool = False) -> StoreError:
    if not unfinished and any(folder.glob("checkpoint-*.bin")):
        return StoreDamagedError(f"its {database.NAME} is missing or empty")
    return NoStoreError(f"There is no store at {folder}; check the path, or make one with `pelm init`.")


def _taken(folder: Path) -> StoreError:
    return StoreError(f"{folder} is a store already; choose another folder, or delete this one to start again.")


def check_vacant(folder: Path) -> None:
    """A new store needs a folder that is absent, empty, or left by an `init` or `restore` that was cut short."""
    with explained(folder):
        if not folder.exists():
            return
        if not folder.is_dir():
            raise StoreError(f"{folder} is a file; a store is a folder, so choose another name.")
        names = [name for name in os.listdir(folder) if name != "lost+found" and not name.startswith(".")]
        ours = r"backbone-[0-9a-f]{16}\.[a-z]+"
        if database.NAME in names:
            with closing(database.connect(folder)) as connection:
                if not database.is_blank(connection):
                    raise _taken(folder)
                ours = OWN_FILE.pattern if database.is_marked(connection) else ours
        if not all(name.startswith(database.NAME) or re.fullmatch(ours, name) for name in names):
            raise StoreError(f"{folder} holds other files; choose a new or empty folder for the store.")

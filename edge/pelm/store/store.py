"""An open store, and its transactions. SQLite's write lock is the only lock between processes."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pelm import disk
from pelm.arrays import Array
from pelm.errors import StoreDamagedError, StoreError
from pelm.settings import Settings
from pelm.store import files
from pelm.store.change import Change
from pelm.store.db import database, migration
from pelm.store.db.database import Link
from pelm.store.db.schema import FORMAT_2, Header, State, create_tables, read_state
from pelm.store.db.tables import Tables, read_header
from pelm.store.failures import explained, explained_temporary
from pelm.store.files import SOLUTION, sealed
from pelm.store.reader import Reading, named_files

Room = Callable[[int], AbstractContextManager[object]]
"""Entered while an M of the given width is in memory, so that its owner can free other memory first."""


def any_room(width: int) -> AbstractContextManager[object]:
    return nullcontext()


class Transaction(NamedTuple):
    """A transaction on the tables as they are stored, in whichever format."""

    tables: Tables
    header: Header
    state: State


def open_tables(link: Link, known: State | None = None) -> Transaction:
    """Read the header and the state. The `known` state is reused if the revision has not changed."""
    schema = link.schema()
    values = read_header(link.connection, schema)
    header = Header.from_json(values) if schema is FORMAT_2 else migration.to_header(values)
    tables = Tables(link.connection, schema, values["tallies"])
    if known is None or known.revision != header.revision:
        known = read_state(tables, header) if schema is FORMAT_2 else migration.read_state(tables, header)
    return Transaction(tables, header, known)


def _format_2_tables(connection: sqlite3.Connection) -> tuple[Tables, Header]:
    header = Header.from_json(read_header(connection, FORMAT_2))
    return Tables(connection, FORMAT_2, header.tallies), header


class Store:
    """A store's folder. Threads may share it; their transactions take turns, and each sees what the folder then holds.

    Reading never changes it. A store of an older format is read through a migrated temporary copy, which its
    first change puts in its place.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._link: Link | None = None
        self._state: State | None = None
        self._migrated: tuple[str, sqlite3.Connection] | None = None
        """A migrated copy, and the revision that it was made from."""
        self._is_closed = False
        self._refusal = ""
        try:
            with self._lock, explained(self.folder):
                self._connected().schema()
        except BaseException:
            self.close()
            raise

    @classmethod
    def create(cls, folder: Path, settings: Settings, backbone: Path | None = None) -> "Store":
        """Make a new store. Until its one commit the folder holds a blank database, which counts as no store."""
        check_vacant(folder)
        with explained(folder):
            disk.make_folder(folder)
            with closing(database.connect(folder, create=True)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                if not database.is_blank(connection):
                    raise _taken(folder)
                if backbone is not None and settings.backbone is not None:
                    name = f"backbone-{disk.token()}.{settings.backbone.format}"
                    files.write_pending(folder, name, disk.read_chunks(backbone))
                    settings = replace(settings, backbone_file=name, backbone_sha256=disk.sha256(backbone))
                database.mark(connection)
                create_tables(connection)
                header = Header()
                empty = State("", header.sums, FORMAT_2.version, settings, {}, {})
                change = Change(folder, Tables(connection, FORMAT_2, header.tallies), header, empty)
                change.put_settings(settings)
                change.finish()
                connection.execute("COMMIT")
        store = cls(folder)
        store.sweep()
        return store

    def refuse_changes(self, reason: str) -> None:
        self._refusal = reason

    def close(self) -> None:
        with self.let_go():
            self._is_closed = True

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def let_go(self) -> Iterator[None]:
        """Within the block no thread has the database open, so its file may be read or replaced."""
        self._leave_parent()
        with self._lock:
            self._disconnect()
            self._drop_migrated()
            yield

    def state(self) -> State:
        with self.stored() as opened:
            return opened.state

    @contextmanager
    def stored(self, begin: str = "BEGIN", wait: bool = True) -> Iterator[Transaction]:
        self._leave_parent()
        with self._lock, explained(self.folder):
            link = self._connected()
            link.connection.execute(f"PRAGMA busy_timeout = {int(database.BUSY_TIMEOUT_S * 1000 * wait)}")
            link.connection.execute(begin)
            try:
                opened = open_tables(link, self._state)
                self._state = opened.state
                yield opened
            finally:
                if link.connection.in_transaction:
                    link.connection.rollback()

    @contextmanager
    def read(self) -> Iterator[Reading]:
        """Read one consistent state. Keep it short, since no writer can commit meanwhile."""
        with self.stored() as opened:
            tables, header, state = opened
            if tables.schema is not FORMAT_2:
                tables, header = _format_2_tables(self._migrated_copy(opened))
            yield Reading(self.folder, tables, header, state)

    @contextmanager
    def write(self, room: Room = any_room) -> Iterator[Change]:
        """Make one change. It is durable if the block ends normally, and otherwise none of it happens."""
        if self._refusal:
            raise StoreError(self._refusal)
        try:
            with self.stored("BEGIN IMMEDIATE") as opened:
                tables, header, state = opened
                files.sweep(self.folder, named_files(header, state), header.retired)
                if tables.schema is not FORMAT_2:
                    database.replace_tables(tables.connection, self._migrated_copy(opened))
                    tables, header = _format_2_tables(tables.connection)
                header.retired = [name for name in header.retired if (self.folder / name).exists()]
                change = Change(self.folder, tables, header, state)
                yield change
                with room(change.recipe.width) if change.needs_checkpoint else nullcontext():
                    self._commit(change)
        finally:
            self.sweep()

    def _commit(self, change: Change) -> None:
        state = change.finish()
        if not change.tables.changed:
            return
        if change.erased:
            # The solution holds class means, and the mean of one sample is that sample.
            disk.DISK.remove(self.folder / SOLUTION)
        change.tables.connection.execute("COMMIT")
        self._state = state
        self._drop_migrated()
        with suppress(OSError):
            assert self._link is not None
            self._link.committed()

    def digest(self, room: Room = any_room) -> tuple[State, str]:
        """Add up the sums. Returns the state that they belong to, and their digest."""
        with self.read() as reading:
            state, parts = reading.state, reading.parts()
        with room(parts.recipe.width), explained(self.folder):
            labels = {number: entry.label for number, entry in state.classes.items()}
            return state, parts.add_up().digest(labels, parts.recipe.exact)

    def load_solution(self, sums: str, method: int) -> dict[str, Array] | None:
        """Return the saved solution, unless it is absent, damaged, or for other sums or another scoring method."""
        try:
            file = sealed.read(self.folder / SOLUTION, "solution")
            if file.meta != {"sums": sums, "method": method}:
                return None
            # Copies, so that the map closes and Windows lets the file be replaced.
            return {name: array.copy() for name, array in file.arrays.items()}
        except (OSError, StoreDamagedError, KeyError):
            return None

    def save_solution(self, sums: str, method: int, arrays: dict[str, Array]) -> bool:
        """Save a solution as a cache. Returns False if the store is read-only, full or busy, or has changed since."""
        sections = {name: sealed.Section.of(a, a.dtype.str.lstrip("|")) for name, a in arrays.items()}
        writer = sealed.Writer("solution", {"sums": sums, "method": method}, sections)
        try:
            with self.stored("BEGIN IMMEDIATE", wait=False) as opened:
                if opened.state.sums != sums:
                    return False
                disk.replace(self.folder / SOLUTION, writer)
        except StoreError:
            return False
        return True

    def sweep(self) -> None:
        """Delete the files that the database does not need. If the store is busy, a later sweep does it."""
        with suppress(StoreError, OSError):
            with self.stored(wait=False) as (_, header, state):
                if not files.left_overs(self.folder, named_files(header, state), header.retired):
                    return
            with self.stored("BEGIN IMMEDIATE", wait=False) as (_, header, state):
                files.sweep(self.folder, named_files(header, state), header.retired)

    def _connected(self) -> Link:
        if self._is_closed:
            raise StoreError(f"The store {self.folder} was closed; open it again.")
        if self._link is None or not self._link.is_current():
            self._disconnect()
            self._link = Link(self.folder)
        return self._link

    def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()

    def _leave_parent(self) -> None:
        """In a forked child, abandon the parent's lock and connections. SQLite forbids even closing them."""
        if self._process != os.getpid():
            _PARENTS.append((self._link, self._migrated))
            self._link = self._migrated = None
            self._lock = threading.RLock()
            self._process = os.getpid()

    def _migrated_copy(self, opened: Transaction) -> sqlite3.Connection:
        if self._migrated is None or self._migrated[0] != opened.header.revision:
            self._drop_migrated()
            with explained_temporary():
                connection = database.temporary()
                try:
                    migration.migrate(opened.tables, opened.header, connection)
                except BaseException:
                    connection.close()
                    raise
            self._migrated = opened.header.revision, connection
        return self._migrated[1]

    def _drop_migrated(self) -> None:
        migrated, self._migrated = self._migrated, None
        if migrated is not None:
            migrated[1].close()


_PARENTS: list[object] = []
"""What a forked child inherited, held so that it is never freed."""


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
        is_unfinished = False
        if database.NAME in names:
            with closing(database.connect(folder)) as connection:
                if not database.is_blank(connection):
                    raise _taken(folder)
                is_unfinished = database.is_marked(connection)
        for name in names:
            named = files.NAMED.fullmatch(name)
            is_ours = name.startswith(database.NAME) or files.TEMPORARY.fullmatch(name)
            if not (is_ours or (named and (is_unfinished or named[1] == "backbone"))):
                raise StoreError(f"{folder} holds other files; choose a new or empty folder for the store.")

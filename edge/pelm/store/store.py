"""An open store, and its transactions. SQLite's write lock is the only lock between processes."""

import os
import shutil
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
from pelm.results import InboxFrame
from pelm.settings import Settings
from pelm.store import files, inbox, requests
from pelm.store.change import Change
from pelm.store.db import database, migration
from pelm.store.db.database import Link
from pelm.store.db.schema import FORMAT_1, FORMAT_2, FORMAT_3, Header, State, create_tables, read_state
from pelm.store.db.tables import Schema, Tables, read_header
from pelm.store.failures import explained, explained_temporary
from pelm.store.files import SOLUTION, sealed
from pelm.store.reader import Reading, named_files

_RESERVE_STEP_BYTES = 128 * 2**10
_WORTH_COMPACTING_BYTES = 4096
_COMPACTED_AT_ONCE_BYTES = 16 * 2**20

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
    header = migration.to_header(values) if schema is FORMAT_1 else Header.from_json(values)
    tables = Tables(link.connection, schema, values["tallies"])
    if known is None or known.revision != header.revision:
        known = read_state(tables, header)
    return Transaction(tables, header, known)


def _tables_of(connection: sqlite3.Connection, schema: Schema) -> tuple[Tables, Header]:
    header = Header.from_json(read_header(connection, schema))
    return Tables(connection, schema, header.tallies), header


def begin_change(folder: Path, connection: sqlite3.Connection, schema: Schema, state: State) -> Change:
    """Begin changing the tables within the caller's transaction. Those of format 2 are migrated first."""
    tables, header = _tables_of(connection, schema)
    if schema is FORMAT_3:
        return Change(folder, tables, header, state)
    change = Change(folder, migration.add_format_3(tables, header), header, state)
    change.put_settings(state.settings)
    # Older formats kept the labels of renamed and undone classes in the results of their requests.
    requests.drop_labels(change.tables, requests.labels_in(change.tables) - change.numbers.keys())
    change.tables.rewrite("requests")
    return change


def reserve_bytes(samples: int, picture_slots: int, checkpoint_bytes: int) -> int:
    """Return the room that a removal needs on a full disk: SQLite's journal, and any checkpoint that it must write."""
    return _RESERVE_STEP_BYTES * (2 + (200 * samples + 32 * picture_slots + checkpoint_bytes) // _RESERVE_STEP_BYTES)


def _reserve_for(store: Reading) -> int:
    """A store that has all its embeddings can delete its old checkpoint before it writes a new one."""
    name = store.header.checkpoint if store.settings.keep is not None or store.is_trimmed else ""
    checkpoint_bytes = (store.folder / name).stat().st_size if name else 0
    return reserve_bytes(store.tables.count("samples"), store.pictures.used, checkpoint_bytes)


class Store:
    """A store's folder. Threads may share it; their transactions take turns, and each sees what the folder then holds.

    Reading never changes it. A store of an older format is migrated by its first change. Until then, one of
    format 1 is read through a temporary copy.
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
            disk.make_folder(folder, disk.PRIVATE_FOLDER)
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
                header = Header(id=disk.token())
                empty = State("", header.sums, FORMAT_3.version, settings, {}, {})
                change = Change(folder, Tables(connection, FORMAT_3, header.tallies), header, empty)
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
            if tables.schema is FORMAT_1:
                tables, header = self._migrated_copy(opened)
            yield Reading(self.folder, tables, header, state)

    @contextmanager
    def write(self, room: Room = any_room) -> Iterator[Change]:
        """Make one change. It is durable if the block ends normally, and otherwise none of it happens."""
        with self._write(room) as change:
            yield change
        spare_bytes = sum(slots.vacant * slots.size for slots in (change.log, change.pictures))
        # A trimmed log fills its vacant slots again, unless a sync has made it far longer than `keep`.
        is_oversized = change.log.vacant > 4 * change.settings.checkpoint_rows
        if change.header.unwiped or is_oversized or (change.erased and spare_bytes > _WORTH_COMPACTING_BYTES):
            # The change is durable by now, and what cannot be done here is done after a later one.
            with suppress(StoreError, OSError):
                self.compact(room)

    def compact(self, room: Room = any_room) -> None:
        """Give the room of removed samples back to the disk, in transactions that fit the room that it has."""
        is_unfinished = True
        while is_unfinished:
            with self._write(room) as change:
                is_unfinished = change.shrink(min(shutil.disk_usage(self.folder).free // 12, _COMPACTED_AT_ONCE_BYTES))
        with self._lock, explained(self.folder):
            database.vacuum(self._connected().connection)

    @contextmanager
    def _write(self, room: Room) -> Iterator[Change]:
        if self._refusal:
            raise StoreError(self._refusal)
        try:
            with self.stored("BEGIN IMMEDIATE") as opened:
                (tables, header, state), schema = opened, opened.tables.schema
                files.sweep(self.folder, named_files(header, state), header.retired)
                if schema is FORMAT_1:
                    database.replace_tables(tables.connection, self._migrated_copy(opened)[0])
                    schema = FORMAT_2
                change = begin_change(self.folder, tables.connection, schema, state)
                change.header.retired = [name for name in header.retired if (self.folder / name).exists()]
                # A migration alone is no reason to commit.
                change.tables.changed = False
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
            disk.sweep_scratch_folders()
        stops_keeping = change.state.settings.keep_pictures and not change.settings.keep_pictures
        if stops_keeping or (change.erased and not change.is_undo):
            inbox.empty(self.folder)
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
                disk.replace(self.folder / SOLUTION, writer, files.mode_in(self.folder))
        except StoreError:
            return False
        return True

    def add_to_inbox(self, frame: InboxFrame, jpeg: bytes) -> bool:
        """Returns False if the store keeps no pictures, or is read-only, full or busy."""
        with suppress(StoreError), self.stored("BEGIN IMMEDIATE", wait=False) as opened:
            if opened.state.settings.keep_pictures and not self._refusal:
                inbox.add(self.folder, frame, jpeg)
                return True
        return False

    def sweep(self) -> None:
        """Delete the files that the database does not need, and top up the reserve. A busy store is swept later."""
        with suppress(StoreError, OSError):
            with self.stored(wait=False) as (tables, header, state):
                if tables.schema is FORMAT_3 and not header.unwiped:
                    files.reserve(self.folder, _reserve_for(Reading(self.folder, tables, header, state)))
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

    def _migrated_copy(self, opened: Transaction) -> tuple[Tables, Header]:
        if self._migrated is None or self._migrated[0] != opened.header.revision:
            self._drop_migrated()
            with explained_temporary():
                connection = database.temporary(FORMAT_2)
                try:
                    migration.migrate(opened.tables, opened.header, connection)
                except BaseException:
                    connection.close()
                    raise
            self._migrated = opened.header.revision, connection
        return _tables_of(self._migrated[1], FORMAT_2)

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
            is_ours = name.startswith(database.NAME) or name == files.RESERVE or files.TEMPORARY.fullmatch(name)
            if not (is_ours or (named and (is_unfinished or named[1] == "backbone"))):
                raise StoreError(f"{folder} holds other files; choose a new or empty folder for the store.")

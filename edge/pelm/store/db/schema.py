"""The tables of each format, the header and the classes. docs/store-format.md says what each column means."""

import hashlib
import json
import re
import sqlite3
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cbor2

from pelm.disk import token
from pelm.errors import InputError, StoreDamagedError
from pelm.inputs.labels import clean_label
from pelm.settings import Settings
from pelm.store.db.tables import Row, Schema, Tables
from pelm.store.rows import HASH_PREFIX_BYTES, KINDS, Class, Identity, Residue, short_hash

COLUMNS = {
    "settings": "key TEXT PRIMARY KEY, value TEXT",
    "spare_settings": "key TEXT PRIMARY KEY, value TEXT",
    "classes": "number INTEGER PRIMARY KEY, label TEXT, count INTEGER, kind TEXT, origins TEXT",
    "identities": "id BLOB PRIMARY KEY, label TEXT, kind TEXT, stamp BLOB",
    "samples": "seq INTEGER PRIMARY KEY, id BLOB, identity BLOB, stamp BLOB, hash BLOB, x_hash INTEGER, "
    "enrolment INTEGER, counted_in INTEGER, slot INTEGER, picture BLOB",
    "marks": "id BLOB PRIMARY KEY, identity BLOB, stamp BLOB",
    "enrolments": "number INTEGER PRIMARY KEY, id BLOB, origin INTEGER, time INTEGER, device TEXT, samples INTEGER, "
    "made_here INTEGER, batch_name BLOB",
    "log": "slot INTEGER PRIMARY KEY, content BLOB",
    "pictures": "slot INTEGER PRIMARY KEY, content BLOB",
    "vacant_log": "slot INTEGER PRIMARY KEY",
    "vacant_pictures": "slot INTEGER PRIMARY KEY",
    "requests": "number INTEGER PRIMARY KEY, id BLOB, call BLOB, result TEXT",
}


def _seal(table: str, row: Row) -> int:
    """Return a row's checksum. It always takes 8 bytes in SQLite, so an overwritten row keeps its size and place."""
    try:
        data = cbor2.dumps([table, *row])
    except UnicodeError:
        return 0
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little") % 2**62 + 2**62


def _statement(table: str, columns: str) -> str:
    keyed_by_rowid = "INTEGER PRIMARY KEY" in columns
    return f"CREATE TABLE {table} ({columns}, seal INTEGER){'' if keyed_by_rowid else ' WITHOUT ROWID'}"


FORMAT_2 = Schema(
    version=2,
    header="header",
    columns={table: [column.split()[0] for column in columns.split(", ")] for table, columns in COLUMNS.items()},
    statements=[
        "CREATE TABLE header (body TEXT, seal INTEGER)",
        *(_statement(table, columns) for table, columns in COLUMNS.items()),
        # An index that is filled only at checkpoints. One of SQLite's own would dirty a page for every sample.
        "CREATE TABLE hashes (prefix BLOB, seq INTEGER, PRIMARY KEY (prefix, seq)) WITHOUT ROWID",
    ],
    seal=_seal,
)
TABLES = ("header", *COLUMNS, "hashes")


_COLUMNS_1 = {
    "settings": "key TEXT PRIMARY KEY, value TEXT",
    "classes": "number INTEGER PRIMARY KEY, label TEXT, count INTEGER, background INTEGER, origins TEXT",
    "log": "seq INTEGER PRIMARY KEY, class INTEGER, enrolment INTEGER, id BLOB, x BLOB",
    "ids": "class INTEGER, id BLOB, origin INTEGER, mark INTEGER",
    "enrolments": "number INTEGER PRIMARY KEY, name BLOB, first_seq INTEGER, count INTEGER",
    "requests": "number INTEGER PRIMARY KEY, id BLOB, result TEXT",
}
_ENDINGS_1 = {"ids": ", PRIMARY KEY (class, id)) WITHOUT ROWID", "settings": ") WITHOUT ROWID"}


def _seal_1(table: str, row: Row) -> int:
    parts = [table.encode()]
    for value in row:
        if isinstance(value, int):
            parts.append(struct.pack("<cq", b"i", value))
        elif isinstance(value, str | bytes):
            data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
            parts += struct.pack("<cq", b"t" if isinstance(value, str) else b"b", len(data)), data
        else:
            parts.append(b"n" if value is None else b"?")
    return short_hash(b"".join(parts))


FORMAT_1 = Schema(
    version=1,
    header="head",
    columns={table: [column.split()[0] for column in columns.split(", ")] for table, columns in _COLUMNS_1.items()},
    statements=[
        "CREATE TABLE head (body TEXT, seal INTEGER)",
        *(
            f"CREATE TABLE {name} ({columns}, seal INTEGER{_ENDINGS_1.get(name, ')')}"
            for name, columns in _COLUMNS_1.items()
        ),
    ],
    seal=_seal_1,
)


def create_tables(connection: sqlite3.Connection, schema: Schema = FORMAT_2) -> None:
    connection.execute(f"PRAGMA user_version = {schema.version}")
    for statement in schema.statements:
        connection.execute(statement)


def index_hashes(tables: Tables, after_seq: int, last_seq: int) -> None:
    tables.ask(
        f"INSERT INTO hashes SELECT substr(hash, 1, {HASH_PREFIX_BYTES}), seq FROM samples WHERE seq > ? AND seq <= ? "
        "ORDER BY hash",
        after_seq,
        last_seq,
    )


@dataclass
class Header:
    """The one row that every change rewrites."""

    revision: str = ""
    """New with every change."""
    sums: str = field(default_factory=token)
    """New whenever M, P or n change. A kept solution names the one that it is for."""
    epoch: str = field(default_factory=token)
    """New whenever they change other than by the log growing."""
    origin: int = 0
    """Marks the enrolments made here. Drawn at the first one, so that copies of an empty store differ."""
    clock: int = 0
    """The highest number of any correction that this store has seen."""
    last_seq: int = 0
    last_class: int = 0
    last_enrolment: int = 0
    undo_floor: int = 0
    """`undo` reaches only the enrolments after this one."""
    pictures: int = 0
    checkpoint: str = ""
    checkpoint_sha256: str = ""
    checkpoint_seq: int = 0
    peak_trace: float = 0.0
    """The largest trace of a float32 M since it was last added up afresh. Its rounding errors grow with this."""
    retired: list[str] = field(default_factory=list)
    """Files that this database once named, and that may be deleted."""
    tallies: dict[str, list[int]] = field(default_factory=FORMAT_2.no_tallies)

    @staticmethod
    def from_json(values: dict[str, Any]) -> "Header":
        if {key: type(value) for key, value in values.items()} != _TYPES:
            raise StoreDamagedError("the database's header is not one of pelm's")
        header = Header(**values)
        if not re.fullmatch(r"(checkpoint-[0-9a-f]{16}\.bin)?", header.checkpoint):
            raise StoreDamagedError("the checkpoint's name is not one of pelm's")
        return header


_TYPES = {key: type(value) for key, value in vars(Header()).items()}


@dataclass(frozen=True)
class State:
    """The small parts of a store, at one revision: its settings and its classes."""

    revision: str
    sums: str
    """A token that is new whenever M, P or n change."""
    format_version: int
    settings: Settings
    classes: dict[int, Class]
    residues: dict[int, Residue]
    identities: dict[bytes, Identity] = field(default_factory=dict, compare=False)
    """Empty until a transaction needs them, which an answer never does."""

    @cached_property
    def live(self) -> list[Class]:
        """The classes, sorted by label."""
        return sorted(self.classes.values(), key=lambda entry: entry.label)

    @cached_property
    def counts(self) -> dict[int, int]:
        """n, residues included."""
        return {number: entry.count for number, entry in (self.classes | self.residues).items()}


def read_state(tables: Tables, header: Header) -> State:
    settings = Settings.from_rows(dict(tables.everything("settings")))
    classes, residues = parse_classes(tables.everything("classes"))
    return State(header.revision, header.sums, tables.schema.version, settings, classes, residues)


def parse_classes(rows: Iterable[Row]) -> tuple[dict[int, Class], dict[int, Residue]]:
    classes: dict[int, Class] = {}
    residues: dict[int, Residue] = {}
    try:
        for number, label, count, kind, origins in rows:
            if number < 1 or count < 1 or kind not in KINDS:
                raise ValueError("a number, a count or a kind is wrong")
            if label is None:
                residues[number] = Residue(number, count, frozenset(map(int, json.loads(origins))))
                continue
            # A label is checked but kept as it was stored, since cleaning could make two labels equal.
            clean_label(label)
            classes[number] = Class(number, label, count, kind, frozenset(map(int, json.loads(origins))))
        if len({entry.label for entry in classes.values()}) != len(classes):
            raise ValueError("two have one label")
    except (TypeError, ValueError, RecursionError, InputError) as error:
        raise StoreDamagedError(f"its classes cannot be read ({error})") from error
    return classes, residues


def class_row(entry: Class | Residue) -> Row:
    label, kind = (entry.label, entry.kind) if isinstance(entry, Class) else (None, "thing")
    return entry.number, label, entry.count, kind, json.dumps(sorted(entry.origins))

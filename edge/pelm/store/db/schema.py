"""The tables of each format, the header and the classes. docs/store-format.md says what each column means."""

import hashlib
import json
import operator
import re
import sqlite3
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cbor2

from pelm.disk import token
from pelm.errors import InputError, StoreDamagedError
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import parse_crop
from pelm.results import Box, Region
from pelm.settings import Settings
from pelm.store.db.tables import Row, Schema, Tables
from pelm.store.rows import HASH_PREFIX_BYTES, KINDS, Class, Identity, Residue, count_samples, short_hash

_MALFORMED = TypeError, ValueError, RecursionError, InputError
_OLD_DEFAULT_KEEP = 20_000
_COLUMNS_2 = {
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
COLUMNS = _COLUMNS_2 | {
    "payloads": "seq INTEGER PRIMARY KEY, content BLOB",
    "corrections": "number INTEGER PRIMARY KEY, last_enrolment INTEGER, action TEXT, reverse BLOB",
    "regions": "name TEXT PRIMARY KEY, kind TEXT, stamp BLOB, place TEXT, place_stamp BLOB",
    "squares": "camera TEXT PRIMARY KEY, box TEXT",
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


def _schema(version: int, tables: dict[str, str]) -> Schema:
    statements = [
        "CREATE TABLE header (body TEXT, seal INTEGER)",
        *(_statement(table, columns) for table, columns in tables.items()),
        # An index that is filled only at checkpoints. One of SQLite's own would dirty a page for every sample.
        "CREATE TABLE hashes (prefix BLOB, seq INTEGER, PRIMARY KEY (prefix, seq)) WITHOUT ROWID",
    ]
    return Schema(version, "header", _column_names(tables), statements, _seal)


def _column_names(tables: dict[str, str]) -> dict[str, list[str]]:
    return {table: [column.split()[0] for column in columns.split(", ")] for table, columns in tables.items()}


FORMAT_2 = _schema(2, _COLUMNS_2)
FORMAT_3 = _schema(3, COLUMNS)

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
    columns=_column_names(_COLUMNS_1),
    statements=[
        "CREATE TABLE head (body TEXT, seal INTEGER)",
        *(
            f"CREATE TABLE {name} ({columns}, seal INTEGER{_ENDINGS_1.get(name, ')')}"
            for name, columns in _COLUMNS_1.items()
        ),
    ],
    seal=_seal_1,
)


def create_tables(connection: sqlite3.Connection, schema: Schema = FORMAT_3) -> None:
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
    tallies: dict[str, list[int]] = field(default_factory=FORMAT_3.no_tallies)

    id: str = ""
    """Drawn when the store is made, and shared by its copies. It is empty if it was made in an older format."""
    undo_stop: str = ""
    """The kind of change that set `undo_floor`."""
    tail_bytes: int = 0
    """The size of the embeddings after the checkpoint."""
    unwiped: bool = False
    """Set while vacant slots still hold what was removed on a nearly full disk."""
    facts: int = 0
    sketch: str = ""
    """The number of the facts that a sync compares, and a sketch of their keys in base64. Empty in older formats."""

    @staticmethod
    def from_json(values: dict[str, Any]) -> "Header":
        """Keys that an older format lacks get their defaults."""
        values = _DEFAULTS | {"retired": []} | values
        if {key: type(value) for key, value in values.items()} != {
            key: type(value) for key, value in _DEFAULTS.items()
        }:
            raise StoreDamagedError("the database's header is not one of pelm's")
        header = Header(**values)
        if not re.fullmatch(r"(checkpoint-[0-9a-f]{16}\.bin)?", header.checkpoint):
            raise StoreDamagedError("the checkpoint's name is not one of pelm's")
        return header


_DEFAULTS = vars(Header())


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
    regions: dict[str, Region] = field(default_factory=dict)
    """By name, those that have a box on this store."""
    squares: dict[str, Box] = field(default_factory=dict)

    @property
    def samples(self) -> int:
        return count_samples(self.classes.values())

    @cached_property
    def live(self) -> list[Class]:
        """The classes, sorted by label."""
        return sorted(self.classes.values(), key=lambda entry: entry.label)

    @cached_property
    def counts(self) -> dict[int, int]:
        """The number of samples in each column of P, including the residues."""
        return {number: entry.count for number, entry in (self.classes | self.residues).items()}


def read_state(tables: Tables, header: Header) -> State:
    settings = parse_settings(tables.everything("settings"))
    classes, residues = parse_classes(class_rows(tables))
    regions = parse_regions(tables.everything("regions"))
    try:
        squares = {camera: _parse_box(json.loads(box)) for camera, box in tables.everything("squares")}
    except _MALFORMED as error:
        raise StoreDamagedError(f"its squares cannot be read ({error})") from error
    return State(header.revision, header.sums, tables.schema.version, settings, classes, residues, {}, regions, squares)


def parse_settings(rows: Iterable[Row]) -> Settings:
    """A store of an older format that has that format's default `keep` now keeps everything."""
    values: dict[str, str] = dict(rows)
    settings, is_older = Settings.from_rows(values), "scoring" in values or "keep_pictures" not in values
    return replace(settings, keep=None) if is_older and settings.keep == _OLD_DEFAULT_KEEP else settings


def parse_regions(rows: Iterable[Row]) -> dict[str, Region]:
    regions = {}
    try:
        for name, kind, _, place, _ in sorted(rows):
            if "/" in clean_label(name) + clean_label(kind):
                raise ValueError("a name has a slash")
            if place:
                camera, *box = json.loads(place)
                regions[name] = Region(name, kind, abs(operator.index(camera)), _parse_box(box))
    except _MALFORMED as error:
        raise StoreDamagedError(f"its regions cannot be read ({error})") from error
    return regions


def _parse_box(values: list[float]) -> Box:
    if (box := parse_crop(values)) is None:
        raise ValueError("a box is missing")
    return box


def class_rows(tables: Tables) -> list[Row]:
    """Read the classes. Format 1 has a flag for a background, where later formats have a kind."""
    rows = list(tables.everything("classes"))
    if tables.schema is FORMAT_1:
        return [(*row[:3], "background" if row[3] else "thing", row[4]) for row in rows]
    return rows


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
    except _MALFORMED as error:
        raise StoreDamagedError(f"its classes cannot be read ({error})") from error
    return classes, residues


def class_row(entry: Class | Residue) -> Row:
    label, kind = (entry.label, entry.kind) if isinstance(entry, Class) else (None, "thing")
    return entry.number, label, entry.count, kind, json.dumps(sorted(entry.origins))

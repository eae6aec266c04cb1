"""The database of format 2. docs/store-format.md says what each column means."""

import hashlib
import re
import sqlite3
from dataclasses import dataclass, field
from typing import Any

import cbor2

from pelm.disk import token
from pelm.errors import StoreDamagedError
from pelm.store.rows import HASH_PREFIX_BYTES
from pelm.store.tables import Layout, Row, Tables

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
    """Always 8 bytes in SQLite, so that a row which is overwritten keeps its size and its place."""
    try:
        data = cbor2.dumps([table, *row])
    except UnicodeError:
        return 0
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little") % 2**62 + 2**62


def _statement(table: str, columns: str) -> str:
    keyed_by_rowid = "INTEGER PRIMARY KEY" in columns
    return f"CREATE TABLE {table} ({columns}, seal INTEGER){'' if keyed_by_rowid else ' WITHOUT ROWID'}"


FORMAT_2 = Layout(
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


def create_tables(connection: sqlite3.Connection, layout: Layout = FORMAT_2) -> None:
    connection.execute(f"PRAGMA user_version = {layout.version}")
    for statement in layout.statements:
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
    """Of a float32 M, the largest since it was last added up afresh. Its rounding errors are in proportion."""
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

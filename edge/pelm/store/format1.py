"""The tables of format 1, and what can be told of such a store without migrating it."""

import struct
from typing import Any

from pelm.errors import StoreDamagedError
from pelm.settings import Settings
from pelm.store.rows import short_hash
from pelm.store.schema import Header
from pelm.store.state import State, parse_classes
from pelm.store.tables import Layout, Row, Tables

_COLUMNS = {
    "settings": "key TEXT PRIMARY KEY, value TEXT",
    "classes": "number INTEGER PRIMARY KEY, label TEXT, count INTEGER, background INTEGER, origins TEXT",
    "log": "seq INTEGER PRIMARY KEY, class INTEGER, enrolment INTEGER, id BLOB, x BLOB",
    "ids": "class INTEGER, id BLOB, origin INTEGER, mark INTEGER",
    "enrolments": "number INTEGER PRIMARY KEY, name BLOB, first_seq INTEGER, count INTEGER",
    "requests": "number INTEGER PRIMARY KEY, id BLOB, result TEXT",
}
_ENDINGS = {"ids": ", PRIMARY KEY (class, id)) WITHOUT ROWID", "settings": ") WITHOUT ROWID"}


def _seal(table: str, row: Row) -> int:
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


FORMAT_1 = Layout(
    version=1,
    header="head",
    columns={table: [column.split()[0] for column in columns.split(", ")] for table, columns in _COLUMNS.items()},
    statements=[
        "CREATE TABLE head (body TEXT, seal INTEGER)",
        *(
            f"CREATE TABLE {name} ({columns}, seal INTEGER{_ENDINGS.get(name, ')')}"
            for name, columns in _COLUMNS.items()
        ),
    ],
    seal=_seal,
)


def to_header(head: dict[str, Any]) -> Header:
    """With the tallies of empty tables. Its tokens are the same, so the kept solution still serves."""
    carried = ("revision", "sums", "epoch", "origin", "last_class", "checkpoint", "checkpoint_sha256", "checkpoint_seq")
    if not head.keys() >= set(carried):
        raise StoreDamagedError("the database's header is not one of pelm's")
    return Header.from_json(vars(Header()) | {key: head[key] for key in carried if head[key] is not None})


def read_state(tables: Tables, header: Header) -> State:
    settings = Settings.from_rows(dict(tables.everything("settings")))
    classes, residues = parse_classes(class_rows(tables))
    return State(header.revision, header.sums, FORMAT_1.version, settings, classes, residues)


def class_rows(tables: Tables) -> list[Row]:
    """As format 2 has them."""
    return [
        (number, label, count, "background" if background else "thing", origins)
        for number, label, count, background, origins in tables.everything("classes")
    ]

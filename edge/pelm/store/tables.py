"""The database's tables, with the checksums that SQLite lacks.

Each row carries a seal. The head holds each table's row count and the sum of its seals, so a lost or
doubled row shows too, and both can be kept up without reading the table.
"""

import hashlib
import json
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pelm.errors import StoreDamagedError
from pelm.store.disk import token

Row = tuple[Any, ...]

COLUMNS = {
    "settings": "key TEXT PRIMARY KEY, value TEXT",
    "classes": "number INTEGER PRIMARY KEY, label TEXT, count INTEGER, background INTEGER, origins TEXT",
    "log": "seq INTEGER PRIMARY KEY, class INTEGER, enrolment INTEGER, id BLOB, x BLOB",
    "ids": "class INTEGER, id BLOB, origin INTEGER, mark INTEGER",
    "enrolments": "number INTEGER PRIMARY KEY, name BLOB, first_seq INTEGER, count INTEGER",
    "requests": "number INTEGER PRIMARY KEY, id BLOB, result TEXT",
}
_KEYS = {"ids": ", PRIMARY KEY (class, id)) WITHOUT ROWID", "settings": ") WITHOUT ROWID"}
SCHEMA = [
    "CREATE TABLE head (body TEXT, seal INTEGER)",
    *(f"CREATE TABLE {name} ({columns}, seal INTEGER{_KEYS.get(name, ')')}" for name, columns in COLUMNS.items()),
]


def hash64(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def seal(table: str, row: Sequence[Any]) -> int:
    parts = [table.encode()]
    for value in row:
        if isinstance(value, int):
            parts.append(struct.pack("<cq", b"i", value))
        elif isinstance(value, str | bytes):
            data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
            parts += struct.pack("<cq", b"t" if isinstance(value, str) else b"b", len(data)), data
        else:
            parts.append(b"n" if value is None else b"?")
    return hash64(b"".join(parts))


@dataclass
class Head:
    """The one row that every change rewrites."""

    revision: str = ""
    """New with every change."""
    sums: str = field(default_factory=token)
    """New whenever M, P or n change. A kept solution names the one that it is for."""
    epoch: str = field(default_factory=token)
    """New whenever they change other than by the log growing."""
    origin: int | None = None
    """Marks the samples taught here. Drawn at the first one, so that copies of an empty store differ."""
    last_seq: int = 0
    last_class: int = 0
    last_enrolment: int = 0
    checkpoint: str | None = None
    checkpoint_sha256: str | None = None
    checkpoint_seq: int = 0
    tallies: dict[str, list[int]] = field(default_factory=lambda: {name: [0, 0] for name in COLUMNS})


class Tables:
    """Checked access to the rows, within one transaction. SQL fragments are pelm's own, never a user's."""

    def __init__(self, connection: sqlite3.Connection, head: Head | None = None) -> None:
        self.connection = connection
        self.head = head or self._read_head()
        self.changed = False

    def _read_head(self) -> Head:
        rows = self.connection.execute("SELECT body, seal FROM head LIMIT 2").fetchall()
        if len(rows) != 1 or seal("head", rows[0][:1]) != rows[0][1]:
            raise StoreDamagedError("the database's head fails its checksum")
        try:
            head = Head(**json.loads(rows[0][0]))
            numbers = [
                head.last_seq,
                head.last_class,
                head.last_enrolment,
                head.checkpoint_seq,
                head.origin or 0,
            ]
            if not all(type(n) is int for n in numbers + [n for t in COLUMNS for n in head.tallies[t]]):
                raise TypeError("a count is not a whole number")
        except (TypeError, ValueError, KeyError, RecursionError) as error:
            raise StoreDamagedError(f"the database's head is not one of pelm's ({error})") from error
        return head

    def write_head(self) -> None:
        self.head.revision = token()
        body = json.dumps(asdict(self.head))
        row = body, seal("head", [body])
        if not self.connection.execute("UPDATE head SET body = ?, seal = ?", row).rowcount:
            self.connection.execute("INSERT INTO head VALUES (?, ?)", row)

    def count(self, table: str) -> int:
        return self.head.tallies[table][0]

    def unchecked(self, table: str, where: str = "1", *values: Any) -> Iterator[Row]:
        """Rows with their seals last."""
        return self.connection.execute(f"SELECT * FROM {table} WHERE {where}", values)

    def select(self, table: str, where: str = "1", *values: Any) -> Iterator[Row]:
        for *row, sealed in self.unchecked(table, where, *values):
            if seal(table, row) != sealed:
                raise StoreDamagedError(f"a row of the database's {table} fails its checksum")
            yield tuple(row)

    def first(self, table: str, where: str, *values: Any) -> Row | None:
        return next(iter(list(self.select(table, f"{where} LIMIT 1", *values))), None)

    def everything(self, table: str) -> Iterator[Row]:
        """Every row. At the end, it fails if one is missing."""
        count = total = 0
        for row in self.select(table):
            count, total = count + 1, total + seal(table, row)
            yield row
        if [count, total % 2**64] != self.head.tallies[table]:
            raise StoreDamagedError(
                f"the database's {table} has {count} rows that are not the {self.count(table)} written"
            )

    def insert(self, table: str, *row: Any, ignore: bool = False) -> bool:
        """False if `ignore` is set and the key was there already."""
        sealed = seal(table, row)
        statement = f"INSERT {'OR IGNORE ' * ignore}INTO {table} VALUES ({'?, ' * len(row)}?)"
        inserted = self.connection.execute(statement, (*row, sealed)).rowcount == 1
        if inserted:
            self._tally(table, [sealed], 1)
        return inserted

    def delete(self, table: str, where: str = "1", *values: Any) -> None:
        seals = self.connection.execute(f"SELECT seal FROM {table} WHERE {where}", values)
        self._tally(table, (sealed if isinstance(sealed, int) else 0 for (sealed,) in seals), -1)
        self.connection.execute(f"DELETE FROM {table} WHERE {where}", values)

    def clear(self, table: str) -> None:
        self.connection.execute(f"DELETE FROM {table}")
        self.head.tallies[table], self.changed = [0, 0], True

    def rewrite(self, table: str) -> None:
        """Move the rows to fresh pages. `secure_delete` misses the copies that rebalancing leaves in a page's gaps."""
        self.connection.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
        self.connection.execute(f"DELETE FROM {table}")
        self.connection.execute(f"INSERT INTO {table} SELECT * FROM temp.kept")
        self.connection.execute("DROP TABLE temp.kept")

    def put(self, table: str, *row: Any) -> None:
        """Insert, or replace the row that has the same first column."""
        self.delete(table, f"{COLUMNS[table].split()[0]} = ?", row[0])
        self.insert(table, *row)

    def _tally(self, table: str, seals: Iterable[int], sign: int) -> None:
        tally = self.head.tallies[table]
        for sealed in seals:
            tally[:] = tally[0] + sign, (tally[1] + sign * sealed) % 2**64
            self.changed = True

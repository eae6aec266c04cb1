"""Tables with the checksums that SQLite lacks, and the slots in which embeddings and pictures lie.

Each row carries a checksum, called its seal. The header holds each table's row count and the sum of its seals.
So a lost or doubled row is noticed too, and both figures can be updated without reading the table.
"""

import json
import sqlite3
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pelm.batches import batched
from pelm.errors import StoreDamagedError

Row = tuple[Any, ...]

# An SQLite before 3.32 takes at most 999 values in a statement.
_VALUES_AT_ONCE = 400


@dataclass(frozen=True)
class Schema:
    """The tables of one format version."""

    version: int
    header: str
    """The table of one row of JSON, which every change rewrites."""
    columns: Mapping[str, Sequence[str]]
    """Of each sealed table but the header, before its seal. The first is the key."""
    statements: Sequence[str]
    seal: Callable[[str, Row], int]

    def no_tallies(self) -> dict[str, list[int]]:
        return {table: [0, 0] for table in self.columns}


def read_header(connection: sqlite3.Connection, schema: Schema) -> dict[str, Any]:
    rows = connection.execute(f"SELECT body, seal FROM {schema.header} LIMIT 2").fetchall()
    if len(rows) != 1 or schema.seal(schema.header, rows[0][:1]) != rows[0][1]:
        raise StoreDamagedError("the database's header fails its checksum")
    return parse_header(rows[0][0], schema)


def parse_header(body: str, schema: Schema) -> dict[str, Any]:
    try:
        header = dict(json.loads(body))
        if not all([type(number) for number in header["tallies"][table]] == [int, int] for table in schema.columns):
            raise TypeError("a tally is not two whole numbers")
    except (TypeError, ValueError, KeyError, RecursionError) as error:
        raise StoreDamagedError(f"the database's header is not one of pelm's ({error})") from error
    return header


class Tables:
    """Checked access to the rows, within one transaction. SQL fragments are pelm's own, never a user's."""

    def __init__(self, connection: sqlite3.Connection, schema: Schema, tallies: dict[str, list[int]]) -> None:
        self.connection = connection
        self.schema = schema
        self.tallies = tallies
        self.changed = False

    def write_header(self, header: Mapping[str, Any]) -> None:
        table, body = self.schema.header, json.dumps(header)
        row = body, self.schema.seal(table, (body,))
        if not self.connection.execute(f"UPDATE {table} SET body = ?, seal = ?", row).rowcount:
            self.connection.execute(f"INSERT INTO {table} VALUES (?, ?)", row)

    def count(self, table: str) -> int:
        return self.tallies[table][0]

    def ask(self, query: str, *values: Any) -> list[Row]:
        """Run a query that gives no whole rows, such as a count. Its result is not checked against any seal."""
        return self.connection.execute(query, values).fetchall()

    def select(self, table: str, where: str = "1", *values: Any) -> Iterator[Row]:
        return (row for row, _ in self._checked(table, where, values))

    def first(self, table: str, where: str, *values: Any) -> Row | None:
        return next(iter(list(self.select(table, f"{where} LIMIT 1", *values))), None)

    def among(self, table: str, where: str, keys: Iterable[Any]) -> Iterator[Row]:
        """Select the rows for any number of keys. Each `{}` in `where` stands for the list of them."""
        for batch in batched(keys, _VALUES_AT_ONCE):
            places = ", ".join(f"?{place}" for place in range(1, len(batch) + 1))
            yield from list(self.select(table, where.replace("{}", places), *batch))

    def everything(self, table: str) -> Iterator[Row]:
        """Yield every row, in the order of its key. Raises at the end if one is missing."""
        count = total = 0
        for row, seal in self._checked(table, "1", ()):
            count += 1
            total += seal
            yield row
        if [count, total % 2**64] != self.tallies[table]:
            raise StoreDamagedError(
                f"the database's {table} table has {count:,} rows that are not the {self.count(table):,} written"
            )

    def insert(self, table: str, rows: Iterable[Row]) -> None:
        sealed = [(*row, self.schema.seal(table, row)) for row in rows]
        places = "?, " * len(self.schema.columns[table])
        self.connection.executemany(f"INSERT INTO {table} VALUES ({places}?)", sealed)
        self._tally(table, [row[-1] for row in sealed], 1)

    def put(self, table: str, row: Row) -> None:
        """Insert the row, or overwrite in place the one that has its key."""
        key, *others = self.schema.columns[table]
        old = self.ask(f"SELECT seal FROM {table} WHERE {key} = ?", row[0])
        if not old:
            self.insert(table, [row])
            return
        seal = self.schema.seal(table, row)
        assignments = "".join(f"{column} = ?, " for column in others)
        self.connection.execute(f"UPDATE {table} SET {assignments}seal = ? WHERE {key} = ?", (*row[1:], seal, row[0]))
        self._tally(table, old[0], -1)
        self._tally(table, [seal], 1)

    def delete(self, table: str, where: str, *values: Any) -> None:
        self._tally(table, [seal for _, seal in self._checked(table, where, values)], -1)
        self.connection.execute(f"DELETE FROM {table} WHERE {where}", values)

    def rewrite(self, table: str) -> None:
        """Move a small table to fresh pages. `secure_delete` misses what rebalancing leaves in a page's gaps."""
        rows = list(self.everything(table))
        self.connection.execute(f"DELETE FROM {table}")
        self.tallies[table] = [0, 0]
        self.insert(table, rows)

    def _checked(self, table: str, where: str, values: Sequence[Any]) -> Iterator[tuple[Row, int]]:
        for stored in self.connection.execute(f"SELECT * FROM {table} WHERE {where}", values):
            if self.schema.seal(table, stored[:-1]) != stored[-1]:
                raise StoreDamagedError(f"a row of the database's {table} table fails its checksum")
            yield stored[:-1], stored[-1]

    def _tally(self, table: str, seals: Sequence[int], sign: int) -> None:
        count, total = self.tallies[table]
        self.tallies[table] = [count + sign * len(seals), (total + sign * sum(seals)) % 2**64]
        self.changed |= bool(seals)


NAME_BYTES = 200
PICTURE_SLOT_BYTES = 2000
"""Two of these fill a page of the database."""
_LOGGED = struct.Struct(f"<q8s8s16sq{NAME_BYTES}s")


class Slots:
    """A table of rows of one size, which are overwritten in place and never deleted.

    When SQLite deletes or resizes a row, it moves the neighbours between pages, and old copies of them stay in the
    gaps. A table that only grows at its end is never rebalanced, so zeroing a slot leaves no trace of what it held.
    """

    def __init__(self, tables: Tables, table: str, size: int) -> None:
        self._tables = tables
        self._table = table
        self._vacant = f"vacant_{table}"
        self._size = size

    @property
    def used(self) -> int:
        return self._tables.count(self._table) - self._tables.count(self._vacant)

    def fill(self, contents: Sequence[bytes]) -> list[int]:
        """Store each content in a slot, using vacant ones first. Returns the slots' numbers."""
        tables, padded = self._tables, [content.ljust(self._size, b"\0") for content in contents]
        reused = [slot for (slot,) in tables.select(self._vacant, "1 ORDER BY slot LIMIT ?", len(padded))]
        if reused:
            tables.delete(self._vacant, "slot <= ?", reused[-1])
        for row in zip(reused, padded, strict=False):
            tables.put(self._table, row)
        appended = list(enumerate(padded[len(reused) :], tables.count(self._table) + 1))
        tables.insert(self._table, appended)
        return reused + [slot for slot, _ in appended]

    def read(self, slots: Sequence[int]) -> list[bytes]:
        found: dict[int, bytes] = dict(self._tables.among(self._table, "slot IN ({})", slots))
        if not all(isinstance(found.get(slot), bytes) and len(found[slot]) == self._size for slot in slots):
            raise StoreDamagedError(f"a row of the database's {self._table} table is missing, or of the wrong size")
        return [found[slot] for slot in slots]

    def overwrite(self, slot: int, content: bytes) -> None:
        self._tables.put(self._table, (slot, content.ljust(self._size, b"\0")))

    def vacate(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self.overwrite(slot, b"")
            self._tables.insert(self._vacant, [(slot,)])


class Logged(NamedTuple):
    """A slot of the log. It repeats its sample's row, so that salvage can do without that."""

    seq: int
    id: bytes
    identity: bytes
    hash: bytes
    enrolment: int
    name: str
    x: bytes

    def to_bytes(self) -> bytes:
        return _LOGGED.pack(*self[:5], _fitted(self.name)) + self.x

    @staticmethod
    def from_bytes(content: bytes) -> "Logged":
        seq, id, identity, hash, enrolment, name = _LOGGED.unpack_from(content)
        text = name.rstrip(b"\0").decode(errors="replace")
        return Logged(seq, id, identity, hash, enrolment, text, content[_LOGGED.size :])


def log_slot_bytes(row_bytes: int) -> int:
    return _LOGGED.size + row_bytes


def _fitted(name: str) -> bytes:
    """Encode a name, keeping the end of one that is too long, since the end of a path says most."""
    data = name.encode(errors="replace")
    if len(data) <= NAME_BYTES:
        return data
    return ("…" + data[len("…".encode()) - NAME_BYTES :].decode(errors="ignore")).encode()


def picture_pieces(jpeg: bytes) -> list[bytes]:
    return [jpeg[start : start + PICTURE_SLOT_BYTES] for start in range(0, len(jpeg), PICTURE_SLOT_BYTES)]


def picture_place(length: int, slots: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(slots) + 1}I", length, *slots)


def picture_slots(place: bytes) -> list[int]:
    return [slot for (slot,) in struct.iter_unpack("<I", place[4:])]


def read_picture(pictures: Slots, place: bytes) -> bytes:
    return b"".join(pictures.read(picture_slots(place)))[: int.from_bytes(place[:4], "little")]

"""Reading the rows of a database that SQLite cannot read.

SQLite reaches a row through the pages above it, so one lost page hides all those below. Here each page is
read by itself, as https://www.sqlite.org/fileformat2.html lays it out, and a row's seal tells its table.
"""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pelm import limits
from pelm.errors import StoreDamagedError
from pelm.store.db import database
from pelm.store.db.schema import FORMAT_1, FORMAT_3
from pelm.store.db.tables import PAGE_BYTES, Row, Schema, Tables, parse_header

_TABLE_LEAF = 13
_INDEX_LEAF = 10
_INDEX_INTERIOR = 2
"""A table without rowids is stored as an index, and so has rows in its interior pages too."""
_LEAST_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_MOST_LOCAL_IN_TABLE = PAGE_BYTES - 35
_MOST_LOCAL_IN_INDEX = (PAGE_BYTES - 12) * 64 // 255 - 23
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_MAX_ROW_BYTES = 2 * limits.MAX_SAMPLE_BYTES
# The search for a flipped bit is quadratic in a row's length, so it is for a few short rows.
_MAX_SEARCHES = 32
_MAX_SEARCHED_BYTES = 8192


@dataclass
class Carved:
    tables: Tables
    """A temporary database of the rows that are whole, or that one flipped bit had spoilt."""
    header: dict[str, Any] | None = None
    flipped: int = 0

    def is_complete(self, table: str) -> bool:
        return self.header is not None and self.header["tallies"].get(table, [0, 0]) == self.tables.tallies[table]


def carve(path: Path) -> Carved:
    with path.open("rb") as file:
        # Format 3 only adds to format 2, so its tables serve for both.
        schemas = FORMAT_1, FORMAT_3
        schema = next((one for stored in _rows(file) for one in schemas if _table_of(one, stored)), None)
        if schema is None:
            raise StoreDamagedError(f"{path.name} holds no whole row")
        carved = Carved(Tables(database.temporary(schema), schema, schema.no_tallies()))
        searches = 0
        for stored in _rows(file):
            found = _table_of(schema, stored)
            if found is None and searches < _MAX_SEARCHES:
                searches += 1
                found = _unflipped(schema, stored)
                carved.flipped += found is not None
            if found is not None:
                _keep(carved, *found)
    return carved


def _keep(carved: Carved, table: str, row: Row) -> None:
    with suppress(sqlite3.IntegrityError, StoreDamagedError):
        if table == carved.tables.schema.header:
            carved.header = parse_header(row[0], carved.tables.schema)
        else:
            carved.tables.insert(table, [row])


def _candidates(schema: Schema, row: Row) -> list[str]:
    """List the tables whose rows have that many columns."""
    widths = {schema.header: 1} | {table: len(columns) for table, columns in schema.columns.items()}
    return [table for table, width in widths.items() if width == len(row)]


def _table_of(schema: Schema, stored: Row) -> tuple[str, Row] | None:
    row = stored[:-1]
    return next(((table, row) for table in _candidates(schema, row) if schema.seal(table, row) == stored[-1]), None)


def _unflipped(schema: Schema, stored: Row) -> tuple[str, Row] | None:
    """Find the one flipped bit that would make a row match its seal. A chance match is rarer than 1 in 2**42."""
    row, seal = stored[:-1], stored[-1]
    for table in _candidates(schema, row):
        if ((schema.seal(table, row) ^ seal) % 2**64).bit_count() == 1:
            return table, row
        for i, value in enumerate(row):
            for other in _one_bit_off(value):
                if schema.seal(table, trial := (*row[:i], other, *row[i + 1 :])) == seal:
                    return table, trial
    return None


def _one_bit_off(value: object) -> Iterator[object]:
    if isinstance(value, int):
        yield from (value ^ 1 << bit for bit in range(63))
        # The sign of a number as short as SQLite stores it.
        yield from (value ^ -1 << 8 * size - 1 for size in _INTEGER_BYTES.values())
    elif isinstance(value, str | bytes) and len(value) <= _MAX_SEARCHED_BYTES:
        data = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
        for bit in range(8 * len(data)):
            other = bytearray(data)
            other[bit // 8] ^= 1 << bit % 8
            yield bytes(other) if isinstance(value, bytes) else other.decode(errors="surrogateescape")


def _page(file: BinaryIO, number: int) -> bytes:
    """Read a page, counting from 1. One that the card cannot read comes back as zeros."""
    try:
        file.seek((number - 1) * PAGE_BYTES)
        return file.read(PAGE_BYTES).ljust(PAGE_BYTES, b"\0")
    except OSError:
        return bytes(PAGE_BYTES)


def _rows(file: BinaryIO) -> Iterator[Row]:
    """Yield everything that parses as a row and ends in what could be a seal. The first page holds only the schema."""
    for number in range(2, -(-file.seek(0, 2) // PAGE_BYTES) + 1):
        page = _page(file, number)
        if page[0] not in (_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR):
            continue
        pointers = 12 if page[0] == _INDEX_INTERIOR else 8
        count = min(int.from_bytes(page[3:5], "big"), (PAGE_BYTES - pointers) // 2)
        for start in struct.unpack_from(f">{count}H", page, pointers):
            with suppress(IndexError, ValueError):
                stored = _cell(file, page, start)
                if isinstance(stored[-1], int) and abs(stored[-1]) >= 2**32:
                    yield stored


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Decode one of SQLite's variable-length integers. Returns it, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9


def _cell(file: BinaryIO, page: bytes, at: int) -> Row:
    size, at = _varint(page, at + 4 if page[0] == _INDEX_INTERIOR else at)
    if size > _MAX_ROW_BYTES:
        raise ValueError("no row is that long")
    rowid, at = _varint(page, at) if page[0] == _TABLE_LEAF else (None, at)
    most = _MOST_LOCAL_IN_TABLE if page[0] == _TABLE_LEAF else _MOST_LOCAL_IN_INDEX
    local = size if size <= most else _LEAST_LOCAL + (size - _LEAST_LOCAL) % (PAGE_BYTES - 4)
    local = local if local <= most else _LEAST_LOCAL
    payload, following = bytearray(page[at : at + local]), page[at + local : at + local + 4]
    while len(payload) < size and (number := int.from_bytes(following, "big")):
        overflow = _page(file, number)
        following = overflow[:4]
        payload += overflow[4:]
    values = _record(bytes(payload[:size]))
    # A key that is the rowid is stored as null.
    return (rowid, *values[1:]) if values[0] is None else tuple(values)


def _record(payload: bytes) -> list[object]:
    end_of_types, at = _varint(payload, 0)
    values: list[object] = []
    start = end_of_types
    while at < end_of_types:
        kind, at = _varint(payload, at)
        size = (kind - 12) // 2 if kind >= 12 else _INTEGER_BYTES.get(kind, 0)
        data, start = payload[start : start + size], start + size
        if kind >= 12:
            values.append(data.decode(errors="surrogateescape") if kind % 2 else data)
        elif kind in _INTEGER_BYTES:
            values.append(int.from_bytes(data, "big", signed=True))
        else:
            values.append({8: 0, 9: 1}.get(kind))
    return values

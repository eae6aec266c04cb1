"""Reading a table that may be damaged."""

import sqlite3
from collections.abc import Iterator

from pelm.store.tables import COLUMNS, Row, Tables, seal

# The search for a flipped bit is quadratic in a row's length, so it is for a few short rows.
_MAX_SEARCHES = 32
_MAX_SEARCHED_BYTES = 8192


class Survey:
    """Iterating gives each row that is whole, or that one flipped bit had spoilt. Then the rest can be asked."""

    def __init__(self, tables: Tables, table: str) -> None:
        self.tables, self.table = tables, table
        self.flipped: list[tuple[Row, Row]] = []
        self.spoilt: list[Row] = []
        self._tally = [0, 0]

    def __iter__(self) -> Iterator[Row]:
        for stored in self.tables.unchecked(self.table):
            row, sealed = stored[:-1], stored[-1]
            if seal(self.table, row) != sealed:
                searching = len(self.flipped) + len(self.spoilt) < _MAX_SEARCHES
                mended = unflip(self.table, row, sealed) if searching else None
                if mended is None:
                    self.spoilt.append(stored)
                    continue
                self.flipped.append((stored, mended))
                row, sealed = mended, seal(self.table, mended)
            self._tally = [self._tally[0] + 1, (self._tally[1] + sealed) % 2**64]
            yield row

    @property
    def complete(self) -> bool:
        return not self.spoilt and self._tally == self.tables.head.tallies[self.table]

    @property
    def missing(self) -> int:
        return max(self.tables.count(self.table) - self._tally[0], 1)

    def rewrite(self) -> None:
        """Leave the table holding just the rows that iterating gave."""
        keys = ("class", "id") if self.table == "ids" else (COLUMNS[self.table].split()[0],)
        for stored in self.spoilt + [stored for stored, _ in self.flipped]:
            self.tables.delete(self.table, " AND ".join(f"{key} = ?" for key in keys), *stored[: len(keys)])
        for _, row in self.flipped:
            self.tables.insert(self.table, *row)
        self.tables.head.tallies[self.table], self.tables.changed = self._tally, True


def unflip(table: str, row: Row, sealed: object) -> Row | None:
    """The row that one bit of a field or of the seal would make whole. A match by chance is rarer than 1 in 2**47."""
    if not isinstance(sealed, int):
        return None
    if ((seal(table, row) ^ sealed) % 2**64).bit_count() == 1:
        return row
    trials = ((*row[:i], other, *row[i + 1 :]) for i, value in enumerate(row) for other in _one_bit_off(value))
    return next((trial for trial in trials if seal(table, trial) == sealed), None)


def _one_bit_off(value: object) -> Iterator[object]:
    if isinstance(value, int):
        yield from (value ^ 1 << bit for bit in range(63))
    elif isinstance(value, str | bytes) and len(value) <= _MAX_SEARCHED_BYTES:
        data = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
        for bit in range(8 * len(data)):
            other = bytearray(data)
            other[bit // 8] ^= 1 << bit % 8
            yield bytes(other) if isinstance(value, bytes) else other.decode(errors="surrogateescape")


def mend_vitals(connection: sqlite3.Connection) -> int:
    """Put right single flipped bits in the rows without which a store does not open. Returns how many."""
    mended = 0
    for table in ("head", "settings", "classes"):
        spoilt = [row for row in connection.execute(f"SELECT * FROM {table}") if seal(table, row[:-1]) != row[-1]]
        for *row, sealed in spoilt[:_MAX_SEARCHES]:
            if (whole := unflip(table, tuple(row), sealed)) is not None:
                connection.execute(f"DELETE FROM {table} WHERE seal = ?", [sealed])
                connection.execute(f"INSERT INTO {table} VALUES ({'?, ' * len(row)}?)", [*whole, seal(table, whole)])
                mended += 1
    return mended

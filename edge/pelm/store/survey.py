"""Reading a table that may be damaged."""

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
                mended = self._unflip(row, sealed)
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

    def _unflip(self, row: Row, sealed: object) -> Row | None:
        """Try each bit of the seal and of the blobs. A match by chance is rarer than 1 in 2**47."""
        if not isinstance(sealed, int) or len(self.flipped) + len(self.spoilt) >= _MAX_SEARCHES:
            return None
        if ((seal(self.table, row) ^ sealed) % 2**64).bit_count() == 1:
            return row
        for index, value in enumerate(row):
            if isinstance(value, bytes) and len(value) <= _MAX_SEARCHED_BYTES:
                for bit in range(8 * len(value)):
                    blob = bytearray(value)
                    blob[bit // 8] ^= 1 << bit % 8
                    if seal(self.table, trial := (*row[:index], bytes(blob), *row[index + 1 :])) == sealed:
                        return trial
        return None

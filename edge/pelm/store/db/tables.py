"""Tables with the checksums that SQLite lacks.

Each row carries a checksum, called its seal. The header holds each table's row count and the sum of its seals.
So a lost or doubled row is noticed too, and both figures can be updated without reading the table.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pelm.batches import batched
from pelm.errors import StoreDamagedError

Row = tuple[Any, ...]

PAGE_BYTES = 4096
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
        header["tallies"] = schema.no_tallies() | header["tallies"]
        if not all([type(number) for number in tally] == [int, int] for tally in header["tallies"].values()):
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
        if table not in self.schema.columns:
            # A store of an older format lacks it.
            return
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

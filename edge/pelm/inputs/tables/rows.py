"""Turn the rows of a table into vectors. Those of a file, an archive, a workbook and a pipe all come through here.

The sources differ only in how many lines are seen before the layout is fixed: some hundreds of a file, and of a pipe
as few as will do.
"""

import re
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from pelm.errors import InputError
from pelm.inputs.samples import Sample
from pelm.inputs.tables import faults
from pelm.inputs.tables.columns import Columns
from pelm.inputs.tables.grid import Grid
from pelm.inputs.tables.log_lines import split_log
from pelm.inputs.tables.numbers import find_decimal_mark, is_number, parse
from pelm.inputs.tables.sheet import Row

_CUT = "it ends early, as when a logger loses power; complete or remove it"
_REMEMBERED_ROWS = 16
# What `float` reads rightly by itself, for a whole row at once: ten times as fast as cell by cell.
_PLAIN_ROW = {mark: re.compile(rf"[-+0-9eE{mark}]*") for mark in ("", ".", ",")}


@dataclass
class RowReader:
    """Reads the rows of one table in turn, once its layout is known."""

    name: str
    grid: Grid
    columns: Columns
    mark: str | None
    """The decimal mark, once the user or a number has told it."""
    labels: set[str] = field(default_factory=set)
    """The label cells that have been read."""
    recent: deque[Row] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_ROWS))

    def __post_init__(self) -> None:
        self._learn_mark(self.grid.body)

    def is_cut(self, row: Row) -> bool:
        return faults.is_cut(row, self.recent, self.columns.label, self.labels)

    def row_in(self, number: int, line: str) -> Row | None:
        """Split one line by itself, so that a stray quote swallows no other. Return None unless it is data."""
        row = next(split_log(self.name, [line], self.grid.separator, number), None)
        return None if row is None or self.grid.is_note(row) else row

    def fits(self, row: Row) -> bool:
        usual = self.grid.usual
        is_alike = (row.prefix, row.names, len(row.cells)) == (usual.prefix, usual.names, len(usual.cells))
        return is_alike and all(is_number(row[column]) for column in self.columns.features)

    def values(self, row: Row) -> list[float]:
        """Return a row's measurements. An error's message is a clause."""
        grid, usual = self.grid, self.grid.usual
        if row.names != usual.names and sorted(row.names) == sorted(usual.names) and len({*row.names}) == grid.width:
            row.cells, row.names = [row.cells[row.names.index(name)] for name in usual.names], usual.names
        if row.names != usual.names or row.prefix != usual.prefix:
            raise InputError("it names its values otherwise than the rows before it; mend or remove it")
        if any(row.cells[max(grid.width, len(grid.header)) :]):
            raise InputError(f"it has more cells than the table; put quotes round any that holds {grid.separator!r}")
        cells = [row[column] for column in self.columns.features]
        try:
            if not _PLAIN_ROW[self.mark or ""].fullmatch("".join(cells)):
                raise ValueError
            values = list(map(float, (cell.replace(",", ".") for cell in cells) if self.mark == "," else cells))
        except ValueError:
            self._learn_mark([row])
            values = [self._value(row, column) for column in self.columns.features]
        self.recent.append(row)
        return values

    def sample(self, row: Row) -> Sample:
        """Return a row as a sample. A bad one fails when it is loaded, so that the rest can be answered."""
        name = f"{self.name}:{row.line}"
        try:
            return Sample(name, InputError(_CUT) if self.is_cut(row) else np.array(self.values(row)))
        except InputError as error:
            self.check_not_header(row)
            return Sample(name, error)

    def check_not_header(self, row: Row) -> None:
        """Refuse a second header that differs, since all the rows under it would be read in the first one's order."""
        is_text = not any(is_number(row[column]) for column in self.grid.numeric)
        if is_text and {*row.cells} & {*self.grid.header} - {""}:
            raise InputError(f"Line {row.line} of {self.name} starts a table with other columns; give each apart.")

    def _learn_mark(self, rows: list[Row]) -> None:
        # Where semicolons part the cells, points often part the thousands.
        usual = None if self.grid.separator == ";" else "."
        self.mark = self.mark or find_decimal_mark(self.name, rows, self.columns.features, usual)

    def _value(self, row: Row, column: int) -> float:
        cell, mark = row[column], self.mark or "."
        if (value := parse(cell, mark)) is None:
            fault = f"holds {cell[:40]!r}, which is no number with {mark!r} as the decimal mark" if cell else "is empty"
            raise InputError(f"column {self.grid.title(column)} {fault}; mend or remove the row")
        return value


def as_clause(error: InputError) -> list[object]:
    """Return the parts of an error's message, without its capital and its full stop."""
    parts = [error.args[0][0].lower() + error.args[0][1:], *error.args[1:]]
    return [*parts[:-1], parts[-1].removesuffix(".")]

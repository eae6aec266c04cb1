"""A table of numbers → vectors, from a file or row by row from a pipe."""

import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TextIO

import numpy as np

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import Wanted, lines_named, part_called, parts_among
from pelm.inputs.samples import Sample, Samples, order_of
from pelm.inputs.tables.columns import ColumnFinder, Columns, NoMeasurementsError
from pelm.inputs.tables.grid import Grid, find_grid
from pelm.inputs.tables.numbers import find_decimal_mark, parse
from pelm.inputs.tables.sheet import MISSING, PROBED_ROWS, Row, Sheet, split_rows, unwrap

_LONGEST_LINE = 4 * 2**20
_PROBED_CHARACTERS = 200_000
# What `float` reads rightly by itself, for a whole row at once: ten times as fast as cell by cell.
_PLAIN_ROW = {mark: re.compile(rf"[-+0-9eE{mark}]*") for mark in ".,"}


class _DataRows:
    """A file's rows of data."""

    def __init__(self, sheet: Sheet, source: DataSource) -> None:
        self.sheet, self._decimal = sheet, source.decimal
        grid = find_grid(sheet.name, _first_lines(sheet.lines()))
        if grid is None:
            raise NoMeasurementsError(f"{sheet.name} has no rows of numbers; check that it is the right file.")
        self.grid = _with_full_header(sheet.name, grid)
        self.finder = ColumnFinder(sheet.name, self.grid, self.rows, source)
        self.asides: set[int] = set()

    def rows(self) -> Iterator[Row]:
        for row in self.sheet.rows(self.grid.separator):
            if row.line < self.grid.body[0].line:
                continue
            if not self.grid.is_aside(row):
                yield row
            elif any(character.isdecimal() for character in "".join(row.cells)):
                self.asides.add(row.line)

    def decimal_mark(self, columns: Columns) -> str:
        # Where semicolons part the cells, points often part the thousands.
        usual = None if self.grid.separator == ";" else "."
        return self._decimal or find_decimal_mark(self.sheet.name, self.rows(), columns.features, usual) or "."


def labelled_rows(sheet: Sheet, source: DataSource, wanted: Wanted, *, labels_needed: bool = True) -> Samples:
    """One bad row stops everything, as one bad vector does."""
    table = _DataRows(sheet, source)
    grid, columns = table.grid, table.finder.for_teaching(labels_needed)
    mark = table.decimal_mark(columns)
    values, lines, labels, parts, unlabelled = array("f"), array("L"), [], [], []
    names: dict[str, str] = {}
    for row in table.rows():
        cell = "" if columns.label is None else row[columns.label]
        if cell in MISSING:
            unlabelled.append(row.line)
            continue
        try:
            values.extend(_values(row, grid, columns, mark))
        except InputError as error:
            raise InputError(f"Line {row.line} of {sheet.name} cannot be used: {error}.") from error
        if cell not in names and labels_needed:
            names[cell] = _label(sheet.name, row, cell)
        lines.append(row.line)
        labels.append(names.get(cell))
        parts.append("" if columns.part is None else part_called(row[columns.part]))
    kept, told = wanted.keep(parts, lines, sheet.name)
    x = np.frombuffer(values, np.float32).reshape(-1, len(columns.features))
    warnings = [*told, *columns.warnings, *sheet.encoding_warnings(names.values())]
    if unlabelled:
        warnings.append(f"{sheet.name} has a mark such as NA for a label in {lines_named(unlabelled)}: left out.")
    if table.asides:
        warnings.append(f"{sheet.name} has a note or a total in {lines_named(sorted(table.asides))}: left out.")

    def walk() -> Iterator[Sample]:
        for index in np.flatnonzero(kept):
            yield Sample(f"{sheet.name}:{lines[index]}", x[index], labels[index])

    features = tuple(map(grid.heading, columns.features)) if grid.header else ()
    return Samples(walk, sum(kept), tuple(warnings), x.shape[1:], features, parts_among(parts))


def unlabelled_rows(sheet: Sheet, source: DataSource, dim: int) -> Samples:
    """A bad row is a sample that fails when it is loaded, so that the rest can be answered."""
    table = _DataRows(sheet, source)
    grid, columns = table.grid, table.finder.for_asking(dim)
    mark, warnings = table.decimal_mark(columns), columns.warnings
    if columns.label is not None:
        warnings = [f"The labels in column {grid.title(columns.label)} of {sheet.name} are not used.", *warnings]
    return Samples(
        lambda: (_sample(sheet.name, row, grid, columns, mark) for row in table.rows()),
        sum(1 for _ in table.rows()),
        tuple(warnings),
        (dim,),
        tuple(map(grid.heading, columns.features)) if grid.header else (),
    )


def streamed_rows(name: str, stream: TextIO, source: DataSource, dim: int, features: Sequence[str]) -> Iterator[Sample]:
    """Each row as soon as its line ends. The first row that suits the store shows how the rest are laid out."""
    # Python prints a list or a tuple in brackets.
    lines = enumerate((line.strip(" []()\n") + "\n" for line in iter(lambda: stream.readline(_LONGEST_LINE), "")), 1)
    above: deque[str] = deque(maxlen=16)
    seen_numbers = False
    for number, line in lines:
        above.append(line)
        grid = find_grid(name, above, number + 1 - len(above))
        if grid is None or grid.body[-1].line != number:
            continue
        try:
            columns = ColumnFinder(name, grid, grid.body.copy, source).for_asking(dim)
        except InputError as error:
            # Listening may have begun in the middle of a line, so this one is named and the next is tried.
            above[-1] = "\n"
            if 2 * len(grid.numeric) > grid.width:
                seen_numbers = True
                yield Sample(f"{name}:{number}", InputError(*_as_clause(error)))
        else:
            seen_numbers = True
            order = order_of([grid.heading(column) for column in columns.features], features)
            columns = replace(columns, features=[columns.features[place] for place in order])
            rest = (_split_line(name, line, grid, number) for number, line in lines)
            yield from _streamed(name, chain([grid.body[-1:]], rest), grid, columns, source.decimal)
    if not seen_numbers:
        raise InputError(f"No row of {dim} numbers came on {name}; check what is sent there.")


def _streamed(name: str, rows: Iterable[list[Row]], grid: Grid, columns: Columns, mark: str | None) -> Iterator[Sample]:
    for row in chain.from_iterable(rows):
        if grid.is_aside(row):
            continue
        try:
            mark = mark or find_decimal_mark(name, [row], columns.features, ".")
        except InputError as error:
            yield Sample(f"{name}:{row.line}", InputError(*_as_clause(error)))
        else:
            yield _sample(name, row, grid, columns, mark or ".")


def _split_line(name: str, line: str, grid: Grid, number: int) -> list[Row]:
    """Each line by itself, so that a stray quote on a noisy line swallows no other."""
    return list(split_rows(name, [line.replace("\0", "\ufffd")], grid.separator, number))


def _as_clause(error: InputError) -> list[object]:
    parts = [error.args[0][0].lower() + error.args[0][1:], *error.args[1:]]
    return [*parts[:-1], parts[-1].removesuffix(".")]


def _first_lines(lines: Iterator[str]) -> list[str]:
    """Fewer where they are long, but enough to get past a logger's preamble."""
    first: list[str] = []
    size = 0
    for line in islice(lines, 2 * PROBED_ROWS):
        first.append(line)
        size += len(line)
        if size > _PROBED_CHARACTERS and len(first) > 8:
            break
    return first


def _with_full_header(name: str, grid: Grid) -> Grid:
    first = grid.body[0]
    if not grid.header or not any(first.cells[len(grid.header) :]):
        return grid
    if len(grid.header) == grid.width - 1 and [row[0] for row in grid.body[:3]] == ["1", "2", "3"]:
        # R numbers the rows in a column that has no heading.
        return replace(grid, header=["", *grid.header])
    raise InputError(f"Line {first.line} of {name} cannot be used: {_too_long(grid)}.")


def _too_long(grid: Grid) -> str:
    return f"it has more cells than the table has columns; put quotes round any cell that holds {grid.separator!r}"


def _sample(name: str, row: Row, grid: Grid, columns: Columns, mark: str) -> Sample:
    try:
        return Sample(f"{name}:{row.line}", np.array(_values(row, grid, columns, mark)))
    except InputError as error:
        return Sample(f"{name}:{row.line}", InputError(*error.args))


def _values(row: Row, grid: Grid, columns: Columns, mark: str) -> list[float]:
    """An error's message is a clause."""
    if any(row.cells[max(grid.width, len(grid.header)) :]):
        raise InputError(_too_long(grid))
    cells = [row[column] for column in columns.features]
    if _PLAIN_ROW[mark].fullmatch("".join(cells)):
        try:
            return [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            pass
    values = []
    for column, cell in zip(columns.features, cells, strict=True):
        value = parse(cell, mark)
        if value is None:
            fault = f"holds {cell[:40]!r}, which is no number with {mark!r} as the decimal mark" if cell else "is empty"
            raise InputError(f"column {grid.title(column)} {fault}; mend or remove the row")
        values.append(value)
    return values


def _label(name: str, row: Row, cell: str) -> str:
    """A whole number that was saved as a float, as numpy and pandas do, is that whole number."""
    if re.fullmatch(r"-?\d+[.,](0+|\d+[eE][-+]\d+)", cell) and (value := float(cell.replace(",", "."))).is_integer():
        return str(int(value))
    try:
        return clean_label(unwrap(cell))
    except InputError as error:
        raise InputError(f"Line {row.line} of {name} cannot be used. {error}") from error

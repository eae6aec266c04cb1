"""Read tables of measurements from files, archives and workbooks, for teaching or for asking."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import Wanted, lines_named, part_called, parts_among, some
from pelm.inputs.samples import Sample, Samples
from pelm.inputs.tables import faults
from pelm.inputs.tables.columns import ColumnFinder, NoMeasurementsError
from pelm.inputs.tables.grid import find_grid, is_comment
from pelm.inputs.tables.log_lines import split_log
from pelm.inputs.tables.rows import RowReader, as_clause
from pelm.inputs.tables.sheet import MAYBE_NO_LABEL, NO_LABEL, Row, Sheet, unwrap

_COUNTED_BYTES = 2**20
"""The rows of a larger file are not counted before they are answered."""


class NamedSheet(NamedTuple):
    """A table, with the class and the part that its name gives it, if any."""

    sheet: Sheet
    label: str | None = None
    part: str = ""
    is_numbered: bool = False
    """Whether the name may be that of one recording among several of its class, as `idle_2` may."""


class _File:
    """A table that can be read again from its top."""

    def __init__(self, sheet: Sheet, source: DataSource, features: Sequence[str]) -> None:
        self.sheet, lines = sheet, sheet.first_lines()
        if (grid := find_grid(sheet.name, lines)) is None:
            fault = "has no rows of numbers" if any(map(str.strip, lines)) else "is empty"
            raise NoMeasurementsError(f"{sheet.name} {fault}; check that it is the right file.")
        self.grid, self._notes = grid, set[int]()
        self._repeated: dict[str, bool] = {}
        self.finder = ColumnFinder(sheet.name, grid, self.rows, source, features)

    def rows(self) -> Iterator[Row]:
        """Yield the rows of data."""
        grid, first = self.grid, self.grid.body[0].line
        for row in split_log(self.sheet.name, self.sheet.lines(), grid.separator):
            if row.line >= first and not grid.is_note(row):
                yield row
            elif row.line >= first and not is_comment(row) and row.cells != grid.header:
                self._notes.add(row.line)

    def repeats(self, cell: str, column: int | None) -> bool:
        """Whether more than one row has this cell in this column."""
        if cell not in self._repeated:
            self._repeated[cell] = len(list(islice((row for row in self.rows() if row[column or 0] == cell), 2))) > 1
        return self._repeated[cell]

    def left_out(self, cut: list[int]) -> list[str]:
        """Return warnings for the notes that were met among the rows, and for a last line that was cut."""
        faulty = {"a note or a total": sorted(self._notes), "a row that was cut short": cut}
        return [f"{self.sheet.name} has {what} in {lines_named(at)}: left out." for what, at in faulty.items() if at]


@dataclass
class _Taught:
    """The rows of one table or several, gathered for teaching."""

    features: Sequence[str]
    titles: list[str] = field(default_factory=list)
    values: "array[float]" = field(default_factory=lambda: array("f"))
    names: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("L"))
    labels: list[str | None] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    named: list[NamedSheet] = field(default_factory=list)
    """The tables that have no column of labels."""

    def add(self, table: NamedSheet, source: DataSource, labels_needed: bool) -> None:
        file, name = _File(table.sheet, source, self.features), table.sheet.name
        columns = file.finder.for_teaching(labels_needed, table.label is not None)
        if self.titles and len(columns.features) != len(self.titles):
            raise InputError(
                f"{name} has {len(columns.features)} columns of measurements, and {self.names[0]} has "
                f"{len(self.titles)}; give every table the same ones."
            )
        if columns.label is None and labels_needed:
            self.named.append(table)
        self.features, self.titles = columns.headings, list(map(file.grid.title, columns.features))
        reader = RowReader(name, file.grid, columns, source.decimal)
        unlabelled: list[int] = []
        cut: list[int] = []
        labels: dict[str, str] = {}
        for row in file.rows():
            cell = "" if columns.label is None else row[columns.label]
            is_missing = cell in NO_LABEL or (cell in MAYBE_NO_LABEL and not file.repeats(cell, columns.label))
            if is_missing or reader.is_cut(row):
                (unlabelled if is_missing else cut).append(row.line)
                continue
            try:
                self.values.extend(reader.values(row))
            except InputError as error:
                reader.check_not_header(row)
                raise InputError(f"Line {row.line} of {name} cannot be used: ", *as_clause(error), ".") from error
            if cell not in reader.labels and columns.label is not None:
                reader.labels.add(cell)
                labels[cell] = _label(name, row, cell) if labels_needed else cell
            self.names.append(name)
            self.lines.append(row.line)
            self.labels.append(labels.get(cell, table.label))
            self.parts.append(table.part if columns.part is None else part_called(row[columns.part]))
        self.warnings += [*columns.warnings, *table.sheet.encoding_warnings(labels.values()), *file.left_out(cut)]
        if unlabelled:
            self.warnings.append(f"{name} gives no label in {lines_named(unlabelled)}: left out.")


def labelled_rows(
    whole: object,
    tables: Sequence[NamedSheet],
    source: DataSource,
    wanted: Wanted,
    features: Sequence[str],
    labels_needed: bool,
) -> Samples:
    """Read the tables of the data set `whole` for teaching or scoring. One bad row stops everything."""
    rows, without_numbers = _Taught(features), []
    for table in tables:
        try:
            rows.add(table, source, labels_needed)
        except NoMeasurementsError:
            without_numbers.append(table.sheet.name)
            if not rows.titles and table is tables[-1]:
                raise
    kept, warnings = wanted.keep(rows.parts, rows.lines if len(tables) == 1 else [0] * len(rows.lines), whole)
    warnings += [*_check_names(whole, rows), *rows.warnings]
    if without_numbers:
        warnings.append(f"These have no rows of numbers, and are left out: {some(without_numbers)}.")
    x, indices = np.frombuffer(rows.values, np.float32).reshape(-1, len(rows.titles)), np.flatnonzero(kept)
    # A row that is to be scored stays, however odd: a store should be able to call it unknown.
    codes = {} if wanted.part == "test" else faults.error_codes(x[indices], [rows.labels[i] for i in indices])
    if codes:
        places = ((indices[row], column) for row, column in sorted(codes.items()))
        named = [f"{x[i, c]:g} in line {rows.lines[i]} of {rows.names[i]} (column {rows.titles[c]})" for i, c in places]
        warnings.append(f"Rows with what looks like a sensor's error code are left out: {some(named)}.")
        indices = np.delete(indices, list(codes))

    def walk() -> Iterator[Sample]:
        for index in indices.tolist():
            yield Sample(f"{rows.names[index]}:{rows.lines[index]}", x[index], rows.labels[index])

    return Samples(walk, len(indices), tuple(warnings), x.shape[1:], tuple(rows.features), parts_among(rows.parts))


def _check_names(whole: object, rows: _Taught) -> list[str]:
    """Refuse tables' names that may not be classes, and return a warning for those that are taken as such."""
    names = some(list(dict.fromkeys(table.label for table in rows.named)))
    if any(table.is_numbered for table in rows.named):
        raise InputError(
            f"The tables {names} of {whole} may each be a class, or be numbered recordings of fewer; put each in a "
            "folder that is named after its class."
        )
    if rows.named and len(set(rows.labels)) == 1:
        raise InputError(f"{rows.names[0]} has no column of labels; add one, or use `enroll` if it is one class.")
    return [f"These classes are named after the tables or folders of {whole}: {names}."] if rows.named else []


def unlabelled_rows(sheet: Sheet, source: DataSource, intake: Intake) -> Samples:
    """Read a table whose rows are to be answered, or taught as one class."""
    file = _File(sheet, source, intake.features)
    columns = file.finder.for_asking(intake.dim)
    warnings = columns.warnings
    if columns.label is not None:
        warnings = [f"The labels in column {file.grid.title(columns.label)} of {sheet.name} are not used.", *warnings]

    def walk() -> Iterator[Sample]:
        return map(RowReader(sheet.name, file.grid, columns, source.decimal).sample, file.rows())

    if sheet.size > _COUNTED_BYTES:
        return Samples(walk, None, tuple(warnings), (intake.dim,), columns.headings)
    reader, (*rows, last) = RowReader(sheet.name, file.grid, columns, source.decimal), file.rows()
    samples = list(map(reader.sample, rows))
    cut = [last.line] if reader.is_cut(last) else []
    samples += [] if cut else [reader.sample(last)]
    return Samples(samples.__iter__, len(samples), (*warnings, *file.left_out(cut)), (intake.dim,), columns.headings)


def _label(name: str, row: Row, cell: str) -> str:
    """A whole number that was saved as a float, as numpy and pandas do, is that whole number."""
    if re.fullmatch(r"-?\d+[.,](0+|\d+[eE][-+]\d+)", cell) and (value := float(cell.replace(",", "."))).is_integer():
        return str(int(value))
    try:
        return clean_label(unwrap(cell))
    except InputError as error:
        raise InputError(f"Line {row.line} of {name} cannot be used. {error}") from error

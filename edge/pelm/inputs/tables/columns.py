"""Which columns of a table are its measurements, which is its label, and which only keep the books."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.parts import part_called, some
from pelm.inputs.tables.grid import Grid
from pelm.inputs.tables.numbers import has_unit, is_number, parse
from pelm.inputs.tables.sheet import LABEL_WORDS, LIKELY_LABEL_WORDS, PART_WORDS, Row, counts_rows, find_column, word

_NEVER_MEASURED = re.compile(r"(sample|row|record|entry)?(id|index|idx)|unnamed|(time|date)(stamp|time).*|date|epoch")
# These are readings in some tables: a temperature, nitric oxide, how long something took.
_MAYBE_MEASURED = re.compile(r"(t|time|zeit|elapsed)(s|ms|us|sec)?|millis|micros|ms|seconds|no?|nr|row|sample|frame")
_DATE_OR_TIME = re.compile(r"\d+[-/.]\w+[-/.]\d+|\d:\d\d|^\d+ \w{3,9} \d{4}|^\w{3,9} \d+, \d{4}")
_RISING_ROWS = 20
"""Fewer readings than this may rise by chance."""


@dataclass(frozen=True)
class Columns:
    features: list[int]
    label: int | None
    part: int | None
    """The column that says whether a row is for training or testing."""
    warnings: list[str]


class NoMeasurementsError(InputError):
    """The file is no table of measurements, so it may be meant as something else."""


class ColumnFinder:
    def __init__(self, name: str, grid: Grid, rows: Callable[[], Iterable[Row]], source: DataSource) -> None:
        """`rows` gives every row of data, as often as it is called."""
        self._name, self._grid, self._rows, self._source = name, grid, rows, source
        self._chosen = self._named(source.columns)
        self._ignored = self._named(source.ignore)
        self._filled = [c for c in range(grid.width) if any(row[c] for row in grid.body) and c not in self._ignored]
        self._numeric = sorted({*grid.numeric} & {*self._filled})
        self._words = {column: word(grid.heading(column)) for column in range(grid.width)}
        self._part = next(filter(self._names_parts, self._filled), None)

    def for_teaching(self, label_needed: bool) -> Columns:
        measured = self._measured()
        label, warnings = self._stated_label(), []
        if label is None and measured:
            label = self._likely_label(measured)
            if label is not None and self._words[label] not in (*LIKELY_LABEL_WORDS, "y"):
                warnings = [f"Column {self._grid.title(label)} of {self._name} is taken as the label."]
        if not set(measured) - {label}:
            raise NoMeasurementsError(f"{self._name} has no column of measurements; check that it is the right file.")
        if label is None and label_needed:
            raise InputError(
                f"{self._name} has no column that is clearly the label; head one `label`, or give ",
                Argument("label_column"),
                ".",
            )
        return self._columns(measured, label, warnings)

    def for_asking(self, dim: int) -> Columns:
        """A label is not needed, and the store's `dim` settles what is in doubt."""
        label = self._stated_label()
        measured = [column for column in self._measured() if column != label]
        headed = [c for c, name in self._words.items() if name and c != label and not _NEVER_MEASURED.fullmatch(name)]
        if not self._chosen and len(measured) < dim == len(headed) and {*headed} <= {*self._numeric}:
            # In a few rows, a reading may look like a clock.
            measured = headed
        elif not self._grid.header and not self._chosen and len(measured) < dim:
            measured = [column for column in self._numeric if column != label]
        if label is None and len(measured) > dim and not self._chosen:
            label = self._likely_label(measured)
        columns = self._columns(measured, label, [])
        if len(columns.features) != dim:
            titles = some([self._grid.title(column) for column in columns.features]) or "none"
            raise InputError(
                f"This store takes {dim} values, and {self._name} has {len(columns.features)} in a row "
                f"(columns {titles}); check the source, or choose them with ",
                Argument("columns"),
                ".",
            )
        return columns

    def _columns(self, measured: list[int], label: int | None, warnings: list[str]) -> Columns:
        features = [column for column in measured if column != label]
        left = [] if self._chosen else sorted({*self._filled} - {*features, label, self._part})
        for column in left:
            if all(has_unit(row[column]) for row in self._grid.body[:5]):
                raise InputError(
                    f"Column {self._grid.title(column)} of {self._name} has units in its cells "
                    f"({self._grid.body[0][column]!r}); leave only the numbers, or drop it with ",
                    Argument("ignore"),
                    ".",
                )
        if left:
            titles = some([self._grid.title(column) for column in left])
            warnings.append(f"These columns of {self._name} are not taken as measurements: {titles}; see --columns.")
        return Columns(features, label, self._part, warnings)

    def _named(self, names: Iterable[str | int]) -> list[int]:
        return [find_column(self._name, name, self._grid.header, self._grid.width) for name in names]

    def _cells(self, column: int) -> list[str]:
        return [row[column] for row in self._rows()]

    def _names_parts(self, column: int) -> bool:
        holds_parts = self._words[column] in PART_WORDS and all(part_called(row[column]) for row in self._grid.body)
        return holds_parts and column != self._stated_label()

    def _measured(self) -> list[int]:
        if self._chosen:
            return [column for column in self._chosen if column not in self._ignored]
        return [column for column in self._numeric if not self._keeps_books(column)]

    def _keeps_books(self, column: int) -> bool:
        """Whether it numbers the rows or tells their time. Learned as a reading, it would swamp the rest."""
        heading, is_first = self._grid.heading(column), column == self._filled[0]
        if _NEVER_MEASURED.fullmatch(self._words[column]) or (is_first and self._grid.header and not heading):
            return True
        is_suspect = bool(_MAYBE_MEASURED.fullmatch(self._words[column]))
        if not is_suspect and not is_first:
            return False
        cells = self._cells(column)
        values = [parse(cell.replace(",", "."), ".") or 0.0 for cell in cells]
        rises = sum(earlier < later for earlier, later in pairwise(values))
        falls = sum(earlier > later for earlier, later in pairwise(values))
        if is_suspect:
            # A logger's clock starts again with each recording.
            return falls <= rises // 4
        is_clock = not heading and rises == len(cells) - 1 >= _RISING_ROWS
        return is_clock or (len(cells) > 3 and counts_rows(cells))

    def _stated_label(self) -> int | None:
        if self._source.label_column is not None:
            return self._named([self._source.label_column])[0]
        free = [column for column in self._words if column not in (*self._ignored, *self._chosen)]
        for words in LABEL_WORDS:
            if named := [column for column in free if self._words[column] in words]:
                return self._only(named)
        return None

    def _likely_label(self, measured: list[int]) -> int | None:
        free = [column for column in self._filled if column != self._part and column not in self._chosen]
        if named := [c for c in free if self._words[c] in LIKELY_LABEL_WORDS and self._holds_classes(c)]:
            return self._only(named)
        text = [c for c in sorted({*free} - {*self._numeric}) if not _DATE_OR_TIME.search(self._grid.body[0][c])]
        text = [column for column in text if not has_unit(self._grid.body[0][column])]
        if text:
            return self._only(list(filter(self._holds_classes, text)) or text)
        if "x" not in self._words.values() and (named := [c for c in free if self._words[c] == "y"]):
            return named[0] if self._holds_classes(named[0]) else None
        numbers = free if self._chosen else measured
        ends = list(filter(self._holds_classes, dict.fromkeys(numbers[:1] + numbers[-1:])))
        return ends[0] if len(ends) == 1 else None

    def _holds_classes(self, column: int) -> bool:
        """Classes repeat, and are words or whole numbers."""
        cells = self._cells(column)
        values = set(cells)
        is_whole = all((parse(cell.replace(",", "."), ".") or 0.0).is_integer() for cell in filter(is_number, values))
        is_named = self._words[column] in (*LIKELY_LABEL_WORDS, "y")
        return is_whole and (is_named or 2 <= len(values) <= len(cells) / 2)

    def _only(self, columns: list[int]) -> int:
        if len(columns) > 1:
            titles = " and ".join(self._grid.title(column) for column in columns[:4])
            raise InputError(
                f"Columns {titles} of {self._name} could each be the label; name one with ",
                Argument("label_column"),
                ".",
            )
        return columns[0]

"""Work out which columns of a table are measurements, which is the label, and which are only ids or clocks."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.parts import part_called, some
from pelm.inputs.tables.grid import Grid
from pelm.inputs.tables.headings import match_headings, order_of, words_of
from pelm.inputs.tables.numbers import hides_number, is_number, parse
from pelm.inputs.tables.sheet import (
    LABEL_WORDS,
    LIKELY_LABEL_WORDS,
    PART_WORDS,
    PROBED_ROWS,
    Row,
    counts_rows,
    find_column,
    word,
)

_NEVER_MEASURED = re.compile(r"(sample|row|record|entry)?(id|index|idx)|unnamed|(time|date)(stamp|time).*|date|epoch")
# These are readings in some tables: a temperature, nitric oxide, how long something took. So they must also rise.
_CLOCK_HEADING = re.compile(r"[tn]|ts|no|nr|row|sample|frame|count|t(ms|us|sec)|time(s|ms|us|sec)")
_CLOCK_WORD = re.compile(
    r"(up|run)?time(stamp)?|elapsed|clock|epoch|zeit|temps|tie?mpo|время|ticks?|counter|seq(uence)?"
    r"|(milli|micro)?sec(ond)?s?|millis|micros|[mun]s"
)
_DATE_OR_TIME = re.compile(r"\d+[-/.]\w+[-/.]\d+|\d:\d\d|^\d+ \w{3,9} \d{4}|^\w{3,9} \d+, \d{4}")
_RISING_ROWS = 20
"""Fewer readings than this may rise by chance."""


@dataclass(frozen=True)
class Columns:
    features: list[int]
    """The columns of measurements, in the order in which the store takes them."""
    headings: tuple[str, ...]
    """What the store calls them, or nothing if they have no names."""
    label: int | None
    part: int | None
    """The column that says whether a row is for training or testing."""
    warnings: list[str]


class NoMeasurementsError(InputError):
    """The file is no table of measurements, so it may be meant as something else."""


class ColumnFinder:
    """Flags settle a column first, then the headings that the store knows, and only then what the cells look like."""

    def __init__(
        self, name: str, grid: Grid, rows: Callable[[], Iterable[Row]], source: DataSource, features: Sequence[str]
    ) -> None:
        """`rows` gives every row of data, as often as it is called. `features` are the store's headings."""
        self._name, self._grid, self._rows, self._source, self._features = name, grid, rows, source, tuple(features)
        self._ignored = self._named(source.ignore)
        self._chosen = [column for column in self._named(source.columns) if column not in self._ignored]
        self._filled = [c for c in range(grid.width) if any(row[c] for row in grid.body) and c not in self._ignored]
        self._numeric = sorted({*grid.numeric} & {*self._filled})
        self._words = {column: word(grid.heading(column)) for column in range(grid.width)}
        matched = match_headings([("" if c in self._ignored else grid.heading(c)) for c in self._words], features)
        self.knows_headings = len(matched) == len(features) > 0 and not _is_numbered(features)
        if self.knows_headings and (not self._chosen or {*self._chosen} == {*matched.values()}):
            self._chosen = [matched[number] for number in range(len(features))]
        self._part = next(filter(self._names_parts, self._filled), None)

    def for_teaching(self, label_needed: bool, is_named: bool = False) -> Columns:
        """If the table `is_named` after its class, only a column of several words counts as an unheaded label."""
        measured = self._measured()
        label, warnings = self._stated_label(), []
        if label is None and measured:
            label = self._likely_label(measured, is_named)
            if label is not None and self._words[label] not in LIKELY_LABEL_WORDS:
                warnings = [f"Column {self._grid.title(label)} of {self._name} is taken as the label."]
        if not set(measured) - {label}:
            raise NoMeasurementsError(f"{self._name} has no column of measurements; check that it is the right file.")
        if label is None and label_needed and not is_named:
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
        if not self._chosen and len(measured) < dim:
            # In a few rows, a reading may look like a clock.
            unsure = [c for c, name in self._words.items() if c != label and not _NEVER_MEASURED.fullmatch(name)]
            unsure = (
                [c for c in unsure if self._words[c]] if self._grid.header else sorted({*unsure} & {*self._numeric})
            )
            measured = unsure if len(unsure) == dim and {*unsure} <= {*self._numeric} else measured
        if not self._chosen and label is None and len(measured) > dim:
            label = self._likely_label(measured, False)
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
        grid, features = self._grid, [column for column in measured if column != label]
        left = [] if self._source.columns else sorted({*self._filled} - {*features, label, self._part})
        for column in () if self._chosen else left:
            if all(hides_number(row[column]) for row in grid.body[:5]):
                raise InputError(
                    f"Column {grid.title(column)} of {self._name} has text or units in its cells "
                    f"({grid.body[0][column]!r}); leave only the numbers, or drop it with ",
                    Argument("ignore"),
                    ".",
                )
        if left:
            titles = some([grid.title(column) for column in left])
            warnings.append(f"These columns of {self._name} are not taken as measurements: {titles}; see --columns.")
        headings = tuple(map(grid.heading, features)) if grid.header else ()
        if not self._chosen and self._has_header(headings):
            features = [features[index] for index in order_of(self._name, headings, self._features)]
            pairs = zip(map(grid.heading, features), self._features, strict=False)
            if renamed := [f"{own!r} as {theirs!r}" for own, theirs in pairs if own != theirs]:
                warnings.append(f"{self._name} has other headings than the store, which takes {some(renamed)}.")
        is_matched = len(features) == len(self._features)
        return Columns(features, self._features if is_matched else headings, label, self._part, warnings)

    def _has_header(self, headings: Sequence[str]) -> bool:
        """Whether the columns have names to compare with the store's. `Sensor is ready` names none."""
        is_sure = self._grid.is_header_sure or match_headings(headings, self._features)
        return len(headings) == len(self._features) > 0 and bool(is_sure)

    def _named(self, names: Iterable[str | int]) -> list[int]:
        return [find_column(self._name, name, self._grid.header, self._grid.width) for name in names]

    def _names_parts(self, column: int) -> bool:
        holds_parts = self._words[column] in PART_WORDS and all(part_called(row[column]) for row in self._grid.body)
        return holds_parts and column != self._stated_label()

    def _measured(self) -> list[int]:
        return self._chosen or [column for column in self._numeric if not self._is_id_or_clock(column)]

    def _is_id_or_clock(self, column: int) -> bool:
        """Whether a column numbers the rows or tells their time. Learned, it would make every later row unknown."""
        heading, is_first = self._grid.heading(column), column == self._filled[0]
        if _NEVER_MEASURED.fullmatch(self._words[column]) or (is_first and self._grid.header and not heading):
            return True
        cells = [row[column] for row in self._grid.body]
        values = np.array([value for value in map(_rough_value, cells) if value is not None])
        steps = np.diff(values.clip(-1e300, 1e300))
        if _CLOCK_HEADING.fullmatch(self._words[column]) or any(map(_CLOCK_WORD.fullmatch, words_of(heading))):
            # A logger's clock starts again with each recording.
            return bool((steps < 0).sum() <= (steps > 0).sum() // 4)
        if is_first and len(cells) > 3 and counts_rows(cells):
            return True
        if len(steps) < _RISING_ROWS or (steps > 0).mean() < 0.9:
            return False
        usual = np.median(steps)
        is_steady = (np.abs(steps - usual) <= usual / 2) | (values[1:] <= values.min() + 2 * usual)
        return bool(is_steady.all()) or (is_first and not heading)

    def _stated_label(self) -> int | None:
        if self._source.label_column is not None:
            return self._named([self._source.label_column])[0]
        free = [column for column in self._words if column not in (*self._ignored, *self._chosen)]
        for words in LABEL_WORDS:
            if named := [column for column in free if self._words[column] in words]:
                return self._only(named)
        return None

    def _likely_label(self, measured: list[int], is_named: bool) -> int | None:
        free = [column for column in self._filled if column != self._part and column not in self._chosen]
        likely = [c for c in free if self._words[c] in LIKELY_LABEL_WORDS and self._holds_classes(c)]
        if named := [column for column in likely if self._words[column] != "y"]:
            return self._only(named)
        first = self._grid.body[0]
        text = [c for c in free if c not in self._numeric and not _DATE_OR_TIME.search(first[c])]
        classes = list(filter(self._holds_classes, text))
        text = classes or ([] if is_named else [column for column in text if not hides_number(first[column])])
        if text or is_named:
            return self._only(text) if text else None
        if "x" not in self._words.values() and "y" in self._words.values():
            return likely[0] if likely else None
        numbers = [column for column in free if not self._is_id_or_clock(column)] if self._chosen else measured
        ends = list(filter(self._holds_classes, dict.fromkeys(numbers[:1] + numbers[-1:])))
        return ends[0] if len(ends) == 1 else None

    def _holds_classes(self, column: int) -> bool:
        """Classes are words or whole numbers, and repeat. A sorted table is read on until a second one comes."""
        values: set[str] = set()
        count = 0
        for count, row in enumerate(self._rows(), 1):
            if row[column] not in values and not (_rough_value(row[column]) or 0.0).is_integer():
                return False
            values.add(row[column])
            if count >= 20 * PROBED_ROWS and len(values) > 1:
                break
        return self._words[column] in LIKELY_LABEL_WORDS or 2 <= len(values) <= count / 2

    def _only(self, columns: list[int]) -> int:
        if len(columns) > 1:
            titles = " and ".join(self._grid.title(column) for column in columns[:4])
            raise InputError(
                f"Columns {titles} of {self._name} could each be the label; name one with ",
                Argument("label_column"),
                ".",
            )
        return columns[0]


def _is_numbered(features: Sequence[str]) -> bool:
    return all(map(is_number, features)) and counts_rows(features)


def _rough_value(cell: str) -> float | None:
    """Read a number before the table's decimal mark is known."""
    return parse(cell.replace(",", "."), ".")

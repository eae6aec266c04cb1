"""Find where a table's numbers stand: its separator, its header and its first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pelm.errors import InputError
from pelm.inputs.tables.log_lines import split_log
from pelm.inputs.tables.numbers import is_number
from pelm.inputs.tables.sheet import LABEL_WORDS, LIKELY_LABEL_WORDS, MAYBE_NO_LABEL, NO_LABEL, Row, separators_in, word

_LABEL_HEADINGS = {*LABEL_WORDS[0], *LABEL_WORDS[1], *LIKELY_LABEL_WORDS}
_NO_VALUE = {*NO_LABEL, *MAYBE_NO_LABEL, ""}
_COMMENT = re.compile(r"#+(\s|$|[^\W\d]{2})|//")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#NV")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
_JUDGED_ROWS = 40


@dataclass(frozen=True)
class Grid:
    separator: str
    header: list[str]
    """The headings, or nothing if there are none."""
    body: list[Row]
    """The first rows of data."""
    numeric: list[int]
    """The columns that hold numbers."""
    width: int
    usual: Row
    """A row that is written as most are."""
    is_header_sure: bool
    """False if the header may be a line of a board's boot text that happens to have as many cells."""

    def title(self, column: int) -> str:
        """Return what a message calls a column."""
        return repr(self.header[column]) if self.heading(column) else str(column + 1)

    def heading(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def is_note(self, row: Row) -> bool:
        """Whether a row among the data is a comment, a total, the header again, or other text such as a board's."""
        if (row.prefix, row.names) != (self.usual.prefix, self.usual.names):
            is_alike = set(filter(None, row.names)) & set(self.usual.names)
            return not is_alike and (bool(row.names) or not all(is_number(row[column]) for column in self.numeric))
        filled = list(filter(None, row.cells))
        if not any(is_number(row[column]) for column in self.numeric):
            if len(filled) == 1 or is_comment(row) or filled == list(filter(None, self.header)):
                return True
            # A row of NaN, or a header with other columns, is a fault that must be reported.
            is_faulty = {*filled} & {*self.header} or all(row[column] in _NO_VALUE for column in self.numeric)
            return len(row.cells) != self.width or not is_faulty
        if _SUMMARY.fullmatch(row[self.numeric[0]]):
            return True
        # A class may be called "average" too, but then its row is as full as any other.
        is_marked = is_comment(row) or bool(_SUMMARY.fullmatch(filled[0]))
        return is_marked and len(filled) != sum(map(bool, self.usual.cells))


def find_grid(name: str, lines: Sequence[str], first_line: int = 1, *, by_last_row: bool = False) -> Grid | None:
    """Work out the grid from a table's first lines, or return None if they hold no rows of numbers.

    The data is whatever is written as most rows are, or with `by_last_row` as the last one is.
    """
    judged = 1 if by_last_row else _JUDGED_ROWS
    splits = {each: list(split_log(name, lines, each, first_line)) for each in [*(separators_in(lines) or [","]), " "]}
    # The wrong separator cuts few whole numbers out of a line. Commas come late, since they are decimal marks too.
    separator = max(splits, key=lambda each: sum(len(_numbers(row)) for row in splits[each][-judged:]))
    rows = splits[separator]
    # Weighed by their numbers, rows of data outvote a logger's settings above them.
    votes = Counter[object]()
    for row in rows[-1:] if by_last_row else rows:
        votes[_form(row)] += 0 if is_comment(row) else len(_numbers(row))
    if not votes.total():
        return None
    form = max(reversed(votes), key=votes.__getitem__)
    first_usual = next(index for index, row in enumerate(rows) if _form(row) == form and not is_comment(row))
    usual, start = rows[first_usual], _find_start(rows, first_usual)
    columns = _numbers(usual)
    body = [row for row in rows[start:] if not is_comment(row)]
    if not (whole := [row for row in body if _is_data(row, columns)]):
        return None
    widths = Counter(len(row.cells) for row in whole)
    width = max(widths, key=lambda each: (widths[each], each == len(usual.cells)))
    filled = Counter(column for row in whole for column, cell in enumerate(row.cells) if cell not in _NO_VALUE)
    counts = Counter(column for row in whole for column in _numbers(row))
    numeric = [c for c in range(width) if c in columns or filled[c] < 2 * counts[c]]
    header = list(usual.names) or _find_header(rows[:start], width)
    is_sure = bool(usual.names) or (separator != " " and _heads(header, rows[:start][-2:], usual))
    grid = Grid(separator, _with_row_numbers(name, header, body, width), body, numeric, width, usual, is_sure)
    body[:] = [row for row in body if not grid.is_note(row)]
    return grid if body else None


def is_comment(row: Row) -> bool:
    """`#1`, `#N/A` and `#DIV/0!` are values."""
    return bool(_COMMENT.match(row.cells[0])) and not _SPREADSHEET_ERROR.fullmatch(row.cells[0])


def _numbers(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if is_number(cell)]


def _form(row: Row) -> object:
    return row.prefix, row.names, *_numbers(row)


def _find_start(rows: list[Row], first_usual: int) -> int:
    """Return the index of the first row of data. Damaged rows just above the first usual one are data too."""
    start, usual = first_usual, rows[first_usual]
    width, columns = len(usual.cells), _numbers(usual)
    for i in reversed(range(first_usual)):
        row, above = rows[i], rows[i - 1]
        if is_comment(row):
            continue
        is_under_header = i > 0 and len(above.cells) == width and all(above.cells) and not _numbers(above)
        is_damaged = _is_data(row, columns) or (is_under_header and len(row.cells) == width and _numbers(row))
        if not is_damaged or (row.prefix, row.names) != (usual.prefix, usual.names):
            break
        start = i
    is_headed = usual.names or any(len(row.cells) == len(rows[start].cells) and all(row.cells) for row in rows[:start])
    return start + (not is_headed and _is_header_of_numbers(rows[start], rows[start + 1 :]))


def _is_header_of_numbers(row: Row, below: list[Row]) -> bool:
    """Headings may be wavelengths, or the 0, 1, 2 that pandas makes up."""
    for column, cell in enumerate(row.cells):
        if cell.lower() in _LABEL_HEADINGS and len(cell) > 1:
            return not any(other[column] == cell and other.cells != row.cells for other in below)
    filled = list(filter(None, row.cells))
    return bool(below) and len(filled) > 2 and filled == [str(column) for column in range(len(filled))]


def _is_data(row: Row, numeric: list[int]) -> bool:
    cells = [row[column] for column in numeric]
    numbers = sum(map(is_number, cells))
    gaps = sum(cell in _NO_VALUE for cell in cells) if len(row.cells) > numeric[-1] else 0
    return 2 * numbers > len(cells) or (numbers > 0 and numbers + gaps == len(cells))


def _find_header(above: list[Row], width: int) -> list[str]:
    """Pick the header among the rows above the data. A title has too few cells, and units fewer different ones."""
    # numpy writes its header as a comment.
    rows = [row.cells[1:] if row[0] == "#" and len(row.cells) > width else row.cells for row in above if not row.names]
    rows = [[cells[0].lstrip("# "), *cells[1 : None if any(cells[width:]) else width]] for cells in rows]
    rows = [cells for cells in rows if sum(map(bool, cells)) >= min(2, width)]

    def names_label(cells: list[str]) -> bool:
        return any(word(cell) in _LABEL_HEADINGS for cell in cells)

    def merit(cells: list[str]) -> tuple[bool, bool, int]:
        return len(cells) == width, names_label(cells), len({cell for cell in cells if cell and not is_number(cell)})

    header = max(reversed(rows), key=merit, default=[])
    return header if len(header) == width or names_label(header) else []


def _heads(header: list[str], just_above: list[Row], usual: Row) -> bool:
    """Whether the header stands just above the data, and is written like it and not like a sentence."""
    rows = (row for row in just_above if header and header[-1] in row.cells)
    return any(row.is_spaced <= usual.is_spaced for row in rows) and not re.search("[:=]", "".join(header))


def _with_row_numbers(name: str, header: list[str], body: list[Row], width: int) -> list[str]:
    """R numbers the rows in a column that has no heading. Any other header that is too short is refused."""
    if not header or not any(body[0].cells[len(header) :]):
        return header
    if len(header) == width - 1 and [row[0] for row in body[:3]] == ["1", "2", "3"][: len(body)]:
        return ["", *header]
    raise InputError(
        f"Line {body[0].line} of {name} has more cells than its header; put quotes round any that holds the separator."
    )

"""Where a table's numbers stand: its separator, its header and its first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pelm.inputs.tables.numbers import is_number
from pelm.inputs.tables.sheet import LABEL_WORDS, LIKELY_LABEL_WORDS, MISSING, SEPARATORS, Row, split_rows, word

_LABEL_HEADINGS = {*LABEL_WORDS[0], *LABEL_WORDS[1], *LIKELY_LABEL_WORDS, "y"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#NV")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    separator: str
    header: list[str]
    """Empty if there is none."""
    body: list[Row]
    """The first rows of data."""
    numeric: list[int]
    """The columns that hold numbers."""
    width: int

    def title(self, column: int) -> str:
        """What a message calls a column."""
        return repr(self.header[column]) if self.heading(column) else str(column + 1)

    def heading(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def is_aside(self, row: Row) -> bool:
        """Whether a row among the data is a comment, the header again, a total or a note."""
        filled = list(filter(None, row.cells))
        if not any(is_number(row[column]) for column in self.numeric):
            return len(filled) == 1 or _is_comment(row) or filled == list(filter(None, self.header))
        if _SUMMARY.fullmatch(row[self.numeric[0]]):
            return True
        # A class may be called "average" too, but then its row is as full as any other.
        is_marked = _is_comment(row) or bool(_SUMMARY.fullmatch(filled[0]))
        return is_marked and len(filled) != sum(map(bool, self.body[0].cells))


def find_grid(name: str, lines: Sequence[str], first_line: int = 1) -> Grid | None:
    """From a table's first lines. None if they hold no rows of numbers."""
    text = "".join(lines)
    separators = [separator for separator in SEPARATORS if separator in text] or [","]
    splits = {separator: list(split_rows(name, lines, separator, first_line)) for separator in [*separators, " "]}
    # The wrong separator cuts few whole numbers out of a line. Commas come late, since they are decimal marks too.
    separator = max(splits, key=lambda each: sum(is_number(cell) for row in splits[each][-40:] for cell in row.cells))
    rows = splits[separator]
    numbers = [[column for column, cell in enumerate(row.cells) if is_number(cell)] for row in rows]
    # Weighed by their length, rows of data outvote a logger's settings above them.
    votes = Counter[tuple[int, ...]]()
    for row, columns in zip(rows, numbers, strict=True):
        if not _is_comment(row):
            votes[tuple(columns)] += len(columns)
    usual = list(max(reversed(votes), key=lambda columns: votes[tuple(columns)], default=()))
    start = _find_start(rows, numbers, usual) if usual else len(rows)
    if not any(_is_data(row, usual) for row in rows[start:]):
        return None
    body = [row for row in rows[start:] if not _is_comment(row)]
    filled = Counter(column for row in body for column, cell in enumerate(row.cells) if cell and cell not in MISSING)
    counts = Counter(column for columns in numbers[start:] for column in columns)
    numeric = sorted({*usual, *(column for column, count in counts.items() if filled[column] < 2 * count)})
    width = Counter(len(row.cells) for row in body if _is_data(row, usual)).most_common(1)[0][0]
    header = _find_header(rows[:start], width)
    return Grid(separator, header, body, [column for column in numeric if column < width], width)


def _is_comment(row: Row) -> bool:
    """`#1`, `#N/A` and `#DIV/0!` are values."""
    return bool(re.match(r"#+(\s|$|[^\W\d]{2})|//", row[0])) and not _SPREADSHEET_ERROR.fullmatch(row[0])


def _find_start(rows: list[Row], numbers: list[list[int]], usual: list[int]) -> int:
    """The first row of data. `numbers` are each row's columns that hold one, and `usual` those of most rows."""
    start = first_whole = next(i for i, row in enumerate(rows) if numbers[i] == usual and not _is_comment(row))
    width = len(rows[first_whole].cells)
    # A damaged row just above it is data too, and must be reported. Above a header, nothing is.
    for i in reversed(range(first_whole)):
        is_under_header = i > 0 and len(rows[i - 1].cells) == width and all(rows[i - 1].cells) and not numbers[i - 1]
        if _is_data(rows[i], usual) or (
            is_under_header and len(rows[i].cells) == width and numbers[i] and not _is_comment(rows[i])
        ):
            start = i
        elif not _is_comment(rows[i]):
            break
    is_headed = any(len(row.cells) == len(rows[start].cells) and all(row.cells) for row in rows[:start])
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
    gaps = sum(not cell or cell in MISSING for cell in cells) if len(row.cells) > numeric[-1] else 0
    return not _is_comment(row) and (2 * numbers > len(cells) or (numbers > 0 and numbers + gaps == len(cells)))


def _find_header(above: list[Row], width: int) -> list[str]:
    """Titles have too few cells, and a row of units has fewer different ones."""
    # numpy writes its header as a comment.
    rows = [row.cells[1:] if row[0] == "#" and len(row.cells) > width else row.cells for row in above]
    rows = [[cells[0].lstrip("# "), *cells[1 : None if any(cells[width:]) else width]] for cells in rows]
    rows = [cells for cells in rows if sum(map(bool, cells)) >= min(2, width)]

    def names_label(cells: list[str]) -> bool:
        return any(word(cell) in _LABEL_HEADINGS for cell in cells)

    def merit(cells: list[str]) -> tuple[bool, bool, int]:
        return len(cells) == width, names_label(cells), len({cell for cell in cells if cell and not is_number(cell)})

    header = max(reversed(rows), key=merit, default=[])
    return header if len(header) == width or names_label(header) else []

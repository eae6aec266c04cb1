"""Read numbers as they are written around the world. Where two readings differ, nothing is guessed."""

import re
from collections.abc import Iterable

from pelm.errors import Argument, InputError
from pelm.inputs.tables.sheet import Row, unwrap

# Minus signs and thin spaces from typesetting, and Swiss apostrophes.
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "'": " ", "’": " "})
_OTHER_MARK = {".": ",", ",": "."}
_STYLES = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[ {other}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_SIMPLE = re.compile(r"-?\d+(?:\.\d+)?")
_WITH_UNIT = re.compile(r"[-+]?[$€£¥] ?[-+]?[\d.,' ]+|[-+]?[\d.,' ]+(?:[%°$€£¥Ωµ]| [^\W\d])\S{0,5}")
_AMONG_TEXT = re.compile(r"(?:^|[\s(\[>=]|[^\W\d]:)-?\d+\.\d+(?![\d./:-])[^\d]{0,6}$|[>=\])] ?-?\d+$")


def parse(cell: str, mark: str) -> float | None:
    """Return the cell's value if `mark` is the decimal mark, or None if it is then no number."""
    text = unwrap(cell).translate(_PLAIN)
    if not _STYLES[mark].fullmatch(text):
        return None
    return float(text.replace(_OTHER_MARK[mark], "").replace(" ", "").replace(mark, "."))


def is_number(cell: str) -> bool:
    return _SIMPLE.fullmatch(cell) is not None or parse(cell, ".") is not None or parse(cell, ",") is not None


def hides_number(cell: str) -> bool:
    """Whether a cell that is no number holds a reading all the same, with a unit or other text stuck to it."""
    text = cell.translate(_PLAIN)
    return not is_number(cell) and bool(_WITH_UNIT.fullmatch(text) or _AMONG_TEXT.search(text))


def find_decimal_mark(name: str, rows: Iterable[Row], columns: list[int], usual: str | None) -> str | None:
    """Return the mark of the first number that tells it, or None if every number reads the same with either.

    If no number tells, 1.234 is taken as a fraction where a point is `usual`, and is otherwise refused.
    """
    doubt = None
    for row in rows:
        for cell in (row[column] for column in columns if not row[column].isdecimal()):
            with_point, with_comma = parse(cell, "."), parse(cell, ",")
            if (with_point is None) != (with_comma is None):
                return "." if with_comma is None else ","
            if with_point != with_comma:
                doubt = doubt or (row.line, cell)
    if doubt is None:
        return None
    line, cell = doubt
    if usual is not None and usual in cell:
        return usual
    raise InputError(
        f"{cell!r} in line {line} of {name} may be a fraction or thousands; give ",
        Argument("decimal", "."),
        " or ",
        Argument("decimal", ","),
        ".",
    )

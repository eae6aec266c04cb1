"""Take off what boards and serial monitors put round a row of numbers: a stamp, a tag, brackets and names.

14:02:00.013 -> 1,2,3      [12.5] data: 1,2,3      (1, 2, 3)      x:1 y:2 z:3      {"x": 1, "y": 2, "z": 3}
"""

import re
from collections.abc import Iterable, Iterator

from pelm.inputs.tables.numbers import is_number
from pelm.inputs.tables.sheet import Row, split_rows

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TIME = r"(?:[A-Z][a-z]{2} ){0,2}[\d./T -]{0,12}\d:\d\d[\d:.]*Z?"
_IN_BRACKETS = r"\[(?:[^\]]{0,30}\d:\d\d[^\]]{0,30}| *[\w.]+)\] *(?:-?>|:)?"
_BEFORE_ARROW = rf"(?:{_TIME}(?:,\d{{3}})?|[\d.]*) *[-=]?>"
_STAMP = re.compile(rf" *(?:{_IN_BRACKETS}|\({_TIME}\)|{_BEFORE_ARROW}) *(?=[^\s,;|])")
# A bare time is a stamp unless the rest of a date follows it. Where spaces part the cells, it is simply a column.
_BARE_STAMP = re.compile(
    rf"{_TIME}(?: -| \|(?=[^|]*$))? +(?![\s,;|+]|[AaPp][Mm]\b|[A-Z]{{3,4}}[,;\t|]|20\d\d[,;\t|]|-\d\d:?00\b)"
)
_TAG = re.compile(r'[^,;\t|:="]{1,60}: +(?=[-+.\d(\[][^:=]*$)')
_BRACKETED = re.compile(r"""[(\[{<]+ *(?:[-+.\d"']|.*[)\]}>][,;]?\s*$)""")
_CLOSING = re.compile(r"(?<=[)\]}>])[,;](?=\s*$)")
_WITHOUT_BRACKETS = str.maketrans("'", '"', "()[]{}<>")
_PAIR = re.compile(r"([^\W\d][^:=]*?) *[:=] *([^:=]*)")
_CLOCK = re.compile(r"\s\d\d?:\d\d")
_SPACES_IN_PAIR = re.compile(r"(?<=\w) *([:=]) +(?=[-+.\w])")
_MAY_BE_WRAPPED = re.compile(r"[:=>(\[{<]")


def split_log(name: str, lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Like `split_rows`, but for lines that a logger may have wrapped."""
    prefix, line, is_wrapped = "", "", False

    def bare_lines() -> Iterator[str]:
        nonlocal prefix, line, is_wrapped
        for line in lines:
            is_wrapped = _MAY_BE_WRAPPED.search(line) is not None
            prefix, bare = _unwrapped(line, separator) if is_wrapped else ("", line)
            yield bare

    for row in split_rows(name, bare_lines(), separator, first_line):
        row.prefix, row.is_spaced, row.is_ended = prefix, ", " in line, line.endswith("\n")
        yield _unpaired(row) if is_wrapped else row


def _unwrapped(line: str, separator: str) -> tuple[str, str]:
    """Return the letters of a line's tag, and the line without its colours, stamp, tag and brackets."""
    line = _COLOUR.sub("", line) or "\n"
    if stamp := _STAMP.match(line) or (_BARE_STAMP.match(line) if separator != " " or line[:1].isalpha() else None):
        line = line[stamp.end() :]
    tag = _TAG.match(line)
    line = line[tag.end() :] if tag else line
    if _BRACKETED.match(line):
        line = _CLOSING.sub("", line).translate(_WITHOUT_BRACKETS)
    if separator == " ":
        line = _SPACES_IN_PAIR.sub(r"\1", line)
    return "".join(filter(str.isalpha, tag[0])) if tag else "", line


def _unpaired(row: Row) -> Row:
    """Split cells of the form `name:value`, unless just one is and it stands among plain numbers, as a label might."""
    pairs = [None if _CLOCK.search(cell) else _PAIR.fullmatch(cell) for cell in row.cells]
    named = sum(is_number(pair[2]) for pair in pairs if pair)
    if named > 1 or (named and not any(map(is_number, row.cells))):
        row.names = tuple(pair[1] if pair else "" for pair in pairs)
        row.cells = [pair[2].strip('"') if pair else cell for pair, cell in zip(pairs, row.cells, strict=True)]
    return row

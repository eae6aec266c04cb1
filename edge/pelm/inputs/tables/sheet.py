"""A CSV's bytes → rows of cells, and what lists and tables both need to know about cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from charset_normalizer import from_bytes

from pelm.errors import Argument, InputError
from pelm.inputs.files import Place, read_list
from pelm.inputs.parts import some

SEPARATORS = "\t;|,"
PROBED_ROWS = 300
LABEL_WORDS = ("label", "labels"), ("class", "classname")
LIKELY_LABEL_WORDS = ("category", "target", "tag", "klasse", "classe", "choice", "choices")
PART_WORDS = ("split", "set", "subset", "part", "partition", "usage", "dataset", "datasets", "phase", "")
MISSING = {"NA", "N/A", "n/a", "nan", "NaN", "<NA>", "null", "NULL", "?", "#N/A", "#NV", "#REF!", "#VALUE!", "#NAME?"}
"""What spreadsheets, R and pandas write in a cell that has no value."""
_WESTERN = "cp1252"
# With more to choose from, charset-normalizer takes `piña` for Central European.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", _WESTERN]


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet:
    def __init__(self, name: str, data: bytes, encoding: str | None) -> None:
        self.name = name
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{name} is a workbook or an archive; save the sheet as CSV, or end a zip's name in .zip.")
        text, found = decode(name, data.removesuffix(b"\x1a"), encoding)
        if "\0" in text:
            raise InputError(f"{name} holds NUL bytes, so it is damaged or not text; save it again as CSV.")
        self._guessed = encoding is None and found == _WESTERN
        self._utf8 = text.encode(errors="replace")
        self.separators = [separator for separator in SEPARATORS if separator in text]

    @classmethod
    def read(cls, file: Place, encoding: str | None) -> "Sheet":
        return cls(str(file), read_list(file), encoding)

    def lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._utf8), "utf-8")

    def rows(self, separator: str) -> Iterator[Row]:
        return split_rows(self.name, self.lines(), separator)

    def encoding_warnings(self, labels: Iterable[str]) -> list[str]:
        """Nothing in a file tells one code page from another, so show what came out."""
        doubtful = [repr(label) for label in dict.fromkeys(labels) if self._guessed and not label.isascii()]
        if not doubtful:
            return []
        return [
            f"{self.name} is not Unicode, and read as Western text its labels include {some(doubtful)}; if that is "
            "wrong, undo and give --encoding, such as cp1250, cp1251, gbk or shift_jis."
        ]


def decode(name: object, data: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text, and its encoding."""
    readings = from_bytes(data, cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=100)
    if not readings:
        raise InputError(
            f"{name} is not text in {encoding or 'Unicode or Windows-1252'}; save it as CSV in UTF-8, or give ",
            Argument("encoding"),
            ", such as cp1250, cp1251, gbk or shift_jis.",
        )
    # `best()` ranks for prose, and takes one in twenty short UTF-8 tables for Windows-1252 or UTF-16.
    reading = max(readings, key=lambda match: _share_of_punctuation(str(match)))
    return str(reading).removeprefix("\ufeff"), reading.encoding


def _share_of_punctuation(text: str) -> float:
    return sum(map(text.count, SEPARATORS + " .\r\n")) / (len(text) + 1)


def split_rows(name: str, lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not empty. With a space as the separator, a run of white space is one."""
    lines = (line.strip().replace("\t", " ") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip().strip("\ufeff") for cell in cells]
            if any(cells):
                yield Row(first_line - 1 + reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"Line {first_line - 1 + reader.line_num} of {name} is not CSV ({error}); mend it.") from error


def word(heading: str) -> str:
    return re.sub(r"[^a-z]", "", heading.lower())


def unwrap(cell: str) -> str:
    """Excel keeps leading zeros by writing ="007"."""
    return match[1] if (match := re.fullmatch(r'="([^"]*)"', cell)) else cell


def counts_rows(cells: Sequence[str]) -> bool:
    return cells[0] in ("0", "1") and list(cells) == [str(int(cells[0]) + i) for i in range(len(cells))]


def find_column(name: str, wanted: str | int, header: Sequence[str], width: int) -> int:
    """The index of the column that a user names, by its heading or by its number from 1."""
    for spelled in (str, str.casefold):
        if matches := [column for column, heading in enumerate(header) if spelled(heading) == spelled(str(wanted))]:
            return matches[0]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= width:
        return int(wanted) - 1
    headings = f"one of {some([repr(heading) for heading in header if heading])}, or " if header else ""
    raise InputError(f"{name} has no column {wanted!r}; give {headings}a number from 1 to {width}.")

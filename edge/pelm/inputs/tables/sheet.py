"""Open a CSV or a workbook as lines of text, and split those into rows. Lists and tables both start here."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from charset_normalizer import from_bytes

from pelm import limits
from pelm.errors import Argument, InputError, require
from pelm.inputs.archives import check_inflation
from pelm.inputs.files import Place, read_list
from pelm.inputs.parts import some

SEPARATORS = "\t;|,"
PROBED_ROWS = 300
LABEL_WORDS = ("label", "labels"), ("class", "classname")
LIKELY_LABEL_WORDS = ("category", "target", "tag", "klasse", "classe", "choice", "choices", "y")
PART_WORDS = ("split", "set", "subset", "part", "partition", "usage", "dataset", "datasets", "phase", "")
NO_LABEL = {"nan", "NaN", "<NA>", "#N/A", "#NV", "#REF!", "#VALUE!", "#NAME?", "NULL", "?"}
"""What spreadsheets, databases and pandas write in a cell that has no value."""
MAYBE_NO_LABEL = {"NA", "N/A", "n/a", "null"}
"""These may also be classes, such as North America. They count as one when they stand in more than one row."""
_CODE_PAGES = ["cp1252", "cp1251"]
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", *_CODE_PAGES]
_PROBED_CHARACTERS = 200_000
_WORKBOOK = b"PK\x03\x04"
_OTHER_FILES = {
    (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04"): (
        "sound, which pelm does not read; put the features of each recording in one row of a CSV, with its label"
    ),
    (b"\xd0\xcf\x11\xe0",): "a workbook in Excel's old format; save it as .xlsx or CSV",
}


@dataclass(slots=True)
class Row:
    line: int
    cells: list[str]
    prefix: str = ""
    """The letters of whatever a logger wrote before the cells, such as `data` for `[12.5] data: 1,2,3`."""
    names: tuple[str, ...] = ()
    """The name of each cell, if they were written as `name:value`."""
    is_spaced: bool = False
    """Whether a space follows some comma in its line."""
    is_ended: bool = True
    """False for a last line that has no line end, and so may have been cut short."""

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet:
    """The text of one table or list. It is decoded as it is read, so a fault near its top is found at once."""

    def __init__(self, name: str, data: bytes, encoding: str | None, title: str = "") -> None:
        """`title` is the name of a workbook's sheet."""
        self.name, self.title, self.size = name, title, len(data)
        for starts, what in _OTHER_FILES.items():
            if data.startswith(starts):
                raise InputError(f"{name} is {what}.")
        self._data, self._is_guessed = data.removesuffix(b"\x1a"), encoding is None
        self._encoding = encoding or self._find_encoding()

    @classmethod
    def read(cls, file: Place, encoding: str | None) -> "Sheet":
        """Read a text file, or the first sheet of a workbook."""
        return cls.read_all(file, encoding)[0]

    @classmethod
    def read_all(cls, file: Place, encoding: str | None) -> list["Sheet"]:
        """Read a text file, or every visible sheet of a workbook that has something on it."""
        data = read_list(file)
        return _sheets_of(file, data) if data.startswith(_WORKBOOK) else [cls(str(file), data, encoding)]

    @classmethod
    def of_rows(cls, name: str, rows: Iterable[Iterable[Any]], title: str = "") -> "Sheet":
        text = io.StringIO()
        writer = csv.writer(text, "excel-tab")
        for row in rows:
            writer.writerow(row)
            if text.tell() > limits.MAX_CSV_BYTES:
                raise InputError(f"{name} is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB for a table; split it.")
        return cls(name, text.getvalue().encode(errors="replace"), "utf-8", title)

    def lines(self) -> Iterator[str]:
        try:
            for number, line in enumerate(io.TextIOWrapper(io.BytesIO(self._data), self._encoding), 1):
                # A power cut may leave zeros after the last byte that was written.
                if "\0" in (line := line.rstrip("\0")):
                    raise InputError(
                        f"Line {number} of {self.name} holds NUL bytes, so the file is damaged or not text; mend it."
                    )
                yield line.lstrip("\ufeff")
        except UnicodeError as error:
            raise self._not_text() from error

    def first_lines(self) -> list[str]:
        """Return the lines from which the layout is worked out: fewer if they are long, but enough to pass a title."""
        first, size = [], 0
        for line in self.lines():
            first.append(line)
            size += len(line)
            if len(first) == 2 * PROBED_ROWS or (size > _PROBED_CHARACTERS and len(first) > 8):
                break
        return first

    def encoding_warnings(self, labels: Iterable[str]) -> list[str]:
        """Nothing in a file proves one code page over another, so show the labels that came out."""
        if not self._is_guessed or self._encoding not in _CODE_PAGES:
            return []
        doubtful = [repr(label) for label in dict.fromkeys(labels) if not label.isascii()]
        warning = f"{self.name} is read as {self._encoding}, which gives the labels {some(doubtful)}; see --encoding."
        return [warning] if doubtful else []

    def _find_encoding(self) -> str:
        # A table is no prose, so no reading is too messy. Many small pieces are likelier to hold its few words.
        best = from_bytes(self._data, steps=50, chunk_size=16, threshold=100, cp_isolation=_ENCODINGS).best()
        if best is None:
            raise self._not_text()
        return best.encoding

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.name} is not text in an encoding that pelm can tell; save it as CSV in UTF-8, or give ",
            Argument("encoding"),
            ", such as cp1250, cp1251, gbk or shift_jis.",
        )


def _sheets_of(file: Place, data: bytes) -> list[Sheet]:
    openpyxl = require("openpyxl", None, "Reading a workbook")
    try:
        for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
            check_inflation(member)
        with warnings.catch_warnings():
            # It warns of styles and extensions that it drops.
            warnings.simplefilter("ignore")
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            pages = [page for page in book.worksheets if page.sheet_state == "visible"]
            sheets = []
            for page in pages:
                # Some programs state a wrong size for the sheet, which would cut it off.
                page.reset_dimensions()
                name = str(file) if len(pages) == 1 else f"{file}[{page.title}]"
                sheets.append(Sheet.of_rows(name, page.values, page.title))
    except Exception as error:
        # It reports damage with every kind of exception.
        raise InputError(
            f"{file} cannot be read as a workbook ({error}); save it as .xlsx or CSV, or end a zip's name in .zip."
        ) from error
    return [sheet for sheet in sheets if any(map(str.strip, sheet.lines()))] or [Sheet(str(file), b"", "utf-8")]


def separators_in(lines: Iterable[str]) -> list[str]:
    return list(filter("".join(lines).__contains__, SEPARATORS))


def split_rows(name: str, lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield the rows that are not empty. With a space as the separator, a run of white space counts as one."""
    lines = (line.strip().replace("\t", " ") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                yield Row(first_line - 1 + reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"Line {first_line - 1 + reader.line_num} of {name} is not CSV ({error}); mend it.") from error


def word(heading: str) -> str:
    """Reduce a heading to its small letters, for comparing it with the words that pelm knows."""
    return re.sub(r"[^a-z]", "", heading.lower())


def unwrap(cell: str) -> str:
    """Excel keeps leading zeros by writing ="007"."""
    return match[1] if (match := re.fullmatch(r'="([^"]*)"', cell)) else cell


def counts_rows(cells: Sequence[str]) -> bool:
    return cells[0] in ("0", "1") and list(cells) == [str(int(cells[0]) + i) for i in range(len(cells))]


def find_column(name: str, wanted: str | int, header: Sequence[str], width: int) -> int:
    """Return the index of the column that a user names, by its heading or by its number from 1."""
    for spelled in (str, str.casefold):
        if matches := [column for column, heading in enumerate(header) if spelled(heading) == spelled(str(wanted))]:
            return matches[0]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= width:
        return int(wanted) - 1
    headings = f"one of {some([repr(heading) for heading in header if heading])}, or " if header else ""
    raise InputError(f"{name} has no column {wanted!r}; give {headings}a number from 1 to {width}.")

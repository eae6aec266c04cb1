"""A CSV of paths and labels, as spreadsheets and people write it.

Nothing is assumed from the first line. Each separator is tried, and the path column is the one whose
cells name files. What cannot be told apart is refused.
"""

import codecs
import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pelm import limits
from pelm.errors import InputError
from pelm.inputs.folders import PICTURE_ENDINGS
from pelm.inputs.labels import clean_label

_SEPARATORS = ",;\t|"
_PROBED_ROWS = 300
_LABEL_WORDS = (
    ("label", "labels"),
    ("class", "classname"),
    ("category", "y", "target", "tag", "klasse", "classe"),
)
_PATH_WORDS = {"path", "file", "filename", "filepath", "image", "img", "picture", "photo"}
_Row = tuple[int, list[str]]


class Listing:
    """Iterating gives (path, label). A missing file is left for the reader to report."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = _decode(path)
        self._separator, self._path_column = self._find_paths()
        self._first_line, self._label_column = self._find_labels()

    def __iter__(self) -> Iterator[tuple[Path, str]]:
        for line, cells in self._rows(self._separator):
            name, label = _cell(cells, self._path_column), _cell(cells, self._label_column)
            if line < self._first_line or not self._names_picture(name):
                if line >= self._first_line and label and not self._is_aside(cells):
                    raise InputError(f"Line {line} of {self._path} names no picture ({name!r}); mend or remove it.")
                continue
            try:
                yield self._resolve(name), clean_label(_unwrap(label))
            except InputError as error:
                raise InputError(f"Line {line} of {self._path} cannot be used. {error}") from error

    def _is_aside(self, cells: list[str]) -> bool:
        """Whether a row among the data is a comment, a total or the header again."""
        first = next(cell for cell in cells if cell)
        return cells == self._header or bool(re.match(r"#|(grand |sub)?total\b", first, re.IGNORECASE))

    def _rows(self, separator: str) -> Iterator[_Row]:
        reader = csv.reader(io.StringIO(self._text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                cells = [cell.strip().strip("\ufeff") for cell in cells]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"Line {reader.line_num} of {self._path} is not CSV ({error}); mend it.") from error

    def _resolve(self, cell: str) -> Path:
        """Relative to the CSV. Backslashes and either form of accents are tried if the plain name is absent."""
        slashed = cell.replace("\\", "/")
        forms = (cell, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
        paths = [self._path.parent / form for form in dict.fromkeys(forms)]
        return next((path for path in paths if os.path.isfile(path)), self._path.parent / slashed)

    def _exists(self, cell: str) -> bool:
        return bool(cell) and os.path.isfile(self._resolve(cell))

    def _names_picture(self, cell: str) -> bool:
        if cell.startswith("#"):
            return self._exists(cell)
        return os.path.splitext(cell)[1].lower() in PICTURE_ENDINGS or self._exists(cell)

    def _find_paths(self) -> tuple[str, int]:
        found: Counter[tuple[str, int]] = Counter()
        example = ""
        for separator in [s for s in _SEPARATORS if s in self._text] + [" "]:
            if separator == " " and found:
                break
            for _, cells in islice(self._rows(separator), _PROBED_ROWS):
                for column, cell in enumerate(cells[:256] if len(cells) > 1 else ()):
                    if self._exists(cell):
                        found[separator, column] += 1
                    elif self._names_picture(cell) and len(cell) < len(example or cell + " "):
                        example = cell
        if not found:
            cause = f"{example!r} is not there" if example else "no row has both"
            raise InputError(
                f"{self._path} must list picture paths, relative to its own folder, with their labels, but {cause}."
            )
        (separator, column), count = found.most_common(1)[0]
        rivals = [c for (s, c), n in found.items() if s == separator and n == count]
        if len(rivals) > 1:
            rows = [cells for _, cells in islice(self._rows(separator), _PROBED_ROWS)]
            named = {c for c in rivals for cells in rows if _word(_cell(cells, c)) in _PATH_WORDS}
            if len(named) == 1:
                return separator, named.pop()
            if any(len({_cell(cells, c) for c in rivals}) > 1 for cells in rows if self._exists(_cell(cells, column))):
                raise InputError(f"Several columns of {self._path} name files; head the right one `path`.")
        return separator, column

    def _find_labels(self) -> tuple[int, int]:
        """The first line of data, and the label column."""
        above: list[list[str]] = []
        data: list[_Row] = []
        for line, cells in self._rows(self._separator):
            # A title may end in a file's name, but has nothing beside it.
            name = _cell(cells, self._path_column)
            if self._names_picture(name) and (self._exists(name) or sum(map(bool, cells)) > 1):
                data.append((line, cells))
            elif not data:
                above.append(cells)
            if len(data) == _PROBED_ROWS:
                break
        widest = max(len(cells) for _, cells in data)
        columns = [c for c in range(widest) if c != self._path_column and any(_cell(r, c) for _, r in data)]
        self._header = above[-1] if above else []
        for words in _LABEL_WORDS:
            for header in reversed(above):
                named = [c for c in range(len(header)) if _word(header[c]) in words and c != self._path_column]
                if named and _cell(header, self._path_column):
                    self._header = header
                    self._check_unambiguous(named, data, len(header))
                    return data[0][0], named[0]
        if len(columns) > 1 and len(data) > 2:
            # A column that numbers the rows is no label.
            columns = [c for c in columns if not _counts_rows([_cell(cells, c) for _, cells in data])]
        # A column that repeats the name of each picture's folder is.
        folders = [self._resolve(_cell(cells, self._path_column)).parent.name for _, cells in data]
        columns = [c for c in columns if [_cell(cells, c) for _, cells in data] == folders] or columns
        if not columns:
            raise InputError(f"{self._path} lists pictures but no labels; add a `label` column.")
        self._check_unambiguous(columns, data, widest)
        return data[0][0], columns[0]

    def _check_unambiguous(self, columns: list[int], data: list[_Row], width: int) -> None:
        for line, cells in data:
            if any(cells[width:]) and columns[0] == width - 1:
                raise InputError(
                    f"Line {line} of {self._path} has more cells than its header; put quotes round a label "
                    f"that holds {self._separator!r}."
                )
            if len({_cell(cells, column) for column in columns}) > 1:
                raise InputError(
                    f"Columns {' and '.join(str(c + 1) for c in columns)} of {self._path} could each be the label "
                    f"(see line {line}); add a header that calls just one of them `label`."
                )


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _word(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def _unwrap(cell: str) -> str:
    """Excel keeps leading zeros by writing ="007"."""
    return match[1] if (match := re.fullmatch(r'="([^"]*)"', cell)) else cell


def _counts_rows(cells: list[str]) -> bool:
    return cells[0] in ("0", "1") and cells == [str(int(cells[0]) + i) for i in range(len(cells))]


def _decode(path: Path) -> str:
    try:
        if path.stat().st_size > limits.MAX_CSV_BYTES:
            raise InputError(f"{path} is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB for a list; split it.")
        data = path.read_bytes().removesuffix(b"\x1a")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive; save the sheet as CSV, or unpack the archive.")
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data[:1024].count(0) > len(data[:1024]) // 8:
        encodings = ["utf-16-le" if data[1:1024:2].count(0) > data[0:1024:2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            raise InputError(f"{path} holds NUL bytes, so it is damaged or not text; save it again as CSV.")
        if encoding != "cp1252" or _reads_as_western(text):
            return text
    raise InputError(f"{path} is not text in an encoding that pelm can be sure of; save it as CSV in UTF-8.")


def _reads_as_western(text: str) -> bool:
    """Cyrillic or East Asian bytes read as Windows-1252 give runs of accents; Mac ones give symbols in words."""
    return not re.search(r"[^\x00-\x7f]{4}|[ƒ‡ˆ‰†‹›˜¤¦¨¬¯¸]|[A-Za-z][³¹¥£±¶¿¼½¾„][a-z]|[a-z][ŠŒŽŸÃ]", text)

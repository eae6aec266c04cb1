"""A CSV of paths and labels, as spreadsheets, labelling tools and people write it.

Nothing is assumed from the first line. Each separator is tried, and the path column is the one whose
cells name files. What cannot be told apart is refused.
"""

import ast
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets.entries import UNLABELLED, Annotation, Dataset, outline
from pelm.inputs.datasets.finder import FOLDERS_OF_PICTURES, Finder
from pelm.inputs.datasets.label_columns import ROBOFLOW_CLASSES, LabelColumns, find_label_columns
from pelm.inputs.files import (
    PICTURE_ENDINGS,
    VIDEO_ENDINGS,
    Place,
    children,
    ending,
    first_bytes,
    footage_in,
    footage_under,
    is_file,
    subfolders,
)
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import part_called, some
from pelm.inputs.tables.sheet import (
    MAYBE_NO_LABEL,
    NO_LABEL,
    PROBED_ROWS,
    Row,
    Sheet,
    separators_in,
    split_rows,
    unwrap,
    word,
)

_PATH_WORDS = {"path", "file", "filename", "filepath", "image", "img", "picture", "photo"}
_ENDINGS = PICTURE_ENDINGS | VIDEO_ENDINGS
_AFTER_ENDING = "after the ending"
"""No separator, but Caffe's way: a path that may hold spaces, then a space, then the label."""
_PATH_THEN_LABEL = re.compile(rf"(.+(?:{'|'.join(map(re.escape, sorted(_ENDINGS)))}))\s+(\S+)", re.IGNORECASE)
_FOLDERS_TRIED = 16
_PROBED_COLUMNS = 256
_PROBED_CELLS = 10_000
"""Each cell costs a look at the disk, and a table of measurements may have thousands to a row."""


class NoPicturesError(InputError):
    """No cell of the file leads to a picture."""

    example = ""
    """A cell that is meant to name a picture, if there is one."""


class Listing:
    def __init__(self, file: Place, sheet: Sheet, finder: Finder) -> None:
        self._file, self._sheet, self._finder = file, sheet, finder
        self._exists = finder.has
        self._separator, self._path_column = self._find_paths()

    def read(self, source: DataSource) -> Dataset:
        above, data = self._first_rows()
        folders = [self._finder.find(row[self._path_column]).parent.name for row in data]
        columns = find_label_columns(self._file, above, data, self._path_column, folders, source)
        entries = []
        doubtful = defaultdict(list)
        for row in self._rows(self._separator):
            if row.line >= data[0].line and not self._is_aside(row, columns):
                entries += self._entries(row, columns)
                if (cell := row[columns.label[0]]) in MAYBE_NO_LABEL and cell != entries[-1].file.parent.name:
                    doubtful[cell].append(len(entries) - 1)
        for lone, *others in doubtful.values():
            entries[lone] = entries[lone] if others else replace(entries[lone], label=UNLABELLED)
        return Dataset(self._file, entries, self._sheet.encoding_warnings(entry.label for entry in entries))

    def _entries(self, row: Row, columns: LabelColumns) -> list[Annotation]:
        file = self._finder.find(row[self._path_column])
        try:
            labels = columns.ticked(row) if columns.one_hot else _labels_in(row[columns.label[0]], columns.boxed)
            labels = [clean_label(label) for label in labels]
        except InputError as error:
            raise InputError(f"Line {row.line} of {self._file} cannot be used. {error}") from error
        part = "" if columns.part is None else part_called(row[columns.part])
        box = outline([row[side] for side in columns.sides], "sides") if columns.boxed else None
        region = None if columns.region is None else row[columns.region] or None
        return [Annotation(file, label, row.line, part, columns.boxed, box, region) for label in labels or [UNLABELLED]]

    def _is_aside(self, row: Row, columns: LabelColumns) -> bool:
        """Whether a row among the data is a note, a total or the header again."""
        name = row[self._path_column]
        if self._names_picture(name):
            return False
        first = next(cell for cell in row.cells if cell)
        is_aside = row.cells == columns.header or re.match(r"#|(grand |sub)?total\b", first, re.IGNORECASE)
        if is_aside or not row[columns.label[0]]:
            return True
        raise InputError(f"Line {row.line} of {self._file} names no picture ({name!r}); mend or remove it.")

    def _rows(self, separator: str) -> Iterator[Row]:
        if separator != _AFTER_ENDING:
            return split_rows(self._sheet.name, self._sheet.lines(), separator)
        lines = ((number, line.strip()) for number, line in enumerate(self._sheet.lines(), 1) if line.strip())
        return (Row(number, _path_and_label(line)) for number, line in lines)

    def _names_picture(self, cell: str) -> bool:
        if cell.startswith("#"):
            return self._exists(cell)
        return os.path.splitext(cell)[1].lower() in _ENDINGS or self._exists(cell)

    def _find_paths(self) -> tuple[str, int]:
        found: Counter[tuple[str, int]] = Counter()
        example = ""
        for separator in [*reversed(separators_in(self._sheet.first_lines())), " ", _AFTER_ENDING]:
            if separator == " " and found:
                break
            rows = (row for row in islice(self._rows(separator), PROBED_ROWS) if len(row.cells) > 1)
            cells = (each for row in rows for each in enumerate(row.cells[:_PROBED_COLUMNS]))
            for column, cell in islice(cells, _PROBED_CELLS):
                if self._exists(cell):
                    found[separator, column] += 1
                elif self._names_picture(cell) and len(cell) < len(example or cell + " ") and separator != " ":
                    example = cell
        if not found:
            cause = f"{example!r} is not there" if example else "no row has both"
            error = NoPicturesError(
                f"{self._file} must list picture paths, relative to its own folder, with their labels, but {cause}; "
                "if they lie elsewhere, name their folder with ",
                Argument("pictures"),
                ".",
            )
            error.example = example
            raise error
        (separator, column), count = found.most_common(1)[0]
        rivals = [c for (s, c), n in found.items() if s == separator and n == count]
        return separator, column if len(rivals) == 1 else self._settle(separator, rivals)

    def _settle(self, separator: str, rivals: list[int]) -> int:
        rows = list(islice(self._rows(separator), PROBED_ROWS))
        named = {column for column in rivals for row in rows if word(row[column]) in _PATH_WORDS}
        if len(named) == 1:
            return named.pop()
        if any(len({self._finder.find(row[c]) for c in rivals}) > 1 for row in rows if self._exists(row[rivals[0]])):
            raise InputError(f"Several columns of {self._file} name files; head the right one `path`.")
        return rivals[0]

    def _first_rows(self) -> tuple[list[Row], list[Row]]:
        """Return the rows above the data, and the first rows of data."""
        above: list[Row] = []
        data: list[Row] = []
        for row in self._rows(self._separator):
            # A title may end in a file's name, but has nothing beside it.
            name = row[self._path_column]
            if self._names_picture(name) and (self._exists(name) or sum(map(bool, row.cells)) > 1):
                data.append(row)
            elif not data:
                above.append(row)
            if len(data) == PROBED_ROWS:
                break
        return above, data


def _path_and_label(line: str) -> list[str]:
    return list(match.groups()) if (match := _PATH_THEN_LABEL.fullmatch(line)) else [line]


def _labels_in(cell: str, may_be_empty: bool) -> list[str]:
    """Return the labels in a cell. Labelling tools write `["mug"]` or `{"choices": ["mug", "cup"]}`."""
    if cell in NO_LABEL or (may_be_empty and not cell):
        return []
    if match := re.fullmatch(r"""(?:\{"choices": ?)?(\[ ?(?:["'].*["'])? ?\])\}?""", cell[:10_000]):
        try:
            return [str(label) for label in ast.literal_eval(match[1])]
        except (ValueError, SyntaxError):
            return [cell]
    return [unwrap(cell)]


def read_listing(file: Place, sheet: Sheet, source: DataSource) -> Dataset:
    return Listing(file, sheet, Finder.beside(file, source)).read(source)


def with_likely_folder(error: NoPicturesError, file: Place, sheet: Sheet) -> InputError:
    """Return the error, or a better one if a folder beside the list has pictures by those names."""
    for folder in subfolders(file.parent)[:_FOLDERS_TRIED]:
        with suppress(InputError):
            if footage_in(folder):
                Listing(file, sheet, Finder(folder, folder))
                return InputError(
                    f"The names in {file} do not lead to pictures, but {folder} has some by those names; give ",
                    Argument("pictures", str(folder)),
                    ".",
                )
    return error


def read_roboflow_list(folder: Place, source: DataSource) -> Dataset | None:
    for name in (ROBOFLOW_CLASSES, "_annotations.csv"):
        if is_file(folder / name):
            return read_listing(folder / name, Sheet.read(folder / name, source.encoding), source)
    return None


def read_only_list(folder: Place, source: DataSource) -> Dataset | None:
    """Read a folder that has no class folders by its one list, such as Hugging Face's `metadata.csv`."""
    lists = [file for file in children(folder) if _may_be_list(file)]
    inner = [each for each in subfolders(folder) if any(footage_under(each, (folder,)))] if lists else []
    if not lists or len(inner) > 1:
        return None
    may_be_class = any(each.name.lower() not in FOLDERS_OF_PICTURES for each in inner)
    try:
        if len(lists) > 1 or not (inner or footage_in(folder)):
            raise InputError(f"{folder} has no class folders; give one of its lists: {some(lists)}.")
        sheet = Sheet.read(lists[0], source.encoding)
        dataset = Listing(lists[0], sheet, Finder(folder, folder)).read(source)
    except InputError:
        if may_be_class:
            return None
        raise
    return Dataset(lists[0], dataset.entries, [f"The labels are taken from {lists[0]}.", *dataset.warnings])


def _may_be_list(file: Place) -> bool:
    """Whether a file may be a list. Most text files are notes, so those must name pictures."""
    if ending(file) == ".txt":
        return len(re.findall(rb"(?i)\.(jpe?g|png|bmp)[ ,;\t]", first_bytes(file, 1024))) > 1
    return ending(file) in (".csv", ".tsv") and is_file(file)

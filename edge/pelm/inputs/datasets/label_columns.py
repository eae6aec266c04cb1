"""Work out which columns of a list of pictures hold its labels, its parts, its regions and its boxes."""

import re
from dataclasses import dataclass, replace

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.files import Place
from pelm.inputs.parts import part_called
from pelm.inputs.tables.sheet import LABEL_WORDS, LIKELY_LABEL_WORDS, PART_WORDS, Row, counts_rows, find_column, word

ROBOFLOW_CLASSES = "_classes.csv"
NO_CLASS = re.compile(
    r"[\W_]*(un-?(labell?ed|annotated|sorted|classified|categori[sz]ed)|(no|to)[ _-]?label|not[ _-]?labell?ed)_*",
    re.IGNORECASE,
)
"""What tools and people file a picture under while it has no label."""
_TICKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_BOX_WORDS = {"xmin", "bbox", "boundingbox", "xcenter", "regionshapeattributes"}


@dataclass(frozen=True)
class LabelColumns:
    header: list[str]
    label: list[int]
    """One column, or with `one_hot` a column for each class."""
    part: int | None
    one_hot: bool = False
    boxed: bool = False
    region: int | None = None

    @property
    def sides(self) -> list[int]:
        """The columns of a box's left, top, right and bottom. With no header they follow the path."""
        words = [word(heading) for heading in self.header]
        return [words.index(side) for side in _SIDES if side in words] if self.header else [1, 2, 3, 4]

    def ticked(self, row: Row) -> list[str]:
        """Return the classes that a one-hot row names."""
        if odd := [row[column] for column in self.label if row[column].lower() not in _TICKS]:
            raise InputError(f"Its columns are classes, so each must hold 0 or 1, not {odd[0]!r}.")
        labels = [self.header[column] for column in self.label if _TICKS[row[column].lower()]]
        return [label for label in labels if not NO_CLASS.fullmatch(label)]


def find_label_columns(
    file: Place, above: list[Row], data: list[Row], path_column: int, folders: list[str], source: DataSource
) -> LabelColumns:
    """Find the columns, given the rows `above` the `data` and the name of each picture's folder."""
    name, widest = str(file), max(len(row.cells) for row in data)
    headers = [row for row in reversed(above) if row[path_column]]
    header = next((row for row in headers if len(row.cells) > 1), Row(0, []))
    stated = [find_column(name, each, header.cells, widest) for each in [source.label_column] if each is not None]
    taken = {path_column, *stated, *(find_column(name, each, header.cells, widest) for each in source.ignore)}
    columns = [c for c in range(widest) if c not in taken and any(row[c] for row in data)]
    part = _find_part(header, data, columns) if len(columns) + len(stated) > 1 else None
    region = next((c for c in columns if word(header[c]) == "region" and len(columns) + len(stated) > 1), None)
    columns = [column for column in columns if column not in (part, region)]
    found = LabelColumns(
        header.cells, stated, part, boxed=any(word(h) in _BOX_WORDS for h in header.cells), region=region
    )
    if stated:
        return found
    if _is_one_hot(file, header, data, columns):
        return replace(found, label=columns, one_hot=True)
    for words in (*LABEL_WORDS, LIKELY_LABEL_WORDS):
        for row in headers:
            if named := [c for c, heading in enumerate(row.cells) if word(heading) in words and c not in taken]:
                _check_unambiguous(file, named, data, len(row.cells))
                return replace(found, header=row.cells, label=named[:1])
    if not header.cells and _is_retinanet(data, columns):
        return replace(found, label=columns[-1:], boxed=True)
    if len(columns) > 1 and len(data) > 2:
        # A column that numbers the rows is no label.
        columns = [c for c in columns if not counts_rows([row[c] for row in data])]
    # A column that repeats the name of each picture's folder is the label.
    columns = [c for c in columns if [row[c] for row in data] == folders] or columns
    if not columns:
        raise InputError(f"{file} lists pictures but no labels; add a `label` column.")
    _check_unambiguous(file, columns, data, widest)
    return replace(found, header=above[-1].cells if above else [], label=columns[:1])


def _find_part(header: Row, data: list[Row], columns: list[int]) -> int | None:
    """Find the column that says which rows are for training. Google's AutoML writes UNASSIGNED for undecided ones."""
    for column in columns:
        cells = {row[column] for row in data} - {"", "UNASSIGNED"}
        is_headed = word(header[column]) in PART_WORDS or len(set(map(part_called, cells))) > 1
        is_label = word(header[column]) in (*LABEL_WORDS[0], *LABEL_WORDS[1])
        if is_headed and not is_label and all(map(part_called, cells)):
            return column
    return None


def _is_one_hot(file: Place, header: Row, data: list[Row], columns: list[int]) -> bool:
    if not columns or not all(header[c] and row[c].lower() in _TICKS for c in columns for row in data):
        return False
    if file.name == ROBOFLOW_CLASSES:
        return True
    if len(columns) < 2 or any(word(header[column]) in LABEL_WORDS[0] + LABEL_WORDS[1] for column in columns):
        return False
    # A label of 0 or 1 beside a flag of 0 or 1 looks the same, but for how many are set in a row.
    ticks = [sum(_TICKS[row[column].lower()] for column in columns) for row in data]
    if any(word(header[column]) in LIKELY_LABEL_WORDS for column in columns) and max(ticks) > 1:
        return False
    return 2 * ticks.count(1) > len(data)


def _is_retinanet(data: list[Row], columns: list[int]) -> bool:
    """Whether each row is a path, the four sides of a box, and a label."""
    sides = (row[column] for row in data for column in columns[:4])
    return columns == [1, 2, 3, 4, 5] and all(side.isdecimal() or not side for side in sides)


def _check_unambiguous(file: Place, columns: list[int], data: list[Row], width: int) -> None:
    for row in data:
        if any(row.cells[width:]) and columns[0] == width - 1:
            raise InputError(
                f"Line {row.line} of {file} has more cells than its header; put quotes round a label that holds "
                "the separator."
            )
        if len({row[column] for column in columns}) > 1:
            raise InputError(
                f"Columns {' and '.join(str(c + 1) for c in columns)} of {file} could each be the label "
                f"(see line {row.line}), and are not all 0 or 1; head just one of them `label`, or give ",
                Argument("label_column"),
                ".",
            )

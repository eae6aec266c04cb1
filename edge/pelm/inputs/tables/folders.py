"""Open the tables of a folder, an archive or a workbook, where each may be named after its class or its part."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from pelm.errors import InputError
from pelm.inputs.files import Place, steps_between
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import part_of_folder, some
from pelm.inputs.tables.measurements import NamedSheet
from pelm.inputs.tables.sheet import Sheet

_NUMBER_AT_END = re.compile(r"[-_. ]*\(?\d+\)?$")


def named_sheets(whole: Place, files: Sequence[Place], encoding: str | None) -> list[NamedSheet]:
    """Open the tables of `whole`. Each takes its class from the first name on its path that not all of them share."""
    sheets: list[Sheet] = []
    paths: list[list[str]] = []
    for file in files:
        steps = steps_between(whole, file) or [file.name]
        own = Sheet.read_all(file, encoding)
        sheets += own
        paths += ([*steps[:-1], os.path.splitext(steps[-1])[0], *[each.title][: len(own) - 1]] for each in own)
    level = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    parts = [part_of_folder(path[level]) if level < len(path) else "" for path in paths]
    # One class may be called `train`, but not all.
    if all(parts):
        level += 1
    labels = [clean_label(path[level]) if level < len(path) else None for path in paths]
    _check_not_numbered(
        whole, {label for label, path in zip(labels, paths, strict=True) if label and len(path) == level + 1}
    )
    return [
        NamedSheet(sheet, label, part if all(parts) else "")
        for sheet, label, part in zip(sheets, labels, parts, strict=True)
    ]


def _check_not_numbered(whole: Place, names: set[str]) -> None:
    """`idle_1`, `idle_2` and `fault_1` may be three classes, or three recordings of two."""
    if 1 < len({_NUMBER_AT_END.sub("", name) for name in names}) < len(names):
        raise InputError(
            f"The tables {some(sorted(names))} of {whole} may each be a class, or be numbered recordings of fewer; "
            "put each in a folder that is named after its class."
        )

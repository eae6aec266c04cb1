"""Open the tables of a folder, an archive or a workbook, where each may be named after its class or its part."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from pelm.inputs.files import Place, steps_between
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import part_of_folder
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
    parts, level = (parts, level + 1) if all(parts) else ([""] * len(parts), level)
    labels = [clean_label(path[level]) if level < len(path) else None for path in paths]
    # `idle_1`, `idle_2` and `fault_1` may be three classes, or three recordings of two.
    own_names = {path[level] for path in paths if len(path) == level + 1}
    is_numbered = 1 < len({_NUMBER_AT_END.sub("", name) for name in own_names}) < len(own_names)
    return [NamedSheet(*each, is_numbered) for each in zip(sheets, labels, parts, strict=True)]

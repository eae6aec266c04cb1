"""Spot what a sensor or a power cut leaves in a log: an error code among the readings, or half a last line."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from pelm.arrays import Array
from pelm.inputs.tables.sheet import Row

_LEAST_ROWS = 20
_GAP = 4
"""An error code lies further from every other reading than this many times the range of them all."""
_MOST_CODES = 3
_WITNESSES = 8
"""This many rows that write a column alike show how it is written."""


def error_codes(x: Array, labels: Sequence[object]) -> dict[int, int]:
    """Return the column of each row of x (n, dim) that holds an error code, such as a thermometer's −127.

    A code is one of a few values that lie far beyond all the rest. If a third of a class lies there, it is real.
    """
    found: dict[int, int] = {}
    sizes = Counter(labels)
    for column, readings in enumerate(x.T if len(x) >= _LEAST_ROWS else ()):
        ascending = np.sort(readings).astype(np.float64)
        for sign, values in ((1, ascending), (-1, -ascending[::-1])):
            if (highest := _highest_reading(values)) is not None:
                rows = np.flatnonzero(sign * readings > highest).tolist()
                counts = Counter(labels[row] for row in rows)
                found |= {row: column for row in rows if 3 * counts[labels[row]] < sizes[labels[row]]}
    return found


def _highest_reading(values: Array) -> float | None:
    """Return the last of these sorted values before a wide gap, if there is one in their highest tenth."""
    tenth = len(values) // 10
    low, top = values[tenth], values[-tenth - 1 :]
    if not np.isfinite(values[[0, -1]]).all() or low == top[0]:
        return None
    for index in np.flatnonzero(np.diff(top) > _GAP * (top[:-1] - low)):
        if len(np.unique(top[index + 1 :])) <= _MOST_CODES and len(np.unique(values[tenth:-tenth])) > 2:
            return float(top[index])
    return None


def is_cut(row: Row, earlier: Collection[Row], label_column: int | None, labels: Collection[str]) -> bool:
    """Whether a last line that has no line end stops short of how the `earlier` rows, and their `labels`, go on."""
    if row.is_ended or not earlier:
        return False
    last = len(row.cells) - 1
    cell, others = row.cells[last], [other[last] for other in earlier]
    if all(any(other.cells[last + bool(cell) :]) for other in earlier):
        return True
    if last == label_column:
        return cell not in labels and any(label.startswith(cell) for label in labels)
    lengths = set(map(_fixed_length, others))
    return len(others) >= _WITNESSES and len(lengths) == 1 and _fixed_length(cell) < lengths.pop()


def _fixed_length(cell: str) -> tuple[int, int]:
    """Return how long a number is from its decimal mark on, or else in all. Loggers keep one or the other fixed."""
    mark = re.search(r"[.,]", cell)
    return (len(cell) - mark.start(), 0) if mark else (0, len(cell.lstrip("-")))

"""Turns a marked picture into samples, and reads marks back from them.

The picture is one sample, whose cells all have the target 0. Each mark is a small sample of its own, which raises the
target and the weight of the cells beneath a Gaussian t. So marks add up in any order, and each can be taken away.
"""

import hashlib
import re
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.head.cells import Cells, Payload
from pelm.results import Enrolment, Mark
from pelm.store import Change, Reading, corrections, ingest
from pelm.store.rows import HASH_BYTES, PICTURES, Entry, SampleRow
from pelm.tasks.grid import CENTRE, kept_payload

TARGET_UNIT = 32
"""A payload's target is this many times the real one."""
_MARK_WEIGHT = 5
# Only every other cell of a picture is summed. Neighbours are much alike, so that halves the work and loses little.
_MEAN_PICTURE_WEIGHT = 0.5
# The Gaussian's deviation is this share of the box, and at least so many cells.
_DEVIATION = 0.2
_LEAST_DEVIATION = 0.5
_LEAST_TARGET = 0.05
# A box is kept as whole numbers of this many parts of the picture, and then its width and height in parts of a cell.
_PARTS = 10_000
_CELL_PARTS = 256
_NOTE = struct.Struct("<6H")


def picture_payload(cells: Cells) -> Payload:
    checkerboard = 1 - np.indices(cells.shape).sum(axis=0) % 2
    return Payload(cells, checkerboard, np.zeros(cells.shape))


def mark_entries(marks: Iterable[Mark], cells: Cells, picture_hash: bytes, name: str) -> list[Entry]:
    """Make a sample of each mark. Its hash is its picture's, followed by its box's."""
    entries = []
    for mark in marks:
        box = [round(value * _PARTS) for value in (mark.x, mark.y)]
        box += [min(max(round(value * _PARTS), 1), _PARTS) for value in (mark.w, mark.h)]
        own_hash = hashlib.sha256(struct.pack("<4H", *box)).digest()[:8]
        entries.append(Entry(mark.label, picture_hash + own_hash, _mark_payload(cells, box).to_bytes(), name, b""))
    return entries


def _mark_payload(cells: Cells, box: Sequence[int]) -> Payload:
    rows, columns = cells.shape
    x, y, w, h = (value / _PARTS for value in box)
    (down, vertical), (across, horizontal) = (
        _gaussian(y * rows, h * rows, rows),
        _gaussian(x * columns, w * columns, columns),
    )
    t = np.outer(vertical, horizontal)
    t[t < _LEAST_TARGET] = 0
    weights = np.rint(_MARK_WEIGHT * t)
    targets = np.rint(TARGET_UNIT * (_MEAN_PICTURE_WEIGHT + weights) * t)
    note = _NOTE.pack(*box, round(w * columns * _CELL_PARTS), round(h * rows * _CELL_PARTS))
    return Payload(cells.window(down, across), weights, targets, note)


def _gaussian(centre: float, size: float, count: int) -> tuple[slice, Array]:
    """Return a span of cells along one side, which `Cells.window` can cut, and a Gaussian over it that peaks at 1."""
    exponents = ((np.arange(count) + CENTRE - centre) / max(_DEVIATION * size, _LEAST_DEVIATION)) ** 2 / 2
    t = np.exp(exponents.min() - exponents)
    first, last = np.flatnonzero(t >= _LEAST_TARGET)[[0, -1]].tolist()
    span = slice(first - first % 2, min(last + last % 2 + 1, count))
    return span, t[span]


def energy(mark: Payload) -> float:
    """Return Σ weight·t² over a mark's cells."""
    return float((np.square(mark.targets / TARGET_UNIT) / (_MEAN_PICTURE_WEIGHT + mark.weights)).sum())


def size_in_cells(mark: Payload) -> tuple[float, float]:
    width, height = _NOTE.unpack(mark.note)[4:]
    return max(width, 1) / _CELL_PARTS, max(height, 1) / _CELL_PARTS


def to_mark(label: str, mark: Payload) -> Mark:
    return Mark(label, *(value / _PARTS for value in _NOTE.unpack(mark.note)[:4]))


def _picture(store: Reading, id: str) -> SampleRow:
    """Find a picture by its id, by the id of one of its marks, or by its file's whole hash in hex."""
    if not store.settings.intake.marks:
        raise InputError("Only a store that finds things has marks; make one with `pelm init --task find`.")
    if re.fullmatch(f"[0-9a-f]{{{2 * HASH_BYTES}}}", id):
        file_hash = bytes.fromhex(id)
    elif isinstance(sample := corrections.find(store, id), SampleRow):
        file_hash = sample.hash[:HASH_BYTES]
    else:
        raise InputError(f"{id} is an enrolment; give the id of one of its pictures.")
    if (picture := store.holds(PICTURES, file_hash)) is None:
        raise InputError("The store does not hold that picture; give the picture itself.")
    return picture


def read_marks(store: Reading, id: str) -> list[Mark]:
    """List a picture's marks, from the top down."""
    counted = (sample for sample in store.children(_picture(store, id).hash) if sample.counted_in)
    marks = [to_mark(store.classes[sample.counted_in].label, kept_payload(store, sample)) for sample in counted]
    return sorted(marks, key=lambda mark: (mark.y, mark.x, mark.label))


def set_marks(change: Change, id: str, marks: Iterable[Mark]) -> Enrolment:
    """Make these the marks of a kept picture. Those that it has already are left as they are."""
    picture = _picture(change, id)
    entries = mark_entries(marks, kept_payload(change, picture).cells, picture.hash, change.logged([picture])[0].name)
    # Adding comes first, so that a class whose only mark is moved is never empty.
    result = ingest.enrol(change, entries, kind="thing", group=None, last=True)
    wanted = {(entry.label, entry.hash) for entry in entries}
    if stale := [one for one in change.children(picture.hash) if (change.label_of(one), one.hash) not in wanted]:
        corrections.remove_samples(change, stale)
    return result

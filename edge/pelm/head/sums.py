"""M = HᵀH, P = HᵀT and the class counts n, over stored hidden rows.

They are held in float64. For int8 rows that is exact: an entry grows by at most 127² a sample, so
it stays below 2**53 for 5·10¹¹ samples. Float32 rows are summed in blocks, so that rounding does
not build up as it does in a running float32 sum, which turns M indefinite.
"""

import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pelm.arrays import Array
from pelm.head import blas, packed
from pelm.head.hidden import BLOCK_ROWS, HiddenLayers

# Below this, adding straight into float64 beats a float32 product plus a pass over M.
_FEW_ROWS = 96


@dataclass
class ClassSums:
    """P and n, by class number."""

    width: int
    p: dict[int, Array] = field(default_factory=dict)
    """(width,) float64 for each class."""
    n: dict[int, int] = field(default_factory=dict)

    def add_column(self, number: int, column: Array, count: int) -> None:
        self.p[number] = self.p.get(number, 0.0) + np.asarray(column, np.float64)
        self.n[number] = self.n.get(number, 0) + count
        if self.n[number] == 0:
            del self.p[number], self.n[number]

    def add(self, hidden: Array, classes: Array, sign: int = 1) -> None:
        """Add hidden rows (n, width) of the given (n,) class numbers, or with sign −1 remove them."""
        for number in np.unique(classes):
            rows = hidden[classes == number]
            self.add_column(int(number), sign * rows.sum(axis=0, dtype=np.float64), sign * len(rows))

    def stack(self, numbers: Sequence[int]) -> tuple[Array, Array]:
        """Return Pᵀ (classes, width) and n (classes,) in the given order, both float64."""
        columns = np.array([self.p[number] for number in numbers]).reshape(len(numbers), self.width)
        return columns, self.counts(numbers)

    def counts(self, numbers: Sequence[int]) -> Array:
        return np.array([self.n[number] for number in numbers], np.float64)

    def means(self, numbers: Sequence[int]) -> tuple[Array, Array]:
        """Like `stack`, but with each class's mean in place of its sum."""
        means, n = self.stack(numbers)
        means /= n[:, None]
        return means, n


class Sums:
    """M, packed, beside P and n."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.m: Array = np.zeros(packed.size(width))
        self.classes = ClassSums(width)

    def add(self, hidden: Array, classes: Array, sign: int = 1) -> None:
        """Add hidden rows (n, width), or with sign −1 remove them. Float64 rows keep their precision."""
        spans = (slice(start, start + BLOCK_ROWS) for start in range(0, len(hidden), BLOCK_ROWS))
        self._add_blocks(((span, hidden[span]) for span in spans), classes, sign)

    def add_rows(self, layers: HiddenLayers, rows: Array, classes: Array, sign: int = 1) -> None:
        """Add logged rows (n, dim), or with sign −1 remove them."""
        self._add_blocks(layers.blocks(rows), classes, sign)

    def _add_blocks(self, blocks: Iterator[tuple[slice, Array]], classes: Array, sign: int) -> None:
        product = np.empty(0, np.float32)
        rows_in_product = 0
        for span, hidden in blocks:
            if rows_in_product + len(hidden) > BLOCK_ROWS:
                self.m += product
                rows_in_product = 0
            if hidden.dtype != np.float32 or len(hidden) < _FEW_ROWS:
                blas.rank_update(self.m, hidden.astype(np.float64, copy=False), sign)
            else:
                product = product if len(product) else np.zeros(len(self.m), np.float32)
                blas.rank_update(product, hidden, sign, keep=float(rows_in_product > 0))
                rows_in_product += len(hidden)
            self.classes.add(hidden, classes[span], sign)
        if rows_in_product:
            self.m += product

    def absorb(self, other: "Sums", renumber: Mapping[int, int] | None = None) -> None:
        """Add another's sums, with its class numbers translated by `renumber`."""
        self.m += other.m
        for number, column in other.classes.p.items():
            ours = number if renumber is None else renumber[number]
            self.classes.add_column(ours, column, other.classes.n[number])

    def leading(self, width: int, room: Array | None = None) -> "Sums":
        """Copy the sums of only the first `width` columns of each hidden row, with M in `room` if given."""
        sums = Sums(width)
        sums.m = packed.take(self.m, self.width, width, room)
        for number, column in self.classes.p.items():
            sums.classes.add_column(number, column[:width], self.classes.n[number])
        return sums

    def digest(self, labels: Mapping[int, str], exact: bool) -> str:
        """Return the SHA-256 of the labels, n, P and M, laid out as docs/store-format.md specifies."""
        dtype = "<i8" if exact else "<f8"
        ordered = sorted((label.encode(), number) for number, label in labels.items())
        digest = hashlib.sha256(b"pelm digest 1\0" + struct.pack("<QQ", self.width, len(ordered)))
        for label, number in ordered:
            digest.update(struct.pack("<Q", len(label)) + label + struct.pack("<Q", self.classes.n[number]))
            digest.update(self.classes.p[number].astype(dtype).tobytes())
        for column in packed.columns(self.m, self.width):
            digest.update(column.astype(dtype).tobytes())
        return digest.hexdigest()

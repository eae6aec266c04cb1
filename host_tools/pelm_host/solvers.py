"""Two ways to find β that a store does not use. Sizing, the classifiers and the studies share them.

The gradient-descent ELM learns β by the delta rule, Δβ = rate · hᵀ(t − y) with y = hβ. It needs no width × width
matrix, but it passes over the data many times and forgets what it is no longer shown.

The dual form, β = Hᵀ(HHᵀ + I/C)⁻¹T, has a matrix that grows with the samples and not with the width.
"""

from collections.abc import Iterator

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.head import blas, packed
from pelm.head.hidden import HiddenLayers, column_scale, to_rows
from pelm.head.recipe import Recipe

DEFAULT_RATE = 0.05
DEFAULT_BATCH = 32
_HELD_BYTES = 2**30
_SAMPLED_ROWS = 1024
_CHUNK_ROWS = 4096


class GradientElm:
    """`rate` is the share of one sample's error that its own update removes, so it suits any width or scale.

    Hidden rows are centred on their mean, with an output bias to match. Otherwise the one direction that all
    ReLU or sigmoid rows share would cap the rate, and the rest would take hundreds of epochs.
    """

    def __init__(
        self, recipe: Recipe, classes: int, *, rate: float = DEFAULT_RATE, batch: int = DEFAULT_BATCH, seed: int = 0
    ) -> None:
        if not 0 < rate < 2:
            raise InputError(
                Argument("rate"), f" must be above 0 and below 2, where the delta rule converges, not {rate!r}."
            )
        if batch < 1 or classes < 1:
            raise InputError(f"The batch and the number of classes must be 1 or more, not {batch} and {classes}.")
        self.recipe, self.rate, self.batch = recipe, rate, batch
        self.beta = np.zeros((recipe.width, classes), np.float32)
        """(width, classes), for centred real hidden rows."""
        self.bias = np.zeros(classes, np.float32)
        self.centre: Array | None = None
        """(width,) fixed by the first data that varies."""
        self._step = 0.0
        self._seen = np.zeros(classes)
        self._layers = HiddenLayers(recipe)
        self._rng = np.random.default_rng(seed)

    def hidden(self, x: Array) -> Array:
        """(n, dim) vectors → (n, width) float32 real hidden rows, centred once it has been trained."""
        rows = self._layers(to_rows(self.recipe, x))
        rows *= column_scale(self.recipe).astype(np.float32)
        if self.centre is not None:
            rows -= self.centre
        return rows

    def epochs(self, x: Array, y: Array, count: int) -> Iterator[int]:
        """Train on vectors (n, dim) and class numbers (n,) in shuffled batches, pausing after each epoch."""
        if not self._step:
            self.centre = None
            self._calibrate(self.hidden(x[self._rng.permutation(len(x))[:_SAMPLED_ROWS]]))
        # With centred rows, the least-squares bias is each class's share of the samples.
        self._seen += np.bincount(y, minlength=len(self.bias))
        self.bias = (self._seen / self._seen.sum()).astype(np.float32)
        held = self.hidden(x) if 4 * len(x) * self.recipe.width <= _HELD_BYTES else None
        for epoch in range(1, count + 1):
            order = self._rng.permutation(len(x))
            for start in range(0, len(x), _CHUNK_ROWS):
                chosen = order[start : start + _CHUNK_ROWS]
                self._descend(self.hidden(x[chosen]) if held is None else held[chosen], y[chosen])
            yield epoch

    def fit(self, x: Array, y: Array, epochs: int = 20) -> "GradientElm":
        """A second call goes on from the first."""
        for _ in self.epochs(x, y, epochs):
            pass
        return self

    def outputs(self, hidden: Array) -> Array:
        """(n, width) rows from `hidden` → (n, classes) scores."""
        return np.asarray(hidden @ self.beta + self.bias)

    def scores(self, x: Array) -> Array:
        """(n, dim) vectors → (n, classes)."""
        chunks = range(0, max(len(x), 1), _CHUNK_ROWS)
        return np.concatenate([self.outputs(self.hidden(x[start : start + _CHUNK_ROWS])) for start in chunks])

    def predict(self, x: Array) -> Array:
        """(n,) class numbers."""
        return np.asarray(self.scores(x).argmax(axis=1))

    def _calibrate(self, rows: Array) -> None:
        self.centre = rows.mean(axis=0)
        rows = (rows - self.centre).astype(np.float64)
        gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
        length, largest = np.trace(gram) / len(rows), np.linalg.eigvalsh(gram)[-1] / len(rows)
        # A batch's updates add up along the strongest direction, and diverge once that step passes 2.
        self._step = float(min(self.rate / length, 1 / (length + (self.batch - 1) * largest))) if length > 0 else 0.0

    def _descend(self, hidden: Array, y: Array) -> None:
        for start in range(0, len(y), self.batch):
            h = hidden[start : start + self.batch]
            error = -self.outputs(h)
            error[np.arange(len(h)), y[start : start + self.batch]] += 1
            error *= self._step
            self.beta += h.T @ error


def gram(hidden: Array) -> Array:
    """HHᵀ in float64, packed, for H (n, units). Those of several sets of units add up to the whole layer's."""
    kernel = np.zeros(packed.size(len(hidden)))
    blas.rank_update(kernel, np.asarray(hidden.T, np.float64), 1)
    return kernel


def solve_dual(kernel: Array, targets: Array, c: float) -> Array:
    """α = (HHᵀ + I/C)⁻¹T, (n, classes). As in the primal solve, 1/C rises if rounding has swamped it."""
    diagonal, strength = packed.diagonal_index(len(targets)), 1 / c
    mean = float(kernel[diagonal].mean())
    while True:
        factor = kernel.copy()
        factor[diagonal] += strength
        if blas.cholesky(factor, len(targets)):
            return blas.cholesky_solve(factor, targets.T).T
        if not strength < mean:
            raise InputError("The hidden rows overflowed; scale the inputs down.")
        strength = max(10 * strength, 1e-13 * mean)


def difference(beta: Array, reference: Array) -> float:
    """How far one β is from another, as a share of the other's Frobenius norm."""
    return float(np.linalg.norm(beta - reference) / (np.linalg.norm(reference) or 1))

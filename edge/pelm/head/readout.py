"""β: the one matrix that turns a hidden row into a score for each class."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head.hidden import column_scale
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver

# A kept matrix is widened to float64 this many rows at a time, so that answering never holds eight times its size.
WIDENED_ROWS = 512


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + WIDENED_ROWS) for start in range(0, rows, WIDENED_ROWS)]


def squared_lengths(rows: Array) -> Array:
    """(n, k) → (n,), with no copy of the rows."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


@dataclass(frozen=True)
class ScaledRows:
    """A (classes, width) matrix as it is kept: int8 with a scale for each class, or float32."""

    values: Array
    scale: Array

    @staticmethod
    def of(matrix: Array, int8: bool) -> "ScaledRows":
        largest = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
        scale = np.where(largest > 0, largest / 127, 1.0)
        values = np.empty(matrix.shape, np.int8 if int8 else np.float32)
        for block in _blocks(len(matrix)):
            scaled = matrix[block] / scale[block, None]
            values[block] = np.rint(scaled) if int8 else scaled
        return ScaledRows(values, scale)

    @staticmethod
    def load(arrays: Mapping[str, Array], name: str) -> "ScaledRows":
        return ScaledRows(arrays[name], arrays[f"{name}_unit"])

    @staticmethod
    def stored_bytes(rows: int, columns: int, int8: bool) -> int:
        return rows * (columns * (1 if int8 else 4) + 8)

    def arrays(self, name: str) -> dict[str, Array]:
        return {name: self.values, f"{name}_unit": self.scale}

    def rows(self, which: Array | slice) -> Array:
        """Return some rows of the matrix, in float64."""
        return np.asarray(self.values[which] * self.scale[which, None])

    def paired(self, rows: Array) -> Array:
        """Return the (classes,) inner products of each row of the matrix with the same one of `rows`."""
        return np.concatenate([np.einsum("ij,ij->i", self.rows(block), rows[block]) for block in _blocks(len(rows))])

    def times(self, rows: Array) -> Array:
        """Return rows (n, width) · matrixᵀ. Integers add up exactly in float64, so no batch size changes a bit."""
        rows = np.asarray(rows, np.float64)
        products = [rows @ self.values[block].astype(np.float64).T for block in _blocks(len(self.values))]
        return np.asarray(np.hstack(products) * self.scale)


@dataclass(frozen=True)
class Readout:
    beta: ScaledRows
    """βᵀ, for stored hidden rows."""
    offset: Array
    """(classes,)"""

    @staticmethod
    def load(arrays: Mapping[str, Array]) -> "Readout":
        return Readout(ScaledRows.load(arrays, "beta"), arrays["offset"])

    @staticmethod
    def stored_bytes(recipe: Recipe, classes: int) -> int:
        return ScaledRows.stored_bytes(classes, recipe.width, _is_rounded(recipe)) + 8 * classes

    def arrays(self) -> dict[str, Array]:
        return {**self.beta.arrays("beta"), "offset": self.offset}

    def __call__(self, hidden: Array) -> Array:
        """(n, width) stored hidden rows → (n, classes) float64."""
        return np.asarray(self.beta.times(hidden) + self.offset)


def _is_rounded(recipe: Recipe) -> bool:
    """Tell whether β is kept in int8. Ridge's is not, since a small λ needs its digits."""
    return recipe.exact and recipe.readout == "cosine"


def stands_apart(squared_distances: Array, mean_lengths: Array) -> Array:
    """Tell for each class whether its mean is further from the centre than rounding explains. Both are squared.

    With one class, or the same pictures under every label, it is not, and μ − m has no direction.
    """
    return np.asarray(squared_distances > 1e-10 * mean_lengths)


def solve_discriminants(solver: Solver, numbers: list[int]) -> tuple[Array, Array]:
    """Return the cosine readout's βᵀ (classes, width), and L² (classes,), which is 0 for a class with no direction.

    Ridge seldom predicts a class of a few samples beside classes of hundreds. So the cosine readout solves
    A·B = μ − m, where m is the plain average of the class means μ, and divides each column by its length L in that
    metric: L² = (μ − m)ᵀA⁻¹(μ − m).
    """
    beta = solver.solve(numbers)
    means, n = solver.classes.stack(numbers)
    means *= column_scale(solver.recipe)
    means /= n[:, None]
    beta /= n[:, None]
    beta -= beta.mean(axis=0)
    mean_lengths = squared_lengths(means)
    # In place, since each of these arrays is as large as P.
    apart = np.subtract(means, means.mean(axis=0), out=means)
    squared_length = np.einsum("ij,ij->i", beta, apart)
    usable = stands_apart(squared_lengths(apart), mean_lengths) & (squared_length > 0)
    beta *= (usable * np.sqrt(n.sum() / np.where(usable, squared_length, 1)))[:, None]
    return beta, squared_length * usable


def solve_beta(solver: Solver, numbers: list[int]) -> Array:
    """Return βᵀ (classes, width) in float64, for real hidden rows. The cosine readout's applies to h − m."""
    return solver.solve(numbers) if solver.recipe.readout == "ridge" else solve_discriminants(solver, numbers)[0]


def readout_of(beta: Array, solver: Solver, numbers: list[int]) -> Readout:
    """Pack β for storage. Overwrites its argument."""
    recipe = solver.recipe
    beta *= column_scale(recipe)
    kept = ScaledRows.of(beta, int8=_is_rounded(recipe))
    if recipe.readout == "ridge":
        return Readout(kept, np.zeros(len(numbers)))
    centre = solver.classes.means(numbers)[0].mean(axis=0)
    return Readout(kept, -kept.times(centre[None])[0])


def solve_readout(solver: Solver, numbers: list[int]) -> Readout:
    """Solve the readout for these classes, in this order, with no correction for small ones."""
    return readout_of(solve_beta(solver, numbers), solver, numbers)

"""β: the one matrix that turns a hidden row into a score for each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pelm.arrays import Array
from pelm.head.hidden import column_scale
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver


@dataclass(frozen=True)
class ScaledRows:
    """A (classes, width) matrix as it is kept: int8 with a scale for each class, or float32."""

    values: Array
    scale: Array

    @staticmethod
    def of(matrix: Array, int8: bool) -> "ScaledRows":
        largest = np.abs(matrix).max(axis=1)
        scale = np.where(largest > 0, largest / 127, 1.0)
        values = matrix / scale[:, None]
        return ScaledRows(np.rint(values).astype(np.int8) if int8 else values.astype(np.float32), scale)

    @staticmethod
    def load(arrays: Mapping[str, Array], name: str) -> "ScaledRows":
        return ScaledRows(arrays[name], arrays[f"{name}_unit"])

    @staticmethod
    def stored_bytes(rows: int, columns: int, int8: bool) -> int:
        return rows * (columns * (1 if int8 else 4) + 8)

    def arrays(self, name: str) -> dict[str, Array]:
        return {name: self.values, f"{name}_unit": self.scale}

    def rows(self, which: Array | slice) -> Array:
        """Some rows of the matrix, in float64."""
        return np.asarray(self.values[which] * self.scale[which, None])

    def paired(self, rows: Array) -> Array:
        """(classes,) the inner product of each row of the matrix with the same one of `rows`."""
        return np.asarray(np.einsum("ij,ij->i", self.matrix, rows))

    @cached_property
    def _wide(self) -> Array:
        return self.values.astype(np.float64)

    @property
    def matrix(self) -> Array:
        return np.asarray(self._wide * self.scale[:, None])

    def times(self, rows: Array) -> Array:
        """rows (n, width) · matrixᵀ. Integers add up exactly in float64, so no batch size changes a bit."""
        return np.asarray(np.asarray(rows, np.float64) @ self._wide.T * self.scale)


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
    """Whether β is kept in int8. Ridge's is not, since a small λ needs its digits."""
    return recipe.exact and recipe.readout == "cosine"


def stands_apart(squared_distances: Array, means: Array) -> Array:
    """(classes,) whether each mean is further from the centre of all than rounding would put it.

    With one class, or the same pictures under every label, it is not, and μ − m points nowhere.
    """
    return np.asarray(squared_distances > 1e-10 * np.square(means).sum(axis=1))


def solve_beta(solver: Solver, numbers: list[int]) -> Array:
    """βᵀ (classes, width) in float64, for real hidden rows. The cosine readout's applies to h − m.

    Ridge seldom predicts a class of a few samples beside classes of hundreds. So the cosine readout
    solves (S + λI)B = μ − m, where m is the plain average of the class means μ, and gives each column
    unit length in that metric.
    """
    z = solver.solve(numbers)
    if solver.recipe.readout == "ridge":
        return z
    p, n = solver.classes.stack(numbers)
    means, b = p * column_scale(solver.recipe) / n[:, None], z / n[:, None]
    apart = means - means.mean(axis=0)
    b -= b.mean(axis=0)
    length = np.einsum("ij,ij->i", b, apart)
    usable = stands_apart(np.square(apart).sum(axis=1), means) & (length > 0)
    return np.asarray(b * (usable * np.sqrt(n.sum() / np.where(usable, length, 1)))[:, None])


def solve_readout(solver: Solver, numbers: list[int]) -> Readout:
    """The readout for these classes, in this order."""
    recipe = solver.recipe
    cosine = recipe.readout == "cosine"
    beta = ScaledRows.of(solve_beta(solver, numbers) * column_scale(recipe), int8=_is_rounded(recipe))
    p, n = solver.classes.stack(numbers)
    centre = (p / n[:, None]).mean(axis=0)
    return Readout(beta, -beta.times(centre[None])[0] if cosine else np.zeros(len(numbers)))

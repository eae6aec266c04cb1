"""The deferred solve: (S + λI)⁻¹P, by Cholesky and never by an inverse.

S is the scatter within classes, M − Pμᵀ, for the cosine readout, and M itself for ridge. Either grows by
one outer product for each sample. So a factor, once made, serves the next two hundred or so samples through
Woodbury's identity, and a store of a few hundred needs none at all: that is the dual form.
"""

import math
from functools import cached_property

import numpy as np

from pelm.arrays import Array
from pelm.errors import PelmError
from pelm.head import blas, packed
from pelm.head.hidden import column_scale
from pelm.head.recipe import Recipe
from pelm.head.sums import ClassSums, Sums

MAX_UPDATE_ROWS = 384
# Beside a factor, which is as large as M, a small board has room for fewer.
MAX_ROWS_ON_A_FACTOR = 192
# Below this share of M's mean diagonal, λ is lost in float32's rounding, and Woodbury's identity cancels badly.
_SMALL_RIDGE = 1e-4


def ridge_strength(recipe: Recipe, diagonal: Array) -> float:
    """Return λ, from M's diagonal (width,) in stored units."""
    if recipe.c is not None:
        return 1 / recipe.c
    strength = max(recipe.ridge * _mean_diagonal(recipe, diagonal), 1e-30)
    # In steps of √2, which costs no accuracy, λ stays put long enough for a factor to be used again.
    return float(2 ** (round(2 * math.log2(strength)) / 2)) if recipe.readout == "cosine" else strength


def _mean_diagonal(recipe: Recipe, diagonal: Array) -> float:
    return float(np.mean(diagonal * column_scale(recipe) ** 2))


def _squares(hidden: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", hidden, hidden, dtype=np.float64))


def _subtract_means(m: Array, classes: ClassSums, scale: Array) -> None:
    """Turn packed M into S, in place."""
    p, n = classes.stack(list(classes.n))
    blas.rank_update(m, p * scale / np.sqrt(n)[:, None], -1)


def _bordered(symmetric: Array, columns: Array) -> Array:
    """Grow a symmetric (k, k) matrix by (k + n, n) new columns and their transpose."""
    return np.block([[symmetric, columns[: len(symmetric)]], [columns.T]])


class Solver:
    """Holds A = S + λI as a factored base A₀ plus the rows U added since: A = A₀ + UᵀU."""

    def __init__(self, recipe: Recipe, classes: ClassSums, diagonal: Array, strength: float, factor: Array | None):
        self.recipe, self.classes, self.diagonal, self.strength = recipe, classes, diagonal, strength
        self._factor, self._scale = factor, column_scale(recipe)
        numbers = list(classes.n)
        z = classes.stack(numbers)[0] * self._scale
        self._base_solve(z)
        self._z = dict(zip(numbers, z, strict=True))
        room = MAX_UPDATE_ROWS if factor is None else MAX_ROWS_ON_A_FACTOR
        # U and A₀⁻¹U. Their pages cost no memory until rows are written to them.
        self._u, self._v = np.empty((2, room, recipe.width))
        # U A₀⁻¹Uᵀ and U A₀⁻²Uᵀ.
        self._gram: Array = np.empty((0, 0))
        self._second_gram: Array = np.empty((0, 0))

    @classmethod
    def from_sums(cls, recipe: Recipe, sums: Sums) -> "Solver":
        """Factors `sums.m` in place, so the sums cannot be used again."""
        a, on_diagonal, scale = sums.m, packed.diagonal_index(sums.width), column_scale(recipe)
        diagonal = a[on_diagonal]
        strength, mean = ridge_strength(recipe, diagonal), _mean_diagonal(recipe, diagonal)
        packed.scale(a, scale)
        if recipe.readout == "cosine":
            _subtract_means(a, sums.classes, scale)
        # The thesis's C = 10⁸ can leave A indefinite by rounding. Then λ rises until it is not.
        spare = a.copy() if strength < _SMALL_RIDGE * mean else None
        while True:
            a[on_diagonal] += strength
            if blas.cholesky(a, sums.width):
                return cls(recipe, sums.classes, diagonal, strength, a)
            if spare is None or not strength < mean:
                raise PelmError("The sums are not those of any samples; run `pelm check` on the store.")
            a[:], strength = spare, max(10 * strength, 1e-9 * mean)

    @classmethod
    def from_rows(cls, recipe: Recipe, hidden: Array, classes: Array) -> "Solver | None":
        """Solve in the dual form, from all the stored hidden rows (n, width). None if that form does not suit."""
        strength = ridge_strength(recipe, _squares(hidden))
        solver = cls(recipe, ClassSums(recipe.width), np.zeros(recipe.width), strength, None)
        return solver if solver.extend(hidden, classes) else None

    def extend(self, hidden: Array, classes: Array) -> bool:
        """Take in more stored hidden rows. Returns False, with nothing changed, if a new factor is needed."""
        diagonal = self.diagonal + _squares(hidden)
        if (
            len(self._gram) + len(hidden) > len(self._u)
            or ridge_strength(self.recipe, diagonal) != self.strength
            or self.strength < _SMALL_RIDGE * _mean_diagonal(self.recipe, diagonal)
        ):
            return False
        self.diagonal = diagonal
        old = len(self._gram)
        rows = old + len(hidden)
        u = np.multiply(hidden, self._scale, out=self._u[old:rows])
        v = self._v[old:rows]
        v[:] = u
        self._base_solve(v)
        for i, number in enumerate(classes.tolist()):
            n, z = self.classes.n.get(number, 0), self._z.get(number, 0.0)
            self._z[number] = z + v[i]
            if self.recipe.readout == "cosine":
                # Welford's step: a class's scatter grows by n/(n + 1) times the square of h − μ.
                weight = math.sqrt(n / (n + 1))
                u[i] = weight * (u[i] - self.classes.p.get(number, 0.0) * self._scale / max(n, 1))
                v[i] = weight * (v[i] - z / max(n, 1))
            self.classes.add_column(number, hidden[i], 1)
        self._gram = _bordered(self._gram, self._u[:rows] @ v.T)
        self._second_gram = _bordered(self._second_gram, self._v[:rows] @ v.T)
        return True

    def solve(self, numbers: list[int]) -> Array:
        """Return (A⁻¹P)ᵀ, (classes, width) float64, for real rather than stored hidden rows."""
        z = np.array([self._z[number] for number in numbers])
        if rows := len(self._gram):
            z -= np.linalg.solve(self._gram + np.eye(rows), self._u[:rows] @ z.T).T @ self._v[:rows]
        return z

    def fitted_directions(self) -> float:
        """Return tr(S A⁻¹) = width − λ·tr A⁻¹: the number of directions in which the samples outweigh λ."""
        update = np.linalg.solve(self._gram + np.eye(len(self._gram)), self._second_gram)
        return float(self._base_directions + self.strength * np.trace(update))

    @cached_property
    def _base_directions(self) -> float:
        if self._factor is None:
            return 0.0
        # Float32 takes a quarter of the time. Few samples fill so nearly one direction each that it cannot tell.
        dtype = np.float32 if sum(self.classes.n.values()) - len(self.classes.n) > MAX_UPDATE_ROWS else np.float64
        return self.recipe.width - self.strength * blas.inverse_trace(self._factor, self.recipe.width, dtype)

    def _base_solve(self, rows: Array) -> None:
        """Multiply (n, width) float64 rows by A₀⁻¹, in place."""
        if self._factor is None:
            rows /= self.strength
        else:
            blas.cholesky_solve_in_place(self._factor, rows)

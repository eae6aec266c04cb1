"""The ELMs that solve for β outright: on all the data at once, or from sums that grow batch by batch."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pelm.arrays import Array
from pelm.head.readout import solve_beta
from pelm.head.recipe import DEFAULT_HIDDEN, Recipe
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm_host.research.classifiers.base import BaseELM, one_of, whole
from pelm_host.research.dual import gram, solve_dual


def _solve_sums(recipe: Recipe, sums: Sums, classes: int) -> Array:
    """β (width, classes) by class number. A class with no samples has a zero column. The sums are spent."""
    beta, taught = np.zeros((recipe.width, classes)), sorted(sums.classes.n)
    beta[:, taught] = solve_beta(Solver.from_sums(recipe, sums), taught).T
    return beta


class ELMClassifier(BaseELM):
    """The extreme learning machine: fixed random layers, then least squares.

    `solver` is `primal`, β = (HᵀH + I/C)⁻¹HᵀT; `dual`, β = Hᵀ(HHᵀ + I/C)⁻¹T; `auto`, whichever has the smaller
    matrix; or `pinv`, β = H⁺T, which ignores C. An integer `random_state` gives the weights of a store of that seed.
    """

    def __init__(
        self,
        hidden: int = DEFAULT_HIDDEN,
        *,
        C: float = 1.0,
        solver: str = "auto",
        depth: int = 1,
        activation: str = "sigmoid",
        weights: str = "uniform",
        dtype: str = "float64",
        random_state: Any = 0,
    ) -> None:
        super().__init__(hidden, depth, activation, weights, dtype, random_state)
        self.C, self.solver = C, solver

    def fit(self, X: Any, y: Any) -> "ELMClassifier":
        one_of("solver", self.solver, ("auto", "primal", "dual", "pinv"))
        x, numbers = self._accept(X, y, True, C=self.C)
        if self.solver == "primal" or (self.solver == "auto" and len(x) > self.hidden):
            sums = Sums(self._recipe.width)
            sums.add_rows(self._layers, x, numbers)
            self.beta_ = _solve_sums(self._recipe, sums, len(self.classes_))
            return self
        ((hidden, targets),) = self._pieces(x, numbers, len(x))
        if self.solver == "pinv":
            self.beta_ = np.linalg.lstsq(hidden, targets, rcond=None)[0]
        else:
            self.beta_ = hidden.T @ solve_dual(gram(hidden), targets, self.C)
        return self


class PELMClassifier(BaseELM):
    """P-ELM: keeps M = ΣHᵀH and P = ΣHᵀT, so batches of any size and order end at the β of `ELMClassifier`.

    It solves at every `solve_every`-th `partial_fit`, and answers from the last β in between. With None it is
    P-ELM*, which solves when an answer is needed. Any batch may bring new classes.
    """

    n_solves_: int
    _waiting: int
    """Batches since the last solve."""

    def __init__(
        self,
        hidden: int = DEFAULT_HIDDEN,
        *,
        C: float = 1.0,
        solve_every: int | None = None,
        depth: int = 1,
        activation: str = "sigmoid",
        weights: str = "uniform",
        dtype: str = "float64",
        random_state: Any = 0,
    ) -> None:
        super().__init__(hidden, depth, activation, weights, dtype, random_state)
        self.C, self.solve_every = C, solve_every

    def fit(self, X: Any, y: Any) -> "PELMClassifier":
        return self._add(X, y, True, None).solve()

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> "PELMClassifier":
        """`classes` is optional, and only adds to `classes_` ahead of the samples."""
        self._add(X, y, not self.__sklearn_is_fitted__(), classes)
        return self.solve() if self.solve_every is not None and self._waiting >= self.solve_every else self

    def solve(self) -> "PELMClassifier":
        """Bring β up to date now. `n_solves_` counts the times that there was something to do."""
        check_is_fitted(self)
        if self._waiting:
            self._beta = _solve_sums(self._recipe, deepcopy(self._sums), len(self.classes_))
            self._waiting, self.n_solves_ = 0, self.n_solves_ + 1
        return self

    @property
    def beta_(self) -> Array:  # type: ignore[override]
        check_is_fitted(self)
        if self.solve_every is None or not self.n_solves_:
            self.solve()
        return np.asarray(self._widened(self._beta)[:, self._order])

    def _add(self, X: Any, y: Any, first: bool, classes: Any) -> "PELMClassifier":
        if self.solve_every is not None:
            whole("solve_every", self.solve_every)
        x, numbers = self._accept(X, y, first, classes, self.C)
        if first:
            self._sums, self._waiting, self.n_solves_ = Sums(self._recipe.width), 0, 0
        self._sums.add_rows(self._layers, x, numbers)
        self._waiting += 1
        return self

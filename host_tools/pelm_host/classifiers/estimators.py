"""The four classifiers: ELM and P-ELM solve for β outright, while OS-ELM and gradient descent correct it in steps."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils.validation import check_is_fitted

from pelm import InputError
from pelm.arrays import Array
from pelm.head.readout import solve_beta
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm_host.classifiers.base import BaseELM, as_value_error, one_of, positive, whole
from pelm_host.solvers import DEFAULT_BATCH, DEFAULT_RATE, GradientElm, gram, solve_dual


def _solve_sums(recipe: Recipe, sums: Sums, classes: int) -> Array:
    """Return β (width, classes) by class number, with a zero column for a class without samples. Overwrites `sums`."""
    beta, taught = np.zeros((recipe.width, classes)), sorted(sums.classes.n)
    beta[:, taught] = solve_beta(Solver.from_sums(recipe, sums), taught).T
    return beta


@dataclass(eq=False, repr=False, kw_only=True)
class ELMClassifier(BaseELM):
    """The extreme learning machine: fixed random layers, then least squares.

    `solver` is `primal`, β = (HᵀH + I/C)⁻¹HᵀT; `dual`, β = Hᵀ(HHᵀ + I/C)⁻¹T; `auto`, whichever has the smaller
    matrix; or `pinv`, β = H⁺T, which ignores C. An integer `random_state` gives the weights of a store of that seed.
    """

    C: float = 1.0
    solver: str = "auto"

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


@dataclass(eq=False, repr=False, kw_only=True)
class PELMClassifier(BaseELM):
    """P-ELM: keeps M = ΣHᵀH and P = ΣHᵀT, so batches of any size and order end at the β of `ELMClassifier`.

    It solves at every `solve_every`-th `partial_fit`, and answers from the last β in between. With None it is
    P-ELM*, which solves when an answer is needed. Any batch may bring new classes.
    """

    C: float = 1.0
    solve_every: int | None = None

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
            self._waiting: int = 0
            self.n_solves_: int = self.n_solves_ + 1
        return self

    @property
    def beta_(self) -> Array:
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


# The update solves a system as large as its batch, so a taller one is taken in pieces. β is the same.
_PIECE_ROWS = 512


@dataclass(eq=False, repr=False, kw_only=True)
class OSELMClassifier(BaseELM):
    """OS-ELM: recursive least squares on K⁻¹ = (HᵀH + I/C)⁻¹, so β is up to date after every batch.

    K⁻¹ starts as C·I, and so the first batch may be smaller than the width. Any batch may bring new classes.
    """

    C: float = 1.0

    def fit(self, X: Any, y: Any) -> "OSELMClassifier":
        return self._add(X, y, True, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> "OSELMClassifier":
        """`classes` is optional, and only adds to `classes_` ahead of the samples."""
        return self._add(X, y, not self.__sklearn_is_fitted__(), classes)

    def _add(self, X: Any, y: Any, first: bool, classes: Any) -> "OSELMClassifier":
        x, numbers = self._accept(X, y, first, classes, self.C)
        if first:
            self._inverse = np.eye(self._recipe.width, order="F") * self.C
            self._beta = np.zeros((self._recipe.width, 0))
        self._beta = self._widened(self._beta)
        for hidden, targets in self._pieces(x, numbers, _PIECE_ROWS):
            self._update(hidden, targets)
        self.beta_ = self._beta[:, self._order]
        return self

    def _update(self, hidden: Array, targets: Array) -> None:
        """With RRᵀ = I + HK⁻¹Hᵀ and A = K⁻¹HᵀR⁻ᵀ: K⁻¹ loses AAᵀ, and β gains AR⁻¹(T − Hβ).

        AR⁻¹ is the new K⁻¹ times Hᵀ. Only the upper triangle of K⁻¹ is kept, so it cannot drift from symmetry.
        """
        reach = linalg.blas.dsymm(1.0, self._inverse, hidden.T)
        try:
            root = linalg.cholesky(np.eye(len(hidden)) + hidden @ reach, lower=True)
        except linalg.LinAlgError as error:
            del self.classes_
            raise ValueError(
                f"OS-ELM lost its precision at C={self.C:g}; lower C, scale X down, or use PELMClassifier."
            ) from error
        a = linalg.solve_triangular(root, reach.T, lower=True).T
        self._beta += a @ linalg.solve_triangular(root, targets - hidden @ self._beta, lower=True)
        self._inverse = linalg.blas.dsyrk(-1.0, a, 1.0, self._inverse, overwrite_c=True)


@dataclass(eq=False, repr=False, kw_only=True)
class GradientELMClassifier(BaseELM):
    """The gradient-descent ELM: β by the delta rule, with no width × width matrix. It forgets what it stops seeing.

    `rate`, from 0 to 2, is the share of a sample's error that its own update removes. Scores are
    H·`beta_` + `intercept_`.
    """

    epochs: int = 20
    rate: float = DEFAULT_RATE
    batch_size: int = DEFAULT_BATCH

    def fit(self, X: Any, y: Any) -> "GradientELMClassifier":
        return self._descend(X, y, True, None, whole("epochs", self.epochs))

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> "GradientELMClassifier":
        """One pass over a batch. The first call must give every class, in `y` or `classes`."""
        first = not self.__sklearn_is_fitted__()
        if not first and not all(np.isin(labels, self.classes_).all() for labels in (y, classes) if labels is not None):
            raise ValueError("This batch has a new class; name them all in the first call's `classes`.")
        return self._descend(X, y, first, classes, 1)

    def _descend(self, X: Any, y: Any, first: bool, classes: Any, epochs: int) -> "GradientELMClassifier":
        rate, batch = positive("rate", self.rate), whole("batch_size", self.batch_size)
        x, numbers = self._accept(X, y, first, classes)
        if first:
            try:
                self._elm = GradientElm(
                    self._recipe, len(self.classes_), rate=rate, batch=batch, seed=self._recipe.seed
                )
            except InputError as error:
                del self.classes_
                raise as_value_error(error) from error
        elm = self._elm.fit(x, numbers, epochs)
        self.beta_ = elm.beta.astype(np.float64)
        self.intercept_: Array = elm.bias - np.asarray(elm.centre) @ self.beta_
        return self

    def _outputs(self, hidden: Array) -> Array:
        return np.asarray(hidden @ self.beta_ + self.intercept_)

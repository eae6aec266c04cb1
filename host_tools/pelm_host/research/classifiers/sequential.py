"""The ELMs that correct β with each batch: by recursive least squares, or by gradient descent."""

from typing import Any

import numpy as np
from scipy import linalg

from pelm import InputError
from pelm.arrays import Array
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm_host.research.classifiers.base import BaseELM, as_value_error, positive, whole
from pelm_host.research.gradient_elm import DEFAULT_BATCH, DEFAULT_RATE, GradientElm

# The update solves a system as large as its batch, so a taller one is taken in pieces. β is the same.
_PIECE_ROWS = 512


class OSELMClassifier(BaseELM):
    """OS-ELM: recursive least squares on K⁻¹ = (HᵀH + I/C)⁻¹, so β is up to date after every batch.

    K⁻¹ starts as C·I, and so the first batch may be smaller than the width. Any batch may bring new classes.
    """

    def __init__(
        self,
        hidden: int = DEFAULT_HIDDEN,
        *,
        C: float = 1.0,
        depth: int = 1,
        activation: str = "sigmoid",
        weights: str = "uniform",
        dtype: str = "float64",
        random_state: Any = 0,
    ) -> None:
        super().__init__(hidden, depth, activation, weights, dtype, random_state)
        self.C = C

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


class GradientELMClassifier(BaseELM):
    """The gradient-descent ELM: β by the delta rule, with no width × width matrix. It forgets what it stops seeing.

    `rate`, from 0 to 2, is the share of a sample's error that its own update removes. Scores are
    H·`beta_` + `intercept_`.
    """

    def __init__(
        self,
        hidden: int = DEFAULT_HIDDEN,
        *,
        epochs: int = 20,
        rate: float = DEFAULT_RATE,
        batch_size: int = DEFAULT_BATCH,
        depth: int = 1,
        activation: str = "sigmoid",
        weights: str = "uniform",
        dtype: str = "float64",
        random_state: Any = 0,
    ) -> None:
        super().__init__(hidden, depth, activation, weights, dtype, random_state)
        self.epochs, self.rate, self.batch_size = epochs, rate, batch_size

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

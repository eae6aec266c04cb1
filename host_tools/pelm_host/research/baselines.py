"""Other ways to learn classes from frozen embeddings without forgetting, in plain numpy.

Each takes batches of vectors x (n, dim) with labels y (n,) of any sortable type, and new classes in any batch.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from pelm.arrays import Array


def unit_rows(x: Array) -> Array:
    length = np.linalg.norm(x, axis=1, keepdims=True)
    return np.asarray(x / np.where(length > 0, length, 1))


class _Baseline(ABC):
    def __init__(self) -> None:
        self._kept: dict[Any, Array] = {}
        """For each label, the sum of its rows, or else all of them."""
        self._counts: dict[Any, int] = {}

    def _add(self, x: Array, y: Array) -> None:
        for label in np.unique(y).tolist():
            rows = x[y == label]
            self._kept[label] = self._kept.get(label, 0.0) + rows.sum(axis=0, dtype=np.float64)
            self._counts[label] = self._counts.get(label, 0) + len(rows)

    @property
    def classes(self) -> Array:
        """The labels, in the order of the columns of `scores`."""
        return np.array(sorted(self._kept))

    def _means(self) -> Array:
        return np.array([self._kept[label] / self._counts[label] for label in sorted(self._kept)])

    @abstractmethod
    def scores(self, x: Array) -> Array:
        """(n, classes)"""

    def predict(self, x: Array) -> Array:
        return np.asarray(self.classes[self.scores(x).argmax(axis=1)])


class Imprinting(_Baseline):
    """Weight imprinting (Qi, Brown and Lowe, 2018): the cosine to each class's mean direction."""

    def learn(self, x: Array, y: Any) -> "Imprinting":
        self._add(unit_rows(x), np.asarray(y))
        return self

    def scores(self, x: Array) -> Array:
        return np.asarray(unit_rows(x) @ unit_rows(self._means()).T)

    @property
    def storage_bytes(self) -> int:
        return 4 * sum(row.size for row in self._kept.values())


class StreamingLDA(_Baseline):
    """Streaming LDA (Hayes and Kanan, 2020): class means and one shared covariance Σ.

    The precision is ((1 − shrinkage)·Σ + shrinkage·I)⁻¹. Σ is the exact covariance within classes, which
    the published running update approaches, so the order of the samples does not matter.
    """

    def __init__(self, shrinkage: float = 1e-4) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self._products: Array = np.zeros(())
        self._solved: tuple[Array, Array] | None = None

    def learn(self, x: Array, y: Any) -> "StreamingLDA":
        x = np.asarray(x, np.float64)
        self._add(x, np.asarray(y))
        self._products, self._solved = self._products + x.T @ x, None
        return self

    def solve(self) -> tuple[Array, Array]:
        """Weights (dim, classes) and biases (classes,)."""
        from scipy.linalg import solve

        if self._solved is None:
            means, n = self._means(), np.array([self._counts[label] for label in sorted(self._counts)])
            covariance = (self._products - (means.T * n) @ means) * ((1 - self.shrinkage) / n.sum())
            covariance[np.diag_indices_from(covariance)] += self.shrinkage
            weights = solve(covariance, means.T, assume_a="sym", overwrite_a=True)
            self._solved = weights, -0.5 * np.einsum("ij,ji->i", means, weights)
        return self._solved

    def scores(self, x: Array) -> Array:
        weights, biases = self.solve()
        return np.asarray(x @ weights + biases)

    @property
    def storage_bytes(self) -> int:
        """One triangle of Σ, the means and the solved weights, in float32."""
        dim = len(self._products)
        return 4 * (dim * (dim + 1) // 2 + 2 * dim * len(self._kept))


class NearestNeighbour(_Baseline):
    """Keeps every sample, and scores a class by the largest cosine to one of its own."""

    def learn(self, x: Array, y: Any) -> "NearestNeighbour":
        x, y = unit_rows(np.asarray(x, np.float32)), np.asarray(y)
        for label in np.unique(y).tolist():
            self._kept[label] = np.concatenate([self._kept.get(label, x[:0]), x[y == label]])
        return self

    def scores(self, x: Array) -> Array:
        x = unit_rows(np.asarray(x, np.float32))
        return np.stack([(x @ self._kept[label].T).max(axis=1) for label in sorted(self._kept)], axis=1)

    @property
    def storage_bytes(self) -> int:
        return sum(rows.nbytes for rows in self._kept.values())

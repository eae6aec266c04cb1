"""A solution: the terms, fitted to one set of sums, that turn a hidden row into a class and a confidence.

The readout ranks the classes. The best one's confidence is the logistic function of a logit, which each kind of
solution defines, and the other classes' scores fall off from there. A solution sees only M, P and n, so it needs no
kept embeddings. docs/scoring.md gives the equations.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, ScaledRows
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver

LOGIT_LIMIT = 30.0
"""Logits are clipped to this, so that a confidence is never 0 and the classes of an unknown thing keep their order."""
# However noisy its mean, at least this share of a class's squared length is taken as real.
_LEAST_SIGNAL = 0.5
_ONNX_FLOAT = 1


def span(recipe: Recipe) -> int:
    """Return how many leading columns distances are taken over: the embedding's, if the hidden row holds it."""
    return recipe.linked or recipe.width


def float_matrix(graph: Callable[..., str], values: Array) -> str | Array:
    """Return a constant as an exported model's float32. An int8 one stays int8 in the file, at a quarter the size."""
    return graph("Cast", values, to=_ONNX_FLOAT) if values.dtype == np.int8 else values


class Formula:
    """Writes a logit into an exported model, for one sample. Calling it applies an ONNX operator."""

    def __init__(self, graph: Callable[..., str], raw: str, embedding: str) -> None:
        """`raw` is the readout's (1, classes) scores, and `embedding` is (1, span)."""
        self._graph, self.raw, self.embedding = graph, raw, embedding
        self._best = graph("ArgMax", raw, axis=1, keepdims=0)
        self.top = graph("ReduceMax", raw)

    def __call__(self, operator: str, *inputs: Any) -> str:
        return self._graph(operator, *inputs)

    def of_best(self, values: Array) -> str:
        """Pick the best class's value out of (classes,), as (1, 1)."""
        return self("Gather", values[:, None], self._best)

    def row_of_best(self, rows: ScaledRows) -> str:
        return self("Mul", self("Gather", float_matrix(self._graph, rows.values), self._best), self.of_best(rows.scale))

    def squared_length(self, x: str) -> str:
        return self("ReduceSum", self("Mul", x, x), np.array([1], np.int64))


@dataclass(frozen=True)
class Solution(ABC):
    METHOD: ClassVar[int] = 4
    """It is stored beside the arrays. Raise it when they change, so that stores solve again."""

    numbers: Array
    """(classes,) class numbers, in the order of every other field."""
    readout: Readout
    falloff: float
    """A class's score is the confidence times exp(−falloff · how far its raw score is below the best one)."""

    @classmethod
    @abstractmethod
    def fit(cls, solver: Solver, numbers: list[int]) -> "Solution":
        """Fit a solution for these classes, in this order."""

    @classmethod
    @abstractmethod
    def fit_readout(cls, solver: Solver, numbers: list[int]) -> Readout:
        """Fit only the readout, which is enough to rank the classes."""

    @classmethod
    @abstractmethod
    def load(cls, arrays: Mapping[str, Array]) -> "Solution":
        """Rebuild a solution from its `arrays()`, without copying them."""

    @classmethod
    @abstractmethod
    def stored_bytes(cls, recipe: Recipe, classes: int) -> int:
        """Return the size of `arrays()` for so many classes."""

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """Return every term, by name."""

    @abstractmethod
    def logit(self, hidden: Array, raw: Array) -> Array:
        """(n, width) stored hidden rows and their (n, classes) raw scores → (n,), for the best class of each."""

    @abstractmethod
    def export_logit(self, formula: Formula) -> str:
        """Write `logit` into an exported model, and return its (1, 1) tensor."""

    def confidence(self, hidden: Array, raw: Array, discount: Array | float = 0.0) -> Array:
        """Return the logistic function of `logit` less the discount, from 0 to 1."""
        logit = self.logit(hidden, raw) - discount
        return np.asarray(1 / (1 + np.exp(-logit.clip(-LOGIT_LIMIT, LOGIT_LIMIT))))


@dataclass(frozen=True)
class Noise:
    """How much of a class's distance from the others is only the noise of a small mean, in the metric A⁻¹."""

    directions: float
    """The number of directions in which the samples scatter."""
    of_sample: float
    """q: the squared distance of a new sample from its class's true mean. 0 if each class has one sample."""

    @staticmethod
    def of(solver: Solver) -> "Noise":
        freedom = sum(solver.classes.n.values()) - len(solver.classes.n)
        if freedom == 0:
            return Noise(0.0, 0.0)
        # The samples that made A lie at v, which is closer, since A has fitted them. Leaving one out gives v/(1 − v).
        fitted = min(max(solver.fitted_directions() / freedom, 0.0), 1 - 1e-9)
        return Noise(fitted * freedom, fitted / (1 - fitted))

    def signal_shares(self, squared_lengths: Array, n: Array) -> Array:
        """(classes,) the share of each L² that is left without the noise of a mean of n samples, which is q/n."""
        noise_share = self.of_sample / (n * np.where(squared_lengths > 0, squared_lengths, np.inf))
        return np.asarray(np.maximum(1 - noise_share, _LEAST_SIGNAL))

    def blur(self, squared_lengths: Array) -> float:
        """A sample's noise over a usual class's L², which counts more as the classes span more of its directions."""
        usual = float(np.median(squared_lengths))
        if usual <= 0 or self.directions <= 0:
            return math.inf
        return self.of_sample / usual * math.sqrt((len(squared_lengths) - 1) / self.directions)

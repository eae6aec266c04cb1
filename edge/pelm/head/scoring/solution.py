"""What every scoring rule is: a subclass of `Solution`, whose instances hold the terms fitted to one set of sums.

A rule ranks the classes by its readout, and gives the best one a confidence: the logistic function of a logit that is
the rule's own. The other classes' scores fall off from there. A rule sees only M, P and n, so its answers survive
`keep` 0, merge, undo and forget.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, ScaledRows
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver

LOGIT_LIMIT = 30.0
"""Logits are clipped to this, so that a confidence is never 0 and the classes of an unknown thing keep their order."""


def span(recipe: Recipe) -> int:
    """Distances are taken over this many leading columns: the embedding, if the hidden row holds it."""
    return recipe.linked or recipe.width


class Formula(Protocol):
    """How a rule writes its logit into an exported model, for one sample. A `str` names a tensor."""

    raw: str
    """(1, classes) the readout's scores."""
    top: str
    """(1, 1) the best of them."""
    embedding: str
    """(1, span)"""

    def __call__(self, operator: str, *inputs: Any) -> str:
        """Apply an ONNX operator to tensors, arrays and numbers."""

    def of_best(self, values: Array) -> str:
        """(classes,) → (1, 1) the best class's value."""

    def row_of_best(self, rows: ScaledRows) -> str:
        """(classes, k) → (1, k) the best class's row."""

    def squared_length(self, x: str) -> str:
        """(1, k) → (1, 1)"""


@dataclass(frozen=True)
class Solution(ABC):
    METHOD: ClassVar[int]
    """Kept beside the arrays, and no other rule's. A new number makes stores solve again."""

    numbers: Array
    """(classes,) class numbers, in the order of every other field."""
    readout: Readout
    falloff: float
    """A class's score is the confidence times exp(−falloff · how far its raw score is below the best one)."""

    @classmethod
    @abstractmethod
    def fit(cls, solver: Solver, numbers: list[int]) -> "Solution":
        """The solution for these classes, in this order."""

    @classmethod
    @abstractmethod
    def fit_readout(cls, solver: Solver, numbers: list[int]) -> Readout:
        """Only the solution's readout, which is enough to rank the classes."""

    @classmethod
    @abstractmethod
    def load(cls, arrays: Mapping[str, Array]) -> "Solution":
        """The solution whose `arrays()` these are. They are not copied."""

    @classmethod
    @abstractmethod
    def stored_bytes(cls, recipe: Recipe, classes: int) -> int:
        """The size of `arrays()` for so many classes."""

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """Every term, by name."""

    @abstractmethod
    def logit(self, hidden: Array, raw: Array) -> Array:
        """(n, width) stored hidden rows and their (n, classes) raw scores → (n,), for the best class of each."""

    @abstractmethod
    def export_logit(self, formula: Formula) -> str:
        """`logit`, step by step, as a (1, 1) tensor."""

    def confidence(self, hidden: Array, raw: Array, discount: Array | float = 0.0) -> Array:
        """From 0 to 1: the logistic function of `logit` less the discount."""
        logit = self.logit(hidden, raw) - discount
        return np.asarray(1 / (1 + np.exp(-logit.clip(-LOGIT_LIMIT, LOGIT_LIMIT))))


Rule: TypeAlias = type[Solution]

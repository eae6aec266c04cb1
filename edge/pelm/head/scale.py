"""Measurements in their own units → standard ones, so that no feature swamps the rest by its offset or its unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError

LINEAR_WITHIN = 4.0
"""Beyond this many spreads a value grows as its square root: a glitch stays far out, but does not take over M."""


@dataclass(frozen=True)
class Scale:
    """Each feature's centre and spread, in its own unit."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.centre) == len(self.spread) <= limits.MAX_DIM:
            raise InputError(f"A scale needs a centre and a spread for each of 1 to {limits.MAX_DIM:,} features.")
        if not all(map(math.isfinite, (*self.centre, *self.spread))) or min(self.spread) <= 0:
            raise InputError("A scale's centres must be finite numbers, and its spreads finite and above zero.")

    @staticmethod
    def fit(vectors: Array) -> "Scale":
        """From (n, dim) typical readings of every class."""
        x = np.asarray(vectors, np.float64)
        spread = x.std(axis=0)
        return Scale(tuple(x.mean(axis=0).tolist()), tuple(np.where(spread > 0, spread, 1).tolist()))

    @property
    def dim(self) -> int:
        return len(self.centre)

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.centre), np.array(self.spread)

    def apply(self, vectors: Array) -> Array:
        """(n, dim) readings → (n, dim) float64 standard values."""
        centre, spread = self._arrays
        z = (vectors - centre) / spread
        compressed = np.sign(z) * (2 * np.sqrt(LINEAR_WITHIN * np.abs(z)) - LINEAR_WITHIN)
        return np.where(np.abs(z) <= LINEAR_WITHIN, z, compressed)

    def undo(self, standard: Array) -> Array:
        """The inverse of `apply`."""
        centre, spread = self._arrays
        z = np.asarray(standard, np.float64)
        expanded = np.sign(z) * np.square(np.abs(z) + LINEAR_WITHIN) / (4 * LINEAR_WITHIN)
        return np.asarray(np.where(np.abs(z) <= LINEAR_WITHIN, z, expanded) * spread + centre)

    def to_json(self) -> dict[str, Any]:
        return {"centre": list(self.centre), "spread": list(self.spread)}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Scale":
        return Scale(**{name: tuple(values) for name, values in dict(fields).items()})


def swamping_warning(vectors: Array, names: Sequence[str] = ()) -> str | None:
    """For (n, dim) vectors taught to a store that has neither a scale nor a backbone. None if all is well."""
    squares = np.square(vectors, dtype=np.float64).mean(axis=0)
    feature = int(squares.argmax())
    if len(squares) < 2 or squares[feature] <= 0.99 * squares.sum():
        return None
    name = repr(names[feature]) if names else feature + 1
    return f"Feature {name} swamps the others; make the store with `pelm init --scale-from DATA`."

"""Measurements in their own units → standard ones, so that no feature swamps the rest by its offset or its unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError

LINEAR_WITHIN = 4.0
"""Beyond this many spreads a value grows as its square root: a glitch stays far out, but does not take over M."""
# A glitch must not flatten its feature, so in fitting no value counts as further out than this many usual deviations.
_FURTHEST_DEVIATIONS = 10.0
# A feature that seldom leaves one value has a tiny variance. When it does, it should move by about this many spreads.
_RARE_STEP = 3.0
# A feature that never varied is given this share of its value as its spread, or 1 if that value is zero.
_CONSTANT_SPREAD = 0.05
# A feature swamps the rest when it is this many times their usual size, and holds this share of all the squares.
_SWAMPING_RATIO = 20.0
_SWAMPING_SHARE = 0.25
# Among fewer values than this, the rest may be small by chance.
_FEWEST_VALUES = 4


@dataclass(frozen=True)
class Scale:
    """Each feature's centre and spread, in its own unit."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]
    features: tuple[str, ...] = field(default=(), compare=False)
    """The columns' headings, if they had any, by which a table in another order is read."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.centre) == len(self.spread) <= limits.MAX_DIM:
            raise InputError(f"A scale needs a centre and a spread for each of 1 to {limits.MAX_DIM:,} features.")
        if not all(map(math.isfinite, (*self.centre, *self.spread))) or min(self.spread) <= 0:
            raise InputError("A scale's centres must be finite numbers, and its spreads finite and above zero.")
        if len(self.features) not in (0, self.dim) or not all(isinstance(name, str) for name in self.features):
            raise InputError("A scale has a heading for every feature, or for none.")

    @staticmethod
    def fit(vectors: Array, features: Sequence[str] = ()) -> "Scale":
        """Fit a scale to (n, dim) typical readings of every class."""
        x = np.asarray(vectors)
        if x.ndim != 2 or not x.size or x.dtype.kind not in "buif" or not np.isfinite(x).all():
            raise InputError("A scale is fitted to rows of finite numbers, with one column for each feature.")
        if not np.ptp(x.astype(np.float32), axis=0).any():
            raise InputError("No feature varies in these readings, so they give no scale; add some of every class.")
        centres, spreads = zip(*map(_centre_and_spread, x.T), strict=True)
        return Scale(centres, spreads, tuple(features))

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
        return np.asarray(np.where(np.abs(z) <= LINEAR_WITHIN, z, compressed))

    def undo(self, standard: Array) -> Array:
        """Reverse `apply`."""
        centre, spread = self._arrays
        z = np.asarray(standard, np.float64)
        expanded = np.sign(z) * np.square(np.abs(z) + LINEAR_WITHIN) / (4 * LINEAR_WITHIN)
        return np.asarray(np.where(np.abs(z) <= LINEAR_WITHIN, z, expanded) * spread + centre)

    def identity(self) -> dict[str, Any]:
        """Return what must be equal for two stores' sums to add up. The headings need not be."""
        return {"centre": list(self.centre), "spread": list(self.spread)}

    def to_json(self) -> dict[str, Any]:
        return self.identity() | ({"features": list(self.features)} if self.features else {})

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Scale":
        return Scale(**{name: tuple(values) for name, values in dict(fields).items()})


def _centre_and_spread(feature: Array) -> tuple[float, float]:
    """Return the mean and standard deviation of (n,) values, allowing for glitches, rare steps and constants."""
    # As a store reads them, and sorted, so that the order of the rows changes no bit of the fingerprint.
    values = np.sort(feature.astype(np.float32)).astype(np.float64)
    median = values[len(values) // 2]
    deviations = np.abs(values[values != median] - median)
    if not len(deviations):
        return float(median), float(_CONSTANT_SPREAD * abs(median)) or 1.0
    usual = np.median(deviations)
    values = values.clip(median - _FURTHEST_DEVIATIONS * usual, median + _FURTHEST_DEVIATIONS * usual)
    return float(values.mean()), float(max(values.std(), usual / _RARE_STEP))


def swamping_warning(vectors: Array, names: Sequence[str] = ()) -> str | None:
    """For (n, dim) vectors taught to a store that has neither a scale nor a backbone. None if all is well."""
    squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64) / max(len(vectors), 1)
    largest = int(squares.argmax())
    others = np.delete(squares, largest)
    others = others[others > 0]
    if len(others) * len(vectors) < _FEWEST_VALUES or squares[largest] < _SWAMPING_SHARE * squares.sum():
        return None
    size = math.sqrt(squares[largest])
    usual_size = math.sqrt(np.median(others))
    if size < _SWAMPING_RATIO * usual_size:
        return None
    name = repr(names[largest]) if names else f"{largest + 1} of {len(squares):,}"
    return (
        f"Feature {name} is about {size / usual_size:,.0f} times as large as the others and swamps them, so answers "
        "will be poor. Make the store with `pelm init --scale-from DATA`, which standardises each feature."
    )

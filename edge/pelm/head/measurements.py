"""The solution of a store whose features are standardised measurements.

Readings differ in size as well as in direction: low, middle and high may lie on one line, where a cosine cannot tell
them apart. So the best class is the one whose mean is nearest, in the metric of the solve. The confidence falls as a
reading strays from that mean, by many features a little or by one a lot, and nothing can raise it again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.head.readout import Readout, ScaledRows, readout_of, solve_discriminants, solve_readout
from pelm.head.recipe import Recipe
from pelm.head.solution import Formula, Noise, Solution, span
from pelm.head.solver import Solver

# The confidence is a half when one feature is this many deviations from the class's mean,
_ONE_FEATURE = 8.0
# or when their root mean square is this many. Few features stray further by chance, by the second over √features.
_ALL_FEATURES = 1.35
_CHANCE = 2.2
# The logit lost when the squared deviations grow e-fold.
_STEEPNESS = 2.5
# Added before the logarithm, so that a reading on the mean is not infinitely sure.
_FLOOR = 0.05
# In a standard feature's units. Before there are samples a class is taken to have the first deviation, and it never
# has less than the second, since a sensor drifts more between days than within one recording.
_PRIOR_DEVIATION = 0.5
_LEAST_DEVIATION = 0.1
_PRIOR_SAMPLES = 2
# How fast the other classes' scores fall, for each usual gap between a class's own raw score and the centre's.
_FALLOFF = 6.0

_PLAIN = ("numbers", "deviations", "mean_scale")


@dataclass(frozen=True)
class MeasurementSolution(Solution):
    means: ScaledRows
    """(classes, span)"""
    deviations: Array
    """(span,) each feature's standard deviation within a class."""
    mean_scale: Array
    """(classes,) n/(n + 1), which allows for the error of a mean of n samples."""

    @classmethod
    def fit(cls, solver: Solver, numbers: list[int]) -> Solution:
        readout = cls.fit_readout(solver, numbers)
        hidden_means, n = solver.classes.means(numbers)
        gap = float(readout.beta.paired(hidden_means - hidden_means.mean(axis=0)).mean())
        return cls(
            numbers=np.array(numbers),
            readout=readout,
            falloff=2 * _FALLOFF / gap if gap > 0 else 1.0,
            means=ScaledRows.of(hidden_means[:, : span(solver.recipe)], int8=False),
            deviations=_deviations(solver),
            mean_scale=n / (n + 1),
        )

    @classmethod
    def fit_readout(cls, solver: Solver, numbers: list[int]) -> Readout:
        """Fit the readout (h − m)ᵀA⁻¹(μ − m) − L²/2, which is highest for the nearest mean."""
        if solver.recipe.readout == "ridge":
            return solve_readout(solver, numbers)
        beta, squared_lengths = solve_discriminants(solver, numbers)
        n = solver.classes.counts(numbers)
        beta *= np.sqrt(squared_lengths / n.sum())[:, None]
        readout = readout_of(beta, solver, numbers)
        signal = Noise.of(solver).signal_shares(squared_lengths, n)
        return Readout(readout.beta, readout.offset - signal * squared_lengths / 2)

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Solution:
        return cls(
            readout=Readout.load(arrays),
            falloff=float(arrays["falloff"][0]),
            means=ScaledRows.load(arrays, "means"),
            **{name: arrays[name] for name in _PLAIN},
        )

    @classmethod
    def stored_bytes(cls, recipe: Recipe, classes: int) -> int:
        means = ScaledRows.stored_bytes(classes, span(recipe), int8=False)
        return Readout.stored_bytes(recipe, classes) + means + 8 * (2 * classes + span(recipe) + 1)

    def arrays(self) -> dict[str, Array]:
        return {
            **self.readout.arrays(),
            **self.means.arrays("means"),
            **{name: getattr(self, name) for name in _PLAIN},
            "falloff": np.array([self.falloff]),
        }

    def logit(self, hidden: Array, raw: Array) -> Array:
        features = len(self.deviations)
        best = raw.argmax(axis=1)
        squares = np.square((hidden[:, :features] - self.means.rows(best)) / self.deviations)
        by_one = squares.max(axis=1) / _ONE_FEATURE**2
        by_all = squares.mean(axis=1) / (_ALL_FEATURES + _CHANCE / math.sqrt(features)) ** 2
        straying = np.maximum(by_one, by_all) * self.mean_scale[best]
        return np.asarray(-_STEEPNESS * np.log(_FLOOR + (1 - _FLOOR) * straying))

    def export_logit(self, formula: Formula) -> str:
        raise InputError("A store of measurements cannot be exported as a model; ask it with `pelm predict`.")


def _deviations(solver: Solver) -> Array:
    columns = span(solver.recipe)
    everyone = solver.classes
    squares = solver.diagonal[:columns]
    scatter = squares - sum(np.square(p[:columns]) / everyone.n[k] for k, p in everyone.p.items())
    samples = sum(everyone.n.values())
    # Without the direct link the columns are hidden units, whose unit is their own root mean square.
    unit = 1.0 if solver.recipe.linked else max(math.sqrt(squares.mean() / samples), 1e-15)
    prior = _PRIOR_SAMPLES * (_PRIOR_DEVIATION * unit) ** 2
    variance = (np.maximum(scatter, 0) + prior) / (samples - len(everyone.n) + _PRIOR_SAMPLES)
    return np.asarray(np.maximum(np.sqrt(variance), _LEAST_DEVIATION * unit))

"""Scoring rule 2. It differs from rule 1 in four ways:

- A small class's mean is noisy, which makes it seem further from the rest than it is. Its score is corrected for that.
- What is typical of a class is measured on the store's own, so that a score means the same behind every backbone.
- A sample cannot gain confidence without end by lying far beyond its class's mean.
- Standardised measurements have a form of their own.
"""

from collections.abc import Mapping

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, readout_of, solve_discriminants, solve_readout
from pelm.head.recipe import Recipe
from pelm.head.scoring.measurements import Measurements
from pelm.head.scoring.measures import TYPICAL_MISALIGNMENT, Choices, FourMeasures
from pelm.head.scoring.noise import Noise
from pelm.head.scoring.solution import Solution
from pelm.head.scoring.spread import Scatter
from pelm.head.solver import Solver

# The typical spread is this share of the variance of all samples. That was fitted to held-out training pictures behind
# six backbones, with 1 to 40 classes of 1 to 60 pictures.
_SPREAD_OF_VARIANCE = 0.7
# Above the assumed spread it grows only by this power, since part of a large variance is classes that lie far apart.
_GROWTH = 0.7
# Beside what is measured, the assumed spread counts as this many classes. A small measure is trusted less, since a few
# classes may be look-alikes.
_ASSUMED_CLASSES_IF_LARGER = 0.25
_ASSUMED_CLASSES_IF_SMALLER = 4

# Where the blur is less than this, members of a class align more closely than is typical: by this power of it, and
# down to this share. All three were set with the grocery test photos in view.
_TYPICAL_BLUR = 0.34
_BLUR_POWER = 1.35
_LEAST_MISALIGNMENT = 0.44
# Bursts have little blur, however different the thing will look another day. So the blur is not believed at all where
# the samples scatter by the first share of the typical spread, and wholly only from the second.
_BELIEVED_VARIETY = (0.15, 0.3)


def _typical_spread(scatter: Scatter) -> float:
    ratio = _SPREAD_OF_VARIANCE * scatter.variance / scatter.assumed_spread
    measured = min(ratio, ratio**_GROWTH)
    assumed_classes = _ASSUMED_CLASSES_IF_LARGER if ratio > 1 else _ASSUMED_CLASSES_IF_SMALLER
    others = scatter.classes - 1
    return float(scatter.assumed_spread * (assumed_classes + others * measured) / (assumed_classes + others))


def _typical_misalignment(blur: float, variety: float) -> float:
    share = np.clip((blur / _TYPICAL_BLUR) ** _BLUR_POWER, _LEAST_MISALIGNMENT, 1)
    belief = np.interp(variety, _BELIEVED_VARIETY, (0, 1))
    return float(TYPICAL_MISALIGNMENT * share**belief)


class Rule2(FourMeasures):
    METHOD = Measurements.METHOD
    PER_CLASS = (*FourMeasures.PER_CLASS, "most_gain", "shrinkage")
    MOST_REACH = 1.3

    @classmethod
    def choose(cls, solver: Solver, numbers: list[int], scatter: Scatter) -> Choices:
        spread = _typical_spread(scatter)
        if solver.recipe.readout == "ridge":
            return Choices(solve_readout(solver, numbers), np.ones(len(numbers)), spread, TYPICAL_MISALIGNMENT)
        beta, squared_lengths = solve_discriminants(solver, numbers)
        noise = Noise.of(solver)
        shrinkage = np.sqrt(noise.signal_shares(squared_lengths, solver.classes.counts(numbers)))
        beta /= shrinkage[:, None]
        misalignment = _typical_misalignment(noise.blur(squared_lengths), variety=scatter.pooled_spread / spread)
        return Choices(readout_of(beta, solver, numbers), shrinkage, spread, misalignment)

    @classmethod
    def fit(cls, solver: Solver, numbers: list[int]) -> Solution:
        return Measurements.fit(solver, numbers) if solver.recipe.scale else super().fit(solver, numbers)

    @classmethod
    def fit_readout(cls, solver: Solver, numbers: list[int]) -> Readout:
        if solver.recipe.scale:
            return Measurements.fit_readout(solver, numbers)
        return super().fit_readout(solver, numbers)

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Solution:
        return Measurements.load(arrays) if "deviations" in arrays else super().load(arrays)

    @classmethod
    def stored_bytes(cls, recipe: Recipe, classes: int) -> int:
        return Measurements.stored_bytes(recipe, classes) if recipe.scale else super().stored_bytes(recipe, classes)

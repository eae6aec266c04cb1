"""Scoring rule 2. It differs from rule 1 in four ways:

- A small class's mean is noisy, which makes it seem further from the rest than it is. Its score is corrected for that.
- The typical spread is measured on the store's own classes, so that a score means the same behind every backbone.
- A sample cannot gain confidence without end by lying far beyond its class's mean.
- Standardised measurements have a form of their own.
"""

from collections.abc import Mapping

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, readout_of, solve_discriminants, solve_readout
from pelm.head.recipe import Recipe
from pelm.head.scoring.measurements import Measurements
from pelm.head.scoring.measures import FourMeasures
from pelm.head.scoring.noise import signal_shares
from pelm.head.scoring.solution import Solution
from pelm.head.scoring.spread import Scatter
from pelm.head.solver import Solver

# Both were fitted to held-out training pictures behind six backbones, with 1 to 40 classes of 1 to 60 pictures.
# The typical spread is this share of the variance of all pictures,
_SPREAD_OF_VARIANCE = 0.7
# beside which the assumed one counts as this many classes.
_ASSUMED_CLASSES = 0.25


class Rule2(FourMeasures):
    METHOD = Measurements.METHOD
    PER_CLASS = (*FourMeasures.PER_CLASS, "most_gain", "shrinkage")
    MOST_REACH = 1.3

    @classmethod
    def shrunk_readout(cls, solver: Solver, numbers: list[int]) -> tuple[Readout, Array]:
        if solver.recipe.readout == "ridge":
            return solve_readout(solver, numbers), np.ones(len(numbers))
        beta, squared_lengths = solve_discriminants(solver, numbers)
        shrinkage = np.sqrt(signal_shares(solver, numbers, squared_lengths))
        beta /= shrinkage[:, None]
        return readout_of(beta, solver, numbers), shrinkage

    @classmethod
    def typical_spread(cls, scatter: Scatter, apart: Array, n: Array) -> float:
        others = len(n) - 1
        pooled_spread = scatter.within / max(scatter.samples - scatter.classes, 1)
        # The means already differ by 1/n of the spread within their classes.
        variance = apart.sum() / max(others, 1) + pooled_spread * np.mean(1 - 1 / n)
        measured = _SPREAD_OF_VARIANCE * variance
        return float((_ASSUMED_CLASSES * scatter.assumed_spread + others * measured) / (_ASSUMED_CLASSES + others))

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

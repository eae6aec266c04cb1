"""Scoring rule 1, that of a store which records none: the plain readout, and what is typical of ResNet-18."""

from collections.abc import Mapping

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import solve_readout
from pelm.head.scoring.measures import TYPICAL_MISALIGNMENT, Choices, FourMeasures
from pelm.head.scoring.solution import Solution
from pelm.head.scoring.spread import Scatter
from pelm.head.solver import Solver


class Rule1(FourMeasures):
    METHOD = 2
    # No limit, as a number that an exported model's float32 can hold.
    MOST_REACH = 1e30

    @classmethod
    def choose(cls, solver: Solver, numbers: list[int], scatter: Scatter) -> Choices:
        no_shrinkage = np.ones(len(numbers))
        return Choices(solve_readout(solver, numbers), no_shrinkage, scatter.assumed_spread, TYPICAL_MISALIGNMENT)

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Solution:
        ones = np.ones(len(arrays["numbers"]))
        return super().load({**arrays, "shrinkage": ones, "most_gain": cls.MOST_REACH * ones})

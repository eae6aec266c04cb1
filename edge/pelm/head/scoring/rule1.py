"""Scoring rule 1, that of a store which records none: the plain readout, and the default backbone's typical spread."""

from collections.abc import Mapping

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, solve_readout
from pelm.head.scoring.measures import FourMeasures
from pelm.head.scoring.solution import Solution
from pelm.head.scoring.spread import Scatter
from pelm.head.solver import Solver


class Rule1(FourMeasures):
    METHOD = 2
    # No limit, as a number that an exported model's float32 can hold.
    MOST_REACH = 1e30

    @classmethod
    def shrunk_readout(cls, solver: Solver, numbers: list[int]) -> tuple[Readout, Array]:
        return solve_readout(solver, numbers), np.ones(len(numbers))

    @classmethod
    def typical_spread(cls, scatter: Scatter, apart: Array, n: Array) -> float:
        return scatter.assumed_spread

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Solution:
        ones = np.ones(len(arrays["numbers"]))
        return super().load({**arrays, "shrinkage": ones, "most_gain": cls.MOST_REACH * ones})

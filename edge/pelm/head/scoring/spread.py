"""How far the samples of each class scatter, from M's diagonal, P and n alone."""

from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head.scoring.solution import span
from pelm.head.solver import Solver

TYPICAL_SPREAD = 0.2
"""The share of its squared length by which the default backbone's embeddings of one class typically scatter."""
# A tight class's spread is moved this far towards the typical one, on a logarithmic scale.
_WIDENING = 0.5
# The spread of all classes together counts as this many samples of each.
_POOLED_SAMPLES = 8


@dataclass(frozen=True)
class Scatter:
    """Of all that was taught, over the span, in stored units."""

    samples: int
    classes: int
    squares: float
    """The sum of the samples' squared lengths."""
    within: float
    """The sum of their squared distances from their classes' means."""
    variance: float
    """The squared distance of a new sample from the centre of all things, with every class counted alike."""
    has_unit_rows: bool

    @staticmethod
    def of(solver: Solver) -> "Scatter":
        recipe = solver.recipe
        everyone = solver.classes
        columns = span(recipe)
        squares = max(float(solver.diagonal[:columns].sum()), 1e-30)
        of_means = sum(np.square(p[:columns]).sum() / everyone.n[k] for k, p in everyone.p.items())
        within = max(squares - of_means, 0)
        n = np.array(list(everyone.n.values()))
        means = np.array([everyone.p[k][:columns] / count for k, count in everyone.n.items()])
        between = means.var(axis=0, ddof=1).sum() if len(n) > 1 else 0.0
        # The means already differ by 1/n of the spread within their classes.
        variance = between + within / max(n.sum() - len(n), 1) * np.mean(1 - 1 / n)
        return Scatter(int(n.sum()), len(n), squares, within, variance, recipe.direct_link and not recipe.raw)

    @property
    def pooled_spread(self) -> float:
        """As measured, in all classes together. 0 if each has one sample."""
        return self.within / max(self.samples - self.classes, 1)

    @property
    def assumed_spread(self) -> float:
        """What is typical of rows of this length, before any are compared."""
        return TYPICAL_SPREAD * self.squares / self.samples

    def spreads(self, means: Array, n: Array, typical: float) -> Array:
        """(classes,) the squared distance from its true mean at which a new sample of each class is expected."""
        spread = np.full(len(n), (self.within + typical) / (self.samples - self.classes + 1))
        if self.has_unit_rows:
            # Unit vectors scatter by just what their mean falls short of unit length.
            own_scatter = n * np.maximum(self.squares / self.samples - np.square(means).sum(axis=1), 0)
            spread = (own_scatter + _POOLED_SAMPLES * spread) / (n - 1 + _POOLED_SAMPLES)
        # A burst of frames scatters far less than the thing will look another day, so tight classes are widened.
        return np.asarray(np.maximum(spread, spread ** (1 - _WIDENING) * typical**_WIDENING))

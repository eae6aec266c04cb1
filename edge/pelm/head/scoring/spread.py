"""How far the samples of each class scatter, from M's diagonal, P and n alone."""

import numpy as np

from pelm.arrays import Array
from pelm.head.scoring.solution import span
from pelm.head.solver import Solver

# The share of a unit embedding's squared length by which a class's pictures typically scatter.
TYPICAL_SPREAD = 0.2
# A tight class's spread is moved this far towards the typical one, on a logarithmic scale.
_WIDENING = 0.5
# The spread of all classes together counts as this many samples of each.
_POOLED_SAMPLES = 8


def class_spreads(solver: Solver, means: Array, n: Array) -> Array:
    """(classes,) the squared distance from its true mean at which a new sample of each class is expected.

    `means` is (classes, span), in stored units.
    """
    recipe = solver.recipe
    everyone = solver.classes
    columns = span(recipe)
    samples = sum(everyone.n.values())
    squares = max(float(solver.diagonal[:columns].sum()), 1e-30)
    scatter = squares - sum(np.square(p[:columns]).sum() / everyone.n[k] for k, p in everyone.p.items())
    typical = TYPICAL_SPREAD * squares / samples
    spread = np.full(len(n), (max(scatter, 0) + typical) / (samples - len(everyone.n) + 1))
    if recipe.linked and not recipe.raw:
        # Unit vectors scatter by just what their mean falls short of unit length.
        own_scatter = n * np.maximum(squares / samples - np.square(means).sum(axis=1), 0)
        spread = (own_scatter + _POOLED_SAMPLES * spread) / (n - 1 + _POOLED_SAMPLES)
    # A burst of frames scatters far less than the thing will look another day, so tight classes are widened.
    return np.asarray(np.maximum(spread, spread ** (1 - _WIDENING) * typical**_WIDENING))

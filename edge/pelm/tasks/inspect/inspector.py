"""Answers whether a part is good, and where a bad one differs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head.cells import Cells, enlarge
from pelm.head.recipe import Recipe
from pelm.results import Prediction, Spot, State
from pelm.store.rows import Class
from pelm.tasks.grid import CENTRE, heat_map, logit, sigmoid
from pelm.tasks.inspect.fit import LIMITS, Novelty, margin

MOST_SPOTS = 8
# A scene that fails is still called empty if it is this much nearer to a background than to any product.
EMPTY_RATIO = 0.5
# A spot takes in the neighbouring cells that are at least this share as far over the limit as its peak.
_SPOT_LEVEL = 0.6


@dataclass(frozen=True)
class Inspector:
    recipe: Recipe
    classes: Sequence[Class]
    strictness: float
    whitening: Array
    """(width, width), as `fit.whitening` gives it."""
    means: Array
    """(classes, width)"""
    norms: Array
    """(classes, 2, 2): the centres and the spreads of each class's measures, or NaN if it has no limit."""

    def answer(self, name: str, cells: Cells, heat: bool) -> Prediction:
        seen = Novelty.of(cells, self.recipe, self.whitening, self.means)
        is_product = np.array([entry.kind == "thing" for entry in self.classes])
        product = int(np.where(is_product, seen.distances, np.inf).argmin())
        best, (centres, spreads) = self.classes[product].label, self.norms[product]
        has_limit = math.isfinite(centres[0])
        score = float(sigmoid(margin(seen.measures(product), centres, spreads))) if has_limit else 0.0
        passes = has_limit and score >= self.strictness
        to_background = seen.distances[~is_product].min(initial=np.inf)
        state: State = "known" if passes else "defective" if has_limit else "unknown"
        if to_background < seen.distances[product] * (1 if passes else EMPTY_RATIO):
            state, score = "empty", 0.0
        excess = np.full(cells.shape, -np.inf)
        if state in ("known", "defective"):
            excess = (np.log(seen.cells + 1e-6) - centres[0]) / spreads[0] - LIMITS[0] + logit(self.strictness)
        # If no cell is over the limit, it is the picture as a whole that differs.
        spots = (tuple(_spots(excess)) or (Spot(1 - score, 0.5, 0.5, 1.0, 1.0),)) if state == "defective" else ()
        # At twice the resolution, the middle of each value's square lies nearer to the place that it describes.
        shown = heat_map(enlarge(excess[..., None], (2 * len(excess), 2 * excess.shape[1]))[..., 0]) if heat else None
        label = best if state == "known" else None
        return Prediction(name, label, best, score, ((best, score),), state, spots=spots, heat=shown)


def _spots(excess: Array) -> Iterator[Spot]:
    """Yield the strongest patch of each connected area of (rows, columns) cells that is over the limit."""
    left, size = excess.copy(), np.array(excess.shape)
    for _ in range(MOST_SPOTS):
        if (peak := left.max()) <= 0:
            return
        start = np.zeros(left.shape, bool)
        start.flat[left.argmax()] = True
        places = np.argwhere(_flood(start, left >= _SPOT_LEVEL * peak)) + CENTRE
        low, high = ((places.min(axis=0) - 0.75) / size).clip(0, 1), ((places.max(axis=0) + 0.75) / size).clip(0, 1)
        (y, x), (h, w) = ((low + high) / 2).round(4).tolist(), (high - low).round(4).tolist()
        yield Spot(float(sigmoid(peak)), x, y, w, h)
        left[_flood(start, left > 0)] = 0


def _flood(start: Array, allowed: Array) -> Array:
    """Grow a boolean grid through the allowed cells that touch it, by a side or a corner."""
    while True:
        grown = start.copy()
        for lines in (grown, grown.T):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
        grown &= allowed
        if np.array_equal(grown, start):
            return start
        start = grown

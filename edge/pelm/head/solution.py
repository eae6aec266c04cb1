"""A solved head: which class is best, and how sure it is that the sample is of any known class.

The readout only ranks classes, and with one or two it cannot tell a stranger at all. So the
confidence in the best class c is a logistic function of four measures, each near zero for a typical
member of c:

- how far the sample is from c's mean, which counts most with few classes;
- how far it is from the centre of all classes;
- how much of the way from that centre to c's mean its score goes;
- how well its scores for all the classes align with those of c's mean, which takes over from the last
  as the classes become many.

They need only M's diagonal, P and n, so they survive `keep` 0, merge, undo and forget.
"""

from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, ScaledRows, solve_readout
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver

METHOD = 2
"""Raise it when a change here or in the readout should make stores solve again."""

# A logistic fit to held-out training pictures of four data sets, with 1 to 70 classes of 1 to 75 pictures.
_BIAS = 0.65
_FROM_MEAN = 4.15
_FROM_CENTRE = 2.9
_REACH = 3.8
_MISALIGNMENT = 2.15
_TYPICAL_MISALIGNMENT = 0.15
# The share of a unit embedding's squared length by which a class's pictures typically scatter.
_TYPICAL_SPREAD = 0.2
_WIDENING = 0.5
_POOLED_SAMPLES = 8

MOST_ALIGNED_CLASSES = 512
"""The alignment takes a matrix of classes², which past this many would outgrow β."""
FLOOR = 0.2
"""Added to each relative distance before its logarithm, so that an exact repeat is not infinitely sure."""
ALIGNMENT_CEILING = 1.02
"""The misalignment is this less a cosine, and so never zero."""
FALLOFF = 12.0
"""How fast the other classes' scores fall below the best one's, for each unit of reach."""
BACKGROUND_CONFIDENCE = 1e-3


def span(recipe: Recipe) -> int:
    """Distances are taken over this many leading columns: the embedding, if the hidden row holds it."""
    return recipe.linked or recipe.width


@dataclass(frozen=True)
class Solution:
    numbers: Array
    """(classes,) class numbers, in the order of every other field."""
    readout: Readout
    means: ScaledRows
    """(classes, span)"""
    centre: Array
    """(span,)"""
    mean_scale: Array
    """(classes,) turns a squared distance from each mean into a relative one."""
    slope: Array
    """(classes,) the logit gained for each unit of the readout's score."""
    bias: Array
    """(classes,)"""
    whitening: Array
    """(classes, k) float32. The best raw score over the length of raw·whitening is the cosine of alignment."""
    weights: Array
    """(5,) the centre's `mean_scale`; the weights of the two distances and the misalignment; the fall-off."""

    def scores(self, hidden: Array, background: Array) -> Array:
        """(n, width) stored hidden rows → (n, classes) in 0..1, ranked as the readout ranks them.

        `background` is (classes,) bool. Where such a class wins, every score is close to zero.
        """
        centre_scale, from_mean, from_centre, misaligned, falloff = self.weights
        raw, x = self.readout(hidden), hidden[:, : len(self.centre)].astype(np.float64)
        each, best = np.arange(len(raw)), raw.argmax(axis=1)
        top = raw[each, best]
        to_mean = np.square(x - self.means.values[best] * self.means.scale[best, None]).sum(axis=1)
        to_centre = np.square(x - self.centre).sum(axis=1)
        # einsum, since BLAS's rounding would depend on the batch.
        length = np.sqrt(np.square(np.einsum("ij,jk->ik", raw, self.whitening)).sum(axis=1) + 1e-12)
        logit = (
            self.bias[best]
            + self.slope[best] * top
            - from_mean * np.log(FLOOR + to_mean * self.mean_scale[best])
            - from_centre * np.log(FLOOR + to_centre * centre_scale)
            - misaligned * np.log(ALIGNMENT_CEILING - (top / length).clip(-1, 1))
        )
        confidence = np.where(background[best], BACKGROUND_CONFIDENCE, 1 / (1 + np.exp(-logit.clip(-30, 30))))
        return np.asarray(confidence[:, None] * np.exp(np.maximum(falloff * (raw - top[:, None]), -600)))


def solve(solver: Solver, numbers: list[int]) -> Solution:
    """The solution for these classes. Every solve goes through here."""
    recipe, readout = solver.recipe, solve_readout(solver, numbers)
    p, n = solver.classes.stack(numbers)
    full = p / n[:, None]
    means, full_centre = full[:, : span(recipe)], full.mean(axis=0)
    centre = means.mean(axis=0)
    spread = _spreads(solver, means, n)

    at_centre = readout(full_centre[None])[0]
    reach = readout.beta.paired(full - full_centre)
    apart = np.square(means - centre).sum(axis=1)
    usable = (reach > 0) & (apart > 1e-10 * np.square(means).sum(axis=1))
    few = 1 / max(int(usable.sum()), 1)
    aligned = recipe.readout == "cosine" and few < 1 and len(numbers) <= MOST_ALIGNED_CLASSES
    crowded = (1 - few) ** 12 * aligned
    weight = _REACH * ((1 - few) ** 2 - crowded) * usable
    slope = weight / np.where(usable, reach, 1)
    weights = [
        (1 - FLOOR) / (spread.mean() + apart.mean()),
        _FROM_MEAN * few,
        _FROM_CENTRE * (1 - few),
        _MISALIGNMENT * crowded,
        FALLOFF / reach[usable].mean() if usable.any() else 1.0,
    ]
    return Solution(
        numbers=np.array(numbers),
        readout=readout,
        means=ScaledRows.of(means, int8=recipe.exact),
        centre=centre,
        mean_scale=(1 - FLOOR) / (spread * (1 + 1 / n)),
        slope=slope,
        bias=_BIAS - slope * at_centre - weight + _MISALIGNMENT * crowded * np.log(_TYPICAL_MISALIGNMENT),
        whitening=_whitening(readout(full)) if aligned else np.zeros((len(numbers), 1), np.float32),
        weights=np.array(weights),
    )


def _whitening(at_means: Array) -> Array:
    """From the cosine readout's scores at each class mean, (classes, classes).

    Scaled by their diagonal, those are the inner products of the means in the metric of the solve.
    """
    lengths = np.diag(at_means)
    products = at_means * lengths
    values, vectors = np.linalg.eigh((products + products.T) / 2)
    return np.asarray(lengths[:, None] * vectors / np.sqrt(values.clip(0) + 0.01 * values.mean()), np.float32)


def _spreads(solver: Solver, means: Array, n: Array) -> Array:
    """(classes,) the squared distance from its true mean at which a new sample of each class is expected."""
    recipe, everyone = solver.recipe, solver.classes
    columns, total = span(recipe), sum(everyone.n.values())
    squares = max(float(solver.diagonal[:columns].sum()), 1e-30)
    scatter = squares - sum(np.square(p[:columns]).sum() / everyone.n[k] for k, p in everyone.p.items())
    typical = _TYPICAL_SPREAD * squares / total
    spread = np.full(len(n), (max(scatter, 0) + typical) / (total - len(everyone.n) + 1))
    if recipe.linked and not recipe.raw:
        # Unit vectors scatter by just what their mean falls short of unit length.
        own = n * np.maximum(squares / total - np.square(means).sum(axis=1), 0)
        spread = (own + _POOLED_SAMPLES * spread) / (n - 1 + _POOLED_SAMPLES)
    # A burst of frames scatters far less than the thing will look another day, so tight classes are widened.
    return np.asarray(np.maximum(spread, spread ** (1 - _WIDENING) * typical**_WIDENING))

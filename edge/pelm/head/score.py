"""The confidence that an embedding belongs to its best class.

The readout only ranks classes, and with one or two it cannot tell a stranger at all. So the logit of the best class c
is a weighted sum of four measures, each near zero for a typical member of c:

- how far the sample is from c's mean, which counts most with few classes;
- how far it is from the centre of all classes;
- its reach: how much of the way from that centre to c's mean its score goes;
- how well its scores for all the classes align with those of c's mean, which takes over from the reach as the classes
  become many.

Distances count in units of a class's typical spread, so a score means much the same behind every backbone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import (
    Readout,
    ScaledRows,
    readout_of,
    solve_discriminants,
    solve_readout,
    squared_lengths,
    stands_apart,
)
from pelm.head.recipe import Recipe
from pelm.head.solution import Formula, Noise, Solution, span
from pelm.head.solver import Solver

# A logistic fit to held-out training pictures of three data sets behind six backbones, with 1 to 40 classes.
_BIAS = 0.75
_FROM_MEAN = 3.5
_FROM_CENTRE = 3.0
_REACH = 4.0
_MISALIGNMENT = 2.15
# With these powers of the other classes' share, the reach has half its weight at 3 classes, and the alignment at 18.
_REACH_ONSET = 2
_ALIGNMENT_ONSET = 12

# The alignment takes a matrix of classes², which past this many would outgrow β.
_MOST_ALIGNED_CLASSES = 512
# Added to each relative distance before its logarithm, so that an exact repeat is not infinitely sure.
_FLOOR = 0.2
# The misalignment is this less a cosine, and so never zero.
_ALIGNMENT_CEILING = 1.02
# How fast the other classes' scores fall below the best one's, for each unit of reach.
_FALLOFF = 12.0
# A reach beyond this earns no more, or a sample far beyond its class's mean would gain without end.
_MOST_REACH = 1.3

# Each class after the first suggests a typical spread of this share of the variance of all samples.
_SPREAD_OF_VARIANCE = 0.7
# Beside those, the backbone's own typical spread counts as this many classes.
_BACKBONE_CLASSES = 2
# The typical misalignment is this times the square of the blur, within these limits.
_PER_SQUARED_BLUR = 1.65
_MISALIGNMENTS = 0.06, 0.15
# Samples that scatter by less than this share of the typical spread are bursts, whose small blur is not believed.
_BURST_SPREAD = 0.2

_PER_CLASS = ("numbers", "mean_scale", "slope", "bias", "most_gain", "shrinkage")
# The order of the scalars in the array `weights`.
_SCALARS = ("centre_scale", "mean_weight", "centre_weight", "misalignment_weight", "falloff")


def _spreads(solver: Solver) -> tuple[float, float]:
    """Return the measured and the typical squared distance of a sample from its class's mean, over the span.

    The typical spread counts as one more sample of the measured one, which therefore exists for single samples too.
    """
    columns, everyone = span(solver.recipe), solver.classes
    n = np.array(list(everyone.n.values()))
    means = np.array([everyone.p[number][:columns] / count for number, count in everyone.n.items()])
    squares = max(float(solver.diagonal[:columns].sum()), 1e-30)
    within, freedom = max(squares - n @ squared_lengths(means), 0), n.sum() - len(n)
    scatter = within / n.sum()
    # Of a class that was forgotten under a limit, only the scatter is left, so its mean says nothing.
    if (has_mean := means.any(axis=1)).any():
        means, n = means[has_mean], n[has_mean]
    others = len(n) - 1
    # Every class counts alike in the variance. The means already differ by 1/n of the spread within their classes.
    variance = means.var(axis=0, ddof=min(others, 1)).sum() + within / max(freedom, 1) * np.mean(1 - 1 / n)
    of_backbone = solver.recipe.spread * max(np.average(squared_lengths(means), weights=n) + scatter, 1e-30)
    typical = np.average([of_backbone, _SPREAD_OF_VARIANCE * variance], weights=[_BACKBONE_CLASSES, others])
    return float((within + typical) / (freedom + 1)), float(typical)


def _corrected_readout(solver: Solver, numbers: list[int]) -> tuple[Readout, Array, float]:
    """Return the readout, what each class's score was divided by, and the blur.

    The mean of a small class is noisy, so it seems further from the rest than it is. The division corrects that.
    """
    if solver.recipe.readout == "ridge":
        return solve_readout(solver, numbers), np.ones(len(numbers)), np.inf
    beta, lengths = solve_discriminants(solver, numbers)
    noise = Noise.of(solver)
    shrinkage = np.sqrt(noise.signal_shares(lengths, solver.classes.counts(numbers)))
    beta /= shrinkage[:, None]
    return readout_of(beta, solver, numbers), shrinkage, noise.blur(lengths)


@dataclass(frozen=True)
class EmbeddingSolution(Solution):
    means: ScaledRows
    """(classes, span)"""
    mean_scale: Array
    """(classes,) turns a squared distance from each mean into a relative one."""
    mean_weight: float
    centre: Array
    """(span,) the plain average of the means."""
    centre_scale: float
    centre_weight: float
    slope: Array
    """(classes,) the logit gained for each unit of the readout's score."""
    most_gain: Array
    """(classes,) the most that can be gained so."""
    bias: Array
    """(classes,)"""
    shrinkage: Array
    """(classes,) what each raw score was divided by, for the noise of a small class."""
    whitening: Array
    """(classes, k) float32. The best raw score over the length of raw·whitening is the cosine of alignment."""
    misalignment_weight: float

    @classmethod
    def fit(cls, solver: Solver, numbers: list[int]) -> Solution:
        recipe = solver.recipe
        measured, typical = _spreads(solver)
        # A burst of frames scatters far less than the thing will look another day, so a small spread is widened.
        spread = max(measured, math.sqrt(measured * typical))
        readout, shrinkage, blur = _corrected_readout(solver, numbers)
        hidden_means, n = solver.classes.means(numbers)
        hidden_centre = hidden_means.mean(axis=0)
        means = hidden_means[:, : span(recipe)]
        centre = means.mean(axis=0)
        apart = np.square(means - centre).sum(axis=1)

        score_at_centre = readout(hidden_centre[None])[0]
        full_reach = readout.beta.paired(hidden_means - hidden_centre)
        usable = (full_reach > 0) & stands_apart(apart, squared_lengths(means))
        own_share = 1 / max(int(usable.sum()), 1)
        others_share = 1 - own_share
        is_aligned = recipe.readout == "cosine" and others_share > 0 and len(numbers) <= _MOST_ALIGNED_CLASSES
        alignment_share = others_share**_ALIGNMENT_ONSET * is_aligned
        reach_weight = _REACH * (others_share**_REACH_ONSET - alignment_share) * usable
        misalignment_weight = _MISALIGNMENT * alignment_share
        slope = reach_weight / np.where(usable, full_reach, 1)
        whitening = _whitening(readout(hidden_means), shrinkage) if is_aligned else np.zeros((len(numbers), 1))
        is_burst = measured < _BURST_SPREAD * typical
        typical_misalignment = np.clip(np.inf if is_burst else _PER_SQUARED_BLUR * blur**2, *_MISALIGNMENTS)
        return cls(
            numbers=np.array(numbers),
            readout=readout,
            falloff=_FALLOFF / full_reach[usable].mean() if usable.any() else 1.0,
            means=ScaledRows.of(means, int8=recipe.exact),
            mean_scale=(1 - _FLOOR) / (spread * (1 + 1 / n)),
            mean_weight=_FROM_MEAN * own_share,
            centre=centre,
            centre_scale=(1 - _FLOOR) / (spread + apart.mean()),
            centre_weight=_FROM_CENTRE * others_share,
            slope=slope,
            most_gain=slope * score_at_centre + np.where(slope > 0, reach_weight, 1) * _MOST_REACH,
            bias=_BIAS - slope * score_at_centre - reach_weight + misalignment_weight * np.log(typical_misalignment),
            shrinkage=shrinkage,
            whitening=whitening.astype(np.float32),
            misalignment_weight=misalignment_weight,
        )

    @classmethod
    def fit_readout(cls, solver: Solver, numbers: list[int]) -> Readout:
        return _corrected_readout(solver, numbers)[0]

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Solution:
        terms: dict[str, Any] = dict(zip(_SCALARS, arrays["weights"], strict=True))
        for name in ("centre", "whitening", *_PER_CLASS):
            terms[name] = arrays[name]
        return cls(readout=Readout.load(arrays), means=ScaledRows.load(arrays, "means"), **terms)

    @classmethod
    def stored_bytes(cls, recipe: Recipe, classes: int) -> int:
        is_aligned = recipe.readout == "cosine" and classes <= _MOST_ALIGNED_CLASSES
        whitening = 4 * classes * (classes if is_aligned else 1)
        means = ScaledRows.stored_bytes(classes, span(recipe), int8=recipe.exact)
        plain = 8 * (len(_PER_CLASS) * classes + span(recipe) + len(_SCALARS))
        return Readout.stored_bytes(recipe, classes) + means + whitening + plain

    def arrays(self) -> dict[str, Array]:
        return {
            **self.readout.arrays(),
            **self.means.arrays("means"),
            **{name: getattr(self, name) for name in ("centre", "whitening", *_PER_CLASS)},
            "weights": np.array([getattr(self, name) for name in _SCALARS]),
        }

    def logit(self, hidden: Array, raw: Array) -> Array:
        x = hidden[:, : len(self.centre)].astype(np.float64)
        best = raw.argmax(axis=1)
        top = raw.max(axis=1)
        to_mean = np.square(x - self.means.rows(best)).sum(axis=1)
        to_centre = np.square(x - self.centre).sum(axis=1)
        # einsum, since BLAS's rounding would depend on the batch.
        length = np.sqrt(np.square(np.einsum("ij,jk->ik", raw, self.whitening)).sum(axis=1) + 1e-12)
        alignment = (top * self.shrinkage[best] / length).clip(-1, 1)
        return np.asarray(
            self.bias[best]
            + np.minimum(self.slope[best] * top, self.most_gain[best])
            - self.mean_weight * np.log(_FLOOR + to_mean * self.mean_scale[best])
            - self.centre_weight * np.log(_FLOOR + to_centre * self.centre_scale)
            - self.misalignment_weight * np.log(_ALIGNMENT_CEILING - alignment)
        )

    def export_logit(self, formula: Formula) -> str:
        f = formula
        to_mean = f.squared_length(f("Sub", f.embedding, f.row_of_best(self.means)))
        to_centre = f.squared_length(f("Sub", f.embedding, self.centre))
        length = f("Sqrt", f("Add", f.squared_length(f("MatMul", f.raw, self.whitening)), 1e-12))
        alignment = f("Clip", f("Div", f("Mul", f.top, f.of_best(self.shrinkage)), length), -1.0, 1.0)
        gain = f("Min", f("Mul", f.of_best(self.slope), f.top), f.of_best(self.most_gain))
        logit = f("Add", f.of_best(self.bias), gain)
        for weight, measure in (
            (self.mean_weight, f("Add", f("Mul", to_mean, f.of_best(self.mean_scale)), _FLOOR)),
            (self.centre_weight, f("Add", f("Mul", to_centre, self.centre_scale), _FLOOR)),
            (self.misalignment_weight, f("Sub", _ALIGNMENT_CEILING, alignment)),
        ):
            logit = f("Sub", logit, f("Mul", f("Log", measure), weight))
        return logit


def _whitening(scores_at_means: Array, shrinkage: Array) -> Array:
    """Find the whitening from the cosine readout's scores at each class mean, (classes, classes).

    Unshrunk, and scaled by their diagonal, those are the inner products of the means in the metric of the solve.
    """
    scores = scores_at_means * shrinkage
    lengths = np.diag(scores)
    products = scores * lengths
    values, vectors = np.linalg.eigh((products + products.T) / 2)
    return np.asarray((lengths * shrinkage)[:, None] * vectors / np.sqrt(values.clip(0) + 0.01 * values.mean()))

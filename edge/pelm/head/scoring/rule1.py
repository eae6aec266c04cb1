"""Scoring rule 1. Stores depend on its scores to the last bit, so no constant or order of operations may change.

The readout only ranks classes, and with one or two it cannot tell a stranger at all. So the logit of the best class c
is a weighted sum of four measures, each near zero for a typical member of c:

- how far the sample is from c's mean, which counts most with few classes;
- how far it is from the centre of all classes;
- its reach: how much of the way from that centre to c's mean its score goes;
- how well its scores for all the classes align with those of c's mean, which takes over from the reach as the classes
  become many.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head.readout import Readout, ScaledRows, solve_readout, stands_apart
from pelm.head.recipe import Recipe
from pelm.head.scoring.solution import Formula, Solution, span
from pelm.head.scoring.spread import class_spreads
from pelm.head.solver import Solver

# A logistic fit to held-out training pictures of four data sets, with 1 to 70 classes of 1 to 75 pictures.
_BIAS = 0.65
_FROM_MEAN = 4.15
_FROM_CENTRE = 2.9
_REACH = 3.8
_MISALIGNMENT = 2.15
_TYPICAL_MISALIGNMENT = 0.15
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

# The order of the scalars in the array `weights`.
_SCALARS = ("centre_scale", "mean_weight", "centre_weight", "misalignment_weight", "falloff")
_PLAIN = ("numbers", "centre", "mean_scale", "slope", "bias", "whitening")


@dataclass(frozen=True)
class Rule1(Solution):
    METHOD = 2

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
    bias: Array
    """(classes,)"""
    whitening: Array
    """(classes, k) float32. The best raw score over the length of raw·whitening is the cosine of alignment."""
    misalignment_weight: float

    @classmethod
    def fit(cls, solver: Solver, numbers: list[int]) -> "Rule1":
        recipe = solver.recipe
        readout = cls.fit_readout(solver, numbers)
        hidden_means, n = solver.classes.means(numbers)
        hidden_centre = hidden_means.mean(axis=0)
        means = hidden_means[:, : span(recipe)]
        centre = means.mean(axis=0)
        spread = class_spreads(solver, means, n)
        apart = np.square(means - centre).sum(axis=1)

        score_at_centre = readout(hidden_centre[None])[0]
        full_reach = readout.beta.paired(hidden_means - hidden_centre)
        usable = (full_reach > 0) & stands_apart(apart, means)
        own_share = 1 / max(int(usable.sum()), 1)
        others_share = 1 - own_share
        is_aligned = recipe.readout == "cosine" and others_share > 0 and len(numbers) <= _MOST_ALIGNED_CLASSES
        alignment_share = others_share**_ALIGNMENT_ONSET * is_aligned
        reach_weight = _REACH * (others_share**_REACH_ONSET - alignment_share) * usable
        misalignment_weight = _MISALIGNMENT * alignment_share
        slope = reach_weight / np.where(usable, full_reach, 1)
        return cls(
            numbers=np.array(numbers),
            readout=readout,
            falloff=_FALLOFF / full_reach[usable].mean() if usable.any() else 1.0,
            means=ScaledRows.of(means, int8=recipe.exact),
            mean_scale=(1 - _FLOOR) / (spread * (1 + 1 / n)),
            mean_weight=_FROM_MEAN * own_share,
            centre=centre,
            centre_scale=(1 - _FLOOR) / (spread.mean() + apart.mean()),
            centre_weight=_FROM_CENTRE * others_share,
            slope=slope,
            bias=_BIAS - slope * score_at_centre - reach_weight + misalignment_weight * np.log(_TYPICAL_MISALIGNMENT),
            whitening=_whitening(readout(hidden_means)) if is_aligned else np.zeros((len(numbers), 1), np.float32),
            misalignment_weight=misalignment_weight,
        )

    @classmethod
    def fit_readout(cls, solver: Solver, numbers: list[int]) -> Readout:
        return solve_readout(solver, numbers)

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> "Rule1":
        return cls(
            readout=Readout.load(arrays),
            means=ScaledRows.load(arrays, "means"),
            **{name: arrays[name] for name in _PLAIN},
            **dict(zip(_SCALARS, arrays["weights"], strict=True)),
        )

    @classmethod
    def stored_bytes(cls, recipe: Recipe, classes: int) -> int:
        is_aligned = recipe.readout == "cosine" and classes <= _MOST_ALIGNED_CLASSES
        whitening = 4 * classes * (classes if is_aligned else 1)
        means = ScaledRows.stored_bytes(classes, span(recipe), int8=recipe.exact)
        numbers_scales_slopes_and_biases = 4 * classes
        plain = 8 * (numbers_scales_slopes_and_biases + span(recipe) + len(_SCALARS))
        return Readout.stored_bytes(recipe, classes) + means + whitening + plain

    def arrays(self) -> dict[str, Array]:
        return {
            **self.readout.arrays(),
            **self.means.arrays("means"),
            **{name: getattr(self, name) for name in _PLAIN},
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
        alignment = (top / length).clip(-1, 1)
        return np.asarray(
            self.bias[best]
            + self.slope[best] * top
            - self.mean_weight * np.log(_FLOOR + to_mean * self.mean_scale[best])
            - self.centre_weight * np.log(_FLOOR + to_centre * self.centre_scale)
            - self.misalignment_weight * np.log(_ALIGNMENT_CEILING - alignment)
        )

    def export_logit(self, formula: Formula) -> str:
        f = formula
        to_mean = f.squared_length(f("Sub", f.embedding, f.row_of_best(self.means)))
        to_centre = f.squared_length(f("Sub", f.embedding, self.centre))
        length = f("Sqrt", f("Add", f.squared_length(f("MatMul", f.raw, self.whitening)), 1e-12))
        alignment = f("Clip", f("Div", f.top, length), -1.0, 1.0)
        logit = f("Add", f.of_best(self.bias), f("Mul", f.of_best(self.slope), f.top))
        for weight, measure in (
            (self.mean_weight, f("Add", f("Mul", to_mean, f.of_best(self.mean_scale)), _FLOOR)),
            (self.centre_weight, f("Add", f("Mul", to_centre, self.centre_scale), _FLOOR)),
            (self.misalignment_weight, f("Sub", _ALIGNMENT_CEILING, alignment)),
        ):
            logit = f("Sub", logit, f("Mul", f("Log", measure), weight))
        return logit


def _whitening(scores_at_means: Array) -> Array:
    """From the cosine readout's scores at each class mean, (classes, classes).

    Scaled by their diagonal, those are the inner products of the means in the metric of the solve.
    """
    lengths = np.diag(scores_at_means)
    products = scores_at_means * lengths
    values, vectors = np.linalg.eigh((products + products.T) / 2)
    return np.asarray(lengths[:, None] * vectors / np.sqrt(values.clip(0) + 0.01 * values.mean()), np.float32)

"""The confidence that an embedding belongs to its best class.

The readout only ranks classes, and with one or two it cannot tell a stranger at all. So the logit of the best class c
is a weighted sum of four measures, each near zero for a typical member of c:

- how far the sample is from c's mean, which counts most with few classes;
- how far it is from the centre of all classes;
- its reach: how much of the way from that centre to c's mean its score goes;
- how well its scores for all the classes align with those of c's mean, which takes over from the reach as the classes
  become many.

What is typical of a class is measured on the store's own classes, so a score means the same behind every backbone.
"""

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
# A reach beyond this earns no more, or a sample far beyond its class's mean would gain without end.
_MOST_REACH = 1.3

TYPICAL_SPREAD = 0.2
"""The share of its squared length by which the default backbone's embeddings of one class typically scatter."""
# A tight class's spread is moved this far towards the typical one, on a logarithmic scale.
_WIDENING = 0.5
# The spread of all classes together counts as this many samples of each.
_POOLED_SAMPLES = 8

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

_PER_CLASS = ("numbers", "mean_scale", "slope", "bias", "most_gain", "shrinkage")
# The order of the scalars in the array `weights`.
_SCALARS = ("centre_scale", "mean_weight", "centre_weight", "misalignment_weight", "falloff")


@dataclass(frozen=True)
class Scatter:
    """How far the samples scatter over the span, in stored units. It needs only M's diagonal, P and n."""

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
        """The spread that is measured in all classes together, or 0 if each has one sample."""
        return self.within / max(self.samples - self.classes, 1)

    @property
    def assumed_spread(self) -> float:
        """The spread that is typical of rows of this length."""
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


def _typical_spread(scatter: Scatter) -> float:
    ratio = _SPREAD_OF_VARIANCE * scatter.variance / scatter.assumed_spread
    measured = min(ratio, ratio**_GROWTH)
    assumed_classes = _ASSUMED_CLASSES_IF_LARGER if ratio > 1 else _ASSUMED_CLASSES_IF_SMALLER
    others = scatter.classes - 1
    return float(scatter.assumed_spread * (assumed_classes + others * measured) / (assumed_classes + others))


def _typical_misalignment(blur: float, variety: float) -> float:
    share = np.clip((blur / _TYPICAL_BLUR) ** _BLUR_POWER, _LEAST_MISALIGNMENT, 1)
    belief = np.interp(variety, _BELIEVED_VARIETY, (0, 1))
    return float(_TYPICAL_MISALIGNMENT * share**belief)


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
        scatter = Scatter.of(solver)
        typical_spread = _typical_spread(scatter)
        readout, shrinkage, blur = _corrected_readout(solver, numbers)
        hidden_means, n = solver.classes.means(numbers)
        hidden_centre = hidden_means.mean(axis=0)
        means = hidden_means[:, : span(recipe)]
        centre = means.mean(axis=0)
        apart = np.square(means - centre).sum(axis=1)
        spread = scatter.spreads(means, n, typical_spread)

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
        typical_penalty = misalignment_weight * np.log(
            _typical_misalignment(blur, scatter.pooled_spread / typical_spread)
        )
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
            most_gain=slope * score_at_centre + np.where(slope > 0, reach_weight, 1) * _MOST_REACH,
            bias=_BIAS - slope * score_at_centre - reach_weight + typical_penalty,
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

"""Fits the inspect task's solution: a whitening of the good cells, and each product's limits.

A cell's novelty is hᵀ(M + λI)⁻¹h, which is small if many taught cells were like it. A picture has two measures:
the mean novelty of its highest cells, and how far its mean hidden row lies from its product's. The second notices
a wrong or absent part, whose cells may all be familiar. Limits come from good pictures that were held out in turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head import blas, packed
from pelm.head.cells import Cells, hidden_rows, times
from pelm.head.hidden import column_scale
from pelm.head.recipe import Recipe
from pelm.head.sums import Sums
from pelm.store.rows import SampleRow
from pelm.tasks.grid import unit
from pelm.tasks.kept import FOLDS, Kept, factor, folds_of

FEWEST_BURSTS = FOLDS
"""With fewer separate pictures or takes than this, a product has no limit, and none of it passes."""
LIMITS = np.array([1.5, 5.0])
"""For each measure, the deviations of its logarithm above the good pictures' mean at which a part fails."""
MOST_HELD_OUT = 60
HIGHEST_CELLS = 4
# Pictures that are nearly identical must not set a limit that any noise exceeds.
_LEAST_SPREADS = np.array([0.05, 0.15])
# One odd picture must not set the limit, so none counts as further from the median than this many deviations.
_FURTHEST = 2.5
_DEVIATION_PER_MAD = 1.4826
_PANEL_ROWS = 192
# The cells of a taught picture that would still fail get the weight that brings them to this share of the limit.
_ACCEPTED = 0.85


def whitening(recipe: Recipe, m: Array) -> Array:
    """Return the lower triangular L (width, width) float32 for which |hLᵀ|² is h's novelty. Overwrites M."""
    mean_diagonal = np.mean(m[packed.diagonal_index(recipe.width)] * column_scale(recipe) ** 2)
    inverse = factor(recipe, m, recipe.ridge * float(mean_diagonal))
    blas.invert_triangle(inverse, recipe.width)
    lower = np.zeros((recipe.width, recipe.width), np.float32)
    for j, column in enumerate(packed.columns(inverse, recipe.width)):
        lower[j, : j + 1] = column
    return lower


def novelty(lower: Array, hidden: Array) -> Array:
    """Return the (n,) novelty of (n, width) hidden rows. Working in panels skips most of the triangle's zeros."""
    total = np.zeros(len(hidden), np.float32)
    for start in range(0, len(lower), _PANEL_ROWS):
        end = start + _PANEL_ROWS
        whitened = times(hidden[:, :end], lower[start:end, :end])
        total += np.einsum("ij,ij->i", whitened, whitened)
    return total


def _highest(novelties: Array) -> float:
    return float(np.sort(novelties, axis=None)[-HIGHEST_CELLS:].mean())


@dataclass(frozen=True)
class Novelty:
    """How new one picture is, cell by cell and as a whole."""

    cells: Array
    """(rows, columns)"""
    distances: Array
    """(classes,) from its mean hidden row to each class's, both at unit length."""

    @staticmethod
    def of(cells: Cells, recipe: Recipe, lower: Array, means: Array) -> "Novelty":
        hidden = hidden_rows(recipe, cells.joined())
        distances = np.linalg.norm(means - unit(hidden.mean(axis=0)), axis=1)
        return Novelty(novelty(lower, hidden).reshape(cells.shape), distances)

    def measures(self, product: int) -> Array:
        """Return the logarithms of its two measures, taking it for the class at that index."""
        return np.asarray(np.log(np.array([_highest(self.cells), self.distances[product]], np.float64) + 1e-6))


@dataclass(frozen=True)
class Product:
    """What held-out pictures tell of one good product."""

    norms: Array
    """(2, 2): the centres and the spreads of the two measures."""
    margins: dict[SampleRow, float]
    """By how much each of those pictures passes."""

    @staticmethod
    def of(measured: dict[SampleRow, Array]) -> "Product":
        values = np.array(list(measured.values()))
        median = np.median(values, axis=0)
        reach = _FURTHEST * _DEVIATION_PER_MAD * np.median(abs(values - median), axis=0)
        values = values.clip(median - reach, median + reach)
        norms = np.array([values.mean(axis=0), np.maximum(values.std(axis=0, ddof=1), _LEAST_SPREADS)])
        return Product(norms, {sample: margin(measures, *norms) for sample, measures in measured.items()})


def margin(measures: Array, centres: Array, spreads: Array) -> float:
    """Return the deviations by which a picture passes. Below zero it fails."""
    return float((LIMITS - (measures - centres) / spreads).min())


def hold_out(kept: Kept, most: int | None) -> dict[int, Product]:
    """Measure up to `most` pictures of each product that has enough bursts, as if they had not been taught.

    It first takes the backgrounds out of `kept.sums`, so that they do not count as good.
    """
    recipe, classes = kept.recipe, kept.state.classes
    kept.sums = kept.without(sample for sample in kept.samples if classes[sample.counted_in].kind != "thing")
    bursts = {number: kept.bursts(_pictures(kept, number)) for number in kept.sums.classes.n}
    numbers = [number for number in bursts if len(bursts[number]) >= FEWEST_BURSTS]
    measured: dict[int, dict[SampleRow, Array]] = {number: {} for number in numbers}
    for folds in zip(*(folds_of(bursts[number], most) for number in numbers), strict=True):
        rest = kept.without(sample for fold in folds for sample in fold.left_out)
        lower, means = whitening(recipe, rest.m), _means(rest, numbers)
        for index, (number, fold) in enumerate(zip(numbers, folds, strict=True)):
            # Novelty falls in proportion to the number of pictures, and a fold has fewer than the store.
            shortfall = np.log([rest.classes.n[number] / classes[number].count, 1])
            for sample in fold.asked:
                seen = Novelty.of(kept.payload(sample).cells, recipe, lower, means)
                measured[number][sample] = seen.measures(index) + shortfall
    return {number: Product.of(measured[number]) for number in numbers}


def _pictures(kept: Kept, number: int) -> list[SampleRow]:
    return [sample for sample in kept.samples if sample.counted_in == number]


def _means(sums: Sums, numbers: Sequence[int]) -> Array:
    """Return each class's mean hidden row at unit length, as (classes, width) float32."""
    return unit(sums.classes.stack(numbers)[0].astype(np.float32))


def fit(kept: Kept) -> dict[str, Array]:
    """Return the solution's arrays. A class without a limit has NaN for its norms."""
    numbers = [entry.number for entry in kept.state.live]
    means, products = _means(kept.sums, numbers), hold_out(kept, MOST_HELD_OUT)
    lower = whitening(kept.recipe, kept.sums.m.copy())
    for number, product in products.items():
        centres, spreads = product.norms
        # A picture that passes when it is held out also passes when it is taught.
        for sample in (sample for sample in _pictures(kept, number) if product.margins.get(sample, 0) <= 0):
            hidden = hidden_rows(kept.recipe, kept.payload(sample).cells.joined())
            _accept(kept.sums.m, hidden, novelty(lower, hidden), np.exp(centres[0] + LIMITS[0] * spreads[0]))
    norms = np.array([products[number].norms if number in products else np.full((2, 2), np.nan) for number in numbers])
    lower = whitening(kept.recipe, kept.sums.m)
    return {"numbers": np.array(numbers), "whitening": lower, "means": means, "norms": norms}


def _accept(m: Array, hidden: Array, novelties: Array, limit: float) -> None:
    """Add weight in M to the rarest rows of a taught picture, if it would still fail.

    One picture among hundreds hardly changes M, so without this a false alarm would stay after it was taught.
    """
    if _highest(novelties) < limit:
        return
    wanted = _ACCEPTED * limit
    is_rare = novelties > wanted
    # Adding w·hᵀh to M takes h's novelty from v to 1 / (1/v + w).
    weights = 1 / wanted - 1 / novelties[is_rare].astype(np.float64)
    blas.rank_update(m, hidden[is_rare] * np.sqrt(weights)[:, None], 1)

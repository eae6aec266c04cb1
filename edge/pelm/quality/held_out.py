"""Answers for a store's own samples as if they were new, by solving a few times with some of them left out.

Whole enrolments are left out, since the frames of a burst are near copies, and one that stayed in would vouch for the
rest.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from pelm.arrays import Array
from pelm.batches import Progress, batched, counted
from pelm.head.classifier import Classifier, fit_for_regions, solution_type
from pelm.head.hidden import BULK_ROWS, hidden_layers
from pelm.head.recipe import Recipe
from pelm.head.solver import MAX_UPDATE_ROWS, Solver
from pelm.head.sums import Sums
from pelm.quality.tune import Scores
from pelm.results import Kind, Prediction
from pelm.store import Reading
from pelm.threads import blas_threads

MOST_ROWS = 3000
MOST_CLASSES = 300
_FOLDS = 4
_NEVER = -1
"""The fold of a sample that is never left out."""


@dataclass(frozen=True)
class KeptRows:
    recipe: Recipe
    kinds: Sequence[Kind]
    """Of every class of the store."""
    rows: Array
    """(n, dim) logged rows, in the order taught."""
    classes: Array
    """(n,) indices into `kinds`."""
    bursts: Array
    """(n,) equal for the samples of one enrolment."""
    region_kinds: Mapping[int, str] = field(default_factory=dict)
    """The kind of region that a class belongs to, by its index."""

    @staticmethod
    def read(store: Reading, most: int = MOST_ROWS) -> "KeptRows":
        live = store.state.live
        index_of = {entry.number: index for index, entry in enumerate(live)}
        classes = np.array([index_of[sample.counted_in] for sample in store.kept_samples()], np.intp)
        chosen = choose(classes, most)
        samples = list(compress(store.kept_samples(), np.isin(np.arange(len(classes)), chosen)))
        rows = np.empty((len(samples), store.recipe.dim), store.recipe.row_dtype)
        for block in batched(range(len(samples)), BULK_ROWS):
            rows[block] = store.to_rows(store.logged([samples[index] for index in block]))
        bursts = np.array([sample.enrolment for sample in samples], np.intp)
        kinds = {region.kind for region in store.regions.values()}
        of_regions = {at: kind for at, entry in enumerate(live) for kind in kinds if entry.label.startswith(f"{kind}/")}
        return KeptRows(store.recipe, [entry.kind for entry in live], rows, classes[chosen], bursts, of_regions)


def choose(classes: Array, most: int = MOST_ROWS) -> Array:
    """Pick the sorted indices of the samples to tune on, from their classes. Only the largest classes are thinned."""
    members = [np.flatnonzero(classes == number) for number in _spaced(np.unique(classes), MOST_CLASSES)]
    sizes = np.array([len(own) for own in members])
    each = next(each for each in range(most, 0, -1) if np.minimum(sizes, each).sum() <= most)
    return np.sort(np.concatenate([np.empty(0, np.intp), *(_spaced(own, each) for own in members)]))


def _spaced(items: Array, most: int) -> Array:
    return items if len(items) <= most else items[np.arange(most) * len(items) // most]


def answers(kept: KeptRows, progress: Progress | None = None) -> Iterator[Prediction]:
    """Answer for each sample of a thing, with class numbers as the labels and its own class as its `image`.

    `progress` counts the solves.
    """
    folds = np.full(len(kept.rows), _NEVER)
    for turn, number in enumerate(np.unique(kept.classes).tolist()):
        if kept.kinds[number] == "thing":
            folds[kept.classes == number] = _folds(kept.bursts[kept.classes == number], turn)
    used = sorted(set(folds.tolist()) - {_NEVER})
    for fold in counted(used, len(used), progress):
        solver, by_kind = _solver(kept, folds != fold), defaultdict(list)
        for number in sorted(solver.classes.n):
            by_kind[kept.region_kinds.get(number)].append(number)
        for kind, numbers in by_kind.items():
            if not (is_asked := (folds == fold) & np.isin(kept.classes, numbers)).any():
                continue
            solution = (solution_type(kept.recipe).fit if kind is None else fit_for_regions)(solver, numbers)
            classifier = Classifier(
                kept.recipe, list(map(str, numbers)), [kept.kinds[n] for n in numbers], solution, 0.0
            )
            yield from classifier.predict_rows(kept.rows[is_asked], list(map(str, kept.classes[is_asked])))
        # Or its factor would be in memory beside the next one's M.
        del solver


def recalls(kept: KeptRows) -> dict[int, float]:
    """Return the share of each class's samples that get the right best class. A class of one sample has none."""
    right = defaultdict(list)
    for answer in answers(kept):
        right[int(answer.image)].append(answer.best == answer.image)
    return {number: float(np.mean(each)) for number, each in right.items()}


def score(kept: KeptRows, progress: Progress | None = None) -> Scores:
    scores = Scores()
    for answer in answers(kept, progress):
        scores.add(answer.image, answer, is_known=True)
    things = [number for number in np.unique(kept.classes).tolist() if kept.kinds[number] == "thing"]
    if 0 < len(things) < (all_things := kept.kinds.count("thing")):
        scores.warnings.append(f"Only {len(things):,} of the store's {all_things:,} classes were used.")
    if 2 * sum(np.ptp(kept.bursts[kept.classes == number]) == 0 for number in things) > len(things):
        scores.warnings.append(
            "Most classes were taught in one go, so their samples are more alike than new ones will be: "
            "expect fewer known things to be accepted."
        )
    return scores


def _folds(bursts: Array, turn: int) -> Array:
    """Return the fold in which each sample of one class is left out. No fold takes them all."""
    count = len(bursts)
    if count == 1:
        return np.array([_NEVER])
    groups = np.unique(bursts, return_inverse=True)[1]
    if groups.max() == 0:
        # One enrolment can only be cut into runs. Runs of even length keep a mirrored copy with its original.
        pairs = np.arange(count) // 2 if count > 2 else np.arange(count)
        groups = pairs * min(_FOLDS, pairs[-1] + 1) // (pairs[-1] + 1)
    # The classes start at different folds, so that those of few enrolments fill them all.
    return np.asarray((groups + turn) % _FOLDS)


def _solver(kept: KeptRows, is_taught: Array) -> Solver:
    recipe = kept.recipe
    layers = hidden_layers(recipe)
    taught = np.flatnonzero(is_taught)
    classes = kept.classes[taught]
    solver = None
    if len(taught) <= MAX_UPDATE_ROWS:
        # Small products in numpy's and scipy's BLAS by turns, whose threads would spin against each other.
        with blas_threads(1, load_scipy=False):
            solver = Solver.from_rows(recipe, layers(kept.rows[taught]), classes)
    if solver is None:
        sums = Sums(recipe.width)
        # In float64, they go straight into M. A float32 product beside it and the kept rows would overfill a server.
        for block in np.split(taught, range(BULK_ROWS, len(taught), BULK_ROWS)):
            sums.add(layers(kept.rows[block]).astype(np.float64), kept.classes[block])
        solver = Solver.from_sums(recipe, sums)
    return solver

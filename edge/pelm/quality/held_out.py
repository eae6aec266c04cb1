"""Scores from a store's kept embeddings alone, by solving a few times with some of them left out.

A class that is left out whole stands in for a stranger. Of the other classes whole enrolments are left out, since the
frames of a burst are near copies, and one that stayed in would vouch for the rest.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from pelm.arrays import Array
from pelm.batches import Progress, batched, counted
from pelm.errors import Argument, InputError
from pelm.head.classifier import Classifier, solution_type
from pelm.head.hidden import BULK_ROWS, hidden_layers
from pelm.head.recipe import Recipe
from pelm.head.solver import MAX_UPDATE_ROWS, Solver
from pelm.head.sums import Sums
from pelm.quality.tune import Scores
from pelm.results import Kind
from pelm.store import Reading
from pelm.threads import blas_threads

MOST_ROWS = 3000
MOST_CLASSES = 300
_FOLDS = 4
# With fewer classes, leaving some out makes the rest much easier to tell apart, so known samples get their own solves.
_MANY_CLASSES = 16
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

    @staticmethod
    def read(store: Reading) -> "KeptRows":
        live = store.state.live
        index_of = {entry.number: index for index, entry in enumerate(live)}
        classes = np.array([index_of[sample.counted_in] for sample in store.kept_samples()], np.intp)
        chosen = choose(classes)
        samples = list(compress(store.kept_samples(), np.isin(np.arange(len(classes)), chosen)))
        rows = np.empty((len(samples), store.recipe.dim), store.recipe.row_dtype)
        for block in batched(range(len(samples)), BULK_ROWS):
            rows[block] = store.to_rows(store.logged([samples[index] for index in block]))
        bursts = np.array([sample.enrolment for sample in samples], np.intp)
        return KeptRows(store.recipe, [entry.kind for entry in live], rows, classes[chosen], bursts)


def choose(classes: Array) -> Array:
    """Pick the sorted indices of the samples to tune on, from their classes. Only the largest classes are thinned."""
    members = [np.flatnonzero(classes == number) for number in _spaced(np.unique(classes), MOST_CLASSES)]
    sizes = np.array([len(own) for own in members])
    most = next(most for most in range(MOST_ROWS, 0, -1) if np.minimum(sizes, most).sum() <= MOST_ROWS)
    return np.sort(np.concatenate([np.empty(0, np.intp), *(_spaced(own, most) for own in members)]))


def _spaced(items: Array, most: int) -> Array:
    return items if len(items) <= most else items[np.arange(most) * len(items) // most]


def score(kept: KeptRows, progress: Progress | None = None) -> Scores:
    """`progress` counts the solves."""
    things = [number for number in np.unique(kept.classes).tolist() if kept.kinds[number] == "thing"]
    if len(things) < 2:
        raise InputError(
            "To leave one class out as a stranger, the store needs kept embeddings of two; teach more, or give ",
            Argument("data"),
            ".",
        )
    stranger_fold = np.full(len(kept.rows), _NEVER)
    known_fold = np.full(len(kept.rows), _NEVER)
    taught_once = 0
    # Shuffled, since look-alikes are often taught one after another, or at every nth place.
    for turn, number in enumerate(random.Random(0).sample(things, len(things))):
        own = np.flatnonzero(kept.classes == number)
        stranger_fold[own] = turn % _FOLDS
        known_fold[own] = _known_folds(kept.bursts[own], turn)
        taught_once += len(np.unique(kept.bursts[own])) == 1
    if len(things) < _MANY_CLASSES:
        known_fold[known_fold != _NEVER] += _FOLDS

    scores = Scores()
    folds = sorted({*stranger_fold.tolist(), *known_fold.tolist()} - {_NEVER})
    for fold in counted(folds, len(folds), progress):
        is_stranger = stranger_fold == fold
        is_out = is_stranger | (known_fold == fold)
        labels = [str(number) for number in kept.classes[is_out]]
        answers = _classifier(kept, ~is_out).predict_rows(kept.rows[is_out], labels)
        for answer, stranger in zip(answers, is_stranger[is_out], strict=True):
            scores.add(answer.image, answer, is_known=not stranger)
    scores.warnings += _caveats(kept, scores, len(things), taught_once)
    return scores


def _known_folds(bursts: Array, turn: int) -> Array:
    """Return the fold in which each sample of one class is left out. No fold takes them all."""
    count = len(bursts)
    if count == 1:
        return np.array([_NEVER])
    groups = np.unique(bursts, return_inverse=True)[1]
    if groups.max() == 0:
        # One enrolment can only be cut into runs. Runs of even length keep a mirrored copy with its original.
        pairs = np.arange(count) // 2 if count > 2 else np.arange(count)
        groups = pairs * min(_FOLDS, pairs[-1] + 1) // (pairs[-1] + 1)
    # A class's first group starts one fold past its turn as a stranger, so that it is always asked about.
    return np.asarray((groups + turn + 1) % _FOLDS)


def _classifier(kept: KeptRows, is_taught: Array) -> Classifier:
    """Solve for only these samples, with class numbers as the labels."""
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
    numbers = np.unique(classes).tolist()
    kinds = [kept.kinds[number] for number in numbers]
    return Classifier(
        recipe, [str(number) for number in numbers], kinds, solution_type(recipe).fit(solver, numbers), 0.0
    )


def _caveats(kept: KeptRows, scores: Scores, things: int, taught_once: int) -> list[str]:
    caveats = []
    if things < (all_things := sum(kind == "thing" for kind in kept.kinds)):
        caveats.append(f"Only {things:,} of the store's {all_things:,} classes were used.")
    if not scores.known:
        caveats.append("Each class has one kept sample, so none can be left out to show how many known things pass.")
    elif 2 * taught_once > things:
        caveats.append(
            "Most classes were taught in one go, so their samples are more alike than new ones will be: "
            "expect fewer known things to be accepted."
        )
    return caveats

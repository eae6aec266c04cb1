"""Refuses vectors whose classes differ only in ways that a store of directions cannot see.

A store that was made with `dim` alone keeps the direction of each vector, in int8. That loses a vector's length, small
features beside a large one, and the differences between a few large values. None of that matters unless it is what
tells the classes apart, so a loss alone is never refused.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.head.hidden import to_rows
from pelm.head.recipe import Recipe, make_recipe
from pelm.head.scale import Scale, swamping_warning
from pelm.quality import held_out
from pelm.store import Change

# In a trial, a class must fare this badly as directions, and this well as scaled measurements.
_POOR_RECALL, _GOOD_RECALL = 0.75, 0.9
_TRIAL_UNITS = 256
# Lengths differ when their logarithms are this many deviations apart. With no trial, the ratio must be reached too.
_LENGTH_DEVIATIONS = 3
_LENGTH_RATIO = 1.5
# Two means collide when their squared distance is under this share of the spread, or under two steps of int8. However
# wide the spread, directions differ once the share of squared length between them is more than this.
_COLLIDING_SPREAD = 0.5
_DIFFERING_DIRECTIONS = 0.02
_COLLIDING_STEPS = 2 / 127
# A row that clipping has left shorter than this share of its length has lost too much.
_WHOLE_LENGTH = 0.75


def is_clipped(recipe: Recipe, rows: Array) -> bool:
    """Tell whether int8 has cut off much of any of the (n, dim) logged rows."""
    shortest = np.square(rows, dtype=np.float32).sum(axis=1).min()
    return bool(recipe.exact and shortest < (_WHOLE_LENGTH * recipe.input_scale) ** 2)


def check_classes(vectors: Mapping[str, Sequence[Array]], exact: bool) -> None:
    """Try some vectors of each class in a head like the store's, and in one that scales them."""
    labels, x = list(vectors), np.array([vector for own in vectors.values() for vector in own])
    plain = make_recipe(x.shape[1], hidden=_TRIAL_UNITS, dtype="int8" if exact else "float32")
    lengths = [_log_lengths(np.array(own)) for own in vectors.values()]
    gap = np.ptp([own.mean() for own in lengths])
    if not (gap > _LENGTH_DEVIATIONS * np.median([own.std() for own in lengths]) + 1e-3 or _loses_features(plain, x)):
        return
    # Each vector is tried against itself if it is the only one of its class.
    sizes = np.array([len(own) for own in vectors.values()])
    classes, copies = np.repeat(np.arange(len(labels)), sizes), np.repeat(np.where(sizes == 1, 2, 1), sizes)
    x, classes = np.repeat(x, copies, axis=0), np.repeat(classes, copies)

    rows = to_rows(plain, x).astype(np.float64)
    means = np.array([rows[classes == number].mean(axis=0) for number in range(len(labels))])
    # The nearest mean is a quick trial, which ordinary data passes.
    if ((2 * rows @ means.T - np.square(means).sum(axis=1)).argmax(axis=1) == classes).all():
        return

    def recalls(recipe: Recipe) -> Array:
        found = held_out.recalls(
            held_out.KeptRows(recipe, ["thing"] * len(labels), to_rows(recipe, x), classes, np.arange(len(x)))
        )
        return np.array([found[number] for number in range(len(labels))])

    if (as_directions := recalls(plain)).min() > _POOR_RECALL or not np.ptp(x, axis=0).any():
        return
    as_scaled = recalls(make_recipe(x.shape[1], hidden=_TRIAL_UNITS, scale=Scale.fit(x)))
    is_lost = (as_directions <= _POOR_RECALL) & (as_scaled >= _GOOD_RECALL)
    if is_lost.any() and 2 * np.mean(1 - as_scaled) <= np.mean(1 - as_directions):
        raise _refusal(labels[int(is_lost.argmax())], "the other classes")


def check_new_class(store: Change, label: str, x: Array) -> None:
    """Refuse a class, of (n, dim) vectors, that the store would see as one that it has although it is not."""
    recipe, lengths = store.recipe, _log_lengths(x)
    if store.settings.usual_length is None or not store.classes:
        store.put_settings(replace(store.settings, usual_length=float(np.exp(lengths.mean()))))
    gap = abs(lengths.mean() - math.log(store.settings.usual_length or 1))
    differs = gap > max(_LENGTH_DEVIATIONS * lengths.std(), math.log(_LENGTH_RATIO))
    if not (store.classes and recipe.linked and (differs or recipe.dim == 1 or _loses_features(recipe, x))):
        return
    rows, others = to_rows(recipe, x).astype(np.float64), store.state.live
    means, counts = store.class_sums(recipe.dim).means([entry.number for entry in others])
    spread = rows.var(axis=0).sum()
    # Means of few samples differ by chance.
    limits = spread * (_COLLIDING_SPREAD + 2 / len(rows) + 2 / counts) + (_COLLIDING_STEPS * recipe.input_scale) ** 2
    limits = limits.clip(max=_DIFFERING_DIRECTIONS * np.square(rows).sum(axis=1).mean())
    if (collides := np.square(means - rows.mean(axis=0)).sum(axis=1) <= limits).any():
        raise _refusal(label, repr(others[int(collides.argmax())].label))


def _log_lengths(x: Array) -> Array:
    return np.asarray(np.log(np.square(x, dtype=np.float64).sum(axis=1)) / 2)


def _loses_features(recipe: Recipe, x: Array) -> bool:
    return swamping_warning(x) is not None or is_clipped(recipe, to_rows(recipe, x))


def _refusal(label: str, others: str) -> InputError:
    return InputError(
        f"This store keeps only the direction of each vector, and by that it cannot tell {label!r} from {others}, so "
        "nothing was learned; make a store with `pelm init STORE --scale-from DATA`, giving rows of every class."
    )

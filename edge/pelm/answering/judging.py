"""How the kept samples lie among the classes: feedback, suspects, standings, and the rows for tuning."""

from collections.abc import Sequence
from itertools import compress, islice
from typing import TYPE_CHECKING

import numpy as np

from pelm.arrays import Array
from pelm.batches import batched
from pelm.head.feedback import Review, judge
from pelm.head.hidden import hidden_layers
from pelm.head.solution import span
from pelm.results import Feedback, Standing, Suspect
from pelm.store import Reading, Store
from pelm.threads import blas_threads

if TYPE_CHECKING:
    from pelm.tuning import Kept

_ROWS_AT_ONCE = 256
# Judging costs samples × classes, which past this would take longer than the `learn` that it follows.
_MOST_PAIRS_AFTER_LEARNING = 2**23


def _means(store: Reading) -> tuple[Array, Array]:
    """(classes, span) and the counts (classes,), in the order of the labels."""
    return store.class_sums(span(store.recipe)).means([entry.number for entry in store.state.live])


def feedback(store: Store, label: str, names: Sequence[str], rows: Array) -> Feedback | None:
    """For logged rows (n, dim) that have just been taught under one label."""
    with store.read() as reading:
        labels, recipe = [entry.label for entry in reading.state.live], reading.recipe
        if label not in labels:
            return None
        means, counts = _means(reading)
    own = labels.index(label)
    return judge(rows if recipe.linked else hidden_layers(recipe)(rows), names, own, means, int(counts[own]), labels)


def _review(store: Reading, enrolment: int | None = None) -> Review[tuple[str, str]]:
    live = store.state.live
    places = {entry.number: place for place, entry in enumerate(live)}
    review: Review[tuple[str, str]] = Review(store.recipe, [entry.label for entry in live], *_means(store))
    most = None if enrolment is None else _MOST_PAIRS_AFTER_LEARNING // len(live)
    with blas_threads(1, load_scipy=False):
        for samples in batched(islice(store.kept_samples(enrolment), most), _ROWS_AT_ONCE):
            slots, classes = store.logged(samples), np.array([places[sample.counted_in] for sample in samples])
            review.add(store.to_rows(slots), classes, [(slot.id.hex(), slot.name) for slot in slots])
    return review


def suspects(store: Store, group: bytes | None = None) -> list[Suspect]:
    """Worst first. With a `group`, only among the samples of that enrolment."""
    with store.read() as reading:
        enrolment = reading.batch_enrolment(group) if group else None
        if not reading.classes or (group and enrolment is None):
            return []
        review = _review(reading, enrolment.number if enrolment else None)
    return [Suspect(id, name, label, looks_like) for (id, name), label, looks_like in review.suspects()]


def standings(store: Store) -> list[Standing]:
    with store.read() as reading:
        return _review(reading).standings() if reading.classes else []


def kept_for_tuning(store: Store) -> "Kept":
    from pelm import tuning

    with store.read() as reading:
        live = reading.state.live
        places = {entry.number: place for place, entry in enumerate(live)}
        classes = np.array([places[sample.counted_in] for sample in reading.kept_samples()], np.intp)
        chosen = tuning.choose(classes)
        rows = np.empty((len(chosen), reading.recipe.dim), reading.recipe.row_dtype)
        bursts: list[int] = []
        is_chosen = np.isin(np.arange(len(classes)), chosen)
        for samples in batched(compress(reading.kept_samples(), is_chosen), _ROWS_AT_ONCE):
            rows[len(bursts) :][: len(samples)] = reading.to_rows(reading.logged(samples))
            bursts += [sample.enrolment for sample in samples]
        return tuning.Kept(
            recipe=reading.recipe,
            kinds=[entry.kind for entry in live],
            rows=rows,
            classes=classes[chosen],
            bursts=np.array(bursts, np.intp),
        )

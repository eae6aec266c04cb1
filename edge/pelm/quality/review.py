"""Judges kept samples by their distances to the class means, which needs no solve. All distances here are squared."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pelm.arrays import Array
from pelm.batches import batched
from pelm.head.hidden import hidden_layers
from pelm.head.score import TYPICAL_SPREAD
from pelm.head.solution import span
from pelm.results import Feedback, Standing, Suspect
from pelm.store import Reading
from pelm.store.rows import Entry
from pelm.threads import blas_threads

# A sample looks like another class when its own mean is this many times as far.
_MISFILED_RATIO = 1.5
# It is unlike its fellows when it is this many times as far out as their median, and this many deviations.
_OUTLIER_RATIO = 1.5
_OUTLIER_DEVIATIONS = 5.0
_FEWEST_FELLOWS = 4
# A whole class is more varied than one enrolment of it, so a review asks for more.
_REVIEW_OUTLIER_RATIO = 4.0
# The distance, as a share of squared length, within which frames are views of one thing.
_ALIKE = 0.1
_ROUNDING = 1e-9
_BLOCK_ROWS = 128
# Judging costs samples × classes, which past this would take longer than the `learn` that it follows.
_MOST_PAIRS_AFTER_LEARNING = 2**23


@dataclass(frozen=True)
class _Places:
    """Where some samples lie among the means. Each field is (n,)."""

    own: Array
    rival: Array
    """The nearest other class."""
    to_own: Array
    """To the mean of its class's other samples, which is how a new picture would find it."""
    to_rival: Array
    length: Array

    @staticmethod
    def of(x: Array, own: Array, means: Array, counts: Array) -> "_Places":
        """For (n, span) samples of classes `own`, which are among the `counts` that gave `means`."""
        x = x.astype(np.float64)
        each = np.arange(len(x))
        length = np.square(x).sum(axis=1)
        distances = np.maximum(length[:, None] - 2 * x @ means.T + np.einsum("ij,ij->i", means, means), 0)
        to_own = distances[each, own] * (counts[own] / np.maximum(counts[own] - 1, 1)) ** 2
        distances[each, own] = np.inf
        return _Places(own, distances.argmin(axis=1), to_own, distances.min(axis=1), length)

    @staticmethod
    def joined(parts: Sequence["_Places"]) -> "_Places":
        return _Places(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, which: Array) -> "_Places":
        return _Places(*(values[which] for values in vars(self).values()))

    def rival_is_nearer(self, times: float = 1.0) -> Array:
        return np.asarray(times * self.to_rival <= self.to_own + _ROUNDING * self.length)

    def separation(self) -> float:
        return float(1 - self.rival_is_nearer().mean())

    def confused_with(self, labels: Sequence[str]) -> str | None:
        rivals, counts = np.unique(self.rival[self.rival_is_nearer()], return_counts=True)
        return labels[rivals[counts.argmax()]] if len(rivals) else None

    def outlier_limit(self, ratio: float) -> float:
        """For samples of one class, the distance past which one is unlike the others."""
        if len(self.to_own) < _FEWEST_FELLOWS:
            return np.inf
        typical = np.median(self.to_own)
        deviation = np.median(np.abs(self.to_own - typical))
        return float(max(ratio * typical, typical + _OUTLIER_DEVIATIONS * deviation, _ALIKE * self.length.mean()))


def _means(store: Reading) -> tuple[Array, Array]:
    """Return the means (classes, span) and the counts (classes,), in the order of the labels."""
    return store.class_sums(span(store.recipe)).means([entry.number for entry in store.state.live])


def _spanned(store: Reading, logged: Sequence[bytes]) -> Array:
    """Turn logged rows into (n, span) points among the means."""
    rows = np.frombuffer(b"".join(logged), store.recipe.row_dtype).reshape(len(logged), -1)
    return rows if store.recipe.linked else hidden_layers(store.recipe)(rows)


def feedback(store: Reading, entries: Sequence[Entry]) -> Feedback | None:
    """Judge entries that have just been taught under one label."""
    labels, names = [entry.label for entry in store.state.live], [entry.name for entry in entries]
    if entries[0].label not in labels:
        return None
    own, (means, counts) = labels.index(entries[0].label), _means(store)
    count = counts[own]
    places = _Places.of(_spanned(store, [entry.x for entry in entries]), np.full(len(names), own), means, counts)
    is_misfiled = places.rival_is_nearer(_MISFILED_RATIO)
    is_outlier = places.to_own > places.outlier_limit(_OUTLIER_RATIO)
    return Feedback(
        separation=places.separation() if len(means) > 1 and count > 1 else None,
        confused_with=places.confused_with(labels),
        suspects=tuple(
            (names[i], f"looks like {labels[places.rival[i]]!r}" if is_misfiled[i] else "is unlike the others")
            for i in np.flatnonzero(is_misfiled | is_outlier).tolist()
        ),
    )


class Review:
    """Judges the kept samples of one enrolment, or all of them. It holds only a name and five numbers for each."""

    def __init__(self, store: Reading, enrolment: int | None = None) -> None:
        live = store.state.live
        self._labels = [entry.label for entry in live]
        self._keys: list[tuple[str, str, str]] = []
        means, self._counts = _means(store)
        enrolments = store.enrolments()
        index_of = {entry.number: index for index, entry in enumerate(live)}
        most = None if enrolment is None else _MOST_PAIRS_AFTER_LEARNING // len(live)
        blocks = [_Places(*np.empty((5, 0), np.intp))]
        with blas_threads(1, load_scipy=False):
            for samples in batched(islice(store.kept_samples(enrolment), most), _BLOCK_ROWS):
                slots, own = store.logged(samples), np.array([index_of[sample.counted_in] for sample in samples])
                self._keys += [(slot.id.hex(), slot.name, enrolments[slot.enrolment].id.hex()) for slot in slots]
                blocks.append(_Places.of(_spanned(store, [slot.x for slot in slots]), own, means, self._counts))
        self._places = _Places.joined(blocks)

    def suspects(self) -> list[Suspect]:
        """List the samples that look wrong, worst first."""
        places, labels = self._places, self._labels
        fellows = np.maximum(self._counts[places.own] - 1, 1)
        # The mean of n samples is itself off by 1/n of their spread, which adds that much to a distance from it.
        to_own = places.to_own / (1 + 1 / fellows)
        to_rival = places.to_rival / (1 + 1 / self._counts[places.rival])
        nearness = to_own / (to_rival + _ROUNDING * places.length + 1e-30)
        # A few fellows show only some views of their class, so it takes more to be set against them.
        is_misfiled = nearness > _MISFILED_RATIO * (1 + 1 / fellows)
        limits = np.array([places[own].outlier_limit(_REVIEW_OUTLIER_RATIO) for own in self._by_class(places)])
        oddness = places.to_own / (limits[places.own] + 1e-30)
        chosen = np.flatnonzero(is_misfiled | (oddness > 1))
        return [
            Suspect(
                *self._keys[i][:2],
                labels[places.own[i]],
                labels[places.rival[i]] if is_misfiled[i] else None,
                self._keys[i][2],
            )
            for i in sorted(chosen, key=lambda i: (not is_misfiled[i], -(nearness if is_misfiled[i] else oddness)[i]))
        ]

    def standings(self) -> list[Standing]:
        places = self._places
        return [self._standing(index, places[own]) for index, own in enumerate(self._by_class(places))]

    def _standing(self, index: int, own: _Places) -> Standing:
        label = self._labels[index]
        count = int(self._counts[index])
        if count < 2 or not len(own.to_own):
            return Standing(label, count, separation=None, confused_with=None, variety=None)
        spread = own.to_own.mean() * (count - 1) / count
        return Standing(
            label,
            count,
            separation=own.separation() if len(self._labels) > 1 else None,
            confused_with=own.confused_with(self._labels),
            variety=float(spread / max(TYPICAL_SPREAD * own.length.mean(), 1e-30)),
        )

    def _by_class(self, places: _Places) -> list[Array]:
        """Return the indices of each class's samples."""
        ends = np.bincount(places.own, minlength=len(self._labels)).cumsum()
        return np.split(np.argsort(places.own, kind="stable"), ends[:-1])[: len(self._labels)]

"""Judging samples by their distances to the class means, which needs no solve. All distances here are squared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from pelm.arrays import Array
from pelm.head.hidden import hidden_layers
from pelm.head.recipe import Recipe
from pelm.head.score import TYPICAL_SPREAD
from pelm.results import Feedback, Standing

Key = TypeVar("Key")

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


def judge(rows: Array, names: Sequence[str], own: int, means: Array, count: int, labels: Sequence[str]) -> Feedback:
    """Feedback on one enrolment. `rows` (n, span) are among the `count` samples whose mean is `means[own]`."""
    places = _Places.of(rows, np.full(len(rows), own), means, np.full(len(means), count))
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


class Review(Generic[Key]):
    """Judges any number of taught samples, a block at a time. Of each it holds only its key and five numbers."""

    def __init__(self, recipe: Recipe, labels: Sequence[str], means: Array, counts: Array) -> None:
        """`means` (classes, span) and `counts` (classes,) are of all that was taught, in stored units."""
        self._recipe = recipe
        self._labels = labels
        self._means = means
        self._counts = np.asarray(counts)
        self._keys: list[Key] = []
        self._places = [_Places(*np.empty((5, 0), np.intp))]

    def add(self, rows: Array, classes: Array, keys: Sequence[Key]) -> None:
        """Logged rows (n, dim), their (n,) indices into `labels`, and whatever the caller knows each by."""
        self._keys += keys
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            x = rows[block] if self._recipe.linked else hidden_layers(self._recipe)(rows[block])
            self._places.append(_Places.of(x, np.asarray(classes[block]), self._means, self._counts))

    def suspects(self) -> list[tuple[Key, str, str | None]]:
        """Each one's key, its label, and the label that it looks like if there is one. The worst comes first."""
        places = _Places.joined(self._places)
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
            (self._keys[i], self._labels[places.own[i]], self._labels[places.rival[i]] if is_misfiled[i] else None)
            for i in sorted(chosen, key=lambda i: (not is_misfiled[i], -(nearness if is_misfiled[i] else oddness)[i]))
        ]

    def standings(self) -> list[Standing]:
        """In the order of `labels`."""
        places = _Places.joined(self._places)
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
        """The indices of each class's samples."""
        ends = np.bincount(places.own, minlength=len(self._labels)).cumsum()
        return np.split(np.argsort(places.own, kind="stable"), ends[:-1])

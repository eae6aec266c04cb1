"""Judges what was taught by its distances to the class means, which needs no solve. All distances here are squared.

Whole enrolments are judged first, each against the rest of its class, so that a burst of the wrong thing cannot vouch
for itself. Single samples are then judged against the means of what is left.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np

from pelm.arrays import Array
from pelm.batches import batched
from pelm.head.hidden import hidden_layers
from pelm.head.readout import squared_lengths
from pelm.head.solution import span
from pelm.results import Feedback, Standing, Suspect
from pelm.store import Reading
from pelm.store.rows import Entry
from pelm.threads import blas_threads

# An enrolment is wrong when the rest of its class is this far from it, as a share of how far the other classes are.
_WRONG_ENROLMENT = 0.7
# A class's first enrolment says what the class is, so its distance counts for only this much.
_FIRST_ENROLMENT = 0.65
# In a class's mean, no enrolment outweighs one of this many samples.
_HEAVIEST_ENROLMENT = 5
# Only the newest are judged whole, since each one's mean is held in memory.
_MOST_ENROLMENTS = 500
# A sample looks like another class when its own mean is this many times as far, and is this many deviations further
# than is usual in its class.
_MISFILED_RATIO = 1.5
_MISFILED_DEVIATIONS = 2.3
# It is unlike its fellows from this many deviations on. However long an embedding is, it varies in about so many ways.
_OUTLIER_DEVIATIONS = 4.2
_OUTLIER_DIRECTIONS = 16
_FEWEST_FELLOWS = 4
# The distances, as shares of squared length, within which samples are views of one thing, and means are the same.
_ALIKE = 0.1
_SAME = 0.02
_ROUNDING = 1e-9
_BLOCK_ROWS = 128
# Judging costs samples × classes, which past this would take longer than the `learn` that it follows.
_MOST_PAIRS_AFTER_LEARNING = 2**23


@dataclass(frozen=True)
class _Judged:
    """A sample that is to be judged."""

    id: str
    name: str
    enrolment: str
    own: int
    """Its class's place among the labels."""


Blocks = Callable[[], Iterator[tuple[list[_Judged], Array]]]
"""Walks the samples, oldest first, with their (n, span) points."""


@dataclass
class _Group:
    """The samples that one enrolment gave to one class."""

    total: Array
    squares: float = 0.0
    count: int = 0


@dataclass(frozen=True)
class _Places:
    """Where some samples lie among the means. Each field is (n,)."""

    own: Array
    rival: Array
    """The nearest other class of its kind."""
    to_own: Array
    """To the mean of its class's other samples, which is how a new picture would find it."""
    to_rival: Array
    length: Array

    @staticmethod
    def of(x: Array, own: Array, means: Array, counts: Array, kinds: Array) -> "_Places":
        """Place (n, span) samples of classes `own`, which are among the `counts` that gave `means`."""
        x = x.astype(np.float64)
        each = np.arange(len(x))
        length = np.square(x).sum(axis=1)
        distances = np.maximum(length[:, None] - 2 * x @ means.T + np.einsum("ij,ij->i", means, means), 0)
        to_own = distances[each, own] * (counts[own] / np.maximum(counts[own] - 1, 1)) ** 2
        distances[each, own] = distances[kinds[own, None] != kinds] = np.inf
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


def _unusual(distances: Array, directions: int, deviations: float) -> float:
    """Return the distance from a class's mean that is so many deviations above what is usual among `distances`.

    Distances follow χ², whose cube root is nearly normal. The fewer directions samples vary in, the longer its tail.
    """
    if len(distances) < _FEWEST_FELLOWS:
        return math.nan
    variance = 2 / (9 * directions)
    # The median of a few samples is itself uncertain.
    reach = deviations * math.sqrt(variance * (1 + 4 / len(distances))) / (1 - variance)
    return float(np.median(distances) * (1 + reach) ** 3)


def _wrong_groups(
    groups: dict[tuple[str, int], _Group], totals: Array, counts: Array, judged: Array, kinds: Array
) -> dict[tuple[str, int], int | None]:
    """Find the wrong groups, worst first, each with the class that it looks like if there is one.

    `totals` (classes, span) and `counts` are of all that was taught. Only classes marked in `judged` are examined.
    """
    has_rivals = np.bincount(kinds)[kinds] > 1
    keys = [key for key, group in groups.items() if group.count > 1 and has_rivals[key[1]]]
    if not keys:
        return {}
    own, n = np.array([key[1] for key in keys]), np.array([groups[key].count for key in keys])
    means = np.array([groups[key].total for key in keys]) / n[:, None]
    lengths, mean_lengths = np.array([groups[key].squares for key in keys]) / n, squared_lengths(means)
    # A mean of n samples is off by 1/n of their spread, which is taken out of each distance to it.
    noise = (lengths - mean_lengths) / (n - 1)
    weights = np.minimum(n, _HEAVIEST_ENROLMENT).astype(np.float64)

    def by_class(values: Array) -> Array:
        return np.bincount(own, values, len(counts))

    # What is in no group, such as single samples, counts in full.
    loose, sums = counts - by_class(n), totals.copy()
    np.add.at(sums, own, means * (weights - n)[:, None])
    is_first = np.isin(np.arange(len(keys)), np.unique(own, return_index=True)[1]) & (loose[own] == 0)
    wrong: dict[tuple[str, int], int | None] = {}
    while True:
        mass, class_noise = loose + by_class(weights), loose * np.mean(noise * n) + by_class(weights**2 * noise)
        centres, rest = sums / mass[:, None], np.maximum(mass[own] - weights, 1)
        to_classes = mean_lengths[:, None] - 2 * means @ centres.T + squared_lengths(centres) - class_noise / mass**2
        to_rest = squared_lengths((sums[own] - weights[:, None] * means) / rest[:, None] - means)
        to_rest -= (class_noise[own] - weights**2 * noise) / rest**2
        to_rest, to_others = np.maximum(to_rest, 0), np.maximum(to_classes, 0) + _SAME * lengths[:, None]
        to_others[np.arange(len(keys)), own] = to_others[kinds[own, None] != kinds] = np.nan
        nearest = np.nanmin(to_others, axis=1)
        doubt = to_rest / np.sqrt(nearest * np.nanmean(to_others, axis=1)) * np.where(is_first, _FIRST_ENROLMENT, 1)
        doubt[(weights == 0) | (mass[own] == weights) | ~judged[own]] = 0
        # Two enrolments are equally far from each other, so the first is blamed only if it is another class's thing.
        doubt[is_first & (by_class(weights > 0)[own] == 2) & (nearest > 2 * (noise + _SAME * lengths))] = 0
        if doubt[worst := int(doubt.argmax())] <= _WRONG_ENROLMENT:
            return wrong
        is_misfiled = to_rest[worst] > _MISFILED_RATIO * nearest[worst]
        wrong[keys[worst]] = int(np.nanargmin(to_others[worst])) if is_misfiled else None
        sums[own[worst]] -= weights[worst] * means[worst]
        weights[worst] = 0


class Review:
    """Judges some taught samples. It holds only a name and five numbers for each."""

    def __init__(self, store: Reading, blocks: Blocks) -> None:
        live = store.state.live
        self._labels, self._span = [entry.label for entry in live], span(store.recipe)
        self._typical_spread = store.recipe.spread
        self._sizes = [entry.count for entry in live]
        # A region is answered only with the classes of its kind, so no other class is their rival.
        numbers = {f"{region.kind}/": number for number, region in enumerate(store.state.regions.values(), 1)}
        self._kinds = np.array([numbers.get(label[: label.find("/") + 1], 0) for label in self._labels], np.intp)
        self._has_rivals = np.bincount(self._kinds)[self._kinds] > 1
        totals, self._counts = store.class_sums(self._span).stack([entry.number for entry in live])
        with blas_threads(1, load_scipy=False):
            groups = self._place(blocks, totals)
            # A background shows many scenes, and so need not be like itself.
            judged = np.array([entry.kind == "thing" for entry in live])
            self._wrong = _wrong_groups(groups, totals, self._counts, judged, self._kinds)
            for key in self._wrong:
                totals[key[1]] -= groups[key].total
                self._counts[key[1]] -= groups[key].count
            if self._wrong:
                self._place(blocks, totals)

    @staticmethod
    def of_kept(store: Reading, enrolment: int | None = None) -> "Review":
        """Judge the kept samples of one enrolment, or all of them."""
        index_of = {entry.number: index for index, entry in enumerate(store.state.live)}
        most = None if enrolment is None else _MOST_PAIRS_AFTER_LEARNING // len(index_of)

        def blocks() -> Iterator[tuple[list[_Judged], Array]]:
            for rows in batched(islice(store.kept_samples(enrolment), most), _BLOCK_ROWS):
                slots, taught_in = store.logged(rows), store.enrolments_numbered(row.enrolment for row in rows)
                samples = [
                    _Judged(slot.id.hex(), slot.name, taught_in[row.enrolment].id.hex(), index_of[row.counted_in])
                    for row, slot in zip(rows, slots, strict=True)
                ]
                yield samples, _points(store, [slot.x for slot in slots])

        return Review(store, blocks)

    def _place(self, blocks: Blocks, totals: Array) -> dict[tuple[str, int], _Group]:
        """Place every sample among the means, and return the newest groups by their enrolments and classes."""
        groups: dict[tuple[str, int], _Group] = {}
        self._samples: list[_Judged] = []
        means, parts = totals / self._counts[:, None], [_Places(*np.empty((5, 0), np.intp))]
        for samples, points in blocks():
            self._samples += samples
            own = np.array([sample.own for sample in samples])
            parts.append(_Places.of(points, own, means, self._counts, self._kinds))
            for sample, point, length in zip(samples, points, parts[-1].length, strict=True):
                if (key := (sample.enrolment, sample.own)) not in groups:
                    groups[key] = _Group(np.zeros(self._span))
                groups[key].total += point
                groups[key].squares += length
                groups[key].count += 1
            for key in list(islice(groups, max(len(groups) - _MOST_ENROLMENTS, 0))):
                del groups[key]
        self._places = _Places.joined(parts)
        return groups

    def suspects(self) -> list[Suspect]:
        """List the samples that look wrong, worst first. Those of wrong enrolments come before the single ones."""
        ranks, classes_taught = {key: rank for rank, key in enumerate(self._wrong)}, Counter[str]()
        classes_taught.update(enrolment for enrolment, _ in {(one.enrolment, one.own) for one in self._samples})
        in_wrong = np.array([(one.enrolment, one.own) in ranks for one in self._samples], bool)
        together = sorted(compress(self._samples, in_wrong), key=lambda one: ranks[one.enrolment, one.own])
        return [
            *(
                self._suspect(one, self._wrong[one.enrolment, one.own], classes_taught[one.enrolment] == 1)
                for one in together
            ),
            *(self._suspect(self._samples[index], rival, False) for index, rival in self._odd_samples(~in_wrong)),
        ]

    def _suspect(self, sample: _Judged, rival: int | None, whole: bool) -> Suspect:
        looks_like = None if rival is None else self._labels[rival]
        return Suspect(sample.id, sample.name, self._labels[sample.own], looks_like, sample.enrolment, whole)

    def _odd_samples(self, among: Array) -> Iterator[tuple[int, int | None]]:
        """Yield each one's index, and the class that it looks like if there is one."""
        places = self._places
        fellows = np.maximum(self._counts[places.own] - 1, 1)
        # The mean of n samples is itself off by 1/n of their spread, which adds that much to a distance from it.
        to_rival = places.to_rival / (1 + 1 / self._counts[places.rival])
        nearness = places.to_own / (1 + 1 / fellows) / (to_rival + _ROUNDING * places.length + 1e-30)
        distances = [places.to_own[own[among[own]]] for own in self._by_class(places)]
        far = np.array([_unusual(each, self._span, _MISFILED_DEVIATIONS) for each in distances])
        odd = np.array(
            [_unusual(each, min(self._span, _OUTLIER_DIRECTIONS), _OUTLIER_DEVIATIONS) for each in distances]
        )
        # A few fellows show only some views of their class, so it takes more to be set against them.
        is_misfiled = (nearness > _MISFILED_RATIO * (1 + 1 / fellows)) & ~(places.to_own < far[places.own])
        oddness = places.to_own / np.maximum(odd[places.own], _ALIKE * places.length + 1e-30)
        chosen = np.flatnonzero(among & (is_misfiled | (oddness > 1))).tolist()
        for index in sorted(chosen, key=lambda i: (not is_misfiled[i], -(nearness if is_misfiled[i] else oddness)[i])):
            yield index, int(places.rival[index]) if is_misfiled[index] else None

    def feedback(self) -> Feedback:
        """Sum up the samples of one enrolment of one class."""
        own = self._samples[0].own
        suspects, has_rivals = self.suspects(), self._has_rivals[own] and self._counts[own] > 1
        return Feedback(
            separation=self._places.separation() if has_rivals else None,
            confused_with=self._places.confused_with(self._labels),
            suspects=tuple(
                (one.name, "is unlike the others" if one.looks_like is None else f"looks like {one.looks_like!r}")
                for one in suspects
            ),
            whole=bool(self._wrong),
        )

    def standings(self) -> list[Standing]:
        places = self._places
        return [self._standing(index, places[own]) for index, own in enumerate(self._by_class(places))]

    def _standing(self, index: int, own: _Places) -> Standing:
        label, count = self._labels[index], self._sizes[index]
        if count < 2 or not len(own.to_own):
            return Standing(label, count, separation=None, confused_with=None, variety=None)
        spread = own.to_own.mean() * (count - 1) / count
        return Standing(
            label,
            count,
            separation=own.separation() if self._has_rivals[index] else None,
            confused_with=own.confused_with(self._labels),
            variety=float(spread / max(self._typical_spread * own.length.mean(), 1e-30)),
        )

    def _by_class(self, places: _Places) -> list[Array]:
        """Return the indices of each class's samples."""
        ends = np.bincount(places.own, minlength=len(self._labels)).cumsum()
        return np.split(np.argsort(places.own, kind="stable"), ends[:-1])[: len(self._labels)]


def _points(store: Reading, logged: Sequence[bytes]) -> Array:
    """Turn logged rows into (n, span) points among the means."""
    rows = np.frombuffer(b"".join(logged), store.recipe.row_dtype).reshape(len(logged), -1)
    return rows if store.recipe.linked else hidden_layers(store.recipe)(rows)


def feedback(store: Reading, entries: Sequence[Entry]) -> Feedback | None:
    """Judge entries that have just been taught under one label."""
    labels = [entry.label for entry in store.state.live]
    if entries[0].label not in labels:
        return None
    own, entries = labels.index(entries[0].label), list({entry.hash: entry for entry in entries}.values())
    block = [_Judged("", entry.name, "", own) for entry in entries], _points(store, [entry.x for entry in entries])
    return Review(store, [block].__iter__).feedback()

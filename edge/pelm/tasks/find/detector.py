"""Finds things: a map of scores for each class, its peaks, and a size for each peak."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pelm.arrays import Array
from pelm.head.cells import Cells, projection, relu_scale, times
from pelm.head.recipe import Recipe
from pelm.results import Prediction, Thing
from pelm.tasks.grid import CENTRE, heat_map, logit, sigmoid

LEAST_LEVEL = 0.12
"""No peak below this is a thing, whatever the strictness."""
STEEPNESS = 8.0
"""A thing's score is the sigmoid of this times its peak's height above its class's threshold."""
MOST_THINGS = 1000
# A thing that looks like several classes splits its score among them. The winner takes back this share of the others'.
TAKEN_BACK = 0.35
NOISE = 0.03
# A weaker peak is the same thing if it lies within this share of the stronger one's width and height.
_SAME_PLACE = 0.5
# A size is at most this far from its class's usual one, in logarithms.
FURTHEST_SIZE = 1.2
_AROUND = np.array([(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)])


@dataclass(frozen=True)
class Detector:
    recipe: Recipe
    labels: Sequence[str]
    beta: Array
    """(classes, width) float32, for stored hidden rows. A thing's centre scores about 1."""
    sizing: Array
    """(2, dim) float32: from a logged row to the logarithms of a thing's height and width, less its class's."""
    sizes: Array
    """(classes, 2): each class's mean logarithms of height and width, in cells."""
    thresholds: Array
    """(classes,) the height of a peak whose score is 0.5."""

    @cached_property
    def weights(self) -> Array:
        """All that is linear in a cell's x, as rows: the random projections, β's direct part and the sizing."""
        random = projection(self.recipe) * relu_scale(self.recipe)
        return np.concatenate([random, self.beta[:, : self.recipe.dim], self.sizing])

    def maps(self, cells: Cells) -> tuple[Array, Array]:
        """Return the (rows, columns, classes) scores, and the (rows, columns, 2) output of `sizing`."""
        assert self.recipe.grid is not None
        units = self.recipe.hidden
        linear = cells.times(self.weights, units, self.recipe.grid.groups)
        active = np.maximum(linear[..., :units], 0)
        scores = times(active, self.beta[:, self.recipe.dim :]) + linear[..., units:-2]
        clear = np.maximum(scores - NOISE, 0)
        others = np.minimum(clear.sum(axis=2, keepdims=True) - clear, 2 * clear)
        scores += (scores == scores.max(axis=2, keepdims=True)) * TAKEN_BACK * others
        return scores, linear[..., -2:]

    def peaks(self, scores: Array, sizing: Array, levels: Array | float) -> list[Thing]:
        """List the things whose peaks reach their class's level, the highest first. A thing's score is its height."""
        shape = np.array(scores.shape[:2])
        edged = np.pad(scores, ((1, 1), (1, 1), (0, 0)), constant_values=-1)
        rows, columns, classes = np.unravel_index(np.flatnonzero(scores >= levels), scores.shape)
        around = edged[rows[:, None] + 1 + _AROUND[:, 0], columns[:, None] + 1 + _AROUND[:, 1], classes[:, None]]
        heights = scores[rows, columns, classes]
        found = np.flatnonzero(heights >= around.max(axis=1))
        found = found[np.argsort(-heights[found], kind="stable")[:MOST_THINGS]]
        rows, columns, classes, heights = rows[found], columns[found], classes[found], heights[found]
        pull = np.maximum(around[found] - heights[:, None] / 2, 0)
        places = np.stack([rows, columns], axis=1) + pull @ _AROUND / pull.sum(axis=1, keepdims=True)
        sizes = np.exp(self.sizes[classes] + sizing[rows, columns].clip(-FURTHEST_SIZE, FURTHEST_SIZE))
        boxes = np.hstack([(places + CENTRE) / shape, np.minimum(sizes / shape, 1)]).round(4)[:, [1, 0, 3, 2]]
        return [
            Thing(self.labels[classes[index]], float(heights[index]), *boxes[index].tolist())
            for index in _distinct(places, sizes, classes)
        ]

    def answer(self, name: str, cells: Cells, strictness: float, heat: bool = False) -> Prediction:
        scores, sizing = self.maps(cells)
        levels = np.maximum(self.thresholds + logit(strictness) / STEEPNESS, LEAST_LEVEL)
        thresholds = dict(zip(self.labels, self.thresholds.tolist(), strict=True))
        peaks = self.peaks(scores, sizing, levels)
        sureness = sigmoid(STEEPNESS * np.array([peak.score - thresholds[peak.label] for peak in peaks])).tolist()
        things = [
            Thing(one.label, score, one.x, one.y, one.w, one.h) for one, score in zip(peaks, sureness, strict=True)
        ]
        things.sort(key=lambda thing: -thing.score)
        if things:
            best, score = things[0].label, things[0].score
        else:
            margins = scores.max(axis=(0, 1)) - self.thresholds
            best, score = self.labels[margins.argmax()], float(sigmoid(STEEPNESS * margins.max()))
        found = Counter(thing.label for thing in things)
        return Prediction(
            name,
            best if things else None,
            best,
            score,
            ((best, score),),
            "known" if things else "empty",
            things=tuple(things),
            counts={label: found[label] for label in sorted(self.labels)},
            heat=heat_map(STEEPNESS * (scores - levels).max(axis=2)) if heat else None,
        )


def _distinct(places: Array, sizes: Array, classes: Array) -> list[int]:
    """Return the indices of the peaks that are not a part of a higher one. They come highest first."""
    higher, lower = np.triu_indices(len(places), 1)
    apart, is_alike = places[lower] - places[higher], classes[higher] == classes[lower]
    # A small thing may lie on a large one of another class, so there the smaller size counts.
    reach = np.where(is_alike[:, None], sizes[higher], np.minimum(sizes[higher], sizes[lower]))
    is_part = np.square(apart / (_SAME_PLACE * reach)).sum(axis=1) < 1
    parts = set()
    for one, other in zip(higher[is_part].tolist(), lower[is_part].tolist(), strict=True):
        if one not in parts:
            parts.add(other)
    return [index for index in range(len(places)) if index not in parts]

"""Embeddings → answers: a solution, with the labels and kinds of its classes and the strictness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pelm.arrays import Array
from pelm.head.hidden import BULK_ROWS, hidden_layers, mean_of_views, to_rows
from pelm.head.measurements import MeasurementSolution
from pelm.head.recipe import Recipe
from pelm.head.score import EmbeddingSolution
from pelm.head.solution import Solution
from pelm.head.solver import Solver
from pelm.results import Kind, Prediction, State

DECLINED_CONFIDENCE = 1e-3
"""The confidence where a background or a "not this" class wins. The classes of things fall off from there."""
# A background that wins with less is no empty scene, but something untaught that is nearest to one.
_EMPTY_CONFIDENCE = 0.5
# The mean of several views is less noisy than any one, which raises a stranger's logit too, by up to about this much.
# So that much of a gain over the single views is taken back, and the strictness keeps its meaning.
_GAIN_OF_MANY_VIEWS = 1.2
# A region is a fixed place that nearly always shows one of its taught states, in whatever light the day brings. So
# strangers are rarer there than in a whole picture, and the odds of a known thing are higher by this logit.
_GAIN_IN_A_REGION = 0.85
# exp(−600) is still a float64, so that every class keeps a score above zero.
_DEEPEST_FALL = -600
# Samples are scored in blocks of at most this many values, whatever the number of classes.
SCORES_AT_ONCE = 2**19


def solution_type(recipe: Recipe) -> type[Solution]:
    return MeasurementSolution if recipe.scale else EmbeddingSolution


def fit_for_regions(solver: Solver, numbers: list[int]) -> Solution:
    """Fit a solution for the classes of one kind of region."""
    solution = EmbeddingSolution.fit(solver, numbers)
    assert isinstance(solution, EmbeddingSolution)
    return replace(solution, bias=solution.bias + _GAIN_IN_A_REGION)


@dataclass(frozen=True, eq=False)
class Classifier:
    recipe: Recipe
    labels: Sequence[str]
    """In the solution's order."""
    kinds: Sequence[Kind]
    solution: Solution
    strictness: float
    regions: "Mapping[str, Classifier]" = field(default_factory=dict)
    """For each region whose kind has been taught, the classifier of only that kind."""

    @cached_property
    def is_thing(self) -> Array:
        """(classes,) bool"""
        return np.array([kind == "thing" for kind in self.kinds])

    @cached_property
    def things(self) -> list[int]:
        """Where the classes that can be an answer stand in the solution, in the order of their labels."""
        return sorted(np.flatnonzero(self.is_thing).tolist(), key=self.labels.__getitem__)

    @property
    def least_empty_confidence(self) -> float:
        return min(self.strictness, _EMPTY_CONFIDENCE)

    def predict(self, vectors: Array, names: Sequence[str], *, top: int = 1, views: int = 1) -> list[Prediction]:
        """Answer for (n, dim) embeddings. Each `views` in a row get one answer, under the first one's name."""
        if views == 1:
            return self.predict_rows(to_rows(self.recipe, vectors), names, top=top)
        rows = to_rows(self.recipe, mean_of_views(self.recipe, vectors, views))
        of_single_views = self._logits(to_rows(self.recipe, vectors)).reshape(-1, views).mean(axis=1)
        discounts = (self._logits(rows) - of_single_views).clip(0, _GAIN_OF_MANY_VIEWS * (1 - 1 / views))
        return self._predict(rows, discounts, names[::views], top)

    def predict_rows(self, rows: Array, names: Sequence[str], *, top: int = 1) -> list[Prediction]:
        """Answer for logged rows (n, dim). Ties go to the label that sorts first."""
        return self._predict(rows, np.zeros(len(rows)), names, top)

    def _predict(self, rows: Array, discounts: Array, names: Sequence[str], top: int) -> list[Prediction]:
        return [
            self._prediction(name, scores, "empty" if is_empty else "unknown", top)
            for block in self._blocks(len(rows))
            for name, scores, is_empty in zip(names[block], *self._scores(rows[block], discounts[block]), strict=True)
        ]

    def _blocks(self, rows: int) -> list[slice]:
        # Short of a bulk product, which would load scipy.
        size = min(max(SCORES_AT_ONCE // len(self.labels), 1), BULK_ROWS - 1)
        return [slice(start, start + size) for start in range(0, rows, size)]

    def _logits(self, rows: Array) -> Array:
        logits = np.empty(len(rows))
        for block in self._blocks(len(rows)):
            hidden = hidden_layers(self.recipe)(rows[block])
            logits[block] = self.solution.logit(hidden, self.solution.readout(hidden))
        return logits

    def _scores(self, rows: Array, discounts: Array) -> tuple[Array, Array]:
        """Return the (n, things) scores from 0 to 1, and (n,) whether each row shows only a background."""
        hidden = hidden_layers(self.recipe)(rows)
        raw = self.solution.readout(hidden)
        winner = raw.argmax(axis=1)
        confidence = self.solution.confidence(hidden, raw, discounts)
        is_background = np.array([self.kinds[index] == "background" for index in winner])
        is_empty = is_background & (confidence >= self.least_empty_confidence)
        confidence = np.where(self.is_thing[winner], confidence, DECLINED_CONFIDENCE)
        fall = self.solution.falloff * (raw[:, self.things] - raw.max(axis=1, keepdims=True))
        return confidence[:, None] * np.exp(np.maximum(fall, _DEEPEST_FALL)), is_empty

    def _prediction(self, name: str, scores: Array, state_if_declined: State, top: int) -> Prediction:
        order = [scores.argmax()] if top == 1 else np.argsort(-scores, kind="stable")[:top]
        ranked = tuple((self.labels[self.things[index]], float(scores[index])) for index in order)
        best, score = ranked[0]
        if score >= self.strictness:
            return Prediction(name, best, best, score, ranked, "known")
        return Prediction(name, None, best, score, ranked, state_if_declined)

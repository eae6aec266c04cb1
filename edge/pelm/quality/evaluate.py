"""Answers against labels. Accuracy is over the labels that the store has, and the others test its rejection."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pelm.errors import InputError
from pelm.inputs.samples import Sample
from pelm.quality.tune import Scores
from pelm.results import Prediction

WORST_KEPT = 24
_NAMED_FAILURES = 5
_NONE_TAUGHT = "The store has none of these labels, so every sample counts as unknown."


@dataclass(frozen=True, order=True)
class Mistake:
    score: float
    sample: Sample = field(compare=False)
    answer: Prediction = field(compare=False)


@dataclass(frozen=True)
class Evaluation:
    """Each share is from 0 to 1, or None if the data has no samples for it."""

    accuracy: float | None
    """The share of known samples whose best class is their own, whatever the strictness."""
    balanced_accuracy: float | None
    per_class: dict[str, float]
    samples: int
    known: int
    unknown: int
    known_accepted: float | None
    accepted_and_right: float | None
    unknown_rejected: float | None
    auroc: float | None
    failed: tuple[str, ...]
    """For each sample that could not be read, a sentence that names it."""
    warnings: tuple[str, ...]
    tally: "Tally" = field(repr=False, compare=False)
    """The counts and the worst mistakes behind the figures, for a report."""

    def scores(self) -> Scores:
        """Return the scores for `tune`, with what limits them."""
        warnings = [warning for warning in self.warnings if warning != _NONE_TAUGHT]
        warnings += [f"Skipped: {failure}" for failure in self.failed[:_NAMED_FAILURES]]
        if len(self.failed) > _NAMED_FAILURES:
            warnings.append(f"{len(self.failed):,} samples were skipped in all.")
        return replace(self.tally.scores, warnings=warnings)


@dataclass
class Tally:
    classes: frozenset[str]
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By (label, best), for known labels."""
    totals: Counter[str] = field(default_factory=Counter)
    accepted: Counter[str] = field(default_factory=Counter)
    accepted_and_right: int = 0
    scores: Scores = field(default_factory=Scores)
    worst: list[Mistake] = field(default_factory=list)
    """A heap of the surest wrong answers."""
    heat: bool = False

    def add(self, sample: Sample, answer: Prediction) -> None:
        label = sample.label or ""
        known = label in self.classes
        self.totals[label] += 1
        self.accepted[label] += answer.label is not None
        self.accepted_and_right += answer.label == label
        self.scores.add(label, answer, is_known=known)
        if known:
            self.confusion[label, answer.best] += 1
        if answer.best != label and (known or answer.label is not None):
            keep = heapq.heappush if len(self.worst) < WORST_KEPT else heapq.heappushpop
            keep(self.worst, Mistake(answer.score, sample, answer))

    def result(self, failed: Sequence[str], warnings: tuple[str, ...]) -> Evaluation:
        if not self.totals:
            raise InputError(f"No sample could be evaluated. {' '.join(failed[:1])}")
        labels = sorted(self.classes & self.totals.keys())
        recalls = {label: self.confusion[label, label] / self.totals[label] for label in labels}
        known, unknown = len(self.scores.known), len(self.scores.strangers)
        known_accepted = sum(self.accepted[label] for label in labels)
        return Evaluation(
            accuracy=len(self.scores.right) / known if known else None,
            balanced_accuracy=sum(recalls.values()) / len(recalls) if known else None,
            per_class=recalls,
            samples=known + unknown,
            known=known,
            unknown=unknown,
            known_accepted=known_accepted / known if known else None,
            accepted_and_right=self.accepted_and_right / known if known else None,
            unknown_rejected=1 - (self.accepted.total() - known_accepted) / unknown if unknown else None,
            auroc=auroc(self.scores.known, self.scores.strangers) if known and unknown else None,
            failed=tuple(failed),
            warnings=warnings if known else (*warnings, _NONE_TAUGHT),
            tally=self,
        )


def auroc(known: Sequence[float], unknown: Sequence[float]) -> float:
    """Return the chance that a known sample outscores an unknown one, with ties as halves."""
    ranked = np.sort(unknown)
    below = np.searchsorted(ranked, known, "left") + np.searchsorted(ranked, known, "right")
    return float(below.sum() / (2 * len(known) * len(unknown)))

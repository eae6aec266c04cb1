"""Answers against labels. Accuracy is over the labels that the store has; the others test rejection."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pelm import InputError, Prediction
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Data, find_data
from pelm.target import CropArgument, Progress, Target
from pelm.tuning import Scores
from pelm.tuning.data import answered
from pelm_host.output import percent, sentence

WORST_KEPT = 24


@dataclass(frozen=True, order=True)
class Mistake:
    score: float
    sample: Sample = field(compare=False)
    answer: Prediction = field(compare=False)


@dataclass
class Evaluation:
    classes: frozenset[str]
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By (label, best), for known labels."""
    totals: Counter[str] = field(default_factory=Counter)
    accepted: Counter[str] = field(default_factory=Counter)
    accepted_and_right: int = 0
    scores: Scores = field(default_factory=Scores)
    worst: list[Mistake] = field(default_factory=list)
    """A heap of the surest wrong answers."""
    failed: list[str] = field(default_factory=list)
    warnings: tuple[str, ...] = ()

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

    @property
    def per_class(self) -> dict[str, float]:
        return {c: self.confusion[c, c] / self.totals[c] for c in sorted(self.classes & self.totals.keys())}

    def summary(self) -> dict[str, Any]:
        """Fractions. One with no samples behind it is None."""
        recalls = self.per_class
        known = len(self.scores.known)
        unknown = len(self.scores.strangers)
        known_accepted = sum(self.accepted[label] for label in recalls)
        return {
            "accuracy": sum(self.confusion[c, c] for c in recalls) / known if known else None,
            "balanced_accuracy": sum(recalls.values()) / len(recalls) if known else None,
            "per_class": recalls,
            "samples": known + unknown,
            "known": known,
            "unknown": unknown,
            "known_accepted": known_accepted / known if known else None,
            "accepted_and_right": self.accepted_and_right / known if known else None,
            "unknown_rejected": 1 - (self.accepted.total() - known_accepted) / unknown if unknown else None,
            "auroc": auroc(self.scores.known, self.scores.strangers) if known and unknown else None,
            "failed": self.failed,
        }

    def headline(self) -> list[tuple[str, str]]:
        figures = self.summary()
        rows = [
            ("accuracy", percent(figures["accuracy"])),
            ("balanced accuracy", percent(figures["balanced_accuracy"])),
            ("known accepted", f"{percent(figures['known_accepted'])} of {figures['known']:,}"),
            ("accepted and right", percent(figures["accepted_and_right"])),
        ] * bool(figures["known"])
        if figures["unknown"]:
            rows.append(("unknown rejected", f"{percent(figures['unknown_rejected'])} of {figures['unknown']:,}"))
        return rows + ([] if figures["auroc"] is None else [("AUROC", f"{figures['auroc']:.3f}")])


def auroc(known: Sequence[float], unknown: Sequence[float]) -> float:
    """The chance that a known sample outscores an unknown one, with ties as halves."""
    ranked = np.sort(unknown)
    below = np.searchsorted(ranked, known, "left") + np.searchsorted(ranked, known, "right")
    return float(below.sum() / (2 * len(known) * len(unknown)))


def evaluate(target: Target, data: Data, *, crop: CropArgument = None, progress: Progress | None = None) -> Evaluation:
    samples = find_data(data, crop=crop, part="test")
    result = Evaluation(frozenset(target.classes()), warnings=samples.warnings)
    for sample, answer in answered(target, samples, lambda _, error: result.failed.append(sentence(error)), progress):
        result.add(sample, answer)
    if not result.totals:
        raise InputError(f"No sample could be evaluated. {' '.join(result.failed[:1])}")
    if not result.scores.known:
        result.warnings += ("The store has none of these labels, so every sample counts as unknown.",)
    return result

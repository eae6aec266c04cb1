"""Heads that were tried, the rule that picks one, and how far their accuracies can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pelm import InputError
from pelm_host.output import plural


class Shape(NamedTuple):
    hidden: int
    depth: int
    activation: str


@dataclass(frozen=True)
class Trial:
    shape: Shape
    accuracy: float
    epochs: tuple[float, ...] = ()
    """The accuracy after each epoch of gradient descent."""


@dataclass(frozen=True)
class Goal:
    """Accurate enough means `target`, or else within `tolerance` of the best that was tried. Both are fractions."""

    target: float | None
    tolerance: float

    @staticmethod
    def parse(target: str | None, tolerance_points: float) -> "Goal":
        """Parse the flags. A target may be written as 0.9, 90 or 90%."""
        if not 0 <= tolerance_points < 100:
            raise InputError(f"--tolerance is in points of accuracy, from 0 to below 100, not {tolerance_points}.")
        if target is None:
            return Goal(None, tolerance_points / 100)
        try:
            number = float(target.strip().removesuffix("%"))
        except ValueError:
            number = 0
        if not 0 < number <= 100:
            raise InputError(f"--target must be an accuracy such as 0.9 or 90%, not {target!r}.")
        return Goal(number / 100 if number > 1 or "%" in target else number, tolerance_points / 100)

    def threshold(self, trials: Sequence[Trial]) -> float:
        best = max(trial.accuracy for trial in trials)
        return best - self.tolerance if self.target is None else self.target

    def is_met(self, trial: Trial, trials: Sequence[Trial]) -> bool:
        return trial.accuracy >= self.threshold(trials) - 1e-12

    def pick(self, trials: Sequence[Trial]) -> Trial:
        """Return the smallest head that is accurate enough, or the most accurate if none is."""
        enough = [trial for trial in trials if self.is_met(trial, trials)]
        if not enough:
            return min(trials, key=lambda trial: (-trial.accuracy, trial.shape))
        return min(enough, key=lambda trial: (trial.shape.hidden, trial.shape.depth, -trial.accuracy))


# With fewer mistakes than this, a head would have to make twice as many to be told from the best.
_FEW_MISTAKES = 20
_EASY_ACCURACY = 0.95
FEW_SAMPLES = 60


def standard_error(accuracy: float, count: int) -> float:
    """Return an accuracy's standard error. Two right and two wrong answers are added, so that 3 of 3 is not certain."""
    adjusted = (accuracy * count + 2) / (count + 4)
    return math.sqrt(adjusted * (1 - adjusted) / (count + 4))


def doubts(trials: Sequence[Trial], count: int) -> list[str]:
    """Return the reasons why these heads' accuracies on `count` samples may mislead."""
    best = max(trial.accuracy for trial in trials)
    mistakes = round((1 - best) * count)
    if count < FEW_SAMPLES:
        return [f"{plural(count, 'held-out sample')} cannot rank heads; give at least {FEW_SAMPLES}, as with --test."]
    if best >= _EASY_ACCURACY and mistakes < _FEW_MISTAKES:
        return [
            f"The held-out samples may be too easy: the best head makes {plural(mistakes, 'mistake')} in {count:,}. "
            "Samples from another day or place may need a larger one; give some with --test."
        ]
    return []

"""How far the accuracies of a hold-out can be trusted."""

import math
from collections.abc import Sequence

from pelm_host.output import plural
from pelm_host.sizing.trials import Trial

# With fewer mistakes than this, a head would have to make twice as many to be told from the best.
_FEW_MISTAKES = 20
_EASY_ACCURACY = 0.95
_FEW_SAMPLES = 60


def standard_error(accuracy: float, count: int) -> float:
    """With two more right answers and two more wrong ones, so that a perfect score on a few samples is not certain."""
    adjusted = (accuracy * count + 2) / (count + 4)
    return math.sqrt(adjusted * (1 - adjusted) / (count + 4))


def doubts(trials: Sequence[Trial], count: int) -> list[str]:
    """Why these heads' accuracies on `count` samples may not rank them."""
    best = max(trial.accuracy for trial in trials)
    mistakes = round((1 - best) * count)
    if best >= _EASY_ACCURACY and mistakes < _FEW_MISTAKES:
        too = "few and too easy" if count < _FEW_SAMPLES else "easy"
        return [
            f"The held-out samples are too {too} to rank heads: the best makes {plural(mistakes, 'mistake')} in "
            f"{count:,}. Give --test samples from another day or place."
        ]
    if count < _FEW_SAMPLES:
        return [f"{plural(count, 'held-out sample')} cannot rank heads: one is worth {100 / count:.0f} points."]
    return []

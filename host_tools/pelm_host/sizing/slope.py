"""The search of Abdul-Hadi, Zyarah and Abdul-Hadi: width, then activation and depth, on the gradient-descent ELM.

The paper fits a polynomial to 20 epochs of accuracy, and reads its slope at epoch 5 as a sign of the final
accuracy. That fit needs all 20 epochs, so the final accuracy is known by then. The search goes by it, and the
slope is held against it afterwards.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pelm import InputError
from pelm.head.recipe import Recipe
from pelm_host.sizing.data import Split
from pelm_host.sizing.trials import Goal, Shape, Trial
from pelm_host.solvers import GradientElm

EARLY_EPOCH = 5
PATIENCE = 3
"""Widths in a row that may fail to gain, since one step's gain is easily lost in the noise."""


@dataclass(frozen=True)
class Descent:
    epochs: int
    order: int
    rate: float

    def __post_init__(self) -> None:
        if not 4 <= self.order <= 6:
            raise InputError(f"--order must be 4, 5 or 6, not {self.order}.")
        if not max(self.order, EARLY_EPOCH) < self.epochs <= 10_000:
            least = max(self.order, EARLY_EPOCH) + 1
            raise InputError(f"--epochs must be from {least} to 10,000 to fit the polynomial, not {self.epochs}.")
        if not 0 < self.rate < 2:
            raise InputError(f"--rate must be above 0 and below 2, not {self.rate}.")

    def accuracies(self, recipe: Recipe, data: Split) -> tuple[float, ...]:
        """Train a head, and return its accuracy on the validation samples after each epoch."""
        model, hidden, curve = GradientElm(recipe, len(data.labels), rate=self.rate, seed=recipe.seed), None, []
        for _ in model.epochs(data.train_x, data.train_y, self.epochs):
            hidden = model.hidden(data.validation_x) if hidden is None else hidden
            curve.append(float(np.mean(model.outputs(hidden).argmax(axis=1) == data.validation_y)))
        return tuple(curve)


def tangent(accuracies: Sequence[float], order: int) -> tuple[float, float]:
    """Return the fitted curve's slope at the early epoch, and the value of that tangent at the last epoch."""
    fitted = np.polynomial.Polynomial.fit(np.arange(1, len(accuracies) + 1), accuracies, order)
    slope = float(fitted.deriv()(EARLY_EPOCH))
    return slope, min(max(float(fitted(EARLY_EPOCH)) + slope * (len(accuracies) - EARLY_EPOCH), 0), 1)


def search(
    train: Callable[[Shape], tuple[float, ...] | None],
    widths: Sequence[int],
    activations: Sequence[str],
    depths: Sequence[int],
    goal: Goal,
) -> list[Trial]:
    """Return every head that was tried, in order. `train` gives None for a head that is ruled out."""
    tried: dict[Shape, Trial | None] = {}

    def attempt(shape: Shape) -> Trial | None:
        shape = shape if shape.hidden else Shape(0, 1, activations[0])
        if shape not in tried:
            curve = train(shape)
            tried[shape] = None if curve is None else Trial(shape, curve[-1], curve)
        return tried[shape]

    def climb(shapes: Iterable[Shape], patience: int, best: Trial | None = None) -> Trial | None:
        """Take each shape that gains significantly. A target stops it once reached, and not before."""
        misses = 0
        for trial in filter(None, map(attempt, shapes)):
            if goal.target is not None and trial.accuracy >= goal.target:
                return trial
            gained = best is None or trial.accuracy > best.accuracy + goal.tolerance
            best, misses = (trial, 0) if gained else (best, misses + 1)
            if misses >= patience:
                break
        return best

    def widen(depth: int, activation: str) -> Trial | None:
        patience = PATIENCE if goal.target is None else len(widths)
        return climb((Shape(hidden, depth, activation) for hidden in widths), patience)

    first = widen(depths[0], activations[0])
    hidden = first and (first.shape.hidden or next(filter(None, widths), 0))
    if first is not None and hidden:
        best = first
        for activation in activations[1:]:
            other = attempt(Shape(hidden, depths[0], activation))
            best = other if other and other.accuracy > best.accuracy + goal.tolerance else best
        best = climb((Shape(hidden, depth, best.shape.activation) for depth in depths[1:]), 1, best) or best
        if best is not first:
            # A better kind of layer may need fewer units, or gain from more.
            widen(best.shape.depth, best.shape.activation)
    return list(filter(None, tried.values()))


def slope_quality(trials: Sequence[Trial], order: int) -> dict[str, float | None]:
    """Measure how well the early slope predicted the final accuracy, beside the early accuracy as a baseline."""
    final = np.array([trial.accuracy for trial in trials])
    early = np.array([trial.epochs[EARLY_EPOCH - 1] for trial in trials])
    slopes, foretold = np.array([tangent(trial.epochs, order) for trial in trials]).T

    def correlation(values: Sequence[float]) -> float | None:
        varies = len(final) > 2 and np.ptp(values) > 1e-9 and np.ptp(final) > 0
        return float(np.corrcoef(values, final)[0, 1]) if varies else None

    return {
        "slope_correlation": correlation(slopes.tolist()),
        "tangent_error": float(np.abs(foretold - final).mean()),
        "steepest_shortfall": float(final.max() - final[slopes.argmax()]),
        "early_accuracy_correlation": correlation(early.tolist()),
        "early_accuracy_error": float(np.abs(early - final).mean()),
    }

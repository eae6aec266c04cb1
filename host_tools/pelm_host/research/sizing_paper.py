"""The sizing paper's comparison: the gradient-descent ELM that its search finds, against basic ELM and an SVM.

Each method's settings are chosen on a part of the training samples. It is then fitted to them all, and tested once.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pelm.head.recipe import Recipe, make_recipe
from pelm.target import Progress
from pelm_host.classifiers import ELMClassifier, GradientELMClassifier
from pelm_host.research.data import Arrays
from pelm_host.sizing.data import Split, split
from pelm_host.sizing.slope import Descent, search, slope_quality, tangent
from pelm_host.sizing.trials import Goal, Shape, Trial
from pelm_host.solvers import DEFAULT_RATE

_VALIDATION = 0.2
_DESCENT = Descent(epochs=20, order=6, rate=DEFAULT_RATE)
_GOAL = Goal(target=None, tolerance=0.01)
_ACTIVATIONS = ("sigmoid", "tanh", "relu")
_DEPTHS = (1, 2, 3)
# U(−1, 1) weights on thousands of pixels saturate sigmoid and tanh units. These are scaled by the number of inputs.
_WEIGHTS = "sign"
_UNREGULARISED = 1e8
_ELM_CS = (0.001, 0.01, 0.1, 1.0, 10.0)
_SVM_CS = {"linear": (0.001, 0.01, 0.1, 1.0), "rbf": (1.0, 10.0, 100.0)}

Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    search: list[Row]
    """Every head that the search tried, in order."""
    slope: dict[str, float | None]
    """How well the early slope foretold the final accuracy."""
    methods: list[Row]


def compare(data: Arrays, widths: Sequence[int], seed: int, progress: Progress) -> Comparison:
    """Run the comparison. `data` holds pixels in −1..1."""
    from sklearn.svm import SVC

    parts = split(data.x, [data.labels[number] for number in data.y], _VALIDATION)
    fits = 0

    def counted() -> None:
        nonlocal fits
        fits += 1
        progress(fits, None)

    def train(shape: Shape) -> tuple[float, ...]:
        counted()
        return _DESCENT.accuracies(_recipe(data.x.shape[1], shape, seed), parts)

    trials = search(train, widths, _ACTIVATIONS, _DEPTHS, _GOAL)
    shape = _GOAL.pick(trials).shape
    layers: dict[str, Any] = {"weights": _WEIGHTS, "dtype": "float32", "random_state": seed}
    candidates = {
        "gradient ELM": [GradientELMClassifier(shape.hidden, depth=shape.depth, activation=shape.activation, **layers)],
        "basic ELM": _elms(widths, [_UNREGULARISED], layers),
        "ridge ELM": _elms(widths[-1:], _ELM_CS, layers),
        **{f"{kernel} SVM": [SVC(kernel=kernel, C=c) for c in cs] for kernel, cs in _SVM_CS.items()},
    }
    methods = [_tested(name, _best(models, parts, counted), data) for name, models in candidates.items()]
    return Comparison([_trial_row(trial) for trial in trials], slope_quality(trials, _DESCENT.order), methods)


def _recipe(dim: int, shape: Shape, seed: int) -> Recipe:
    return make_recipe(dim, **shape._asdict(), weights=_WEIGHTS, direct_link=False, raw=True, seed=seed)


def _elms(widths: Sequence[int], cs: Sequence[float], layers: dict[str, Any]) -> list[ELMClassifier]:
    return [
        ELMClassifier(width, C=c, activation=activation, **layers)
        for width in widths
        for activation in _ACTIVATIONS
        for c in cs
    ]


def _best(models: Sequence[Any], parts: Split, counted: Callable[[], None]) -> Any:
    """Return the model that is most accurate on the validation samples, and of equals the first."""

    def accuracy(model: Any) -> float:
        counted()
        return float(model.fit(parts.train_x, parts.train_y).score(parts.validation_x, parts.validation_y))

    return models[0] if len(models) == 1 else max(models, key=accuracy)


def _tested(name: str, model: Any, data: Arrays) -> Row:
    started = time.process_time()
    model.fit(data.x, data.y)
    seconds = time.process_time() - started
    return {
        "method": name,
        "chosen": _chosen(model),
        "test_accuracy": float(model.score(data.test_x, data.test_y)),
        "cpu_seconds": seconds,
        "learned_values": _learned_values(model),
    }


def _chosen(model: Any) -> str:
    if isinstance(model, GradientELMClassifier):
        return f"{model.depth} × {model.hidden:,} {model.activation} units"
    if isinstance(model, ELMClassifier):
        return f"{model.hidden:,} {model.activation} units, C = {model.C:g}"
    return f"C = {model.C:g}"


def _learned_values(model: Any) -> int:
    """Count the values that it needs to answer. An ELM's random weights follow from their seed, and do not count."""
    if hasattr(model, "beta_"):
        return int(model.beta_.size)
    if model.kernel == "linear":
        return int(model.coef_.size)
    return int(model.support_vectors_.size + np.size(model.dual_coef_))


def _trial_row(trial: Trial) -> Row:
    _, foretold = tangent(trial.epochs, _DESCENT.order)
    return {**trial.shape._asdict(), "foretold_accuracy": foretold, "validation_accuracy": trial.accuracy}

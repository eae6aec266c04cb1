"""The experiments of Di Febbo's thesis (Politecnico di Torino, 2019), each as a table.

All use its head: raw inputs, U(−1, 1) weights with U(0, 1) biases, no direct link, and ridge with a given C.
"""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import require
from pelm.head.recipe import make_recipe
from pelm_host.classifiers import ELMClassifier, OSELMClassifier, PELMClassifier
from pelm_host.research.data import PIXEL_SIDE, Arrays, Halves, embeddings
from pelm_host.research.report import ResultTable
from pelm_host.solvers import difference

Row = dict[str, Any]
_UNREGULARISED = 1e8
_TIMED_SAMPLES = 5000
_BACKPROP_BATCH = 100


@dataclass(frozen=True)
class Experiment:
    """Where a field is None, each experiment uses the thesis's value."""

    halves: Halves
    data: Arrays
    widths: Sequence[int]
    filters: Sequence[tuple[int, ...]]
    hidden: int | None = None
    batch_sizes: Sequence[int] | None = None
    epochs: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        """Refuse a layer that is too large now, rather than minutes in."""
        make_recipe(self.data.x.shape[1], hidden=max(*self.widths, self.hidden or 1), direct_link=False)

    def head(self, hidden: int, activation: str = "relu", c: float = 1.0) -> dict[str, Any]:
        """In float32, as the thesis and a store with its head both are."""
        return {"hidden": hidden, "activation": activation, "C": c, "dtype": "float32", "random_state": self.seed}


def _timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    action(*arguments)
    return time.process_time() - started


def _accuracies(model: Any, data: Arrays) -> Row:
    return {
        "train_accuracy": float(model.score(data.x, data.y)),
        "test_accuracy": float(model.score(data.test_x, data.test_y)),
    }


def _fitted(model: Any, data: Arrays) -> Row:
    seconds = _timed(model.fit, data.x, data.y)
    return {**_accuracies(model, data), "cpu_seconds": seconds}


def _feed(model: Any, x: Array, y: Array, size: int) -> None:
    for start in range(0, len(y), size):
        model.partial_fit(x[start : start + size], y[start : start + size])
    if isinstance(model, PELMClassifier):
        model.solve()


def width(plan: Experiment) -> ResultTable:
    rows = [
        {"activation": name, "hidden": units}
        | _fitted(ELMClassifier(**plan.head(units, name, _UNREGULARISED)), plan.data)
        for name in ("sigmoid", "relu")
        for units in plan.widths
    ]
    return ResultTable("Accuracy and time against width, C = 1e8", rows)


def filters(plan: Experiment) -> ResultTable:
    require("onnx", None, "Random filters")
    from pelm_export import random_cnn_file

    head = plan.head(plan.hidden or 2000)
    rows = [{"filters": "none", "inputs": plan.data.x.shape[1]} | _fitted(ELMClassifier(**head), plan.data)]
    for counts in plan.filters:
        backbone = random_cnn_file(filters=counts, size=PIXEL_SIDE, seed=plan.seed)
        maps = embeddings(plan.halves, backbone)
        # From unit length to the size of pixels, beside which the biases are small.
        scale = math.sqrt(maps.x.shape[1])
        maps = replace(maps, x=maps.x * scale, test_x=maps.test_x * scale)
        name = "/".join(map(str, counts))
        rows.append({"filters": name, "inputs": maps.x.shape[1]} | _fitted(ELMClassifier(**head), maps))
    return ResultTable(f"Random filters before {head['hidden']:,} ReLU units, C = 1", rows)


def batch_size(plan: Experiment) -> ResultTable:
    data, head = plan.data, plan.head(plan.hidden or 3000)
    rows, reference = [], None
    for size in _sizes(plan.batch_sizes or [-(-len(data.y) // parts) for parts in (1, 10, 50)], len(data.y)):
        model = PELMClassifier(**head)
        seconds = _timed(_feed, model, data.x, data.y, size)
        reference = model.beta_ if reference is None else reference
        apart = difference(model.beta_, reference)
        rows.append({"batch_size": size, **_accuracies(model, data), "beta_difference": apart, "cpu_seconds": seconds})
    return ResultTable(f"P-ELM* in batches, {head['hidden']:,} ReLU units, C = 1", rows)


def _sizes(wanted: Iterable[int], samples: int) -> list[int]:
    return list(dict.fromkeys(min(size, samples) for size in wanted))


def sequential(plan: Experiment) -> ResultTable:
    data, head = plan.data, plan.head(plan.hidden or 1000, "sigmoid")
    chosen = np.random.default_rng(plan.seed).permutation(len(data.y))[:_TIMED_SAMPLES]
    rows = []
    for size in _sizes(plan.batch_sizes or (10, 30, 100, 300, 1000), len(chosen)):
        models = {
            "OS-ELM": OSELMClassifier(**head),
            "P-ELM": PELMClassifier(**head, solve_every=1),
            "P-ELM*": PELMClassifier(**head),
        }
        for name, model in models.items():
            seconds = _timed(_feed, model, data.x[chosen], data.y[chosen], size)
            accuracy = float(model.score(data.test_x, data.test_y))
            rows.append({"method": name, "batch_size": size, "test_accuracy": accuracy, "cpu_seconds": seconds})
    return ResultTable(f"{len(chosen):,} samples in batches, {head['hidden']:,} sigmoid units, C = 1", rows)


def one_class(plan: Experiment) -> ResultTable:
    data, head = plan.data, plan.head(plan.hidden or 2000)
    model, rows = PELMClassifier(**head, solve_every=1), []

    def row(name: str, model: Any, seconds: float) -> Row:
        accuracy = float(model.score(data.test_x, data.test_y))
        return {"method": name, "classes": len(model.classes_), "test_accuracy": accuracy, "cpu_seconds": seconds}

    for number in np.unique(data.y):
        own = data.y == number
        rows.append(row("one at a time", model, _timed(model.partial_fit, data.x[own], data.y[own])))
    joint = ELMClassifier(**head)
    rows.append(row("all at once", joint, _timed(joint.fit, data.x, data.y)))
    return ResultTable(f"One class at a time, {head['hidden']:,} ReLU units, C = 1", rows)


def backprop(plan: Experiment) -> ResultTable:
    data, head = plan.data, plan.head(plan.hidden or 2000, c=_UNREGULARISED)
    elm = ELMClassifier(**head)
    seconds = _timed(elm.fit, data.x, data.y)
    rows = [
        {"method": "ELM", "epochs": 1, "test_accuracy": elm.score(data.test_x, data.test_y), "cpu_seconds": seconds}
    ]
    rows += _backprop_epochs(plan, head["hidden"])
    return ResultTable(f"ELM against backprop, {head['hidden']:,} ReLU units", rows)


def _backprop_epochs(plan: Experiment, hidden: int) -> Iterator[Row]:
    from sklearn.neural_network import MLPClassifier

    data, batch, seconds = plan.data, min(_BACKPROP_BATCH, len(plan.data.y)), 0.0
    # scikit-learn divides its penalty by the batch size, which weight decay does not.
    network = MLPClassifier(
        (hidden,),
        solver="sgd",
        learning_rate_init=0.005,
        momentum=0.9,
        nesterovs_momentum=False,
        alpha=5e-4 * batch,
        batch_size=batch,
        random_state=np.random.RandomState(plan.seed % 2**32),
    )
    for epoch in range(1, plan.epochs + 1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                seconds += _timed(partial(network.partial_fit, classes=np.unique(data.y)), data.x, data.y)
            except ValueError as error:
                raise InputError("Backprop diverged at the thesis's rate; scale the data to about 0..1.") from error
        # It turns Ctrl-C into a warning.
        if any("interrupted" in str(warning.message) for warning in caught):
            raise KeyboardInterrupt
        accuracy = float(network.score(data.test_x, data.test_y))
        yield {"method": "backprop", "epochs": epoch, "test_accuracy": accuracy, "cpu_seconds": seconds}


EXPERIMENTS: dict[str, Callable[[Experiment], ResultTable]] = {
    "width": width,
    "filters": filters,
    "batch-size": batch_size,
    "sequential": sequential,
    "one-class": one_class,
    "backprop": backprop,
}

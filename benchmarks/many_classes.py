"""The CPU time and memory of a solve and of an answer, at 1,000 classes and at ten times as many."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (so that the first solve does not pay for it)
from threadpoolctl import threadpool_limits

from pelm.head.classifier import Classifier
from pelm.head.hidden import hidden_layers, to_rows
from pelm.head.recipe import make_recipe
from pelm.head.score import EmbeddingSolution
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm_host.output import show_table

T = TypeVar("T")
DIM = 1408
SAMPLES_A_CLASS = 2
ASKED = 200


def measured(action: Callable[[], T], figures: list[float]) -> T:
    """`figures` gains its CPU seconds, and the most MiB that it allocated."""
    tracemalloc.start()
    start = time.process_time()
    result = action()
    figures += [time.process_time() - start, tracemalloc.get_traced_memory()[1] / 2**20]
    tracemalloc.stop()
    return result


def costs(classes: int) -> list[float]:
    rng = np.random.default_rng(0)
    recipe = make_recipe(DIM)
    centres = rng.random((classes, DIM), np.float32)
    numbers = list(range(classes))
    sums = Sums(recipe.width)
    for _ in range(SAMPLES_A_CLASS):
        noise = 0.2 * rng.standard_normal(centres.shape, np.float32)
        sums.add_rows(hidden_layers(recipe), to_rows(recipe, centres + noise), np.arange(classes))
    figures: list[float] = []
    solution = measured(lambda: EmbeddingSolution.fit(Solver.from_sums(recipe, sums), numbers), figures)
    classifier = Classifier(recipe, [str(number) for number in numbers], ["thing"] * classes, solution, 0.5)
    measured(lambda: classifier.predict(centres[:1], [""]), figures)
    measured(lambda: classifier.predict(centres[:ASKED], [""] * ASKED), figures)
    return figures


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with threadpool_limits(1):
        few, many = costs(1000), costs(10_000)
    names = [f"{step}, {unit}" for step in ("a solve", "one answer", f"{ASKED} answers") for unit in ("s", "MiB")]
    rows = [(name, f"{a:.3g}", f"{b:.3g}", f"{b / a:.1f}") for name, a, b in zip(names, few, many, strict=True)]
    show_table([("", "1,000 classes", "10,000", "times"), *rows], "<>>>")


if __name__ == "__main__":
    main()

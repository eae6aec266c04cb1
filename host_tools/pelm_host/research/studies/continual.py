"""Methods meet the same batches of the same embeddings, and are tested after each."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.backbone.embedder import available_threads
from pelm.target import Progress
from pelm.threads import blas_threads
from pelm_host.plots import COLOURS, figure
from pelm_host.research.datasets import core50
from pelm_host.research.datasets.halves import Arrays, Halves, embeddings, raw_values
from pelm_host.research.studies.baselines import unit_rows
from pelm_host.research.studies.methods import METHODS, Method, Setting
from pelm_host.research.studies.scenarios import SCENARIOS, core50_batches, make_batches

_CAFFENET, _CORE50_CLASSES = 62_378_344, 50
AR1 = {
    "source": "Di Febbo, 2019: CORe50, new classes, CaffeNet. Published, not run here",
    "first_batch_accuracy": 0.20,
    "final_accuracy": "slightly under P-ELM's 47%",
    "storage_elements": 2 * (_CAFFENET - _CORE50_CLASSES * 2048) + _CORE50_CLASSES * 2048,
    "p_elm_storage_elements": _CAFFENET + 4096**2 + 2 * _CORE50_CLASSES * 4096,
}
"""AR1 trains the CNN, so it cannot run on frozen embeddings. The storage is the thesis's Eq. 3.2."""


@dataclass(frozen=True)
class Trace:
    """One method in one scenario. Lists have an entry for each batch."""

    accuracy: list[float]
    """On the whole test set, classes not yet taught included."""
    seen_accuracy: list[float | None]
    """On the test samples of the classes taught so far."""
    forgetting: float
    cpu_seconds: list[float]
    storage_bytes: list[int]


@dataclass(frozen=True)
class Outcome:
    batch_samples: list[int]
    classes_seen: list[int]
    methods: dict[str, Trace]


def frozen_embeddings(halves: Halves, backbone: str | None, progress: Progress | None = None) -> tuple[Arrays, str]:
    """Unit vectors, and the backbone's name. Unless one is named, files get the default and arrays get none."""
    from pelm_export import DEFAULT_BACKBONE, backbone_file

    name = backbone or (DEFAULT_BACKBONE if halves.are_files else "none")
    if name != "none":
        return embeddings(halves, backbone_file(name), available_threads(), progress), name
    data = raw_values(halves, progress)
    return replace(data, x=unit_rows(data.x), test_x=unit_rows(data.test_x)), name


def check_order(layout: str | None, count: int | None, run: int) -> None:
    """Refuse before the embedding, not after it."""
    if layout == "CORe50":
        core50.nc_order(run)
        if count is not None:
            raise InputError("CORe50's protocols fix their own batches; leave out --batches.")


def plan(scenario: str, data: Arrays, layout: str | None, count: int | None, run: int) -> list[Array]:
    if layout == "CORe50":
        return core50_batches(scenario, data.names, run)
    return make_batches(scenario, data.y, count, run)


def compare(
    data: Arrays, batches: Sequence[Array], methods: Sequence[str], setting: Setting, progress: Progress
) -> Outcome:
    seen = np.cumsum([np.bincount(data.y[rows], minlength=len(data.labels)) for rows in batches], axis=0) > 0
    traces = {}
    # On one thread, CPU time is the time taken.
    with blas_threads(1):
        for number, name in enumerate(methods):
            progress(number, len(methods))
            traces[name] = _follow(METHODS[name](setting), data, batches, seen)
    return Outcome([len(rows) for rows in batches], seen.sum(axis=1).tolist(), traces)


def _follow(method: Method, data: Arrays, batches: Sequence[Array], seen: Array) -> Trace:
    totals = np.bincount(data.test_y, minlength=len(data.labels))
    right, seconds, storage = [], [], []
    for rows in batches:
        x, y, started = data.x[rows], data.y[rows], time.process_time()
        method.learn(x, y)
        seconds.append(time.process_time() - started)
        right.append(np.bincount(data.test_y[method.predict(data.test_x) == data.test_y], minlength=len(totals)))
        storage.append(method.storage_bytes)
    hits, askable, tested = np.sum(right, axis=1), seen @ totals, totals > 0
    return Trace(
        accuracy=(hits / totals.sum()).tolist(),
        seen_accuracy=[float(hit / count) if count else None for hit, count in zip(hits, askable, strict=True)],
        forgetting=forgetting(np.array(right)[:, tested] / totals[tested], seen[:, tested]),
        cpu_seconds=seconds,
        storage_bytes=storage,
    )


def forgetting(recalls: Array, seen: Array) -> float:
    """A class's best earlier recall less its last, averaged over those taught before the last batch.

    Both arrays are (batches, classes).
    """
    old = seen[:-1].any(axis=0)
    return float((recalls[:-1, old].max(axis=0) - recalls[-1, old]).mean()) if old.any() else 0.0


def draw(outcomes: dict[str, Outcome], title: str, path: Path) -> None:
    from matplotlib.ticker import MaxNLocator

    with figure(path, (3.4 * len(outcomes) + 2, 4.2)) as drawing:
        panels: Any = drawing.subplots(1, len(outcomes), sharey=True, squeeze=False)
        for axes, (scenario, outcome) in zip(panels[0], outcomes.items(), strict=True):
            for name, trace in outcome.methods.items():
                number = list(METHODS).index(name)
                axes.plot(
                    range(1, len(trace.accuracy) + 1),
                    100 * np.array(trace.accuracy),
                    label=name,
                    marker=".",
                    color=COLOURS[number % len(COLOURS)],
                    linestyle="--" if number >= len(COLOURS) else "-",
                    linewidth=2.5 if name == "p-elm" else 1.3,
                )
            axes.set(title=SCENARIOS[scenario], xlabel="Batches learned")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        panels[0, 0].set_ylabel("Accuracy on the whole test set (%)")
        panels[0, 0].set_ylim(bottom=0)
        drawing.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
        drawing.suptitle(title)

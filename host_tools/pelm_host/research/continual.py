"""The continual study: every method learns the same batches of the same samples, and is tested after each."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.head.recipe import make_recipe
from pelm.target import Progress
from pelm.threads import blas_threads
from pelm_export import backbone_file, export_backbone
from pelm_export.hub import RESNET_18
from pelm_host.budget.thesis import ar1_elements, pelm_elements
from pelm_host.research import same_cnn
from pelm_host.research.baselines import unit_rows
from pelm_host.research.data import Arrays, Halves, embeddings, raw_values
from pelm_host.research.methods import CNN_METHODS, METHODS, Method, Setting, Training
from pelm_host.research.same_cnn import SameCnn
from pelm_host.research.scenarios import core50_batches, make_batches, nc_order

_CAFFENET_PARAMETERS = 62_378_344
_CORE50_CLASSES = 50
PUBLISHED_AR1 = {
    "source": "Di Febbo, 2019: CORe50, new classes, CaffeNet. Published, not run here",
    "first_batch_accuracy": 0.20,
    "final_accuracy": "slightly under P-ELM's 47%",
    "storage_elements": ar1_elements(_CAFFENET_PARAMETERS, 2048, _CORE50_CLASSES),
    "p_elm_storage_elements": pelm_elements(_CAFFENET_PARAMETERS, 4096, _CORE50_CLASSES),
}


@dataclass(frozen=True)
class Trace:
    """One method in one scenario. Lists have an entry for each batch."""

    accuracy: list[float]
    """The accuracy on the whole test set, including classes that are not yet taught."""
    seen_accuracy: list[float | None]
    """The accuracy on the test samples of the classes taught so far."""
    forgetting: float
    cpu_seconds: list[float]
    """The time to learn the batch. For a frozen CNN it leaves out the time to embed it."""
    storage_bytes: list[int]
    """What the method stores, without the CNN's weights."""
    wall_seconds: list[float]


@dataclass(frozen=True)
class Cost:
    """What one method costs over a whole scenario, including its CNN."""

    cpu_seconds: float
    wall_seconds: float
    storage_bytes: int
    equation_elements: int | None
    """What the thesis's Eq. 3.2 gives, for the two methods that it counts."""


@dataclass(frozen=True)
class Outcome:
    batch_samples: list[int]
    classes_seen: list[int]
    methods: dict[str, Trace]
    with_cnn: dict[str, Cost] = field(default_factory=dict)
    """Empty unless some method trains the CNN."""


@dataclass(frozen=True)
class Material:
    """What the methods learn from."""

    backbone: str
    vectors: Arrays
    """The samples as vectors of unit length."""
    cnn: SameCnn | None = None
    """The CNN, if some method trains it."""


def material(
    halves: Halves, backbone: str | None, size: int | None, trainable: bool, progress: Progress | None = None
) -> Material:
    """Embed the samples. With no backbone named, arrays are used raw, unless a method trains a CNN on them."""
    name = backbone or (RESNET_18 if halves.are_files or trainable or size else "none")
    if name == "none":
        if size is not None:
            raise InputError(Argument("size"), " is a backbone's; name one, or leave it out.")
        data = raw_values(halves, progress)
        return Material(name, replace(data, x=unit_rows(data.x), test_x=unit_rows(data.test_x)))
    if not halves.are_pictures:
        raise InputError("A CNN needs pictures, and the data holds vectors; give pictures, or only frozen methods.")
    with _backbone_at(name, size) as file:
        if not trainable:
            return Material(name, embeddings(halves, file, progress))
        cnn = same_cnn.prepare(halves, name, file, progress)
    return Material(name, cnn.embeddings, cnn)


@contextmanager
def _backbone_at(name: str, size: int | None) -> Iterator[Path]:
    if size is None:
        yield backbone_file(name)
        return
    with tempfile.TemporaryDirectory(prefix="pelm-") as folder:
        yield Path(export_backbone(name, Path(folder) / "backbone.onnx", size=size).file)


def check_order(is_core50: bool, count: int | None, run: int) -> None:
    """Refuse a wrong run or number of batches before the slow work of embedding."""
    if is_core50:
        nc_order(run)
        if count is not None:
            raise InputError("CORe50's protocols fix their own batches; leave out ", Argument("batches"), ".")


def plan(scenario: str, data: Arrays, is_core50: bool, count: int | None, run: int) -> list[Array]:
    if is_core50:
        return core50_batches(scenario, data.names, run)
    return make_batches(scenario, data.y, count, run)


def compare(
    source: Material,
    batches: Sequence[Array],
    methods: Sequence[str],
    setting: Setting,
    training: Training,
    progress: Progress,
) -> Outcome:
    data, cnn = source.vectors, source.cnn
    seen = np.cumsum([np.bincount(data.y[rows], minlength=len(data.labels)) for rows in batches], axis=0) > 0
    done = 0

    def reported() -> Iterator[Array]:
        nonlocal done
        for rows in batches:
            progress(done, len(methods) * len(batches))
            yield rows
            done += 1

    traces = {}
    # On one thread, CPU time is the time taken.
    with blas_threads(1):
        for name in methods:
            if cnn is not None and name in CNN_METHODS:
                with same_cnn.one_torch_thread():
                    traces[name] = _follow(cnn.method(name, training), cnn.pictures, reported(), seen)
            else:
                traces[name] = _follow(METHODS[name](setting), data, reported(), seen)
    costs = {name: _cost(name, trace, cnn, setting) for name, trace in traces.items()} if cnn else {}
    return Outcome([len(rows) for rows in batches], seen.sum(axis=1).tolist(), traces, costs)


def _follow(method: Method, data: Arrays, batches: Iterator[Array], seen: Array) -> Trace:
    totals = np.bincount(data.test_y, minlength=len(data.labels))
    right, cpu_seconds, wall_seconds, storage = [], [], [], []
    for rows in batches:
        x, y = data.x[rows], data.y[rows]
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        method.learn(x, y)
        cpu_seconds.append(time.process_time() - cpu_start)
        wall_seconds.append(time.perf_counter() - wall_start)
        right.append(np.bincount(data.test_y[method.predict(data.test_x) == data.test_y], minlength=len(totals)))
        storage.append(method.storage_bytes)
    hits, askable, tested = np.sum(right, axis=1), seen @ totals, totals > 0
    return Trace(
        accuracy=(hits / totals.sum()).tolist(),
        seen_accuracy=[float(hit / count) if count else None for hit, count in zip(hits, askable, strict=True)],
        forgetting=forgetting(np.array(right)[:, tested] / totals[tested], seen[:, tested]),
        cpu_seconds=cpu_seconds,
        storage_bytes=storage,
        wall_seconds=wall_seconds,
    )


def _cost(name: str, trace: Trace, cnn: SameCnn, setting: Setting) -> Cost:
    """In Eq. 3.2, hn is the number of inputs to each method's output layer."""
    trained = name in CNN_METHODS
    embedding_seconds = 0 if trained else cnn.embedding_seconds
    elements = None
    if name == "ar1":
        elements = ar1_elements(cnn.parameters, setting.dim, setting.classes)
    elif name in ("p-elm", "p-elm-ridge"):
        width = make_recipe(setting.dim, hidden=setting.hidden).width
        elements = pelm_elements(cnn.parameters, width, setting.classes)
    return Cost(
        cpu_seconds=sum(trace.cpu_seconds) + embedding_seconds,
        wall_seconds=sum(trace.wall_seconds) + embedding_seconds,
        storage_bytes=trace.storage_bytes[-1] + (cnn.trained_bytes if trained else cnn.file_bytes),
        equation_elements=elements,
    )


def forgetting(recalls: Array, seen: Array) -> float:
    """A class's best earlier recall less its last, averaged over those taught before the last batch.

    Both arrays are (batches, classes).
    """
    old = seen[:-1].any(axis=0)
    return float((recalls[:-1, old].max(axis=0) - recalls[-1, old]).mean()) if old.any() else 0.0

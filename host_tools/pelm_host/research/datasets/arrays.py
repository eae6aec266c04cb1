"""A study's two halves as arrays in memory: of raw values, of pixels, or of embeddings."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pelm import InputError, Learner, limits
from pelm.arrays import Array
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm.inputs.sources import Samples
from pelm.target import Progress
from pelm_host.research.datasets.halves import Halves

PIXEL_SIDE = 32
"""Picture files are scaled to CIFAR's size where a study takes raw pixels."""


@dataclass(frozen=True)
class Arrays:
    """Vectors (n, dim) float32 or pictures (n, height, width, 3) uint8, and class numbers (n,) that index `labels`."""

    x: Array
    y: Array
    test_x: Array
    test_y: Array
    labels: list[str]
    names: list[str]
    """Of the training samples."""
    failed: list[str]

    def centred(self) -> "Arrays":
        """Pixels in 0..1 → in −1..1."""
        return replace(self, x=2 * self.x - 1, test_x=2 * self.test_x - 1)

    def summary(self) -> dict[str, object]:
        sizes = {"train": len(self.y), "test": len(self.test_y), "classes": len(self.labels), "dim": self.x.shape[1]}
        return {**sizes, "failed": self.failed}


def raw_values(halves: Halves, progress: Progress | None = None) -> Arrays:
    """Arrays flattened as they are, and picture files as 32 × 32 RGB. Bytes are scaled to 0..1."""
    first = halves.train[0].source
    dim = first.size if isinstance(first, np.ndarray) else 3 * PIXEL_SIDE**2
    if dim > limits.MAX_DIM:
        raise InputError(f"Each sample has {dim:,} values, over the limit of {limits.MAX_DIM:,}; scale them down.")
    framing = Framing(PIXEL_SIDE, PIXEL_SIDE, "crop")

    def values(sample: Sample) -> Array:
        if isinstance(sample.source, np.ndarray):
            vector, are_bytes = load(sample, dim, raw=True).vector(), sample.source.dtype == np.uint8
        else:
            vector, are_bytes = load(sample, None).pixels(framing).astype(np.float32).ravel(), True
        if len(vector) != dim:
            raise InputError(f"Cannot use {sample.name}: it is a picture, and the training data is vectors.")
        return np.asarray(vector / 255 if are_bytes else vector, np.float32)

    return _gather(halves, _each(halves, values), progress)


def pictures(halves: Halves, framing: Framing, progress: Progress | None = None) -> Arrays:
    """What a backbone with this framing sees."""
    return _gather(halves, _each(halves, lambda sample: load(sample).pixels(framing)), progress)


@contextmanager
def embedder(backbone: Path, threads: int | None = None) -> Iterator[Learner]:
    """A temporary store, for its `embed`."""
    with (
        tempfile.TemporaryDirectory(prefix="pelm-") as folder,
        Learner.create(Path(folder) / "store", backbone, hidden=1, direct_link=False, threads=threads) as learner,
    ):
        yield learner


def embeddings(halves: Halves, backbone: Path, progress: Progress | None = None) -> Arrays:
    """What a store with this backbone would learn from."""
    with embedder(backbone) as learner:
        samples = [*halves.train, *halves.test]
        encoded = learner.embed_each(Samples(samples.__iter__, len(samples)))
        return _gather(halves, (each.error or np.asarray(each.vector) for each in encoded), progress)


def _each(halves: Halves, read: Callable[[Sample], Array]) -> Iterator[Array | Exception]:
    for sample in [*halves.train, *halves.test]:
        try:
            yield read(sample)
        except InputError as error:
            yield error


def _gather(halves: Halves, outcomes: Iterable[Array | Exception], progress: Progress | None) -> Arrays:
    """`outcomes` has the array of each training sample and then of each test sample, or why it has none."""
    samples = [*halves.train, *halves.test]
    x = np.empty(0)
    kept: list[Sample] = []
    failed: list[str] = []
    training = 0
    for row, (sample, outcome) in enumerate(zip(samples, outcomes, strict=True)):
        if isinstance(outcome, Exception):
            failed.append(str(outcome))
        else:
            x = x if kept else np.empty((len(samples), *outcome.shape), outcome.dtype)
            x[len(kept)] = outcome
            kept.append(sample)
            training += row < len(halves.train)
        if progress is not None:
            progress(row + 1, len(samples))
    if not training:
        raise InputError(f"No training sample could be read. {failed[0]}")
    if training == len(kept):
        raise InputError(f"No test sample could be read. {failed[-1]}")
    labels, y = np.unique([str(sample.label) for sample in kept], return_inverse=True)
    names = [sample.name for sample in kept[:training]]
    return Arrays(x[:training], y[:training], x[training : len(kept)], y[training:], labels.tolist(), names, failed)

"""A study's data: a training half and a test half, as samples and then as arrays in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pelm import InputError, Setup, limits
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.inputs.data_source import DataSource, PathName, as_source, expand
from pelm.inputs.datasets.benchmarks import find_core50
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, Samples, load
from pelm.inputs.sources import find_data
from pelm.target import CropArgument, Progress
from pelm_host.sizing.data import temporary_store

HELD_OUT = 0.25
_HALVES_FILES = ("train", "training"), ("test", "testing", "val", "valid", "validation")


@dataclass(frozen=True)
class Halves:
    train: list[Sample]
    test: list[Sample]
    is_core50: bool
    warnings: list[str] = field(default_factory=list)

    @property
    def are_files(self) -> bool:
        """Whether the samples are files, and not arrays of pixels or other values."""
        return not isinstance(self.train[0].source, np.ndarray)

    @property
    def are_pictures(self) -> bool:
        first = self.train[0].source
        return not isinstance(first, np.ndarray) or first.ndim > 1


def find_halves(
    data: PathName,
    test: PathName | None = None,
    *,
    crop: CropArgument = None,
    limit: int | None = None,
) -> Halves:
    """Split the data. The test half is `test`, or else the data's own, or else a quarter of each class.

    `limit` draws at most that many samples from each half.
    """
    train, own_test = _own_halves(as_source(data), crop)
    tests = own_test if test is None else find_data(test, part="test", crop=crop)
    warnings = [*train.warnings, *(() if tests is None else tests.warnings)]
    rng = np.random.default_rng(0)
    first = list(train)
    if tests is not None:
        second = list(tests)
    else:
        first, second = _hold_out(first, rng)
        warnings.append("A random quarter of each class is the test set; near-duplicates flatter that, so see --test.")
    first = _at_most(first, limit, rng)
    labels = {sample.label for sample in first}
    if len(labels) < 2:
        raise InputError(f"A study needs two classes or more, and the training data has {len(labels)}; add some.")
    known = [sample for sample in second if sample.label in labels]
    if not known:
        raise InputError("No test sample has a label of the training data; give some with ", Argument("test"), ".")
    if len(known) < len(second):
        warnings.append(f"{len(second) - len(known):,} test samples have labels that are never taught, and are unused.")
    return Halves(first, _at_most(known, limit, rng), find_core50(expand(data)) is not None, warnings)


def _own_halves(data: DataSource, crop: CropArgument) -> tuple[Samples, Samples | None]:
    """The training samples, and the test samples if the data sets some aside."""
    train_file, test_file = (_file_named(expand(data), names) for names in _HALVES_FILES)
    if train_file and test_file:
        train, test = replace(data, path=train_file), replace(data, path=test_file)
    else:
        whole = find_data(data, crop=crop)
        if "train" not in whole.parts or len(whole.parts) == 1:
            return whole, None
        train, test = replace(data, part="train"), replace(data, part=whole.parts[1])
    return find_data(train, crop=crop), find_data(replace(test, min_per_class=1), part="test", crop=crop)


def _file_named(folder: Path, names: Sequence[str]) -> Path | None:
    paths = (folder / f"{name}{ending}" for name in names for ending in (".npz", ".csv"))
    return next(filter(Path.is_file, paths), None)


def _hold_out(samples: list[Sample], rng: np.random.Generator) -> tuple[list[Sample], list[Sample]]:
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        rows[sample.label].append(row)
    held = {row for own in rows.values() for row in rng.permutation(own)[: int(HELD_OUT * len(own) + 0.5)].tolist()}
    return [s for row, s in enumerate(samples) if row not in held], [samples[row] for row in sorted(held)]


def _at_most(samples: list[Sample], limit: int | None, rng: np.random.Generator) -> list[Sample]:
    return [samples[row] for row in np.sort(rng.permutation(len(samples))[:limit])]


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
    """The names of the training samples."""
    failed: list[str]

    def centred(self) -> "Arrays":
        """Rescale pixels from 0..1 to −1..1."""
        return replace(self, x=2 * self.x - 1, test_x=2 * self.test_x - 1)

    def summary(self) -> dict[str, object]:
        sizes = {"train": len(self.y), "test": len(self.test_y), "classes": len(self.labels), "dim": self.x.shape[1]}
        return {**sizes, "failed": self.failed}


def raw_values(halves: Halves, progress: Progress | None = None) -> Arrays:
    """Flatten arrays as they are, and picture files as 32 × 32 RGB. Bytes are scaled to 0..1."""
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
    """Load the pixels that a backbone with this framing sees."""
    return _gather(halves, _each(halves, lambda sample: load(sample).pixels(framing)), progress)


def embeddings(halves: Halves, backbone: Path, progress: Progress | None = None) -> Arrays:
    """Compute the embeddings that a store with this backbone would learn from."""
    # The papers' networks see a square from the middle of each picture.
    with temporary_store(backbone, Setup(fit="crop")) as learner:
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

"""DATA → a training half and a test half, held in memory as samples and then as arrays."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pelm import InputError, Learner, limits
from pelm.arrays import Array
from pelm.batches import counted
from pelm.encoding import Encoded, Encoder
from pelm.inputs.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm.inputs.sources import Samples
from pelm.store.folder import Store
from pelm.target import CropArgument, Progress
from pelm_host.research.datasets.finding import find_dataset, find_samples, with_enough

HELD_OUT = 0.25
PIXEL_SIDE = 32
"""Picture files are scaled to CIFAR's size where a study takes raw pixels."""


@dataclass(frozen=True)
class Halves:
    train: list[Sample]
    test: list[Sample]
    layout: str | None
    """As `Dataset.layout`, if the data had halves of its own."""
    warnings: list[str] = field(default_factory=list)

    @property
    def are_files(self) -> bool:
        return isinstance(self.train[0].source, Path)

    @property
    def are_pictures(self) -> bool:
        return self.are_files or np.ndim(self.train[0].source) > 1  # type: ignore[arg-type]


@dataclass(frozen=True)
class Arrays:
    """Vectors (n, dim) float32, and class numbers (n,) that index `labels`."""

    x: Array
    y: Array
    test_x: Array
    test_y: Array
    labels: list[str]
    names: list[str]
    """Of the training samples."""
    failed: list[str]

    def summary(self) -> dict[str, object]:
        sizes = {"train": len(self.y), "test": len(self.test_y), "classes": len(self.labels), "dim": self.x.shape[1]}
        return {**sizes, "failed": self.failed}


def find_halves(
    data: str, test: str | None = None, *, crop: CropArgument = None, min_per_class: int = 1, limit: int | None = None
) -> Halves:
    """The test half is `test`, or else the data's own, or else a quarter of each class.

    `limit` draws at most that many samples from each half.
    """
    dataset = find_dataset(data, crop)
    train = dataset.train() if dataset and dataset.train else find_samples(data, crop=crop)
    warnings, rng = list(train.warnings), np.random.default_rng(0)
    first = list(with_enough(train, min_per_class))
    if test is not None:
        second = list(find_samples(test, test=True, crop=crop))
    elif dataset and dataset.test:
        second = list(dataset.test())
    else:
        first, second = _hold_out(first, rng)
        warnings.append("A random quarter of each class is the test set; near-duplicates flatter that, so see --test.")
    first = _at_most(first, limit, rng)
    labels = {sample.label for sample in first}
    if len(labels) < 2:
        raise InputError(f"A study needs two classes or more, and the training data has {len(labels)}; add some.")
    known = [sample for sample in second if sample.label in labels]
    if not known:
        raise InputError("No test sample has a label of the training data; give some with --test.")
    if len(known) < len(second):
        warnings.append(f"{len(second) - len(known):,} test samples have labels that are never taught, and are unused.")
    return Halves(first, _at_most(known, limit, rng), dataset.layout if dataset else None, warnings)


def _hold_out(samples: list[Sample], rng: np.random.Generator) -> tuple[list[Sample], list[Sample]]:
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        rows[sample.label].append(row)
    held = {row for own in rows.values() for row in rng.permutation(own)[: int(HELD_OUT * len(own) + 0.5)].tolist()}
    return [s for row, s in enumerate(samples) if row not in held], [samples[row] for row in sorted(held)]


def _at_most(samples: list[Sample], limit: int | None, rng: np.random.Generator) -> list[Sample]:
    return [samples[row] for row in np.sort(rng.permutation(len(samples))[:limit])]


def raw_values(halves: Halves, progress: Progress | None = None) -> Arrays:
    """Arrays flattened as they are, and picture files as 32 × 32 RGB. Bytes are scaled to 0..1."""
    first = halves.train[0].source
    dim = first.size if isinstance(first, np.ndarray) else 3 * PIXEL_SIDE**2
    if dim > limits.MAX_DIM:
        raise InputError(f"Each sample has {dim:,} values, over the limit of {limits.MAX_DIM:,}; scale them down.")
    framing = Framing(PIXEL_SIDE, PIXEL_SIDE, "crop")

    def one(sample: Sample) -> Encoded:
        try:
            if isinstance(sample.source, np.ndarray):
                vector, are_bytes = load(sample, dim, raw=True).vector(), sample.source.dtype == np.uint8
            else:
                vector, are_bytes = load(sample, None).pixels(framing).astype(np.float32).ravel(), True
            if len(vector) != dim:
                raise InputError(f"Cannot use {sample.name}: it is a picture, and the training data is vectors.")
        except InputError as error:
            return Encoded(sample.name, sample.label, error=error)
        return Encoded(sample.name, sample.label, vector=vector / 255 if are_bytes else vector)

    return _gather(halves, dim, map(one, [*halves.train, *halves.test]), progress)


def embeddings(halves: Halves, backbone: Path, threads: int, progress: Progress | None = None) -> Arrays:
    """What a store with this backbone would learn from."""
    samples = [*halves.train, *halves.test]
    with tempfile.TemporaryDirectory(prefix="pelm-") as folder:
        Learner.create(Path(folder) / "store", backbone, hidden=1, direct_link=False).close()
        with Store(Path(folder) / "store") as store:
            settings = store.state().settings
            encoded = Encoder(store, threads).encode(settings, Samples(samples.__iter__, len(samples)))
            return _gather(halves, settings.recipe.dim, encoded, progress)


def _gather(halves: Halves, dim: int, encoded: Iterable[Encoded], progress: Progress | None) -> Arrays:
    """`encoded` has each training sample, then each test sample."""
    total = len(halves.train) + len(halves.test)
    x, kept, failed, split = np.empty((total, dim), np.float32), list[tuple[str, str]](), [], 0
    for row, sample in enumerate(counted(encoded, total, progress)):
        if sample.error is None:
            x[len(kept)] = sample.vector
            kept.append((sample.name, sample.label or ""))
            split += row < len(halves.train)
        else:
            failed.append(str(sample.error))
    if split in (0, len(kept)):
        raise InputError(f"No {'test' if split else 'training'} sample could be read. {failed[-1 if split else 0]}")
    labels, y = np.unique([label for _, label in kept], return_inverse=True)
    names = [name for name, _ in kept[:split]]
    return Arrays(x[:split], y[:split], x[split : len(kept)], y[split:], labels.tolist(), names, failed)

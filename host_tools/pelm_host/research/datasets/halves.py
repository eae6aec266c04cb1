"""DATA → a training half and a test half of samples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pelm import InputError
from pelm.errors import Argument
from pelm.inputs.data_source import DataSource, PathName, as_source, expand
from pelm.inputs.samples import Sample, Samples
from pelm.target import CropArgument
from pelm_host.research.datasets.finding import find_dataset, find_samples, with_enough

HELD_OUT = 0.25
_HALVES_FILES = ("train", "training"), ("test", "testing", "val", "valid", "validation")


@dataclass(frozen=True)
class Halves:
    train: list[Sample]
    test: list[Sample]
    layout: str | None
    """As `Dataset.layout`, if the data is a benchmark's folder."""
    warnings: list[str] = field(default_factory=list)

    @property
    def are_files(self) -> bool:
        """As against arrays, of pixels or of other values."""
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
    min_per_class: int = 1,
    limit: int | None = None,
) -> Halves:
    """The test half is `test`, or else the data's own, or else a quarter of each class.

    `limit` draws at most that many samples from each half.
    """
    train, own_test = _own_halves(as_source(data), crop)
    tests = own_test if test is None else find_samples(test, test=True, crop=crop)
    warnings = [*train.warnings, *(() if tests is None else tests.warnings)]
    rng = np.random.default_rng(0)
    first = list(with_enough(train, min_per_class))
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
    dataset = find_dataset(data)
    return Halves(first, _at_most(known, limit, rng), dataset.layout if dataset else None, warnings)


def _own_halves(data: DataSource, crop: CropArgument) -> tuple[Samples, Samples | None]:
    """The training samples, and the test samples if the data sets some aside."""
    train_file, test_file = (_file_named(expand(data), names) for names in _HALVES_FILES)
    if train_file and test_file:
        train, test = replace(data, path=train_file), replace(data, path=test_file)
    else:
        whole = find_samples(data, crop=crop)
        if "train" not in whole.parts or len(whole.parts) == 1:
            return whole, None
        train, test = replace(data, part="train"), replace(data, part=whole.parts[1])
    return find_samples(train, crop=crop), find_samples(test, test=True, crop=crop)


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

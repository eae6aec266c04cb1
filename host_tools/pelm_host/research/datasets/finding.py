"""A DATA path → labelled samples, whatever its layout."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.inputs.data_source import as_source, expand
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.inputs.samples import Sample
from pelm.inputs.sources import PathName, Samples, find_data
from pelm.target import CropArgument
from pelm_host.research.datasets import cifar, core50, idx

Reader = Callable[[Path], tuple[Array, list[str]]]


@dataclass(frozen=True)
class Dataset:
    """A folder that holds a training half and a test half. Each is read when it is asked for."""

    layout: str
    """IDX, CIFAR or CORe50."""
    train: Callable[[], Samples] | None
    test: Callable[[], Samples] | None


def find_samples(data: PathName, *, test: bool = False, crop: CropArgument = None, min_per_class: int = 1) -> Samples:
    """As `find_data`, but also IDX and CIFAR files, and the training or `test` half of a benchmark's folder."""
    path, dataset = expand(data), find_dataset(data, crop)
    if dataset is not None:
        samples = _half_of(dataset, path, as_source(data).part, "test" if test else "train")
    elif idx.is_images(path) or cifar.is_batch(path):
        samples = _array_samples([path], idx.read if idx.is_images(path) else cifar.read, parse_crop(crop))
    else:
        samples = find_data(data, crop=crop, part="test" if test else "train")
    return with_enough(samples, min_per_class)


def find_dataset(data: PathName, crop: CropArgument = None) -> Dataset | None:
    """None unless `data` is a benchmark's folder, in its published layout."""
    folder, region = expand(data), parse_crop(crop)
    if not os.path.isdir(folder):
        return None
    for layout, module in (("IDX", idx), ("CIFAR", cifar)):
        if any(halves := module.halves(folder)):
            train, test = (
                (lambda files=files, read=module.read: _array_samples(files, read, region)) if files else None
                for files in halves
            )
            return Dataset(layout, train, test)
    if root := core50.find_root(folder):
        return Dataset(
            "CORe50",
            lambda: _frames(root, core50.TRAIN_SESSIONS, region),
            lambda: _frames(root, core50.TEST_SESSIONS, region),
        )
    return None


def _half_of(dataset: Dataset, path: Path, named: str | None, default: str) -> Samples:
    part = named or default
    if part not in ("train", "test"):
        raise InputError(f"{path} is {dataset.layout} data; give ", Argument("part"), " as train or test.")
    read, half = (dataset.train, "training") if part == "train" else (dataset.test, "test")
    if read is None:
        raise InputError(f"{path} holds no {half} half of {dataset.layout} data; add it, or name one file.")
    parts = ("train",) * bool(dataset.train) + ("test",) * bool(dataset.test)
    warning = f"{path} is laid out as {dataset.layout}; only its {half} half is used."
    return replace(read(), warnings=() if named else (warning,), parts=parts)


def with_enough(samples: Samples, least: int) -> Samples:
    """Without the classes that have fewer than `least` samples. Most of LFW's people have one picture."""
    if least <= 1:
        return samples
    counts = Counter(sample.label for sample in samples)
    kept = {label for label, count in counts.items() if count >= least}
    if not kept:
        raise InputError(
            f"No class has {least:,} samples, and the largest has {max(counts.values()):,}; lower ",
            Argument("min_per_class"),
            ".",
        )
    return replace(
        samples,
        walk=lambda: (sample for sample in samples if sample.label in kept),
        total=sum(counts[label] for label in kept),
    )


def _array_samples(files: Sequence[Path], read: Reader, crop: Crop | None) -> Samples:
    parts = [(path, *read(path)) for path in files]

    def walk() -> Iterator[Sample]:
        for path, x, labels in parts:
            yield from (Sample(f"{path}[{row}]", x[row], label, crop) for row, label in enumerate(labels))

    return Samples(walk, sum(len(labels) for _, _, labels in parts))


def _frames(root: Path, sessions: tuple[int, ...], crop: Crop | None) -> Samples:
    found = [Sample(str(path), path, label, crop) for path, label in core50.frames(root, sessions)]
    if not found:
        raise InputError(f"{root} holds none of CORe50's sessions {', '.join(map(str, sessions))}; add them.")
    return Samples(found.__iter__, len(found))

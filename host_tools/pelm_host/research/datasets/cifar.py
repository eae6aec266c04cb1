"""The binary files of CIFAR-10 and CIFAR-100: records of labels, then 32×32 planes of red, green and blue."""

import re
from pathlib import Path

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.inputs.labels import clean_label

_PIXELS = 3 * 32 * 32
_FINE_NAMES = "fine_label_names.txt"
_TRAIN = re.compile(r"data_batch_\d+\.bin|train\.bin")
_TEST = re.compile(r"test_batch\.bin|test\.bin")


def is_batch(path: Path) -> bool:
    if not ((_TRAIN.fullmatch(path.name) or _TEST.fullmatch(path.name)) and path.is_file()):
        return False
    # CIFAR-100's names are ones that any file might have.
    size = path.stat().st_size
    return "batch" in path.name or path.with_name(_FINE_NAMES).exists() or (size > 0 and size % (2 + _PIXELS) == 0)


def halves(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folder's training and test files."""
    if (folder / "data_batch_1").is_file() and not (folder / "data_batch_1.bin").is_file():
        raise InputError(f"{folder} is CIFAR's Python version, whose pickles can run code; fetch the binary version.")
    files = [path for path in sorted(folder.iterdir()) if is_batch(path)]
    return [p for p in files if _TRAIN.fullmatch(p.name)], [p for p in files if _TEST.fullmatch(p.name)]


def read(path: Path) -> tuple[Array, list[str]]:
    """Pictures (n, 32, 32, 3) uint8 and their labels: names where the list of those is beside the file."""
    # CIFAR-100 puts a coarse label before the fine one.
    labels, classes, listing = (1, 10, "batches.meta.txt") if "batch" in path.name else (2, 100, _FINE_NAMES)
    size = path.stat().st_size
    if not size or size % (labels + _PIXELS):
        raise InputError(f"{path} is not whole CIFAR records of {labels + _PIXELS:,} bytes; fetch it again.")
    records = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, labels + _PIXELS)
    y = records[:, labels - 1]
    names = [str(number) for number in range(classes)]
    if path.with_name(listing).is_file():
        names = [clean_label(name) for name in path.with_name(listing).read_text("utf-8", "replace").split()]
    if y.max() >= len(names):
        raise InputError(f"{path} has the label {y.max()}, but there are {len(names)} classes; fetch it again.")
    return records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), [names[number] for number in y.tolist()]

"""Benchmark data sets in their published layouts: MNIST's IDX files, CIFAR's binary files, and CORe50's folders."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.files import footage_under
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import Wanted
from pelm.inputs.samples import Sample, Samples

CORE50_SESSIONS = {"train": (1, 2, 4, 5, 6, 8, 9, 11), "test": (3, 7, 10)}
_CORE50_CATEGORIES = "plug_adapter mobile_phone scissor light_bulb can glass ball marker cup remote_control"
CORE50_LABELS = tuple(f"{category}{number}" for category in _CORE50_CATEGORIES.split() for number in range(1, 6))
"""The label of object n is at index n − 1."""
_CORE50_FRAME = re.compile(r"C_\d\d_\d\d_\d{3}\.png")
_IDX_IMAGES = re.compile(r"(?P<stem>.+)-images[-.]idx3-ubyte(\.gz)?")
_IDX_UNSIGNED_BYTES = b"\0\0\x08"
_CIFAR_VALUES = 3 * 32 * 32
_CIFAR_100_NAMES = "fine_label_names.txt"
_PART_FILES = {
    "train": re.compile(r"data_batch_\d+\.bin|train\.bin|.*train-images.*"),
    "test": re.compile(r"test_batch\.bin|test\.bin|.*(t10k|test)-images.*"),
}


def read_benchmark(path: Path, wanted: Wanted) -> Samples | None:
    """Read one IDX or CIFAR file, or the wanted part of a benchmark's folder. Return None for any other path."""
    if not path.is_dir():
        return read_benchmark_files([path]) if is_benchmark_file(path) else None
    if root := find_core50(path):
        parts = {part: list(_core50_frames(root, sessions)) for part, sessions in CORE50_SESSIONS.items()}
        present = [part for part in parts if parts[part]]
        taken = wanted.choose(present, path)
        frames = [frame for part in taken for frame in parts[part]]
        samples = Samples(frames.__iter__, len(frames))
    elif files := _files_by_part(path):
        present = list(files)
        taken = wanted.choose(present, path)
        samples = read_benchmark_files([file for part in taken for file in files[part]])
    else:
        return None
    return replace(samples, warnings=tuple(wanted.told(taken, path, "")), parts=tuple(present))


def is_benchmark_file(path: Path) -> bool:
    if _IDX_IMAGES.fullmatch(path.name):
        return path.is_file()
    if not any(pattern.fullmatch(path.name) for pattern in _PART_FILES.values()) or path.suffix != ".bin":
        return False
    # CIFAR-100 calls its files train.bin and test.bin, which any other file might be called too.
    size = path.stat().st_size if path.is_file() else 0
    return "batch" in path.name or path.with_name(_CIFAR_100_NAMES).exists() or size % (2 + _CIFAR_VALUES) == 0 < size


def find_core50(folder: Path) -> Path | None:
    """Return the folder that holds CORe50's sessions s1, s2 and so on, if it is this one or lies directly in it."""
    for root in (folder, folder / "core50_128x128", folder / "core50_350x350"):
        if any(_CORE50_FRAME.fullmatch(path.name) for path in root.glob("s[0-9]*/o[0-9]*/C_*.png")):
            return root
    return None


def _core50_frames(root: Path, sessions: Sequence[int]) -> Iterator[Sample]:
    for session in sessions:
        for number, label in enumerate(CORE50_LABELS, 1):
            if (folder := root / f"s{session}" / f"o{number}").is_dir():
                yield from (Sample(str(file), file, label) for file in footage_under(folder))


def _files_by_part(folder: Path) -> dict[str, list[Path]]:
    if (folder / "data_batch_1").is_file() and not (folder / "data_batch_1.bin").is_file():
        raise InputError(f"{folder} is CIFAR's Python version, whose pickles can run code; fetch the binary version.")
    files = list(filter(is_benchmark_file, sorted(folder.glob("*"))))
    parts = {part: [file for file in files if pattern.fullmatch(file.name)] for part, pattern in _PART_FILES.items()}
    for own in parts.values():
        # A gzipped file may still lie beside its unpacked copy.
        stems = {match["stem"] for file in own if (match := _IDX_IMAGES.fullmatch(file.name))}
        if len(stems) > 1:
            raise InputError(f"{folder} holds several IDX data sets; name one file, such as {own[0]}.")
        if stems:
            del own[1:]
    return {part: own for part, own in parts.items() if own}


def read_benchmark_files(files: Sequence[Path]) -> Samples:
    dataset = [(_read_idx if _IDX_IMAGES.fullmatch(file.name) else _read_cifar)(file) for file in files]

    def walk() -> Iterator[Sample]:
        for file, (x, labels) in zip(files, dataset, strict=True):
            yield from (Sample(f"{file}[{row}]", x[row], label) for row, label in enumerate(labels))

    return Samples(walk, sum(len(x) for x, _ in dataset), shape=dataset[0][0].shape[1:])


def _read_idx(images: Path) -> tuple[Array, list[str]]:
    """Return the pictures (n, height, width) uint8, and their labels from the file beside them."""
    stem = images.name.rpartition("-images")[0]
    names = [f"{stem}-labels{dot}idx1-ubyte{ending}" for dot in "-." for ending in ("", ".gz")]
    labels = next((path for path in map(images.with_name, names) if path.is_file()), None)
    if labels is None:
        raise InputError(f"{images} has no labels; put {names[0]} beside it.")
    x, y = _idx_array(images, 3), _idx_array(labels, 1)
    if len(x) != len(y):
        raise InputError(f"{images} has {len(x):,} pictures and {labels} has {len(y):,} labels; fetch them again.")
    return x, [str(label) for label in y.tolist()]


def _idx_array(path: Path, dimensions: int) -> Array:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if file.read(4) != _IDX_UNSIGNED_BYTES + bytes([dimensions]):
                raise ValueError(f"it does not hold bytes in {dimensions} dimensions")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if not 0 < math.prod(shape) <= limits.MAX_NPZ_HELD_BYTES:
                raise ValueError(f"its shape {shape} is empty or over {limits.MAX_NPZ_HELD_BYTES >> 30} GiB")
            data = file.read(math.prod(shape) + 1)
            if len(data) != math.prod(shape):
                raise ValueError(f"its length is not that of its shape {shape}")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"Cannot read {path} as an IDX file ({error}); fetch it again.") from error
    return np.frombuffer(data, np.uint8).reshape(shape)


def _read_cifar(path: Path) -> tuple[Array, list[str]]:
    """Return the pictures (n, 32, 32, 3) uint8, and their labels: names if their list lies beside the file."""
    # A record is its label and then planes of red, green and blue. CIFAR-100 puts a coarse label before the fine one.
    labels, classes, listing = (1, 10, "batches.meta.txt") if "batch" in path.name else (2, 100, _CIFAR_100_NAMES)
    size = path.stat().st_size
    if not size or size % (labels + _CIFAR_VALUES):
        raise InputError(f"{path} is not whole CIFAR records of {labels + _CIFAR_VALUES:,} bytes; fetch it again.")
    records = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, labels + _CIFAR_VALUES)
    y = records[:, labels - 1]
    names = [str(number) for number in range(classes)]
    if path.with_name(listing).is_file():
        names = [clean_label(name) for name in path.with_name(listing).read_text("utf-8", "replace").split()]
    if y.max() >= len(names):
        raise InputError(f"{path} has the label {y.max()}, but there are {len(names)} classes; fetch it again.")
    return records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), [names[number] for number in y.tolist()]

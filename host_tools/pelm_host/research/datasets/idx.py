"""MNIST's IDX files, which Fashion-MNIST and others share. Any of them may be gzipped."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from pelm import InputError, limits
from pelm.arrays import Array

_IMAGES = re.compile(r"(?P<part>.+)-images(?P<dot>[-.])idx3-ubyte(\.gz)?")
_UNSIGNED_BYTES = b"\0\0\x08"


def is_images(path: Path) -> bool:
    return _IMAGES.fullmatch(path.name) is not None and path.is_file()


def halves(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folder's training and test images: one file each, or none."""
    parts = {m["part"]: path for path in sorted(folder.iterdir()) if (m := _IMAGES.fullmatch(path.name))}
    train, test = (
        [path for part, path in parts.items() if part.endswith(endings) and path.is_file()]
        for endings in (("train",), ("t10k", "test"))
    )
    if len(train) > 1 or len(test) > 1:
        raise InputError(f"{folder} holds several IDX data sets; name one file, such as {(train + test)[0]}.")
    return train, test


def read(images: Path) -> tuple[Array, list[str]]:
    """Pictures (n, height, width) uint8, with the labels from the file beside them."""
    part = images.name.rpartition("-images")[0]
    names = [f"{part}-labels{dot}idx1-ubyte{ending}" for dot in "-." for ending in ("", ".gz")]
    labels = next((path for path in map(images.with_name, names) if path.is_file()), None)
    if labels is None:
        raise InputError(f"{images} has no labels; put {names[0]} beside it.")
    x, y = _array(images, 3), _array(labels, 1)
    if len(x) != len(y):
        raise InputError(f"{images} has {len(x):,} pictures and {labels} has {len(y):,} labels; fetch them again.")
    return x, [str(label) for label in y.tolist()]


def _array(path: Path, dimensions: int) -> Array:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if file.read(4) != _UNSIGNED_BYTES + bytes([dimensions]):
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

"""Read an `.npz` with `x` and `y`, or an `.npy`, one row at a time. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.labels import label_text
from pelm.inputs.samples import ID_BYTES, Sample

_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, SyntaxError, zipfile.BadZipFile, zlib.error)


@contextmanager
def _opened(path: Path, key: str) -> Iterator[tuple[IO[bytes], int]]:
    """Open an array's bytes, and give their count. An `.npy` holds one array, whatever the key."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield file, path.stat().st_size
        return
    with zipfile.ZipFile(path) as archive:
        if f"{key}.npy" not in archive.namelist():
            found = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:8]) or "nothing"
            raise InputError(f"{path} holds {found} but no `{key}`; save it with np.savez(file, x=x, y=y).")
        member = archive.getinfo(f"{key}.npy")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("numpy does not compress this way")
        with archive.open(member) as packed:
            yield packed, member.file_size


@contextmanager
def _member(path: Path, key: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
    try:
        with _opened(path, key) as (file, stored):
            if npy.read_magic(file) != (1, 0):
                raise ValueError("its header is not that of a plain array")
            shape, fortran, dtype = npy.read_array_header_1_0(file)
            if dtype.hasobject:
                raise InputError(
                    f"`{key}` in {path} holds Python objects, which are unsafe to load; save it with "
                    f"{key}.astype({'str' if key == 'y' else 'float'})."
                )
            size = math.prod(shape) * max(dtype.itemsize, 1)
            limit = limits.MAX_NPZ_HELD_BYTES if key != "x" or fortran else limits.MAX_NPZ_BYTES
            if size > limit or (shape and size > shape[0] * limits.MAX_PICTURE_BYTES):
                raise InputError(f"`{key}` in {path} inflates past the limit of {limit >> 30} GiB; split it.")
            if min(shape, default=0) < 0 or size > stored - file.tell() or 0 in shape[1:]:
                raise ValueError(f"`{key}` does not hold an array of shape {shape}")
            yield file, shape, fortran, dtype
    except _DAMAGE as error:
        saver = "np.save" if path.suffix.lower() == ".npy" else "np.savez"
        raise InputError(f"Cannot read {path} as an {path.suffix} ({error}); save it again with {saver}.") from error


def _whole(file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype[Any]) -> Array:
    data = file.read(math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")


def npz_shape(path: Path) -> tuple[int, ...]:
    """Return the shape of `x`, samples first. A flat `x` is one vector."""
    with _member(path, "x") as (_, shape, _, _):
        return shape if len(shape) > 1 else (1, math.prod(shape))


def npz_rows(path: Path) -> Iterator[Array]:
    with _member(path, "x") as (file, shape, fortran, dtype):
        if fortran or len(shape) < 2:
            yield from np.atleast_2d(_whole(file, shape, fortran, dtype))
            return
        for _ in range(shape[0]):
            yield _whole(file, shape[1:], False, dtype)


def npz_whole(path: Path) -> Array:
    with _member(path, "x") as header:
        return _whole(*header)


def is_one_sample(shape: tuple[int, ...], dim: int, pictures: bool) -> bool:
    """Whether an array of this shape is a single picture or vector, and not a row of them."""
    if not pictures:
        return len(shape) > 1 and shape[0] > 1 and math.prod(shape) == dim
    return shape[1] != dim if len(shape) == 2 else len(shape) == 3 and min(shape[0], shape[2]) <= 4


def npz_samples(path: Path) -> Iterator[Sample]:
    """Yield each row of `x` as a sample. A row from `pelm embed` has its picture's id, so the two count once."""
    ids = _ids(path)
    for row, x in enumerate(npz_rows(path)):
        yield Sample(f"{path}[{row}]", x, id=ids[row * ID_BYTES : (row + 1) * ID_BYTES] or None)


def _ids(path: Path) -> bytes:
    """Return the rows' ids end to end, or no bytes if the file has no `id` or uses that key for something else."""
    expected = npz_shape(path)[0], ID_BYTES
    with suppress(InputError), _member(path, "id") as (file, shape, fortran, dtype):
        if path.suffix.lower() == ".npz" and shape == expected and dtype == np.uint8:
            return _whole(file, shape, fortran, dtype).tobytes()
    return b""


def verify_npz(path: Path) -> None:
    """Read `x` to its end, where the zip's checksum is, so that damage shows before a row is learned."""
    with _member(path, "x") as (file, *_):
        while file.read(2**20):
            pass


def npz_labels(path: Path, count: int) -> tuple[list[str], Array]:
    """Return the distinct labels of `y`, and (count,) indices into them."""
    with _member(path, "y") as header:
        y = _whole(*header)
    y = y.reshape(-1) if y.ndim == 0 or y.shape[1:] == (1,) else y
    if y.shape != (count,):
        hint = "use y.argmax(axis=1) if it is one-hot" if y.ndim == 2 else "give one label for each row"
        raise InputError(f"{path} has {count} rows in `x`, but `y` has shape {y.shape}; {hint}.")
    values, first, index = np.unique(y, return_index=True, return_inverse=True)
    if len(values) > limits.MAX_CLASSES:
        raise InputError(f"`y` in {path} has over {limits.MAX_CLASSES:,} different labels; check that it is right.")
    labels = []
    for value, row in zip(values.tolist(), first, strict=True):
        try:
            labels.append(label_text(value))
        except InputError as error:
            raise InputError(f"Row {row} of `y` in {path} cannot be used. {error}") from error
    return labels, index

"""Turn what users name (files, folders, globs, lists, arrays, stdin) into a counted stream of samples."""

import glob
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs import files
from pelm.inputs.data_source import STDIN, DataSource, PathName, as_source, expand
from pelm.inputs.datasets.benchmarks import is_benchmark_file
from pelm.inputs.files import ARCHIVE_ENDINGS, ARRAY_ENDINGS, Place, ending, is_file, is_folder, locate
from pelm.inputs.footage import count_samples, samples_of
from pelm.inputs.intake import Intake
from pelm.inputs.labels import label_text
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.inputs.samples import Sample, Samples, in_order, load, order_of

__all__ = ["Data", "DataSource", "Images", "PathName", "Samples", "find_data", "find_images"]

OneImage: TypeAlias = PathName | bytes | Image.Image | Array | Sequence[float] | Sample
Images: TypeAlias = OneImage | Iterable[OneImage]
Data: TypeAlias = PathName | Iterable[tuple[OneImage, Any]] | Iterable[Sample]


def find_images(
    images: Images,
    intake: Intake,
    *,
    crop: str | Sequence[float] | None = None,
    bgr: bool = False,
) -> Samples:
    """Find the samples in one IMAGE or several."""
    features = intake.features
    if isinstance(images, Samples):
        return in_order(images, features)
    if hasattr(images, "to_numpy"):
        images = _from_pandas(images, features)
    region, items = parse_crop(crop), _as_items(images, intake.dim, intake.pictures)

    def read(name: PathName) -> Samples:
        return read_images(as_source(name), intake, region, bgr)

    # Where the items can be counted, the paths among them are checked before any work is done.
    is_counted = isinstance(items, Sized)
    named = {n: read(item) for n, item in enumerate(items) if isinstance(item, str | os.PathLike)} if is_counted else {}

    def walk() -> Iterator[Sample]:
        for number, item in enumerate(items):
            if isinstance(item, str | os.PathLike):
                yield from named.get(number) or read(item)
            else:
                yield _sample(item, number, region, bgr)

    if not isinstance(items, Sized):
        return Samples(walk, None)
    found = joined(list(named.values()))
    return replace(found, walk=walk, total=None if found.total is None else found.total + len(items) - len(named))


def find_data(
    data: Data,
    *,
    features: Sequence[str] = (),
    crop: str | Sequence[float] | None = None,
    bgr: bool = False,
    part: str = "train",
) -> Samples:
    """Find the labelled samples at a path, or in (image, label) pairs.

    Of data that has parts, `part` is used unless a `DataSource` names another. A table's columns are put in the order
    of `features`, if those are its headings.
    """
    if isinstance(data, Samples):
        return in_order(data, features)
    region = parse_crop(crop)
    if isinstance(data, str | os.PathLike):
        from pelm.inputs.datasets.reader import read_data

        return in_order(read_data(as_source(data), part, crop=region, bgr=bgr), features)
    if hasattr(data, "to_numpy") and getattr(data, "ndim", 1) == 2:
        raise InputError("A DataFrame does not say which column is the label; pass zip(x.to_numpy(), y).")
    samples = Samples(lambda: (_pair(pair, number, region, bgr) for number, pair in enumerate(data)), None)
    return replace(samples, total=sum(1 for _ in samples)) if isinstance(data, Sized) else samples


def _as_items(images: Any, dim: int, pictures: bool) -> Iterable[Any]:
    if isinstance(images, np.ndarray):
        if not pictures:
            one = images.ndim < 2 or images.size == dim
        elif images.ndim == 2 and images.shape[1] == dim and images.dtype.kind == "f":
            one = not np.allclose(np.square(images).sum(axis=1), 1, atol=1e-2)  # Else they are embeddings.
        else:
            one = images.ndim < 3 or (images.ndim == 3 and min(images.shape[0], images.shape[2]) <= 4)
        return [images] if one else images
    if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image | Sample):
        return [images]
    if not isinstance(images, Iterable):
        raise InputError(f"Cannot use {type(images).__name__} as pictures; give paths, bytes, PIL images or arrays.")
    if isinstance(images, Sequence) and images and isinstance(images[0], int | float | np.number):
        return [images]
    return images


def _from_pandas(table: Any, features: Sequence[str] = ()) -> Array | list[Any]:
    """Convert a DataFrame or Series of numbers to an array, and a Series of paths or arrays to a list."""
    if table.ndim == 1:
        return table.to_numpy() if table.to_numpy().dtype.kind in "buif" else list(table)
    for heading, dtype in table.dtypes.items():
        if getattr(dtype, "kind", "O") not in "buif":
            raise InputError(f"The column {heading!r} holds {dtype}, not numbers; drop it, or convert it to float.")
    order = order_of([str(heading) for heading in table.columns], features)
    return np.asarray(table.to_numpy(np.float64, na_value=np.nan)[:, order])


def _sample(item: Any, number: int, crop: Crop | None, bgr: bool) -> Sample:
    if isinstance(item, Sample):
        return item
    if isinstance(item, str | os.PathLike):
        return Sample(os.fspath(item), expand(item), crop=crop, levels=as_source(item).black_and_white)
    name = f"item {number}"
    if isinstance(item, bytes | bytearray | memoryview):
        return Sample(name, bytes(item), crop=crop)
    if isinstance(item, Image.Image):
        return Sample(name, item.copy() if getattr(item, "fp", None) is None else item, crop=crop)
    try:
        # A copy, since a camera loop may hand over the same buffer again while this one waits its turn.
        array = np.array(_from_pandas(item) if hasattr(item, "to_numpy") else item)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "buifc":
        raise InputError(f"Cannot use {name}: it is {type(item).__name__}; give a path, bytes, a PIL image or numbers.")
    return Sample(name, array, crop=crop, bgr=bgr)


def _pair(pair: Any, number: int, crop: Crop | None, bgr: bool) -> Sample:
    if isinstance(pair, Sample):
        return replace(pair, label=label_text(pair.label))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"Item {number} of the data is not an (image, label) pair; pass zip(images, labels).")
    return replace(_sample(pair[0], number, crop, bgr), label=label_text(pair[1]))


_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".log", ".dat")


def read_images(source: DataSource, intake: Intake, crop: Crop | None, bgr: bool) -> Samples:
    if os.fspath(source) == STDIN and not os.path.lexists(STDIN):
        return _from_stdin(source, intake, crop)
    parts: list[Samples] = []
    for file in _files(source, intake.pictures):
        if isinstance(file, Path) and ending(file) in ARRAY_ENDINGS and is_file(file):
            parts.append(_from_array(file, source, intake, crop, bgr))
        elif isinstance(file, Path) and is_benchmark_file(file):
            parts.append(find_data(replace(source, path=file), crop=crop, bgr=bgr))
        elif intake.pictures or files.is_picture(file) or files.is_video(file) or not is_file(file):
            parts.append(_from_footage(file, source, crop))
        else:
            parts.append(_from_table(file, source, intake))
    samples = joined(parts)
    if not samples.total:
        raise InputError(f"{source} holds no pictures or vectors; check the path.")
    return samples


def joined(parts: list[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    totals = [part.total for part in parts if part.total is not None]
    warnings = tuple(warning for part in parts for warning in part.warnings)
    return Samples(lambda: chain.from_iterable(parts), sum(totals) if len(totals) == len(parts) else None, warnings)


def _from_footage(file: Place, source: DataSource, crop: Crop | None) -> Samples:
    return Samples(lambda: samples_of(file, None, crop, source), count_samples(file, source))


def _from_array(file: Path, source: DataSource, intake: Intake, crop: Crop | None, bgr: bool) -> Samples:
    from pelm.inputs import npz

    shape = npz.npz_shape(file)
    # An .npz holds samples, and an .npy may as well be a single one.
    is_one = ending(file) == ".npy" and npz.is_one_sample(shape, intake.dim, intake.pictures)

    def walk() -> Iterator[Sample]:
        for sample in [Sample(str(file), npz.npz_whole(file))] if is_one else npz.npz_samples(file):
            yield replace(sample, crop=crop, bgr=bgr, levels=source.black_and_white)

    return Samples(walk, 1 if is_one else shape[0])


def _from_table(file: Place, source: DataSource, intake: Intake) -> Samples:
    from pelm.inputs.tables.measurements import unlabelled_rows
    from pelm.inputs.tables.sheet import Sheet

    return in_order(unlabelled_rows(Sheet.read(file, source.encoding), source, intake.dim), intake.features)


def _from_stdin(source: DataSource, intake: Intake, crop: Crop | None) -> Samples:
    """Read stdin as one picture, as a file that the shell has opened, or row by row from a pipe."""
    if sys.stdin is None:
        raise InputError("There is no stdin to read; name a file.")
    if intake.pictures:
        data = sys.stdin.buffer.read(limits.MAX_PICTURE_BYTES)
        return Samples([Sample("stdin", data, crop=crop, levels=source.black_and_white)].__iter__, 1)
    from pelm.inputs.tables.measurements import streamed_rows, unlabelled_rows
    from pelm.inputs.tables.sheet import Sheet

    if sys.stdin.seekable() and not sys.stdin.isatty():
        data = sys.stdin.buffer.read(limits.MAX_CSV_BYTES + 1)
        if len(data) > limits.MAX_CSV_BYTES:
            raise InputError(f"stdin is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB; send it through a pipe.")
        return in_order(unlabelled_rows(Sheet("stdin", data, source.encoding), source, intake.dim), intake.features)

    def walk() -> Iterator[Sample]:
        encoding = source.encoding or "utf-8-sig"
        with open(sys.stdin.fileno(), encoding=encoding, errors="replace", closefd=False) as stream:
            yield from streamed_rows("stdin", stream, source, intake.dim, intake.features)

    return Samples(walk, None)


def _files(source: DataSource, pictures: bool) -> Iterator[Place]:
    """Yield the files that a path or a glob names. A name that exists is never taken for a glob."""
    place = locate(source, source.encoding)
    if is_folder(place):
        yield from files.footage_under(place)
    elif is_file(place) or os.path.lexists(str(place)):
        yield place
    else:
        yield from _matches(source, ARRAY_ENDINGS if pictures else ARRAY_ENDINGS + _TABLE_ENDINGS)


def _matches(source: DataSource, other_endings: tuple[str, ...]) -> Iterator[Place]:
    pattern = str(expand(source))
    # Brackets are ordinary in the names of folders, so they are a pattern only as a last resort.
    found = (sorted(glob.glob(each, recursive=True)) for each in (pattern.replace("[", "[[]"), pattern))
    matches: list[Place] = [Path(match) for match in next(filter(None, found), [])]
    if not matches:
        raise InputError(f"There is no file or folder {source}; check the path.")
    footage = set(files.footage_among(matches))
    for match in matches:
        if is_folder(match):
            yield from files.footage_under(match) if "**" not in pattern else ()
        elif match in footage or ending(match) in other_endings:
            yield match
        elif ending(match) in ARCHIVE_ENDINGS and ending(Path(pattern)) in ARCHIVE_ENDINGS:
            yield from files.footage_under(locate(str(match), source.encoding))


@dataclass(frozen=True)
class Vectors:
    x: Array
    """(n, dim) float32"""
    features: tuple[str, ...]
    """The columns' headings, if the file has any."""
    warnings: tuple[str, ...]


def read_vectors(data: PathName) -> Vectors:
    """Read all the training rows of a table, an `.npz` or an `.npy` at once. Labels are not needed."""
    from pelm.inputs.datasets.reader import read_data

    samples = read_data(as_source(data), "train", labels_needed=False)
    if samples.shape is None:
        raise InputError(f"{data} holds pictures, not vectors; give a CSV of numbers, or an .npz with `x`.")
    dim = math.prod(samples.shape)
    rows = (load(sample, dim, raw=True).vector() for sample in samples)
    return Vectors(np.fromiter(rows, (np.float32, (dim,)), samples.total or -1), samples.features, samples.warnings)

"""Turn what users name (files, folders, globs, lists, arrays, stdin) into a counted stream of samples."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.data_source import DataSource, PathName, as_source, expand
from pelm.inputs.image_paths import joined, read_images
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_marks, label_text
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.inputs.samples import Sample, Samples, in_order, load
from pelm.inputs.tables.headings import order_of
from pelm.results import Mark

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
        return _as_seen(read_images(as_source(name), intake), as_source(name), region, bgr)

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
    marks: bool = False,
    crop: str | Sequence[float] | None = None,
    bgr: bool = False,
    part: str = "train",
) -> Samples:
    """Find the labelled samples at a path, or in pairs of an image and its label or its marks.

    Of data that has parts, `part` is used unless a `DataSource` names another. A table's columns are put in the order
    of the store's `features`. With `marks`, an export gives one sample for each picture, which has its boxes.
    """
    if isinstance(data, Samples):
        return in_order(data, features)
    region = parse_crop(crop)
    if isinstance(data, str | os.PathLike):
        from pelm.inputs.data_paths import read_data

        return _as_seen(read_data(as_source(data), part, features, marks=marks), as_source(data), region, bgr)
    if hasattr(data, "to_numpy") and getattr(data, "ndim", 1) == 2:
        raise InputError("A DataFrame does not say which column is the label; pass zip(x.to_numpy(), y).")
    samples = Samples(lambda: (_pair(pair, number, region, bgr) for number, pair in enumerate(data)), None)
    return replace(samples, total=sum(1 for _ in samples)) if isinstance(data, Sized) else samples


def _as_seen(samples: Samples, source: DataSource, crop: Crop | None, bgr: bool) -> Samples:
    """Apply the options that say how to see a picture. `bgr` is for arrays, and never for a video's frames."""
    if crop is None and not bgr and source.black_and_white is None:
        return samples

    def walk() -> Iterator[Sample]:
        for sample in samples:
            is_bgr = bgr and isinstance(sample.source, np.ndarray) and sample.burst is None
            yield replace(sample, crop=crop, bgr=is_bgr, levels=source.black_and_white)

    return replace(samples, walk=walk)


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
    order = order_of("the DataFrame", [str(heading) for heading in table.columns], features)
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
        return pair if pair.marks is not None else replace(pair, label=label_text(pair.label))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"Item {number} of the data is not an (image, label) pair; pass zip(images, labels).")
    sample, what = _sample(pair[0], number, crop, bgr), pair[1]
    if isinstance(what, Mark | list | tuple):
        return replace(sample, marks=clean_marks([what] if isinstance(what, Mark) else what))
    return replace(sample, label=label_text(what))


@dataclass(frozen=True)
class Vectors:
    x: Array
    """(n, dim) float32"""
    features: tuple[str, ...]
    """The columns' headings, if the file has any."""
    warnings: tuple[str, ...]


def read_vectors(data: PathName) -> Vectors:
    """Read all the training rows of a table, an `.npz` or an `.npy` at once. Labels are not needed."""
    from pelm.inputs.data_paths import read_data

    samples = read_data(as_source(data), "train", (), labels_needed=False)
    if samples.shape is None:
        raise InputError(f"{data} holds pictures, not vectors; give a CSV of numbers, or an .npz with `x`.")
    dim = math.prod(samples.shape)
    rows = (load(sample, dim, raw=True).vector() for sample in samples)
    return Vectors(np.fromiter(rows, (np.float32, (dim,)), samples.total or -1), samples.features, samples.warnings)

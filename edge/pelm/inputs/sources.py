"""What users name (files, folders, globs, lists, arrays) → a counted stream of samples."""

import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.data_source import DataSource, PathName, as_source, expand
from pelm.inputs.framing import Crop, parse_crop
from pelm.inputs.images import Takes, joined, read_images
from pelm.inputs.labels import label_text
from pelm.inputs.ordering import in_order, order_of
from pelm.inputs.samples import Sample, Samples

__all__ = ["Data", "DataSource", "Images", "PathName", "Samples", "find_data", "find_images", "with_mirrored"]

OneImage: TypeAlias = PathName | bytes | Image.Image | Array | Sequence[float] | Sample
Images: TypeAlias = OneImage | Iterable[OneImage]
Data: TypeAlias = PathName | Iterable[tuple[OneImage, Any]] | Iterable[Sample]


def with_mirrored(samples: Samples) -> Samples:
    """Each sample, and then its copy flipped left to right."""

    def walk() -> Iterator[Sample]:
        for sample in samples:
            yield sample
            yield replace(sample, name=f"{sample.name} (mirrored)", mirrored=True)

    return replace(samples, walk=walk, total=samples.total and 2 * samples.total)


def find_images(
    images: Images,
    *,
    dim: int,
    pictures: bool,
    features: Sequence[str] = (),
    crop: str | Sequence[float] | None = None,
    bgr: bool = False,
) -> Samples:
    """The samples in one IMAGE or several. `dim`, `pictures` and the headings `features` say what the store takes."""
    if isinstance(images, Samples):
        return in_order(images, features)
    if hasattr(images, "to_numpy"):
        images = _from_pandas(images, features)
    region, items = parse_crop(crop), _as_items(images, dim, pictures)

    def read(name: PathName) -> Samples:
        return read_images(as_source(name), Takes(dim, pictures, features), region, bgr)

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
    """The labelled samples at a path, or in (image, label) pairs.

    Of data that has parts, `part` is taken, unless a `DataSource` names another. A table's columns are put in the
    order of `features`, if those are its headings.
    """
    if isinstance(data, Samples):
        return in_order(data, features)
    region = parse_crop(crop)
    if isinstance(data, str | os.PathLike):
        from pelm.inputs.data import read_data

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
    """A DataFrame or Series of numbers as an array, and a Series of paths or arrays as a list."""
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

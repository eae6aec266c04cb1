"""What users name (files, folders, globs, lists, arrays) → a counted stream of samples."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs import folders, npz
from pelm.inputs.data_source import DataSource, PathName, expand
from pelm.inputs.framing import Crop, parse_crop
from pelm.inputs.labels import label_text
from pelm.inputs.listing import Listing
from pelm.inputs.samples import Sample

__all__ = ["Data", "DataSource", "Images", "PathName", "Samples", "find_data", "find_images", "with_mirrored"]

OneImage: TypeAlias = PathName | bytes | Image.Image | Array | Sequence[float] | Sample
Images: TypeAlias = OneImage | Iterable[OneImage]
Data: TypeAlias = PathName | Iterable[tuple[OneImage, Any]] | Iterable[Sample]


@dataclass(frozen=True)
class Samples:
    """Can be walked again, unless it was made from a caller's iterator."""

    walk: Callable[[], Iterator[Sample]]
    total: int | None
    warnings: tuple[str, ...] = ()
    shape: tuple[int, ...] | None = None
    """Of each sample, if they are the rows of one table or array."""
    features: tuple[str, ...] = ()
    """The headings of a table's columns."""

    def __iter__(self) -> Iterator[Sample]:
        return self.walk()


def with_mirrored(samples: Samples) -> Samples:
    """Each sample, and then its copy flipped left to right."""

    def walk() -> Iterator[Sample]:
        for sample in samples:
            yield sample
            yield replace(sample, name=f"{sample.name} (mirrored)", mirrored=True)

    return replace(samples, walk=walk, total=samples.total and 2 * samples.total)


def find_images(
    images: Images, *, dim: int, pictures: bool, crop: str | Sequence[float] | None = None, bgr: bool = False
) -> Samples:
    """The samples in one IMAGE or several. `dim` and `pictures` say what the store takes."""
    if isinstance(images, Samples):
        return images
    region, items = parse_crop(crop), _as_items(images, dim, pictures)

    def walk() -> Iterator[Sample]:
        for number, item in enumerate(items):
            if isinstance(item, str | os.PathLike):
                yield from _named(item, region, bgr)
            else:
                yield _sample(item, number, region, bgr)

    if not isinstance(items, Sized):
        return Samples(walk, None)
    return Samples(walk, sum(_count(item) if isinstance(item, str | os.PathLike) else 1 for item in items))


def find_data(
    data: Data, *, crop: str | Sequence[float] | None = None, bgr: bool = False, part: str = "train"
) -> Samples:
    """The labelled samples in class folders, a CSV, an `.npz`, or (image, label) pairs.

    A path is walked once here, so that a bad label is refused before anything is learned.
    """
    if isinstance(data, Samples):
        return data
    region = parse_crop(crop)
    if not isinstance(data, str | os.PathLike):
        pairs = data
        samples = Samples(
            lambda: (_pair(pair, number, region, bgr) for number, pair in enumerate(pairs)),
            len(pairs) if isinstance(pairs, Sized) else None,
        )
        return samples if samples.total is None else replace(samples, total=sum(1 for _ in samples))
    path = expand(data)
    if _is_npz(path):
        labels, index = npz.npz_labels(path)
        npz.verify_npz(path)

        def walk() -> Iterator[Sample]:
            for row, i in zip(_npz_samples(path, region, bgr), index, strict=True):
                yield replace(row, label=labels[i])

        samples = Samples(walk, len(index), shape=npz.npz_shape(path)[1:])
    else:
        samples = _listed_files(path, region)
    if not samples.total:
        raise InputError(
            f"{path} holds no labelled samples; give a folder with a folder of pictures for each class, "
            "or use `enroll` for the pictures of one class."
        )
    return samples


def _listed_files(path: Path, crop: Crop | None) -> Samples:
    listed: Callable[[], Iterator[tuple[Path, str]]]
    warnings: list[str] = []
    if os.path.isdir(path):
        listed, warnings = lambda: folders.class_folders(path), folders.layout_warnings(path)
    elif not os.path.isfile(path):
        raise InputError(f"There is no folder or file {path}; check the path.")
    elif path.suffix.lower() in folders.PICTURE_ENDINGS:
        raise InputError(f"{path} is one picture with no label; use `enroll`, or give a folder of class folders.")
    else:
        listed = Listing(path).__iter__
    total = sum(1 for _ in listed())
    return Samples(lambda: (Sample(str(file), file, label, crop) for file, label in listed()), total, (*warnings,))


def _as_items(images: Any, dim: int, pictures: bool) -> Iterable[Any]:
    if hasattr(images, "to_numpy"):
        images = _from_pandas(images)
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


def _from_pandas(table: Any) -> Array | list[Any]:
    """A DataFrame or Series of numbers as an array, and a Series of paths or arrays as a list."""
    if table.ndim == 1:
        return table.to_numpy() if table.to_numpy().dtype.kind in "buif" else list(table)
    for heading, dtype in table.dtypes.items():
        if getattr(dtype, "kind", "O") not in "buif":
            raise InputError(f"The column {heading!r} holds {dtype}, not numbers; drop it, or convert it to float.")
    return np.asarray(table.to_numpy(np.float64, na_value=np.nan))


def _sample(item: Any, number: int, crop: Crop | None, bgr: bool) -> Sample:
    if isinstance(item, Sample):
        return item
    if isinstance(item, str | os.PathLike):
        return Sample(os.fspath(item), expand(item), crop=crop)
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


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and os.path.isfile(path)


def _files(name: PathName) -> Iterator[Path]:
    """Windows shells leave globs to the program. A name that exists is never taken for one."""
    path = expand(name)
    if os.path.isdir(path):
        yield from folders.pictures_under(path)
    elif os.path.lexists(path):
        yield path
    else:
        # Brackets are ordinary in the names of folders, so they are a pattern only as a last resort.
        patterns = str(path).replace("[", "[[]"), str(path)
        matches = next(filter(None, (sorted(glob.glob(p, recursive=True)) for p in patterns)), None)
        if not matches:
            raise InputError(f"There is no file or folder {os.fspath(name)}; check the path.")
        for match in map(Path, matches):
            if os.path.isdir(match):
                yield from folders.pictures_under(match) if "**" not in str(path) else ()
            elif _is_npz(match) or folders.is_picture(match):
                yield match


def _named(name: PathName, crop: Crop | None, bgr: bool) -> Iterator[Sample]:
    for path in _files(name):
        yield from _npz_samples(path, crop, bgr) if _is_npz(path) else [Sample(str(path), path, crop=crop)]


def _count(name: PathName) -> int:
    count = sum(npz.npz_shape(path)[0] if _is_npz(path) else 1 for path in _files(name))
    if not count:
        raise InputError(f"{os.fspath(name)} holds no pictures or vectors; check the path.")
    return count


def _npz_samples(path: Path, crop: Crop | None, bgr: bool) -> Iterator[Sample]:
    for row, x in enumerate(npz.npz_rows(path)):
        yield Sample(f"{path}[{row}]", x, crop=crop, bgr=bgr)

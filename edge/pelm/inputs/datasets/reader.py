"""A DATA path → labelled samples: from a folder, an archive, a list, a table or arrays."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pelm import limits
from pelm.errors import Argument, InputError
from pelm.inputs import npz
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets import lists
from pelm.inputs.datasets.benchmarks import read_benchmark
from pelm.inputs.datasets.entries import Dataset, sifted
from pelm.inputs.datasets.layouts import read_folder
from pelm.inputs.datasets.lists import NoPicturesError
from pelm.inputs.files import (
    ARCHIVE_ENDINGS,
    ARRAY_ENDINGS,
    PICTURE_ENDINGS,
    VIDEO_ENDINGS,
    Place,
    ending,
    is_file,
    is_folder,
    locate,
)
from pelm.inputs.footage import count_samples, samples_of
from pelm.inputs.parts import Wanted
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Sample, Samples
from pelm.inputs.tables.columns import NoMeasurementsError
from pelm.inputs.tables.measurements import labelled_rows
from pelm.inputs.tables.sheet import Sheet


def read_data(
    source: DataSource, part: str, *, crop: Crop | None = None, bgr: bool = False, labels_needed: bool = True
) -> Samples:
    """All labels are read here, so that a bad one is refused before anything is learned."""
    place = locate(source, source.encoding)
    wanted = Wanted(source.part or part, insisted=source.part is not None)
    found: Dataset | Samples
    if isinstance(place, Path) and (benchmark := read_benchmark(place, wanted)):
        found = benchmark
    elif is_folder(place):
        found = read_folder(place, source, wanted)
    elif not is_file(place):
        raise InputError(f"There is no folder or file {place}; check the path.")
    elif ending(place) in PICTURE_ENDINGS | VIDEO_ENDINGS:
        raise InputError(f"{place} is one file with no label; use `enroll`, or give a folder of class folders.")
    elif not isinstance(place, Path) and ending(place) in ARRAY_ENDINGS + ARCHIVE_ENDINGS:
        raise InputError(f"{place} cannot be read inside an archive; unpack that, and give the file.")
    elif isinstance(place, Path) and ending(place) in ARRAY_ENDINGS:
        found = _read_arrays(place, source, wanted, labels_needed)
    elif reader := lists.DOCUMENT_READERS.get(ending(place)):
        found = sifted(reader(place, lists.finder_for(place, source)), wanted)
    else:
        found = _read_sheet(place, source, wanted, labels_needed)
    samples = _of_files(found, crop, source) if isinstance(found, Dataset) else _as_seen(found, crop, bgr, source)
    if not samples.total:
        raise InputError(f"{place} holds no labelled samples; check that it is the right one.")
    return samples if source.min_per_class == 1 else _without_small_classes(samples, source.min_per_class)


def _without_small_classes(samples: Samples, least: int) -> Samples:
    counts = Counter(sample.label for sample in samples)
    kept = {label for label, count in counts.items() if count >= least}
    if not kept:
        raise InputError(
            f"No class has {least:,} samples, and the largest has {max(counts.values()):,}; lower ",
            Argument("min_per_class"),
            ".",
        )
    total = sum(counts[label] for label in kept)
    return replace(samples, walk=lambda: (sample for sample in samples if sample.label in kept), total=total)


def _of_files(contents: Dataset, crop: Crop | None, source: DataSource) -> Samples:
    def walk() -> Iterator[Sample]:
        for entry in contents.entries:
            yield from samples_of(entry.file, entry.label, crop, source)

    total = sum(count_samples(entry.file, source) for entry in contents.entries)
    return Samples(walk, total, tuple(contents.warnings), parts=contents.parts)


def _as_seen(rows: Samples, crop: Crop | None, bgr: bool, source: DataSource) -> Samples:
    if crop is None and not bgr and source.black_and_white is None:
        return rows
    return replace(rows, walk=lambda: (replace(row, crop=crop, bgr=bgr, levels=source.black_and_white) for row in rows))


def _read_sheet(file: Place, source: DataSource, wanted: Wanted, labels_needed: bool) -> Dataset | Samples:
    """A list if its cells name pictures, and otherwise a table of measurements."""
    sheet = Sheet.read(file, source.encoding)
    if source.columns or source.ignore:
        return labelled_rows(sheet, source, wanted, labels_needed=labels_needed)
    try:
        return sifted(lists.read_listing(file, sheet, source), wanted)
    except NoPicturesError as error:
        if source.pictures is not None:
            raise
        no_pictures = error
    if not no_pictures.example:
        try:
            return labelled_rows(sheet, source, wanted, labels_needed=labels_needed)
        except NoMeasurementsError:
            no_pictures = NoPicturesError(
                f"{file} must list picture paths or rows of numbers, with their labels, but no row has both; "
                "if it gives pictures by their ids, name their folder with ",
                Argument("pictures"),
                ".",
            )
    raise lists.with_likely_folder(no_pictures, file, sheet)


def _read_arrays(file: Path, source: DataSource, wanted: Wanted, labels_needed: bool) -> Samples:
    labels_file = file if ending(file) == ".npz" else _labels_beside(file)
    if labels_file is None and len(npz.npz_shape(file)) == 2:
        return labelled_rows(_as_sheet(file), replace(source, decimal="."), wanted, labels_needed=labels_needed)
    wanted.keep([], [], file)
    npz.verify_npz(file)
    count, *shape = npz.npz_shape(file)
    if not labels_needed:
        return Samples(lambda: npz.npz_samples(file), count, shape=tuple(shape))
    if labels_file is None:
        raise InputError(f"{file} has no labels; save them beside it as {file.stem}_labels.npy, or use `enroll`.")
    labels, index = npz.npz_labels(labels_file, count)

    def walk() -> Iterator[Sample]:
        for row, number in zip(npz.npz_samples(file), index, strict=True):
            yield replace(row, label=labels[number])

    warnings = () if labels_file == file else (f"The labels are taken from {labels_file}.",)
    return Samples(walk, count, warnings, tuple(shape))


def _labels_beside(file: Path) -> Path | None:
    """`y_train.npy` for `X_train.npy`, and so on."""
    word = r"(?<![A-Za-z])([xX]|features|data|images)(?![A-Za-z])"
    stems = [f"{file.stem}_labels", *(re.sub(word, other, file.stem) for other in ("y", "Y", "labels"))]
    return next((path for stem in stems if (path := file.with_stem(stem)) != file and is_file(path)), None)


def _as_sheet(file: Path) -> Sheet:
    """An array with its labels in a column is a table like any other."""
    if file.stat().st_size > limits.MAX_CSV_BYTES // 4:
        raise InputError(f"{file} is too large to hold its labels in a column; save them as {file.stem}_labels.npy.")
    text = io.StringIO()
    writer = csv.writer(text)
    for number, rows in enumerate(map(np.atleast_1d, npz.npz_rows(file))):
        if rows.dtype.names is None:
            writer.writerow(rows.tolist())
            continue
        writer.writerows([rows.dtype.names] if number == 0 else [])
        writer.writerows([cell.decode() if isinstance(cell, bytes) else cell for cell in row] for row in rows.tolist())
    return Sheet(str(file), text.getvalue().encode(errors="replace"), "utf-8")

"""Read the labelled samples at a DATA path: a folder, an archive, an export, a list, a table or arrays."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from pelm import limits
from pelm.errors import Argument, InputError
from pelm.inputs import npz
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets import lists
from pelm.inputs.datasets.benchmarks import read_benchmark
from pelm.inputs.datasets.entries import Dataset, labelled_samples, marked_samples, wanted_part
from pelm.inputs.datasets.exports import DOCUMENT_ENDINGS, read_document
from pelm.inputs.datasets.layouts import read_folder
from pelm.inputs.datasets.lists import NoPicturesError
from pelm.inputs.files import (
    ARCHIVE_ENDINGS,
    ARRAY_ENDINGS,
    PICTURE_ENDINGS,
    VIDEO_ENDINGS,
    Place,
    ending,
    footage_under,
    is_file,
    is_folder,
    locate,
    tables_under,
)
from pelm.inputs.parts import Wanted
from pelm.inputs.samples import Sample, Samples
from pelm.inputs.tables.columns import NoMeasurementsError
from pelm.inputs.tables.folders import named_sheets
from pelm.inputs.tables.measurements import NamedSheet, labelled_rows
from pelm.inputs.tables.sheet import Sheet


def read_data(
    source: DataSource, part: str, features: Sequence[str], *, marks: bool = False, labels_needed: bool = True
) -> Samples:
    """Read all the labels now, so that a bad one is refused before anything is learned. Pictures are read later."""
    place, wanted = locate(source, source.encoding), Wanted(source.part or part, insisted=source.part is not None)
    found = _DataPath(place, source, wanted, features, labels_needed).read()
    if marks:
        return marked_samples(found if isinstance(found, Dataset) else Dataset(place, []))
    samples = labelled_samples(found, source) if isinstance(found, Dataset) else found
    if not samples.total:
        raise InputError(f"{place} holds no labelled samples; check that it is the right one.")
    return samples if source.min_per_class == 1 else _without_small_classes(samples, source.min_per_class)


@dataclass(frozen=True)
class _DataPath:
    place: Place
    source: DataSource
    wanted: Wanted
    features: Sequence[str]
    labels_needed: bool

    def read(self) -> Dataset | Samples:
        place, kind = self.place, ending(self.place)
        if isinstance(place, Path) and (benchmark := read_benchmark(place, self.wanted)):
            return benchmark
        if is_folder(place):
            return self._read_folder()
        if not is_file(place):
            raise InputError(f"There is no folder or file {place}; check the path.")
        if kind in PICTURE_ENDINGS | VIDEO_ENDINGS:
            raise InputError(f"{place} is one file with no label; use `enroll`, or give a folder of class folders.")
        if kind in ARRAY_ENDINGS + ARCHIVE_ENDINGS:
            if not isinstance(place, Path):
                raise InputError(f"{place} cannot be read inside an archive; unpack that, and give the file.")
            return self._read_arrays(place)
        if kind in DOCUMENT_ENDINGS:
            return wanted_part(read_document(place, self.source), self.wanted)
        if kind in (".yaml", ".yml"):
            return read_folder(place.parent, self.source, self.wanted)
        return self._read_sheets()

    def _read_folder(self) -> Dataset | Samples:
        """Read a folder's pictures, or its tables if it has none."""
        has_pictures = self.source.pictures is not None or any(footage_under(self.place))
        if not has_pictures and (files := tables_under(self.place)):
            with suppress(NoMeasurementsError):
                return self._rows(named_sheets(self.place, files, self.source.encoding))
        return read_folder(self.place, self.source, self.wanted)

    def _read_sheets(self) -> Dataset | Samples:
        """Read a file as a list if its cells name pictures, and otherwise as measurements."""
        file, source = self.place, self.source
        tables = named_sheets(file, [file], source.encoding)
        sheet = tables[0].sheet
        if source.columns or not any(map(str.strip, sheet.lines())):
            return self._rows(tables)
        try:
            return wanted_part(lists.read_listing(file, sheet, source), self.wanted)
        except NoPicturesError as error:
            if source.pictures is not None:
                raise
            no_pictures = error
        if not no_pictures.example:
            with suppress(NoMeasurementsError):
                return self._rows(tables)
            if len(sheet.first_lines()) == 1:
                raise InputError(f"{file} is empty but for one line; check that it is the right file.")
            no_pictures = NoPicturesError(
                f"{file} must list picture paths or rows of plain numbers, with their labels, but no row has both; "
                "if it gives pictures by their ids, name their folder with ",
                Argument("pictures"),
                ".",
            )
        raise lists.with_likely_folder(no_pictures, file, sheet)

    def _read_arrays(self, file: Path) -> Samples:
        labels_file = file if ending(file) == ".npz" else _labels_beside(file)
        if labels_file is None and len(npz.npz_shape(file)) == 2:
            return replace(self, source=replace(self.source, decimal="."))._rows([NamedSheet(_as_sheet(file))])
        self.wanted.keep([], [], file)
        npz.verify_npz(file)
        count, *shape = npz.npz_shape(file)
        if not self.labels_needed:
            return Samples(lambda: npz.npz_samples(file), count, shape=tuple(shape))
        if labels_file is None:
            raise InputError(f"{file} has no labels; save them beside it as {file.stem}_labels.npy, or use `enroll`.")
        labels, index = npz.npz_labels(labels_file, count)

        def walk() -> Iterator[Sample]:
            for row, number in zip(npz.npz_samples(file), index, strict=True):
                yield replace(row, label=labels[number])

        warnings = () if labels_file == file else (f"The labels are taken from {labels_file}.",)
        return Samples(walk, count, warnings, tuple(shape))

    def _rows(self, tables: Sequence[NamedSheet]) -> Samples:
        return labelled_rows(self.place, tables, self.source, self.wanted, self.features, self.labels_needed)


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


def _labels_beside(file: Path) -> Path | None:
    """Find the file of an array's labels, such as `y_train.npy` for `X_train.npy`."""
    word = r"(?<![A-Za-z])([xX]|features|data|images)(?![A-Za-z])"
    stems = [f"{file.stem}_labels", *(re.sub(word, other, file.stem) for other in ("y", "Y", "labels"))]
    return next((path for stem in stems if (path := file.with_stem(stem)) != file and is_file(path)), None)


def _as_sheet(file: Path) -> Sheet:
    """An array with its labels in a column is a table like any other."""
    if file.stat().st_size > limits.MAX_CSV_BYTES // 4:
        raise InputError(f"{file} is too large to hold its labels in a column; save them as {file.stem}_labels.npy.")
    array = npz.npz_whole(file)
    rows = array.tolist() if array.dtype.names else map(np.ndarray.tolist, np.atleast_2d(array))
    cells = ([cell.decode() if isinstance(cell, bytes) else cell for cell in row] for row in rows)
    return Sheet.of_rows(str(file), chain([array.dtype.names] if array.dtype.names else [], cells))

"""Read the unlabelled samples at an IMAGE path: files, folders, globs, archives, tables, arrays or stdin."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pelm import limits
from pelm.errors import InputError
from pelm.inputs import files, npz
from pelm.inputs.data_source import STDIN, DataSource, expand
from pelm.inputs.datasets.benchmarks import is_benchmark_file, read_benchmark_files
from pelm.inputs.files import (
    ARCHIVE_ENDINGS,
    ARRAY_ENDINGS,
    TABLE_ENDINGS,
    Place,
    ending,
    is_file,
    is_folder,
    locate,
    tables_under,
)
from pelm.inputs.footage import count_samples, samples_of
from pelm.inputs.intake import Intake
from pelm.inputs.masks import find_masks, masks_warning
from pelm.inputs.samples import Sample, Samples


def read_images(source: DataSource, intake: Intake) -> Samples:
    if os.fspath(source) == STDIN and not os.path.lexists(STDIN):
        return _from_stdin(source, intake)
    found, warnings = _files(source, intake.pictures)
    samples = joined([_from_file(file, source, intake) for file in found])
    if samples.total == 0:
        raise InputError(" ".join([f"{source} holds no pictures or vectors; check the path.", *warnings]))
    return replace(samples, warnings=(*warnings, *samples.warnings))


def _from_file(file: Place, source: DataSource, intake: Intake) -> Samples:
    if isinstance(file, Path) and ending(file) in ARRAY_ENDINGS and is_file(file):
        return _from_array(file, intake)
    if isinstance(file, Path) and is_benchmark_file(file):
        return read_benchmark_files([file])
    if intake.pictures or files.is_picture(file) or files.is_video(file) or not is_file(file):
        return Samples(lambda: samples_of(Sample(str(file), file), source), count_samples(file, source))
    return _from_table(file, source, intake)


def joined(parts: list[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    totals = [part.total for part in parts if part.total is not None]
    warnings = tuple(warning for part in parts for warning in part.warnings)
    return Samples(lambda: chain.from_iterable(parts), sum(totals) if len(totals) == len(parts) else None, warnings)


def _from_array(file: Path, intake: Intake) -> Samples:
    shape = npz.npz_shape(file)
    # An .npz holds samples, and an .npy may as well be a single one.
    if ending(file) == ".npy" and npz.is_one_sample(shape, intake.dim, intake.pictures):
        return Samples(lambda: iter([Sample(str(file), npz.npz_whole(file))]), 1)
    return Samples(lambda: npz.npz_samples(file), shape[0])


def _from_table(file: Place, source: DataSource, intake: Intake) -> Samples:
    """Read a table, or those sheets of a workbook that have rows of numbers."""
    from pelm.inputs.tables.columns import NoMeasurementsError
    from pelm.inputs.tables.measurements import unlabelled_rows
    from pelm.inputs.tables.sheet import Sheet

    found, sheets = [], Sheet.read_all(file, source.encoding)
    for sheet in sheets:
        with suppress(NoMeasurementsError):
            found.append(unlabelled_rows(sheet, source, intake))
    return joined(found or [unlabelled_rows(sheets[0], source, intake)])


def _from_stdin(source: DataSource, intake: Intake) -> Samples:
    """Read stdin as one picture, as a file that the shell has opened, or row by row from a pipe."""
    if sys.stdin is None:
        raise InputError("There is no stdin to read; name a file.")
    if intake.pictures:
        data = sys.stdin.buffer.read(limits.MAX_PICTURE_BYTES)
        return Samples([Sample("stdin", data)].__iter__, 1)
    from pelm.inputs.tables.measurements import unlabelled_rows
    from pelm.inputs.tables.pipe import streamed_rows
    from pelm.inputs.tables.sheet import Sheet

    if sys.stdin.seekable() and not sys.stdin.isatty():
        data = sys.stdin.buffer.read(limits.MAX_CSV_BYTES + 1)
        if len(data) > limits.MAX_CSV_BYTES:
            raise InputError(f"stdin is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB; send it through a pipe.")
        return unlabelled_rows(Sheet("stdin", data, source.encoding), source, intake)

    def walk() -> Iterator[Sample]:
        encoding = source.encoding or "utf-8-sig"
        with open(sys.stdin.fileno(), encoding=encoding, errors="replace", closefd=False) as stream:
            yield from streamed_rows("stdin", stream, source, intake)

    return Samples(walk, None)


def _files(source: DataSource, pictures: bool) -> tuple[list[Place], list[str]]:
    """Return the files that a path or a glob names, and warnings. A name that exists is never taken for a glob."""
    place = locate(source, source.encoding)
    if is_folder(place):
        others: list[Place] = []
        found = list(files.footage_under(place, (), others))
        if not found and not pictures:
            return tables_under(place), []
        _, masks = find_masks(place, found)
        warnings = [*masks_warning(place, masks), *files.passed_over(place, others)]
        return [file for file in found if file not in masks], warnings
    if is_file(place) or os.path.lexists(str(place)):
        return [place], []
    return list(_matches(source, ARRAY_ENDINGS if pictures else ARRAY_ENDINGS + TABLE_ENDINGS)), []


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

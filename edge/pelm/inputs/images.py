"""An IMAGE path → samples with no label: from files, folders, globs, archives, tables, arrays or stdin."""

import glob
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from pelm import limits
from pelm.errors import InputError
from pelm.inputs import folders
from pelm.inputs.data_source import STDIN, DataSource, expand
from pelm.inputs.footage import count_samples, samples_of
from pelm.inputs.framing import Crop
from pelm.inputs.ordering import in_order
from pelm.inputs.places import ARCHIVE_ENDINGS, ARRAY_ENDINGS, Place, ending, is_file, is_folder, locate
from pelm.inputs.samples import Sample, Samples

_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".log", ".dat")


@dataclass(frozen=True)
class Takes:
    """What a store takes."""

    dim: int
    pictures: bool
    features: Sequence[str]
    """The headings of its measurements, if it knows them."""


def read_images(source: DataSource, takes: Takes, crop: Crop | None, bgr: bool) -> Samples:
    if os.fspath(source) == STDIN and not os.path.lexists(STDIN):
        return _from_stdin(source, takes, crop)
    parts: list[Samples] = []
    for file in _files(source, takes.pictures):
        if isinstance(file, Path) and ending(file) in ARRAY_ENDINGS and is_file(file):
            parts.append(_from_array(file, source, takes, crop, bgr))
        elif takes.pictures or folders.is_picture(file) or folders.is_video(file) or not is_file(file):
            parts.append(_from_footage(file, source, crop))
        else:
            parts.append(_from_table(file, source, takes))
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


def _from_array(file: Path, source: DataSource, takes: Takes, crop: Crop | None, bgr: bool) -> Samples:
    from pelm.inputs import npz

    shape = npz.npz_shape(file)
    # An .npz holds samples, and an .npy may as well be a single one.
    is_one = ending(file) == ".npy" and npz.is_one_sample(shape, takes.dim, takes.pictures)

    def walk() -> Iterator[Sample]:
        for sample in [Sample(str(file), npz.npz_whole(file))] if is_one else npz.npz_samples(file):
            yield replace(sample, crop=crop, bgr=bgr, levels=source.black_and_white)

    return Samples(walk, 1 if is_one else shape[0])


def _from_table(file: Place, source: DataSource, takes: Takes) -> Samples:
    from pelm.inputs.tables.measurements import unlabelled_rows
    from pelm.inputs.tables.sheet import Sheet

    return in_order(unlabelled_rows(Sheet.read(file, source.encoding), source, takes.dim), takes.features)


def _from_stdin(source: DataSource, takes: Takes, crop: Crop | None) -> Samples:
    """One picture, a table that the shell has opened, or rows as they come."""
    if sys.stdin is None:
        raise InputError("There is no stdin to read; name a file.")
    if takes.pictures:
        data = sys.stdin.buffer.read(limits.MAX_PICTURE_BYTES)
        return Samples([Sample("stdin", data, crop=crop, levels=source.black_and_white)].__iter__, 1)
    from pelm.inputs.tables.measurements import streamed_rows, unlabelled_rows
    from pelm.inputs.tables.sheet import Sheet

    if sys.stdin.seekable() and not sys.stdin.isatty():
        data = sys.stdin.buffer.read(limits.MAX_CSV_BYTES + 1)
        if len(data) > limits.MAX_CSV_BYTES:
            raise InputError(f"stdin is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB; send it through a pipe.")
        return in_order(unlabelled_rows(Sheet("stdin", data, source.encoding), source, takes.dim), takes.features)

    def walk() -> Iterator[Sample]:
        encoding = source.encoding or "utf-8-sig"
        with open(sys.stdin.fileno(), encoding=encoding, errors="replace", closefd=False) as stream:
            yield from streamed_rows("stdin", stream, source, takes.dim, takes.features)

    return Samples(walk, None)


def _files(source: DataSource, pictures: bool) -> Iterator[Place]:
    """Windows shells leave globs to the program. A name that exists is never taken for one."""
    place = locate(source, source.encoding)
    if is_folder(place):
        yield from folders.footage_under(place)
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
    footage = set(folders.footage_among(matches))
    for match in matches:
        if is_folder(match):
            yield from folders.footage_under(match) if "**" not in pattern else ()
        elif match in footage or ending(match) in other_endings:
            yield match
        elif ending(match) in ARCHIVE_ENDINGS and ending(Path(pattern)) in ARCHIVE_ENDINGS:
            yield from folders.footage_under(locate(str(match), source.encoding))

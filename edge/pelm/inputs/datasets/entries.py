"""What every layout's reader gives, and the steps that then apply to them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.files import Place
from pelm.inputs.footage import count_samples, samples_of
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import Wanted, lines_named, parts_among, some
from pelm.inputs.pictures.decode import stored_shape
from pelm.inputs.samples import Sample, Samples, load
from pelm.results import Mark

UNLABELLED = ""
FRACTIONS = (1.0, 1.0)


class Outline(NamedTuple):
    """A box as a labelling tool wrote it."""

    left: float
    top: float
    right: float
    bottom: float
    extent: tuple[float, float] | None
    """The picture's width and height in the same unit. None for pixels, if the tool did not write the size."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """One label of one picture."""

    file: Place
    label: str
    """A clean label, or `UNLABELLED`."""
    line: int = 0
    """The line of the list that names the picture, if one does."""
    part: str = ""
    boxed: bool = False
    """Whether the label is that of a box drawn in the picture."""
    box: Outline | None = None
    region: str | None = None
    mask: Place | None = None


@dataclass(frozen=True)
class Dataset:
    origin: Place
    """The file or folder that the labels come from."""
    entries: list[Annotation]
    warnings: list[str] = field(default_factory=list)
    parts: tuple[str, ...] = ()
    """All the parts that the data has, whichever the entries belong to."""


Layout: TypeAlias = Callable[[Place, DataSource], Dataset | None]
"""A function that reads a folder, or returns None if the folder is laid out some other way."""


def outline(
    values: Iterable[Any] | None, anchor: Literal["sides", "corner", "centre"], extent: Sequence[Any] = ()
) -> Outline | None:
    """Read four sides, or a corner or centre and then a size. Return None if they are not four numbers."""
    try:
        x, y, third, fourth = map(float, values or ())
        size = (float(extent[0]), float(extent[1])) if extent and all(extent) else None
    except (TypeError, ValueError):
        return None
    if anchor == "centre":
        x, y = x - third / 2, y - fourth / 2
    right, bottom = (third, fourth) if anchor == "sides" else (x + third, y + fourth)
    return Outline(x, y, right, bottom, size if size and min(size) > 0 else None)


def outline_round(points: Sequence[Any], extent: Sequence[Any]) -> Outline | None:
    """Return the box round a polygon, which is given as x, y, x, y and so on."""
    xs, ys = [float(x) for x in points[::2]], [float(y) for y in points[1::2]]
    return outline((min(xs), min(ys), max(xs), max(ys)), "sides", extent)


def annotate(
    file: Place,
    labels: Iterable[object] = (),
    boxes: Iterable[tuple[object, Outline | None]] = (),
    *,
    line: int = 0,
    part: str = "",
) -> list[Annotation]:
    """Return an annotation for each of a picture's labels and boxes, or one which says that it has none."""
    try:
        entries = [Annotation(file, clean_label(str(label)), line, part) for label in dict.fromkeys(labels)]
        entries += (Annotation(file, clean_label(str(label)), line, part, True, box) for label, box in boxes)
    except InputError as error:
        raise InputError(f"The label of {file} cannot be used. {error}") from error
    return entries or [Annotation(file, UNLABELLED, line, part)]


def wanted_part(dataset: Dataset, wanted: Wanted) -> Dataset:
    """Keep the entries of the wanted part. A part in which nothing has a label does not count as one."""
    labelled = [entry for entry in dataset.entries if entry.label != UNLABELLED]
    kept, told = wanted.keep([entry.part for entry in labelled], [entry.line for entry in labelled], dataset.origin)
    parts = {entry.part for entry, keep in zip(labelled, kept, strict=True) if keep}
    entries = [entry for entry in dataset.entries if entry.part in parts]
    return Dataset(dataset.origin, entries, [*told, *dataset.warnings], parts_among(e.part for e in labelled))


def labelled_samples(dataset: Dataset, source: DataSource) -> Samples:
    """Make a sample of each picture for each of its labels, with a warning for all that is left out or in doubt."""
    origin, warnings = dataset.origin, list(dataset.warnings)
    # A picture may have many boxes of one thing, and counts once for them all.
    unique = {(entry.file, entry.label) if entry.boxed else n: entry for n, entry in enumerate(dataset.entries)}
    entries = [entry for entry in unique.values() if entry.label != UNLABELLED]
    if unlabelled := [entry for entry in dataset.entries if entry.label == UNLABELLED]:
        warnings.append(f"{origin} gives no label for {_named(unlabelled)}: left out.")
    if boxed := [entry for entry in entries if entry.boxed]:
        warnings.append(
            f"{origin} labels boxes, for {_named(boxed)}, but each picture is taken whole; to find the things in a "
            "picture, make the store with `pelm init --task find`."
        )
    labels: dict[tuple[Place, str | None], set[str]] = defaultdict(set)
    for entry in entries:
        labels[entry.file, entry.region].add(entry.label)
    if several := [entry for entry in entries if len(labels[entry.file, entry.region]) > 1]:
        warnings.append(f"{origin} gives one picture several labels, for {_named(several)}; it counts under each.")

    def walk() -> Iterator[Sample]:
        for entry in entries:
            sample = Sample(str(entry.file), entry.file, entry.label, region=entry.region, mask=entry.mask)
            yield from samples_of(sample, source)

    total = sum(count_samples(entry.file, source) for entry in entries)
    return Samples(walk, total, tuple(warnings), parts=dataset.parts)


def marked_samples(dataset: Dataset) -> Samples:
    """Make one sample of each picture, with its boxes as marks. A picture that has none is background."""
    by_picture: dict[Place, list[Annotation]] = defaultdict(list)
    for entry in dataset.entries:
        by_picture[entry.file].append(entry)
    samples, unusable = [], []
    for file, entries in by_picture.items():
        labelled = [entry for entry in entries if entry.label != UNLABELLED]
        marks = _marks(file, labelled)
        unusable += [entry for entry, mark in zip(labelled, marks, strict=True) if mark is None]
        # A picture that is labelled only as a whole shows its thing somewhere, so it is not background.
        if not labelled or any(entry.boxed for entry in labelled):
            samples.append(Sample(str(file), file, marks=tuple(dict.fromkeys(filter(None, marks)))))
    if not any(sample.marks for sample in samples):
        raise InputError(
            f"{dataset.origin} has no boxes that lie in its pictures, and this store learns from boxes; give a YOLO, "
            "COCO, Pascal VOC or Edge Impulse export, or mark the things with `pelm teach`."
        )
    left_out = f"{dataset.origin} has labels with no box, or an empty one, for {_named(unusable)}: left out."
    return Samples(
        samples.__iter__, len(samples), (*dataset.warnings, *[left_out][: len(unusable)]), None, (), dataset.parts
    )


def _marks(file: Place, entries: list[Annotation]) -> list[Mark | None]:
    """Convert each box to fractions of the upright picture. One that has no area inside the picture gives None."""
    size, orientation = (1, 1), 1
    if any(entry.box and entry.box.extent != FRACTIONS for entry in entries):
        try:
            size, orientation = stored_shape(load(Sample(str(file), file)).content)
        except InputError:
            # The picture is reported when its sample is loaded.
            return [None] * len(entries)
    return [entry.box and _mark(entry.label, entry.box, size, orientation) for entry in entries]


def _mark(label: str, box: Outline, stored: tuple[int, int], orientation: int) -> Mark | None:
    is_turned = orientation >= 5
    width, height = box.extent or (stored[::-1] if is_turned else stored)
    left, right = sorted(min(max(side / width, 0.0), 1.0) for side in (box.left, box.right))
    top, bottom = sorted(min(max(side / height, 0.0), 1.0) for side in (box.top, box.bottom))
    if not (left < right and top < bottom):
        return None
    mark = Mark(label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    if not (is_turned and box.extent == stored != stored[::-1]):
        return mark
    # The size that the tool wrote shows that it ignored the EXIF orientation, and drew on the picture lying down.
    x, y = (1 - mark.y if orientation in (6, 7) else mark.y), (1 - mark.x if orientation in (7, 8) else mark.x)
    return replace(mark, x=x, y=y, w=mark.h, h=mark.w)


def _named(entries: list[Annotation]) -> str:
    names = some(list(dict.fromkeys(entry.file.name for entry in entries)))
    lines = list(dict.fromkeys(entry.line for entry in entries if entry.line))
    return f"{lines_named(lines)} ({names})" if lines else names

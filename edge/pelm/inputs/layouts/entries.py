"""What every layout's reader gives, and the checks that apply to them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import Wanted, lines_named, parts_among, some
from pelm.inputs.places import Place

UNLABELLED = ""


@dataclass(frozen=True, slots=True)
class Entry:
    file: Place
    label: str
    """Clean, or `UNLABELLED`."""
    line: int = 0
    """Of the list that names it, if one does."""
    part: str = ""
    boxed: bool = False
    """Whether the label is that of a box drawn in the picture."""


@dataclass(frozen=True)
class Contents:
    origin: Place
    """The file or folder that the labels come from."""
    entries: list[Entry]
    warnings: list[str] = field(default_factory=list)
    parts: tuple[str, ...] = ()
    """All that the data has, whichever the entries are of."""


Reader: TypeAlias = Callable[[Place, DataSource], Contents | None]
"""Reads a folder in one layout, or gives None if the folder is not laid out that way."""


def entries_for(
    file: Place, labels: Iterable[object], *, line: int = 0, part: str = "", boxed: bool = False
) -> list[Entry]:
    """One for each of a picture's labels, or one that says it has none."""
    try:
        cleaned = [clean_label(str(label)) for label in labels if label is not None]
    except InputError as error:
        raise InputError(f"The label of {file} cannot be used. {error}") from error
    return [Entry(file, label, line, part, boxed) for label in dict.fromkeys(cleaned) or [UNLABELLED]]


def sifted(contents: Contents, wanted: Wanted) -> Contents:
    """The labelled entries of the wanted part, with a warning for all that is left out or in doubt."""
    origin = contents.origin
    labelled = [entry for entry in contents.entries if entry.label != UNLABELLED]
    kept, warnings = wanted.keep([entry.part for entry in labelled], [entry.line for entry in labelled], origin)
    entries = [entry for entry, keep in zip(labelled, kept, strict=True) if keep]
    # A list has a row for each box, and a picture may have many of one thing.
    entries = list({(entry.file, entry.label) if entry.boxed else n: entry for n, entry in enumerate(entries)}.values())
    parts = {entry.part for entry in entries}
    if unlabelled := [entry for entry in contents.entries if entry.label == UNLABELLED and entry.part in parts]:
        warnings.append(f"{origin} gives no label, or a mark such as NA, for {_named(unlabelled)}: left out.")
    if boxed := [entry for entry in entries if entry.boxed]:
        warnings.append(
            f"{origin} labels boxes, for {_named(boxed)}, but each picture is taken whole; if the things are "
            "small, cut them out first."
        )
    labels: dict[Place, set[str]] = defaultdict(set)
    for entry in entries:
        labels[entry.file].add(entry.label)
    if several := [entry for entry in entries if len(labels[entry.file]) > 1]:
        warnings.append(f"{origin} gives one picture several labels, for {_named(several)}; it counts under each.")
    return Contents(origin, entries, [*warnings, *contents.warnings], parts_among(entry.part for entry in labelled))


def _named(entries: list[Entry]) -> str:
    names = some(list(dict.fromkeys(entry.file.name for entry in entries)))
    lines = list(dict.fromkeys(entry.line for entry in entries if entry.line))
    return f"{lines_named(lines)} ({names})" if lines else names

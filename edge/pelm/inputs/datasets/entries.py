"""What every layout's reader gives, and the checks that apply to them all."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import unquote

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.files import Place, footage_under, is_file, is_folder
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import Wanted, lines_named, parts_among, some

UNLABELLED = ""


@dataclass(frozen=True, slots=True)
class Annotation:
    file: Place
    label: str
    """Clean, or `UNLABELLED`."""
    line: int = 0
    """Of the list that names it, if one does."""
    part: str = ""
    boxed: bool = False
    """Whether the label is that of a box drawn in the picture."""


@dataclass(frozen=True)
class Dataset:
    origin: Place
    """The file or folder that the labels come from."""
    entries: list[Annotation]
    warnings: list[str] = field(default_factory=list)
    parts: tuple[str, ...] = ()
    """All that the data has, whichever the entries are of."""


Reader: TypeAlias = Callable[[Place, DataSource], Dataset | None]
"""Reads a folder in one layout, or gives None if the folder is not laid out that way."""


def entries_for(
    file: Place, labels: Iterable[object], *, line: int = 0, part: str = "", boxed: bool = False
) -> list[Annotation]:
    """One for each of a picture's labels, or one that says it has none."""
    try:
        cleaned = [clean_label(str(label)) for label in labels if label is not None]
    except InputError as error:
        raise InputError(f"The label of {file} cannot be used. {error}") from error
    return [Annotation(file, label, line, part, boxed) for label in dict.fromkeys(cleaned) or [UNLABELLED]]


def sifted(contents: Dataset, wanted: Wanted) -> Dataset:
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
    return Dataset(origin, entries, [*warnings, *contents.warnings], parts_among(entry.part for entry in labelled))


def _named(entries: list[Annotation]) -> str:
    names = some(list(dict.fromkeys(entry.file.name for entry in entries)))
    lines = list(dict.fromkeys(entry.line for entry in entries if entry.line))
    return f"{lines_named(lines)} ({names})" if lines else names


# Label Studio puts eight hexadecimal digits before the name of each file that is uploaded to it.
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")


class Finder:
    """Names are relative to `base`. Given a folder of `pictures`, a name needs neither its folder nor its ending."""

    def __init__(self, base: Place, pictures: Place | None = None) -> None:
        if pictures is not None and not is_folder(pictures):
            raise InputError(f"There is no folder {pictures}; check ", Argument("pictures"), ".")
        self._base = base if pictures is None else pictures
        self._by_name: dict[str, list[Place]] = defaultdict(list)
        for file in () if pictures is None else footage_under(pictures):
            name = unicodedata.normalize("NFC", file.name)
            for key in {name, os.path.splitext(name)[0]}:
                self._by_name[key].append(file)

    def find(self, name: str) -> Place:
        """A missing file is left for whoever loads it to report."""
        slashed = name.replace("\\", "/")
        forms = (name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
        for form in dict.fromkeys(forms):
            if is_file(self._base / form):
                return self._base / form
        return self._look_up(forms[2]) or self._base / slashed

    def has(self, name: str) -> bool:
        return bool(name) and is_file(self.find(name))

    def _look_up(self, name: str) -> Place | None:
        for path in (name, unquote(name.partition("?d=")[2] or name.partition("?")[0])):
            *folders, last = path.split("/")
            files = self._by_name.get(last) or self._by_name.get(_UPLOAD_MARK.sub("", last), [])
            if len(files) > 1 and folders:
                files = [file for file in files if file.parent.name == folders[-1]] or files
            if len(files) > 1:
                raise InputError(
                    f"{name!r} may be {files[0]} or {files[1]}; list its whole path, or narrow ",
                    Argument("pictures"),
                    ".",
                )
            if files:
                return files[0]
        return None

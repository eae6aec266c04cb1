"""Layouts in which the labels are in the names of folders or files."""

import re

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets.entries import UNLABELLED, Annotation, Dataset, entries_for
from pelm.inputs.datasets.label_columns import NO_CLASS
from pelm.inputs.datasets.lists import FOLDERS_OF_PICTURES
from pelm.inputs.files import Place, children, footage_in, footage_under, is_file, locate, subfolders
from pelm.inputs.labels import clean_label
from pelm.inputs.parts import part_called, some

_TEACHABLE_NAME = re.compile(r"(.+)-!-\d+(?:\.\w+)?")
_TEACHABLE_DOWNLOAD = re.compile(r"(.+)-samples(?: ?\(\d+\))?\.zip")
# Roboflow renames each picture to NAME.rf.HASH.jpg, whatever its label.
_DOTTED_NAME = re.compile(r"([^.]+)\.(?!rf\.).+\.\w+")


def read_class_folders(root: Place, source: DataSource) -> Dataset | None:
    entries: list[Annotation] = []
    warnings, barren, like_parts = [], [], []
    for folder in subfolders(root):
        files = list(footage_under(folder, (root,)))
        if files:
            is_no_class = folder.name.lower() in NO_CLASS and part_called(root.name)
            label = UNLABELLED if is_no_class else _folder_label(folder)
            entries += (Annotation(file, label) for file in files)
            if part_called(folder.name) and any(file.parent != folder for file in files):
                like_parts.append(folder)
        elif any(map(is_file, children(folder))):
            barren.append(repr(folder.name))
    labels = {entry.label for entry in entries}
    if len(labels) == 1 and labels.pop().lower() in FOLDERS_OF_PICTURES:
        return None
    if loose := len(footage_in(root)):
        warnings.append(f"{loose} pictures lie directly in {root}, in no class folder, and were left out.")
    if barren:
        warnings.append(f"These folders of {root} hold no picture or video, and make no class: {some(barren)}.")
    for folder in like_parts:
        warnings.append(f"{folder} is taken as one class; if it is a part of a data set, undo and give that folder.")
    return Dataset(root, entries, warnings) if entries else None


def _folder_label(folder: Place) -> str:
    try:
        return clean_label(folder.name)
    except InputError as error:
        raise InputError(f"The folder {str(folder)!r} cannot name a class. {error}") from error


def read_teachable_project(folder: Place, source: DataSource) -> Dataset | None:
    """Teachable Machine's `.tm`: LABEL-!-NUMBER.jpg. A slash in a label makes folders."""
    first = next(footage_under(folder), None)
    if first is None or not _TEACHABLE_NAME.fullmatch(first.name):
        return None
    if not is_file(folder / "manifest.json") and first.parent != folder:
        return None
    entries = []
    for file in footage_under(folder):
        match = _TEACHABLE_NAME.fullmatch(_path_from(folder, file))
        entries += entries_for(file, match.groups() if match else [])
    return Dataset(folder, entries)


def _path_from(folder: Place, file: Place) -> str:
    return file.name if file.parent == folder else f"{_path_from(folder, file.parent)}/{file.name}"


def read_teachable_downloads(folder: Place, source: DataSource) -> Dataset | None:
    """What Teachable Machine's "Download Samples" saves for each class: LABEL-samples.zip."""
    entries = []
    for file in children(folder):
        if (match := _TEACHABLE_DOWNLOAD.fullmatch(file.name)) and is_file(file):
            for picture in footage_under(locate(str(file), source.encoding)):
                entries += entries_for(picture, match.groups())
    return Dataset(folder, entries) if entries else None


def read_dotted_names(folder: Place, source: DataSource) -> Dataset | None:
    """LABEL.ANYTHING.jpg, as Edge Impulse names files. Only in a part's folder, since photos' names have dots too."""
    matches = {file: _DOTTED_NAME.fullmatch(file.name) for file in footage_in(folder)}
    entries = [entry for file, match in matches.items() if match for entry in entries_for(file, match.groups())]
    if not part_called(folder.name) or not entries or len(entries) < len(matches):
        return None
    return Dataset(folder, entries, [f"The labels in {folder} are taken from its files' names, up to the first dot."])

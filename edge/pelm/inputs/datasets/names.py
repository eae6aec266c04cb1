"""Layouts in which the labels are the names of folders or files."""

import re

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets.entries import UNLABELLED, Annotation, Dataset, annotate
from pelm.inputs.datasets.finder import FOLDERS_OF_PICTURES
from pelm.inputs.datasets.label_columns import NO_CLASS
from pelm.inputs.files import (
    Place,
    children,
    footage_in,
    footage_under,
    is_file,
    locate,
    passed_over,
    steps_between,
    subfolders,
)
from pelm.inputs.labels import clean_label
from pelm.inputs.masks import GROUND_TRUTH, find_masks, masks_warning
from pelm.inputs.parts import part_called, some

_TEACHABLE_NAME = re.compile(r"(.+)-!-\d+(?:\.\w+)?")
_TEACHABLE_DOWNLOAD = re.compile(r"(.+)-samples(?: ?\(\d+\))?\.zip")
# Roboflow renames each picture to NAME.rf.HASH.jpg, whatever its label.
_DOTTED_NAME = re.compile(r"([^.]+)\.(?!rf\.).+\.\w+")


def read_class_folders(root: Place, source: DataSource) -> Dataset | None:
    """Read a folder with a folder for each class, whose pictures may lie at any depth."""
    others: list[Place] = []
    found = {folder: list(footage_under(folder, (root,), others)) for folder in subfolders(root)}
    found = {folder: files for folder, files in found.items() if folder.name != GROUND_TRUTH}
    mask_of, masks = find_masks(root, [file for files in found.values() for file in files])
    classes = {folder: own for folder, files in found.items() if (own := [f for f in files if f not in masks])}
    if all(folder.name.lower() in FOLDERS_OF_PICTURES for folder in classes):
        return None
    entries: list[Annotation] = []
    for folder, files in classes.items():
        label = _class_of(folder, files)
        entries += (Annotation(file, label, mask=mask_of.get(file)) for file in files)
    warnings = []
    if loose := len(footage_in(root)):
        warnings.append(f"{loose} pictures lie directly in {root}, in no class folder, and were left out.")
    if barren := [repr(folder.name) for folder in found if not found[folder] and any(map(is_file, children(folder)))]:
        warnings.append(f"These folders of {root} hold no picture or video, and make no class: {some(barren)}.")
    return Dataset(root, entries, [*warnings, *masks_warning(root, masks), *passed_over(root, others)])


def _class_of(folder: Place, files: list[Place]) -> str:
    """Return a folder's label, unless its name says that it is no class and it has folders that could be."""
    is_no_class = folder.name.lower() in FOLDERS_OF_PICTURES or part_called(folder.name)
    paths = (steps_between(folder, file) for file in files)
    if is_no_class and (inner := sorted({steps[0] for steps in paths if len(steps) > 1})):
        raise InputError(
            f"{folder} looks like a data set, not a class; give that folder to learn {some(inner)}, or if it is "
            "a class, move its pictures out of their folders."
        )
    try:
        return UNLABELLED if NO_CLASS.fullmatch(folder.name) else clean_label(folder.name)
    except InputError as error:
        raise InputError(f"The folder {str(folder)!r} cannot name a class. {error}") from error


def read_teachable_project(folder: Place, source: DataSource) -> Dataset | None:
    """Read Teachable Machine's `.tm`, whose pictures are LABEL-!-NUMBER.jpg. A slash in a label makes folders."""
    first = next(footage_under(folder), None)
    if first is None or not _TEACHABLE_NAME.fullmatch(first.name):
        return None
    if not is_file(folder / "manifest.json") and first.parent != folder:
        return None
    entries = []
    for file in footage_under(folder):
        match = _TEACHABLE_NAME.fullmatch("/".join(steps_between(folder, file)))
        entries += annotate(file, match.groups() if match else [])
    return Dataset(folder, entries)


def read_teachable_downloads(folder: Place, source: DataSource) -> Dataset | None:
    """Read what Teachable Machine's "Download Samples" saves for each class: LABEL-samples.zip."""
    entries = []
    for file in children(folder):
        if (match := _TEACHABLE_DOWNLOAD.fullmatch(file.name)) and is_file(file):
            for picture in footage_under(locate(str(file), source.encoding)):
                entries += annotate(picture, match.groups())
    return Dataset(folder, entries) if entries else None


def read_dotted_names(folder: Place, source: DataSource) -> Dataset | None:
    """Read Edge Impulse's LABEL.ANYTHING.jpg, but only in a part's folder, since photos' names have dots too."""
    matches = {file: _DOTTED_NAME.fullmatch(file.name) for file in footage_in(folder)}
    entries = [entry for file, match in matches.items() if match for entry in annotate(file, match.groups())]
    if not part_called(folder.name) or not entries or len(entries) < len(matches):
        return None
    return Dataset(folder, entries, [f"The labels in {folder} are taken from its files' names, up to the first dot."])

"""Work out how a folder or an archive is laid out, and read its labelled pictures."""

from pathlib import Path

from pelm import limits
from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets import exports, lists, names
from pelm.inputs.datasets.entries import Dataset, Layout, wanted_part
from pelm.inputs.datasets.finder import FOLDERS_OF_PICTURES
from pelm.inputs.files import (
    ARCHIVE_ENDINGS,
    ARRAY_ENDINGS,
    Place,
    children,
    ending,
    footage_in,
    footage_under,
    is_file,
    passed_over,
    subfolders,
)
from pelm.inputs.masks import GROUND_TRUTH
from pelm.inputs.parts import Wanted, part_called, part_of_folder, parts_among, some

_EXPORTS: tuple[Layout, ...] = (
    exports.read_documents,
    lists.read_roboflow_list,
    exports.read_yolo,
    exports.read_keras,
    names.read_teachable_project,
)
"""The layouts that a tool's own files give away."""
_OTHERS: tuple[Layout, ...] = (
    lists.read_only_list,
    names.read_class_folders,
    exports.read_voc,
    names.read_teachable_downloads,
    names.read_dotted_names,
)


def read_folder(folder: Place, source: DataSource, wanted: Wanted) -> Dataset:
    for _ in range(limits.MAX_FOLDER_DEPTH):
        if dataset := _read(_EXPORTS, folder, source):
            return wanted_part(dataset, wanted)
        inner = _folders_with_footage(folder)
        if parts := _find_parts(inner, source):
            return _read_parts(folder, parts, inner, source, wanted)
        if len(inner) != 1 or not _is_wrapper(folder, inner[0], source):
            break
        folder = inner[0]
    if dataset := _read(_OTHERS, folder, source):
        return wanted_part(dataset, wanted)
    raise _no_labels(folder)


def _folders_with_footage(folder: Place) -> list[Place]:
    return [each for each in subfolders(folder) if each.name != GROUND_TRUTH and any(footage_under(each, (folder,)))]


def _read(readers: tuple[Layout, ...], folder: Place, source: DataSource) -> Dataset | None:
    return next(filter(None, (reader(folder, source) for reader in readers)), None)


def _find_parts(folders: list[Place], source: DataSource) -> dict[str, Place]:
    """Return the folder of each part, or nothing if they are classes: trains may stand beside buses and cars."""
    named = [folder for folder in folders if part_of_folder(folder.name)]
    parts = {part_of_folder(folder.name): folder for folder in reversed(named)}
    are_all_parts = len(named) == len(folders) == len(parts) and "train" in parts
    if are_all_parts and (len(parts) > 1 or part_called(parts["train"].name)):
        return parts
    has_classes = [folder for folder in parts.values() if subfolders(folder) or _read(_EXPORTS, folder, source)]
    is_split = len(named) == len(folders) or ("train" in parts and len(parts) > 1)
    return parts if has_classes and is_split and (len(parts) > 1 or len(named) == 1) else {}


def _is_wrapper(folder: Place, only: Place, source: DataSource) -> bool:
    """Whether the only folder in `folder` holds the whole data set, and is not its one class."""
    has_list = any(ending(file) in (".csv", ".tsv") or file.name.lower() == "annotations" for file in children(folder))
    if has_list and only.name.lower() in FOLDERS_OF_PICTURES:
        return False
    inner = _folders_with_footage(only)
    if _read(_EXPORTS, only, source) or _find_parts(inner, source):
        return True
    if footage_in(only):
        return False
    if not isinstance(only, Path) or len(inner) == 1:
        # An archive usually holds one folder. A single line of folders is one class, unless it comes to branch.
        return len(inner) > 1 or _is_wrapper(only, inner[0], source)
    raise InputError(
        f"{folder} holds only {only.name}, which would become the one class; give {only} to learn "
        f"{some([each.name for each in inner])}, or use `enroll` if it is one class."
    )


def _read_parts(
    whole: Place, parts: dict[str, Place], inner: list[Place], source: DataSource, wanted: Wanted
) -> Dataset:
    """Read the wanted parts. One without labels gives way to the next best, but a test part never to training."""
    read: dict[str, Dataset] = {}
    present = set(parts)
    while missing := [part for part in wanted.choose(present, whole) if part not in read]:
        part = missing[0]
        if dataset := _read(_EXPORTS + _OTHERS, parts[part], source):
            read[part] = dataset
            continue
        present.remove(part)
        if part == "train" or wanted.insisted or (wanted.part == "test" and present <= {"train"}):
            raise _no_labels(parts[part], whole)
    taken = wanted.choose(present, whole)
    warnings = wanted.told(taken, whole, f" ({some([parts[part].name for part in taken])})")
    if others := [folder for folder in inner if folder not in parts.values()]:
        warnings.append(f"These folders are not taken as parts of it, and are left out: {some(others)}.")
    warnings += [warning for part in taken for warning in read[part].warnings]
    return Dataset(whole, [entry for part in taken for entry in read[part].entries], warnings, parts_among(present))


def _no_labels(folder: Place, whole: Place | None = None) -> InputError:
    endings = (".csv", ".tsv", *ARRAY_ENDINGS, *ARCHIVE_ENDINGS)
    if files := [file for file in children(whole or folder) if ending(file) in endings and is_file(file)]:
        return InputError(f"{folder} has no class folders; give the file that has the labels: {some(files)}.")
    others: list[Place] = []
    if not any(footage_under(folder, (), others)) and others:
        return InputError(f"{folder} holds no labelled samples; check the path. {passed_over(folder, others)[0]}")
    return InputError(
        f"{folder} holds no labelled samples; give a folder with a folder of pictures for each class, or a list of "
        "paths and labels, or use `enroll` for the pictures of one class."
    )

"""Pictures in folders, with the clutter that operating systems leave there passed over."""

import os
from collections.abc import Iterator
from pathlib import Path

from pelm import limits
from pelm.errors import InputError
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures import looks_like_picture

# A file with one of these endings is meant as a picture, so it is reported if it is not one.
PICTURE_ENDINGS = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".apng",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".mpo",
    ".heic",
    ".heif",
    ".hif",
    ".avif",
    ".ppm",
    ".pgm",
    ".pbm",
    ".pnm",
    ".jp2",
    ".j2k",
    ".qoi",
    ".pcx",
    ".tga",
    ".jxl",
}
# Camera raw files look like TIFF, but only their thumbnail would be read.
_RAW_ENDINGS = {".dng", ".cr2", ".nef", ".arw", ".pef", ".srw", ".thm"}
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "thumbs.db"}


def _entries(folder: Path) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}; check the path and its permissions.") from error
    return sorted(name for name in names if not name.startswith(".") and name.lower() not in _CLUTTER)


def is_picture(path: Path) -> bool:
    ending = path.suffix.lower()
    if ending in PICTURE_ENDINGS:
        return True
    try:
        if ending in _RAW_ENDINGS or not path.is_file():
            return False
        with path.open("rb") as file:
            return looks_like_picture(file.read(16))
    except OSError:
        return False


def pictures_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every picture at any depth, in sorted order. Links are followed, but no folder is entered twice."""
    return _walk(folder, {os.path.realpath(path) for path in above}, 0)


def _walk(folder: Path, seen: set[str], depth: int) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    if depth > limits.MAX_FOLDER_DEPTH:
        raise InputError(f"{folder} lies over {limits.MAX_FOLDER_DEPTH} folders deep; move the pictures up.")
    for name in _entries(folder):
        path = folder / name
        if os.path.isdir(path):
            # A link back to a folder above would pull in the other classes' pictures.
            if not (path.is_symlink() and Path(real).is_relative_to(os.path.realpath(path))):
                yield from _walk(path, seen, depth + 1)
        elif is_picture(path):
            yield path


def class_folders(root: Path) -> Iterator[tuple[Path, str]]:
    """Each picture under each folder of `root`, with that folder's name as its label."""
    for name in _entries(root):
        if os.path.isdir(root / name):
            label = None
            for path in pictures_under(root / name, (root,)):
                label = label or _folder_label(root / name)
                yield path, label


def _folder_label(folder: Path) -> str:
    try:
        return clean_label(folder.name)
    except InputError as error:
        raise InputError(f"The folder {str(folder)!r} cannot name a class. {error}") from error


def layout_warnings(root: Path) -> list[str]:
    """Say what a folder of class folders holds that has no label. Refuse a whole train/test split."""
    names = _entries(root)
    folders = [name for name in names if os.path.isdir(root / name)]
    splits = {"train", "training", "test", "testing", "val", "valid", "validation"}
    if len(folders) > 1 and all(
        name.lower() in splits and any(os.path.isdir(root / name / inner) for inner in _entries(root / name))
        for name in folders
    ):
        raise InputError(
            f"{root} holds the splits {', '.join(folders)}, which would become the labels; name one of them, "
            f"such as {root / max(folders, key=lambda name: name.lower().startswith('train'))}."
        )
    loose = sum(name not in folders and is_picture(root / name) for name in names)
    return [f"{loose} pictures lie directly in {root}, in no class folder, and were left out."] if loose else []

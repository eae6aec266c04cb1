"""The pictures and videos under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from pelm import limits
from pelm.errors import InputError
from pelm.inputs.pictures import looks_like_picture
from pelm.inputs.places import Place, children, ending, first_bytes, is_folder

# A file with one of these endings is meant as a picture, so it is reported if it is not one.
PICTURE_ENDINGS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".jxl", ".heic", ".heif", ".hif", ".avif", ".webp"),
    *(".png", ".apng", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".qoi", ".pcx", ".tga"),
}
VIDEO_ENDINGS = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".h264", ".mjpeg", ".mjpg"),
}
# Camera raw files look like TIFF, but only their thumbnail would be read.
_RAW_ENDINGS = {".dng", ".cr2", ".nef", ".arw", ".pef", ".srw", ".thm"}


def is_picture(file: Place) -> bool:
    if ending(file) in PICTURE_ENDINGS:
        return True
    return ending(file) not in _RAW_ENDINGS and looks_like_picture(first_bytes(file, 16))


def is_video(file: Place) -> bool:
    return ending(file) in VIDEO_ENDINGS


def footage_in(folder: Place) -> list[Place]:
    """The pictures and videos that lie directly in it."""
    return footage_among([child for child in children(folder) if not is_folder(child)])


def footage_among(files: list[Place]) -> list[Place]:
    """The pictures and videos. A video with a picture's name is the moving part of a Live Photo, and is left out."""
    found = [file for file in files if is_video(file) or is_picture(file)]
    stills = {os.path.splitext(str(file))[0] for file in found if not is_video(file)}
    return [file for file in found if not is_video(file) or os.path.splitext(str(file))[0] not in stills]


def footage_under(folder: Place, above: tuple[Place, ...] = ()) -> Iterator[Place]:
    """Every picture and video at any depth, in sorted order. Links are followed, but no folder is entered twice."""
    return _walk(folder, {os.path.realpath(str(place)) for place in above}, 0)


def pictures_under(folder: Path) -> Iterator[Path]:
    return (file for file in footage_under(folder) if isinstance(file, Path) and not is_video(file))


def _walk(folder: Place, seen: set[str], depth: int) -> Iterator[Place]:
    real = os.path.realpath(str(folder))
    if real in seen:
        return
    seen.add(real)
    if depth > limits.MAX_FOLDER_DEPTH:
        raise InputError(f"{folder} lies over {limits.MAX_FOLDER_DEPTH} folders deep; move the pictures up.")
    inside = children(folder)
    inner_folders = set(filter(is_folder, inside))
    footage = set(footage_among([child for child in inside if child not in inner_folders]))
    for child in inside:
        if child in footage:
            yield child
        # A link back to a folder above would pull in the other classes' pictures.
        elif child in inner_folders and not Path(real).is_relative_to(os.path.realpath(str(child))):
            yield from _walk(child, seen, depth + 1)

"""Files and folders, on disk or in a zip, and the pictures and videos among them."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from pelm import limits
from pelm.errors import InputError
from pelm.inputs.archives import Archive, Member, check_inflation
from pelm.inputs.data_source import PathName, expand
from pelm.inputs.parts import some
from pelm.inputs.pictures.decode import HEIF_BRANDS
from pelm.inputs.pictures.memory import check_room

Place: TypeAlias = Path | Member
ARCHIVE_ENDINGS = (".zip", ".tm")
ARRAY_ENDINGS = (".npz", ".npy")
TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".txt", ".log", ".dat", ".jsonl")
_TABLES_DEPTH = 4
_NOTES = re.compile(r"(readme|licen[cs]e|notes?|labels|classes|labelmap)\b", re.IGNORECASE)
_OTHER_ARCHIVES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
# What operating systems and network drives keep among a user's files.
_CLUTTER = re.compile(
    r"\..*|~\$.*|__macosx|__pycache__|[#@$](recycle(\.bin)?|snapshot|eadir|recently-snapshot|__thumb|tmp)|recycle[rd]"
    r"|system volume information|network trash folder|lost\+found|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


def locate(name: PathName, encoding: str | None = None) -> Place:
    """Turn a name into a place. A zip counts as a folder, so a path may go on into it: `export.zip/train`."""
    path = expand(name)
    if ending(path) in _OTHER_ARCHIVES and is_file(path) and not path.stem.endswith("-ubyte"):
        raise InputError(f"{path} is packed, and only a zip is read in place; unpack it, and give what it holds.")
    for outer in (path, *path.parents):
        # A download by `curl` has no ending.
        is_bare_zip = not ending(outer) and first_bytes(outer, 4) == b"PK\x03\x04"
        if is_bare_zip or (ending(outer) in ARCHIVE_ENDINGS and is_file(outer)):
            return Member(Archive(outer, encoding)) / path.relative_to(outer).as_posix()
    return path


def ending(place: Place) -> str:
    return os.path.splitext(place.name)[1].lower()


def is_file(place: Place) -> bool:
    return os.path.isfile(place) if isinstance(place, Path) else place.is_file()


def is_folder(place: Place) -> bool:
    return os.path.isdir(place) if isinstance(place, Path) else place.is_dir()


def children(folder: Place) -> list[Place]:
    """List a folder in sorted order, without hidden files and the clutter that operating systems leave."""
    try:
        names = os.listdir(folder) if isinstance(folder, Path) else folder.names()
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}; check the path and its permissions.") from error
    return [folder / name for name in sorted(names) if not _CLUTTER.fullmatch(name)]


def subfolders(folder: Place) -> list[Place]:
    return list(filter(is_folder, children(folder)))


def steps_between(folder: Place, file: Place) -> list[str]:
    """Return the names on the way from a folder down to a file under it."""
    if isinstance(file, Path) and isinstance(folder, Path):
        return list(file.parts[len(folder.parts) :])
    return [] if file == folder else [*steps_between(folder, file.parent), file.name]


def passed_over(folder: Place, files: list[Place]) -> list[str]:
    """Return a warning that counts these files by their endings, or none if there are none."""
    counts = Counter(ending(file) or "no ending" for file in files)
    kinds = some([f"{kind} ({count:,})" for kind, count in counts.most_common()])
    return [f"These files of {folder} are not taken as pictures or videos, and are left out: {kinds}."] if files else []


def first_bytes(file: Place, count: int) -> bytes:
    """Return the start of a file, or no bytes if it cannot be read."""
    try:
        if not is_file(file):
            return b""
        with file.open("rb") if isinstance(file, Path) else file.archive.open(file.inner) as opened:
            return opened.read(count)
    except (OSError, InputError):
        return b""


def read_list(file: Place, copies: int = 2) -> bytes:
    """Read the whole of a list, a table or a file of labels, if there is memory for as many `copies` of it."""
    try:
        size = file.stat().st_size if isinstance(file, Path) else file.size
        if size > limits.MAX_CSV_BYTES:
            raise InputError(f"it is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB for a list; split it")
        if not isinstance(file, Path) and file.is_file():
            check_inflation(file.archive.files[file.inner])
        check_room(copies * size, "split it")
        return file.read_bytes() if isinstance(file, Path) else file.read()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}; check the path.") from error
    except InputError as error:
        raise InputError(f"Cannot read {file}: {error}.") from error


# A file with one of these endings is meant as a picture, so it is reported if it is not one.
PICTURE_ENDINGS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".jxl", ".heic", ".heif", ".hif", ".avif", ".webp"),
    *(".png", ".apng", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".qoi", ".pcx", ".tga"),
}
VIDEO_ENDINGS = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".vob", ".3g2", ".mxf", ".asf", ".dav"),
    *(".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),
}
# Camera raw files look like TIFF, but only their thumbnail would be read.
_RAW_ENDINGS = {".dng", ".cr2", ".nef", ".arw", ".pef", ".srw", ".thm"}


def is_picture(file: Place) -> bool:
    if ending(file) in PICTURE_ENDINGS:
        return True
    return ending(file) not in _RAW_ENDINGS and _looks_like_picture(first_bytes(file, 16))


def is_video(file: Place) -> bool:
    return ending(file) in VIDEO_ENDINGS


def footage_in(folder: Place) -> list[Place]:
    """List the pictures and videos that lie directly in a folder."""
    return footage_among([child for child in children(folder) if not is_folder(child)])


def footage_among(files: list[Place]) -> list[Place]:
    """Pick the pictures and videos. A video with a picture's name is half of a Live Photo, and is left out."""
    found = [file for file in files if is_video(file) or is_picture(file)]
    stills = {os.path.splitext(str(file))[0] for file in found if not is_video(file)}
    return [file for file in found if not is_video(file) or os.path.splitext(str(file))[0] not in stills]


def footage_under(folder: Place, above: tuple[Place, ...] = (), others: list[Place] | None = None) -> Iterator[Place]:
    """Yield every picture and video at any depth, in sorted order, and add each other file to `others`.

    Links are followed, but no folder is entered twice, and none of those `above`.
    """
    return _walk(folder, {os.path.realpath(str(place)) for place in above}, 0, [] if others is None else others)


def _walk(folder: Place, seen: set[str], depth: int, others: list[Place]) -> Iterator[Place]:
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
        elif child not in inner_folders:
            others.append(child)
        # A link back to a folder above would pull in the other classes' pictures.
        elif not Path(real).is_relative_to(os.path.realpath(str(child))):
            yield from _walk(child, seen, depth + 1, others)


def _looks_like_picture(start: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a common picture format."""
    return (
        start.startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*"))
        or (start[:4] == b"RIFF" and start[8:12] == b"WEBP")
        or (start[:2] == b"BM" and start[6:10] == b"\0\0\0\0")
        or (start[4:8] == b"ftyp" and start[8:12] in (*HEIF_BRANDS, b"avif"))
    )


def tables_under(folder: Place, depth: int = 0) -> list[Place]:
    """Return the tables that lie highest in a folder. A logger's app keeps its notes in folders below its data."""
    named = (file for file in children(folder) if ending(file) in TABLE_ENDINGS and not _NOTES.match(file.name))
    if (own := list(filter(is_file, named))) or depth == _TABLES_DEPTH:
        return own
    return [file for inner in subfolders(folder) for file in tables_under(inner, depth + 1)]

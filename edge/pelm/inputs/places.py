"""Files and folders, whether they lie on disk or in a zip."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from pelm import limits
from pelm.errors import InputError
from pelm.inputs.data_source import PathName, expand

if TYPE_CHECKING:
    from pelm.inputs.archives import Member

Place: TypeAlias = "Path | Member"
ARCHIVE_ENDINGS = (".zip", ".tm")
ARRAY_ENDINGS = (".npz", ".npy")
_OTHER_ARCHIVES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "thumbs.db"}


def locate(name: PathName, encoding: str | None = None) -> Place:
    """A zip is taken as a folder, so a path may go on into it: `export.zip/train`."""
    path = expand(name)
    if ending(path) in _OTHER_ARCHIVES and is_file(path):
        raise InputError(f"{path} is packed, and only a zip is read in place; unpack it, and give what it holds.")
    for outer in (path, *path.parents):
        # A download by `curl` has no ending.
        is_bare_zip = not ending(outer) and first_bytes(outer, 4) == b"PK\x03\x04"
        if is_bare_zip or (ending(outer) in ARCHIVE_ENDINGS and is_file(outer)):
            from pelm.inputs.archives import Archive, Member

            return Member(Archive(outer, encoding)) / path.relative_to(outer).as_posix()
    return path


def ending(place: Place) -> str:
    return os.path.splitext(place.name)[1].lower()


def is_file(place: Place) -> bool:
    return os.path.isfile(place) if isinstance(place, Path) else place.is_file()


def is_folder(place: Place) -> bool:
    return os.path.isdir(place) if isinstance(place, Path) else place.is_dir()


def children(folder: Place) -> list[Place]:
    """In sorted order, without the clutter that operating systems leave."""
    try:
        names = os.listdir(folder) if isinstance(folder, Path) else folder.names()
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}; check the path and its permissions.") from error
    return [folder / name for name in sorted(names) if not name.startswith(".") and name.lower() not in _CLUTTER]


def subfolders(folder: Place) -> list[Place]:
    return list(filter(is_folder, children(folder)))


def first_bytes(file: Place, count: int) -> bytes:
    """Nothing, if it cannot be read."""
    try:
        if not is_file(file):
            return b""
        with file.open("rb") if isinstance(file, Path) else file.archive.open(file.inner) as opened:
            return opened.read(count)
    except (OSError, InputError):
        return b""


def read_list(file: Place) -> bytes:
    """All of a list, a table or an export's file of labels."""
    try:
        if (file.stat().st_size if isinstance(file, Path) else file.size) <= limits.MAX_CSV_BYTES:
            return file.read_bytes() if isinstance(file, Path) else file.read()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}; check the path.") from error
    except InputError as error:
        raise InputError(f"Cannot read {file}: {error}.") from error
    raise InputError(f"{file} is over the limit of {limits.MAX_CSV_BYTES >> 20} MiB for a list; split it.")

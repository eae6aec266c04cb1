"""The files beside the database, and which of them may be deleted.

A file is written before the commit that names it. One that the database does not name may belong to another
database, which someone will put back. So a file is deleted only if this database has retired it, or if its
marker shows that no commit ever named it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pelm import disk
from pelm.store.failures import explained_temporary

DATABASE = "store.db"
SOLUTION = "solution.bin"
RESERVE = "reserve.bin"
"""Holds room on the disk, which a removal takes when there is no other."""
NAMED = re.compile(r"(checkpoint|backbone)-([0-9a-f]{16})\.[a-z]+")
TEMPORARY = re.compile(r"[a-z][a-z0-9.-]*\.[0-9a-f]{16}\.tmp")
"""Markers, and the drafts of files that are being replaced."""


def _marker(name: str) -> str:
    return NAMED.sub(r"\1.\2.tmp", name)


def mode_in(folder: Path) -> int | None:
    """Return the mode for a new file: that of the store's database, which is private unless its owner changed it."""
    return disk.mode_of(folder / DATABASE, disk.PRIVATE_FILE)


def write_pending(folder: Path, name: str, chunks: Iterable[bytes]) -> None:
    """Write a file for the coming commit to name. It is durable on return."""
    disk.DISK.create(folder / _marker(name), mode_in(folder)).close()
    disk.write_new(folder / name, chunks, mode_in(folder))


def left_overs(folder: Path, named: Set[str], retired: Iterable[str]) -> list[str]:
    """List the files that may be deleted, with each file before its marker."""
    found = set(os.listdir(folder))
    # If a named file is missing, a left-over may be all that there is of it.
    if not named <= found:
        return []
    unnamed = set(filter(NAMED.fullmatch, found)) - named
    spent = [name for name in unnamed if name in retired or _marker(name) in found]
    return [*spent, *filter(TEMPORARY.fullmatch, found)]


def sweep(folder: Path, named: Set[str], retired: Iterable[str]) -> None:
    """Delete the left-overs. Hold the write lock, so that a reader that has seen a name can always open the file."""
    if names := left_overs(folder, named, retired):
        for name in names:
            disk.discard(folder / name)
        disk.DISK.sync_folder(folder)


def reserve(folder: Path, size: int) -> None:
    """Make the reserve that large, if there is room. Its blocks are never written, so they cause no wear."""
    path = folder / RESERVE
    with suppress(OSError):
        if hasattr(os, "posix_fallocate") and not (path.exists() and path.stat().st_size == size):
            with path.open("r+b") if path.exists() else disk.create_owned(path, mode_in(folder)) as file:
                os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)


def bytes_in(folder: Path) -> int:
    total = 0
    for entry in os.scandir(folder):
        try:
            total += entry.stat().st_size if entry.is_file() else 0
        except FileNotFoundError:
            continue
    return total


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with ExitStack() as stack:
        with explained_temporary():
            folder = stack.enter_context(disk.scratch_folder())
        yield folder

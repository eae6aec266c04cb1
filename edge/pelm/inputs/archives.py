"""Read a zip file in place, as if it were a folder. Nothing is unpacked, so no name in it can lead anywhere."""

import posixpath
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pelm import limits
from pelm.errors import Argument, InputError
from pelm.inputs.pictures.memory import check_file_size, check_room

MAX_FILES = 1_000_000
MAX_BYTES = 64 * 2**30
"""The limit on the inflated size. Members are read one at a time, so it bounds time and not memory."""
_MOST_INFLATION = 200
"""Real lists and labels inflate 5 to 50 times."""
_SMALL_LIST_BYTES = 4 * 2**20
_MEMORY_BYTES_A_FILE = 800
_END_BYTES = 2**16 + 256
"""The records at the end of a zip, with the longest comment that may follow them."""
_ENCRYPTED = 0x1
_UTF8_NAME = 0x800
# Python inflates the other methods without a bound on memory, or not at all.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Archive:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        try:
            _check_count(path)
            self._zip = zipfile.ZipFile(path)
        except _DAMAGE as error:
            raise InputError(f"Cannot read {path} as a zip ({error}); download or copy it again.") from error
        self._lock = threading.Lock()
        members = self._zip.infolist()
        _check(path, members)
        self.files: dict[str, zipfile.ZipInfo] = {}
        self.folders: dict[str, set[str]] = defaultdict(set, {"": set()})
        for member in members:
            self._add(member, _name(path, member, encoding))

    def _add(self, member: zipfile.ZipInfo, name: str) -> None:
        # PowerShell writes backslashes.
        name = name.replace("\\", "/")
        steps = [step for step in name.split("/") if step not in ("", ".", "..")]
        if len(steps) > limits.MAX_FOLDER_DEPTH:
            raise InputError(f"{self.path} goes over {limits.MAX_FOLDER_DEPTH} folders deep; move the pictures up.")
        if steps and not name.endswith("/"):
            self.files["/".join(steps)] = member
            for depth, step in enumerate(steps):
                self.folders["/".join(steps[:depth])].add(step)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Open a member. An error's message is a clause, for the caller to put the member's name before."""
        if name not in self.files:
            raise InputError("it is not in the archive; check the path")
        try:
            with self._lock, self._zip.open(self.files[name]) as file:
                yield file
        except _DAMAGE as error:
            raise InputError(f"the archive is damaged there ({error}); download or copy it again") from error


@dataclass(frozen=True)
class Member:
    """A file or folder in an archive, with as much of `Path`'s interface as the readers use."""

    archive: Archive
    inner: str = ""

    def __str__(self) -> str:
        return str(self.archive.path / self.inner)

    def __truediv__(self, name: str) -> "Member":
        inner = posixpath.normpath(posixpath.join(self.inner, name))
        return Member(self.archive, "" if inner == "." else inner)

    @property
    def name(self) -> str:
        return posixpath.basename(self.inner) or self.archive.path.stem

    @property
    def parent(self) -> "Member":
        return Member(self.archive, posixpath.dirname(self.inner))

    @property
    def size(self) -> int:
        return self.archive.files[self.inner].file_size if self.is_file() else 0

    def is_file(self) -> bool:
        return self.inner in self.archive.files

    def is_dir(self) -> bool:
        return self.inner in self.archive.folders

    def names(self) -> list[str]:
        return list(self.archive.folders.get(self.inner, ()))

    def read(self) -> bytes:
        check_file_size(self.size)
        with self.archive.open(self.inner) as file:
            # Reading with a size stops a member that lies about its own from inflating without limit.
            return file.read(self.size + 1)


def _check_count(path: Path) -> None:
    """Refuse too many files by the zip's last record, before Python reads the whole list of them into memory."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        end = file.read()
    # Only the record of ZIP64 can count past 65,535. It has the total at its byte 32.
    record = end.rfind(b"PK\x06\x06")
    count = (
        int.from_bytes(end[record + 32 : record + 40], "little") if record >= 0 and b"PK\x06\x07" in end[record:] else 0
    )
    if count > MAX_FILES:
        raise InputError(f"{path} holds over {MAX_FILES:,} files; unpack it, and give the folder.")
    try:
        check_room(count * _MEMORY_BYTES_A_FILE, "unpack it, and give the folder")
    except InputError as error:
        raise InputError(f"Cannot list the {count:,} files of {path}: {error}.") from error


def _check(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if sum(member.file_size for member in members) > MAX_BYTES:
        raise InputError(f"{path} inflates past the limit of {MAX_BYTES >> 30} GiB; split it.")
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise InputError(f"{path} needs a password; unpack it, and give the folder.")
    if any(member.compress_type not in _METHODS for member in members):
        raise InputError(f"{path} is compressed by a method other than deflate; unpack it, and give the folder.")


def _name(path: Path, member: zipfile.ZipInfo, encoding: str | None) -> str:
    """Decode a member's name. macOS writes UTF-8 without saying so, and Windows a code page that it does not record."""
    if member.flag_bits & _UTF8_NAME or member.filename.isascii():
        return member.filename
    try:
        return member.orig_filename.encode("cp437").decode(encoding or "utf-8")
    except UnicodeError as error:
        raise InputError(
            f"The name {member.filename!r} in {path} is not in {encoding or 'UTF-8'}; unpack the archive, or give ",
            Argument("encoding"),
            ", such as cp850 for Western Europe, cp866, gbk or shift_jis.",
        ) from error


def check_inflation(member: zipfile.ZipInfo) -> None:
    """Refuse a list that would inflate far more than real text does, since it is then held and parsed whole."""
    if member.file_size > max(_SMALL_LIST_BYTES, _MOST_INFLATION * member.compress_size):
        raise InputError(
            f"it would inflate to {member.file_size >> 20:,} MiB, past the limit of {_MOST_INFLATION} times its packed "
            "size; if it is real, unpack it"
        )

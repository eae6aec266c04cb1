"""Files that commands write for the user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pelm import InputError, disk


def check_output(path: Path) -> None:
    """Refuse before the slow work, not after it."""
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"Cannot write {path}; name a file in a folder that exists.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write in {path.parent}; choose another folder.")


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and keeps its mode, only if it is written to the end."""
    check_output(path)
    draft = path.with_name(f".pelm-{disk.token()}.tmp")
    try:
        with disk.create_owned(draft, disk.mode_of(path, mode)) as file:
            yield file
        draft.replace(path)
    finally:
        disk.discard(draft)

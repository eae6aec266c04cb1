"""A connection to the database that is in a folder now."""

import os
import sqlite3
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from pelm.errors import NoStoreError, StoreDamagedError, StoreError
from pelm.store import database, files
from pelm.store.failures import explained_temporary
from pelm.store.tables import Layout


class _Signature(NamedTuple):
    """What tells that a connection no longer shows the folder as it is, or no longer has the rights to it."""

    file: tuple[int, int]
    changed: tuple[int, int, int]
    is_writable: bool


def _signature(folder: Path) -> _Signature:
    path = folder / database.NAME
    status = path.stat()
    changed = status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return _Signature((status.st_dev, status.st_ino), changed, os.access(path, os.W_OK) and os.access(folder, os.W_OK))


def no_store(folder: Path, unfinished: bool = False) -> StoreError:
    if not unfinished and any(folder.glob("checkpoint-*.bin")):
        return StoreDamagedError(f"its {database.NAME} is missing or empty")
    return NoStoreError(f"There is no store at {folder}; check the path, or make one with `pelm init`.")


class Link:
    def __init__(self, folder: Path) -> None:
        if not (folder / database.NAME).is_file():
            raise no_store(folder)
        self._folder = folder
        self._signature = _signature(folder)
        self._layout: Layout | None = None
        with ExitStack() as resources:
            try:
                self.connection = database.connect(folder)
            except sqlite3.OperationalError as error:
                if "locked" in str(error) or not (folder / database.JOURNAL).exists():
                    raise
                with explained_temporary():
                    self.connection = database.connect_to_copy(folder, resources.enter_context(files.scratch_folder()))
            resources.callback(self.connection.close)
            self._resources = resources.pop_all()

    def layout(self) -> Layout:
        """Within a transaction, since another process may migrate the store at any other time."""
        if self._layout is None or self._layout.version != database.version(self.connection):
            if database.is_blank(self.connection):
                raise no_store(self._folder, database.is_marked(self.connection))
            self._layout = database.check_format(self.connection, self._folder)
        return self._layout

    def is_current(self) -> bool:
        try:
            return self._signature == _signature(self._folder)
        except OSError:
            return False

    def committed(self) -> None:
        """The connection's own change need not make it stale."""
        now = _signature(self._folder)
        self._signature = self._signature._replace(changed=now.changed)

    def close(self) -> None:
        self._resources.close()

"""Making a folder hold another store, in one step, whatever it holds now."""

import os
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from pelm import disk
from pelm.errors import Argument, NoStoreError, StoreBusyError, StoreError
from pelm.store import database, files
from pelm.store.change import Change
from pelm.store.failures import Damage, explained
from pelm.store.link import Link
from pelm.store.reading import Reading, named_files
from pelm.store.schema import FORMAT_2, Header
from pelm.store.store import Store, open_tables
from pelm.store.tables import Tables, read_header


def install(folder: Path, source: Reading, backbone: Path | None = None, mending: Header | None = None) -> None:
    """`backbone` is needed unless the folder has that file already.

    `mending` is the header of the damaged store in the folder, if the source was rescued from it. Otherwise a
    damaged store's files are set aside, and `undo` stops here.
    """
    with explained(folder):
        installation = _Installation(folder, source, backbone, mending)
        disk.make_folder(folder)
    try:
        with explained(folder):
            installation.overwrite_tables()
    except Damage:
        with explained(folder):
            installation.replace_file()
    with Store(folder) as store:
        store.sweep()


class _Installation:
    def __init__(self, folder: Path, source: Reading, backbone: Path | None, mending: Header | None) -> None:
        self.folder = folder
        self.source = source
        self.backbone = backbone
        self.mending = mending
        self.backbone_there = source.settings.backbone_file if mending else self._find_backbone()

    def overwrite_tables(self) -> None:
        """In one transaction, which other processes' readers and writers wait for."""
        if not any(self.folder.glob("checkpoint-*.bin")):
            with closing(database.connect(self.folder, create=True)) as connection:
                if database.is_blank(connection):
                    database.mark(connection)
        with closing(Link(self.folder)) as link:
            link.connection.execute("BEGIN IMMEDIATE")
            retired = []
            with suppress(NoStoreError):
                _, header, state = open_tables(link)
                if self.mending is not None and header.revision != self.mending.revision:
                    raise StoreBusyError(f"The store {self.folder} was changed while it was being checked; try again.")
                database.check_structure(link.connection)
                retired = [*header.retired, *named_files(header, state)]
            self._fill(link.connection, retired)

    def replace_file(self) -> None:
        """For a database that SQLite cannot change."""
        folder, before = self.folder, set(filter(files.NAMED.fullmatch, os.listdir(self.folder)))
        aside = folder / f"damaged-{disk.token()}"
        with files.scratch_folder() as scratch:
            with closing(database.connect(scratch, create=True)) as connection:
                connection.execute("BEGIN")
                named = self._fill(connection, [self.mending.checkpoint] if self.mending else [])
            if self.mending is None:
                disk.make_folder(aside)
                disk.hand_over(aside)
                with suppress(FileNotFoundError):
                    disk.write_new(aside / database.NAME, disk.read_chunks(folder / database.NAME))
            # SQLite would play the old database's journal back into the new one.
            disk.DISK.remove(folder / database.JOURNAL)
            disk.replace(folder / database.NAME, disk.read_chunks(scratch / database.NAME))
        for name in before - named if self.mending is None else ():
            disk.DISK.rename(folder / name, aside / name)

    def _fill(self, connection: sqlite3.Connection, retired: list[str]) -> set[str]:
        """Commit the source's tables, with its files under new names. Returns the names."""
        folder, source = self.folder, self.source
        backbone_file = self.backbone_there or self._write_backbone()
        database.replace_tables(connection, source.tables.connection)
        header = Header.from_json(read_header(connection, FORMAT_2))
        header.retired = [name for name in retired if name and name != backbone_file]
        if header.checkpoint:
            header.checkpoint = f"checkpoint-{disk.token()}.bin"
            files.write_pending(folder, header.checkpoint, disk.read_chunks(source.folder / source.header.checkpoint))
        change = Change(folder, Tables(connection, FORMAT_2, header.tallies), header, source.state)
        change.put_settings(replace(source.settings, backbone_file=backbone_file))
        change.sums_changed()
        if self.mending is None:
            change.end_undo()
            change.tables.delete("requests", "1")
        state = change.finish()
        disk.DISK.remove(folder / files.SOLUTION)
        connection.execute("COMMIT")
        return named_files(header, state)

    def _find_backbone(self) -> str | None:
        """The name under which the folder has the source's backbone already."""
        settings = self.source.settings
        for path in self.folder.glob("backbone-*"):
            if files.NAMED.fullmatch(path.name) and disk.matches(path, settings.backbone_sha256):
                return path.name
        if settings.backbone is not None and self.backbone is None:
            raise StoreError(
                f"The backup was made without its backbone, and {self.folder} does not have that one; give ",
                Argument("backbone"),
                ", or use a whole backup.",
            )
        return None

    def _write_backbone(self) -> str | None:
        description = self.source.settings.backbone
        if description is None or self.backbone is None:
            return None
        name = f"backbone-{disk.token()}.{description.format}"
        files.write_pending(self.folder, name, disk.read_chunks(self.backbone))
        return name

"""Backups: a whole store in one sealed file, and installing one store in another's folder."""

import glob
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pelm import disk, limits
from pelm.errors import Argument, ConsentError, InputError, NoStoreError, StoreBusyError, StoreDamagedError, StoreError
from pelm.inputs.sources import PathName
from pelm.settings import Settings
from pelm.store import files, inbox
from pelm.store.db import database
from pelm.store.db.database import Link
from pelm.store.db.schema import Header
from pelm.store.failures import Damage, explained, explained_temporary
from pelm.store.files import sealed
from pelm.store.reader import Reading, named_files
from pelm.store.recovery.verify import verify
from pelm.store.store import Store, begin_change, check_vacant, open_tables


def _copy_state(store: Store, target: Path, with_backbone: bool) -> None:
    """Copy one whole state, while others go on using the store."""
    with store.stored() as (tables, header, state), explained_temporary():
        with closing(sqlite3.connect(target / database.NAME)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            tables.connection.backup(copy)
        for name in named_files(header, state) - {None if with_backbone else state.settings.backbone_file}:
            if not (store.folder / name).is_file():
                raise StoreDamagedError(f"{name} is missing")
            shutil.copyfile(store.folder / name, target / name)


def _unpack(file: Path, target: Path) -> None:
    try:
        if not file.is_file():
            raise InputError(f"There is no store or backup at {file}; check the path.")
        if file.stat().st_size > limits.MAX_BACKUP_BYTES:
            raise InputError(f"{file} is over the limit of {limits.MAX_BACKUP_BYTES >> 30} GiB for a backup.")
        places = sealed.verify(file, "backup").places
    except (StoreDamagedError, PermissionError) as error:
        raise StoreDamagedError(f"{error}; use another backup.") from error
    names = places.keys() - {database.NAME}
    if len(names) > 2 or not all(isinstance(name, str) and files.NAMED.fullmatch(name) for name in names):
        raise StoreDamagedError(f"{file} holds files that are no part of a store; use another backup.")
    for name, place in places.items():
        with explained_temporary(), (target / name).open("wb") as copy:
            copy.writelines(sealed.chunks(file, place))


@contextmanager
def snapshot(source: Path | Store, with_backbone: bool = False, name: str | None = None) -> Iterator[Store]:
    """Make a private copy of a store or a backup, and check all of it, including the backbone if that is copied."""
    path = source.folder if isinstance(source, Store) else source
    with files.scratch_folder() as scratch, ExitStack() as stack:
        if isinstance(source, Store):
            _copy_state(source, scratch, with_backbone)
        elif source.is_dir():
            with Store(source) as store:
                _copy_state(store, scratch, with_backbone)
        else:
            _unpack(source, scratch)
        try:
            copy = stack.enter_context(Store(scratch))
            verify(copy)
            settings = copy.state().settings
            if (backbone := backbone_in(scratch, settings)) and not disk.matches(backbone, settings.backbone_sha256):
                raise Damage(scratch, "its backbone fails its checksum")
        except Damage as error:
            fix = "run `pelm check --repair` on it" if path.is_dir() else "use another backup"
            raise Damage(Path(name or path), error.clause, fix) from error
        except StoreError as error:
            raise StoreError(str(error).replace(str(scratch), name or str(path))) from error
        yield copy


def open_store(path: Path, resources: ExitStack) -> Store:
    """Open a store's folder, or a backup as a private copy that cannot be changed."""
    if not path.is_file():
        return resources.enter_context(Store(path))
    store = resources.enter_context(snapshot(path, with_backbone=True))
    store.refuse_changes(f"{path} is a backup, which cannot be changed; `pelm restore` it to a folder first.")
    return store


def backbone_in(folder: Path, settings: Settings) -> Path | None:
    """Return the backbone's file, or None if the store has none or was backed up without it."""
    name = settings.backbone_file
    return folder / name if name and (folder / name).exists() else None


def write_backup(
    source: Path | Store, file: Path, slim: bool = False, backbone: Path | None = None, force: bool = False
) -> None:
    """Write a backup. A `slim` one omits the backbone, and M if the log can rebuild it. `backbone` supplies one.

    Without `force`, the only file that it overwrites is an earlier backup of the same store.
    """
    if isinstance(source, Store) and file.resolve().parent == source.folder.resolve():
        raise InputError(f"{file} lies inside the store; put the backup elsewhere, best on other media.")
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InputError(f"Cannot write {file}; name a file in a folder that exists.")
    with snapshot(source, with_backbone=not slim) as copy:
        if not force and file.exists() and file.stat().st_size and (reason := _why_not_earlier(file, copy)):
            raise ConsentError(f"{file} {reason}, and would be replaced.")
        if slim:
            _drop_checkpoint(copy)
        with copy.stored() as (_, header, state):
            paths = {name: copy.folder / name for name in (database.NAME, header.checkpoint) if name}
        settings = state.settings
        if backbone is not None and not disk.matches(backbone, settings.backbone_sha256):
            raise InputError(f"{backbone} is not the backbone that the store was made with; give that one.")
        if settings.backbone_file and not slim and (path := backbone or backbone_in(copy.folder, settings)):
            paths[settings.backbone_file] = path
        sections = {name: sealed.Section("u1", (p.stat().st_size,), disk.read_chunks(p)) for name, p in paths.items()}
        with explained(file):
            for draft in file.parent.glob(f"{glob.escape(file.name)}.{'[0-9a-f]' * 16}.tmp"):
                # A backup that was killed left it.
                disk.discard(draft)
            disk.replace(file, sealed.Writer("backup", {}, sections), disk.PRIVATE_FILE)


def _why_not_earlier(file: Path, store: Store) -> str | None:
    """Say why a file is not an earlier backup of the store, if it is not."""
    with files.scratch_folder() as scratch, ExitStack() as stack:
        try:
            _unpack(file, scratch)
            old = stack.enter_context(stack.enter_context(Store(scratch)).read())
        except (StoreError, InputError):
            return "is not a backup that pelm can read"
        new = stack.enter_context(store.read())
        if old.header.id != new.header.id or old.header.origin not in (0, new.header.origin):
            return "is a backup of another store"
        if old.has_samples_without_ids and old.header.last_seq > new.header.last_seq:
            return "was made after more teaching than this store has had"
        known = {id for (id,) in new.tables.ask("SELECT id FROM samples UNION ALL SELECT id FROM marks")}
        unknown = sum(sample.id not in known for sample in old.all_samples())
        return (
            f"holds {unknown:,} samples that this store lacks" if unknown and not new.has_samples_without_ids else None
        )


def _drop_checkpoint(copy: Store) -> None:
    """Drop an int8 checkpoint that the log can rebuild. Float sums would not come out the same."""
    with copy.read() as reading:
        is_current = reading.state.format_version == database.FORMAT_VERSION
        if (
            is_current
            and reading.header.checkpoint
            and reading.recipe.exact
            and reading.log_is_whole
            and not reading.recipe.grid
        ):
            reading.tables.ask("DELETE FROM hashes")
            # Not through a change, whose new tokens would give each backup of one state other bytes.
            header = replace(reading.header, checkpoint="", checkpoint_sha256="", checkpoint_seq=0)
            with explained_temporary():
                reading.tables.write_header(vars(header))
                reading.tables.connection.commit()


def restore(folder: Path, file: Path) -> None:
    """Make `folder` hold what the backup holds, in one transaction, whether or not it is a store now."""
    with snapshot(file, with_backbone=True) as copy:
        if not (folder / database.NAME).exists() and not any(folder.glob("checkpoint-*.bin")):
            check_vacant(folder)
        with copy.read() as source:
            install(folder, source, backbone_in(copy.folder, source.settings))


def install(folder: Path, source: Reading, backbone: Path | None = None, mending: Header | None = None) -> None:
    """Make the folder hold the source, in one step. `backbone` is needed unless the folder has that file already.

    `mending` is the header of the damaged store in the folder, if the source was rescued from it. Otherwise a
    damaged store's files are set aside, and `undo` stops here.
    """
    with explained(folder):
        installation = _Installation(folder, source, backbone, mending)
        disk.make_folder(folder, disk.PRIVATE_FOLDER)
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
        """Replace the tables in one transaction, for which other processes wait."""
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
        """Replace the database's file, where it is too damaged for SQLite to change."""
        folder, before = self.folder, set(filter(files.NAMED.fullmatch, os.listdir(self.folder)))
        aside = folder / f"damaged-{disk.token()}"
        with files.scratch_folder() as scratch:
            with closing(database.connect(scratch, create=True)) as connection:
                connection.execute("BEGIN")
                named = self._fill(connection, [self.mending.checkpoint] if self.mending else [])
            if self.mending is None:
                disk.make_folder(aside, disk.PRIVATE_FOLDER)
                disk.hand_over(aside)
                with suppress(FileNotFoundError):
                    disk.write_new(aside / database.NAME, disk.read_chunks(folder / database.NAME), disk.PRIVATE_FILE)
            # SQLite would play the old database's journal back into the new one.
            disk.DISK.remove(folder / database.JOURNAL)
            disk.replace(folder / database.NAME, disk.read_chunks(scratch / database.NAME), disk.PRIVATE_FILE)
        for name in before - named if self.mending is None else ():
            disk.DISK.rename(folder / name, aside / name)

    def _fill(self, connection: sqlite3.Connection, retired: list[str]) -> set[str]:
        """Commit the source's tables, with its files under new names. Returns the names."""
        folder, source = self.folder, self.source
        backbone_file = self.backbone_there or self._write_backbone()
        database.replace_tables(connection, source.tables)
        change = begin_change(folder, connection, source.tables.schema, source.state)
        header = change.header
        header.retired = [name for name in retired if name and name != backbone_file]
        if header.checkpoint:
            header.checkpoint = f"checkpoint-{disk.token()}.bin"
            files.write_pending(folder, header.checkpoint, disk.read_chunks(source.folder / source.header.checkpoint))
        change.put_settings(replace(source.settings, backbone_file=backbone_file))
        change.sums_changed()
        if self.mending is None:
            change.end_undo("restore")
            inbox.empty(folder)
            change.tables.delete("requests", "1")
        state = change.finish()
        disk.DISK.remove(folder / files.SOLUTION)
        connection.execute("COMMIT")
        return named_files(header, state)

    def _find_backbone(self) -> str | None:
        """Return the name under which the folder already has the source's backbone, if it does."""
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


def without_backbone(backup: PathName, out: PathName, force: bool = False) -> None:
    """Copy a backup without its backbone, to cross a slow line. `with_backbone` puts it back."""
    write_backup(Path(backup), Path(out).absolute(), slim=True, force=force)


def with_backbone(backup: PathName, backbone: PathName, out: PathName, force: bool = False) -> None:
    write_backup(Path(backup), Path(out).absolute(), backbone=Path(backbone), force=force)

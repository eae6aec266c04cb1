"""A whole store in one sealed file, and back."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from pelm import limits
from pelm.errors import InputError, StoreDamagedError, StoreError
from pelm.store import database, disk, sealed
from pelm.store.check import inspect
from pelm.store.database import Damage, explained
from pelm.store.folder import OWN_FILE, SOLUTION, Store, check_vacant, named_files
from pelm.store.tables import COLUMNS, Head, Tables
from pelm.store.transaction import Transaction


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pelm-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _copy_state(store: Store, target: Path) -> None:
    """Copy one whole state, while others go on using the store."""
    with store.read() as transaction, closing(sqlite3.connect(target / database.NAME)) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        transaction.tables.connection.backup(copy)
        for name in named_files(transaction):
            if not (store.folder / name).is_file():
                raise StoreDamagedError(f"{name} is missing")
            shutil.copyfile(store.folder / name, target / name)


def _unpack(file: Path, target: Path) -> None:
    try:
        if not file.is_file():
            raise InputError(f"There is no store or backup at {file}; check the path.")
        if file.stat().st_size > limits.MAX_BACKUP_BYTES:
            raise InputError(f"{file} is over the limit of {limits.MAX_BACKUP_BYTES >> 30} GiB for a backup.")
        backup = sealed.read(file, "backup")
    except (StoreDamagedError, PermissionError) as error:
        raise StoreDamagedError(f"{error}; use another backup.") from error
    names = backup.arrays.keys() - {database.NAME}
    if len(names) > 2 or not all(isinstance(name, str) and OWN_FILE.fullmatch(name) for name in names):
        raise StoreDamagedError(f"{file} holds files that are no part of a store; use another backup.")
    with explained(target):
        for name, data in backup.arrays.items():
            data.tofile(target / name)


@contextmanager
def snapshot(source: Path | Store) -> Iterator[Transaction]:
    """A private, fully checked copy of a store or a backup."""
    name = source.folder if isinstance(source, Store) else source
    with _scratch() as scratch:
        if isinstance(source, Store):
            _copy_state(source, scratch)
        elif source.is_dir():
            with Store(source) as store:
                _copy_state(store, scratch)
        else:
            _unpack(source, scratch)
        try:
            if problems := inspect(scratch).problems:
                raise Damage(scratch, problems[0])
        except StoreError as error:
            if not isinstance(error, Damage):
                raise StoreError(str(error).replace(str(scratch), str(name))) from error
            fix = "run `pelm check --repair` on it" if name.is_dir() else "use another backup"
            raise Damage(name, error.clause.replace(f"{scratch}/", ""), fix) from error
        with Store(scratch) as copy, copy.read() as transaction:
            yield transaction


def write_backup(store: Store, file: Path) -> None:
    if file.resolve().parent == store.folder.resolve():
        raise InputError(f"{file} lies inside the store; put the backup elsewhere, best on other media.")
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InputError(f"Cannot write {file}; name a file in a folder that exists.")
    with snapshot(store) as copy, explained(file):
        paths = [copy.folder / name for name in (database.NAME, *sorted(named_files(copy)))]
        sections = {p.name: sealed.Section("u1", (p.stat().st_size,), disk.read_chunks(p)) for p in paths}
        disk.replace(file, sealed.Writer("backup", {}, sections))


def restore(folder: Path, file: Path) -> None:
    """Make `folder` hold what the backup holds, in one transaction, whether or not it is a store now."""
    with snapshot(file) as source:
        if not (folder / database.NAME).exists() and not any(folder.glob("checkpoint-*.bin")):
            check_vacant(folder)
        with explained(folder):
            disk.make_folder(folder)
        try:
            _overwrite(folder, source)
        except StoreDamagedError:
            _set_aside(folder)
            _overwrite(folder, source)
    Store(folder).close()


def _overwrite(folder: Path, source: Transaction) -> None:
    with explained(folder), closing(database.connect(folder, "rwc")) as connection:
        if database.is_blank(connection):
            database.mark(connection)
        connection.execute("BEGIN IMMEDIATE")
        if database.is_blank(connection):
            database.create_tables(connection)
        else:
            database.check_format(connection, folder)
            if damage := database.structural_damage(connection):
                raise StoreDamagedError(damage)
        renamed = {}
        for name in named_files(source):
            renamed[name] = f"{name.partition('-')[0]}-{disk.token()}{Path(name).suffix}"
            disk.write_new(folder / renamed[name], disk.read_chunks(source.folder / name))
        for table in ("head", *COLUMNS):
            connection.execute(f"DELETE FROM {table}")
        fresh = Head()
        head = replace(source.head, sums=fresh.sums, epoch=fresh.epoch, tallies=fresh.tallies)
        head.checkpoint = renamed.get(head.checkpoint or "")
        target = Transaction(folder, Tables(connection, head), source.state)
        for table in ("classes", "log", "ids"):
            for row in source.tables.everything(table):
                target.tables.insert(table, *row)
        settings = source.state.settings
        target.put_settings(replace(settings, backbone_file=renamed.get(settings.backbone_file or "")))
        target.tables.write_head()
        disk.DISK.remove(folder / SOLUTION)
        connection.execute("COMMIT")


def _set_aside(folder: Path) -> None:
    """Keep the files of a store whose database cannot even be overwritten. The database goes last."""
    with explained(folder):
        aside = folder / f"damaged-{disk.token()}"
        disk.make_folder(aside)
        for name in (*(p.name for p in folder.iterdir() if OWN_FILE.fullmatch(p.name)), database.NAME):
            disk.DISK.rename(folder / name, aside / name)
        disk.DISK.sync_folder(aside)
        disk.DISK.sync_folder(folder)

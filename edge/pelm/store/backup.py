"""A whole store in one sealed file, and back."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from pelm import disk, limits
from pelm.errors import InputError, StoreDamagedError, StoreError
from pelm.settings import Settings
from pelm.store import database, files, sealed
from pelm.store.check import verify
from pelm.store.failures import Damage, explained, explained_temporary
from pelm.store.installation import install
from pelm.store.reading import named_files
from pelm.store.store import Store, check_vacant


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
    """A private, fully checked copy of a store or a backup. A backbone is checked if it comes along."""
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


def backbone_in(folder: Path, settings: Settings) -> Path | None:
    """None also for a backup that was made without it."""
    name = settings.backbone_file
    return folder / name if name and (folder / name).exists() else None


def write_backup(source: Path | Store, file: Path, slim: bool = False, backbone: Path | None = None) -> None:
    """A `slim` backup leaves out the backbone, and M if its log can make that again. `backbone` puts one in."""
    if isinstance(source, Store) and file.resolve().parent == source.folder.resolve():
        raise InputError(f"{file} lies inside the store; put the backup elsewhere, best on other media.")
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InputError(f"Cannot write {file}; name a file in a folder that exists.")
    with snapshot(source, with_backbone=not slim) as copy:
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
            disk.replace(file, sealed.Writer("backup", {}, sections))


def _drop_checkpoint(copy: Store) -> None:
    """Only integer sums come out the same when they are added up again."""
    with copy.read() as reading:
        is_current = reading.state.format_version == database.FORMAT_VERSION
        if is_current and reading.header.checkpoint and reading.recipe.exact and reading.log_is_whole:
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

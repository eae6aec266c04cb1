"""Finding damage, and mending what the rest of the store proves."""

from contextlib import suppress
from pathlib import Path

from pelm import disk
from pelm.errors import InputError, StoreDamagedError
from pelm.results import CheckReport
from pelm.settings import Settings
from pelm.store import database, sealed
from pelm.store.examination import examine
from pelm.store.failures import Damage, explained
from pelm.store.files import SOLUTION
from pelm.store.installation import install
from pelm.store.rescue import rescued
from pelm.store.store import Store, check_vacant

_MENDABLE = "which `pelm check --repair` can mend"
_RESTORE = "restore a backup"
_SALVAGE = f"{_RESTORE}, or copy what is whole to a new store with `pelm check --salvage NEW`"


def verify(store: Store) -> None:
    """Raise Damage unless the database and the checkpoint are sound."""
    with store.stored() as opened:
        database.check_structure(opened.tables.connection)
    with store.read() as reading:
        examine(reading)


def inspect(folder: Path, repair: bool = False, backbone: Path | None = None) -> CheckReport:
    """Verify every checksum. `backbone` is a sound copy with which to replace a damaged one."""
    reports = []
    try:
        with Store(folder) as store:
            verify(store)
    except Damage as damage:
        reports.append(_inspect_damaged(folder, damage.clause, repair))
    with suppress(Damage), Store(folder) as store:
        settings = store.state().settings
        with explained(folder):
            reports += [_inspect_backbone(folder, settings, repair, backbone), _inspect_solution(folder, repair)]
    return CheckReport(
        problems=tuple(problem for report in reports for problem in report.problems),
        repaired=tuple(problem for report in reports for problem in report.repaired),
        lost=reports[0].lost,
    )


def _inspect_damaged(folder: Path, clause: str, repair: bool) -> CheckReport:
    try:
        with explained(folder), rescued(folder) as rescue:
            problem = " and ".join((clause, *rescue.costs))
            named = rescue.old_header.checkpoint
            if named and not (folder / named).exists() and any(folder.glob("checkpoint-*.bin")):
                problem += f" (another is there, and is left alone: is this the right {database.NAME}?)"
            if not rescue.is_whole:
                return CheckReport((f"{clause}; {_SALVAGE}",), lost=rescue.lost)
            if not repair:
                return CheckReport((f"{problem}, {_MENDABLE}",))
            with rescue.store.read() as source:
                install(folder, source, mending=rescue.old_header)
            return CheckReport(repaired=(problem,))
    except Damage as damage:
        return CheckReport((f"{clause}, and what it has learned cannot be read ({damage.clause}); {_RESTORE}",))


def _inspect_backbone(folder: Path, settings: Settings, repair: bool, original: Path | None) -> CheckReport:
    if not settings.backbone_file or disk.matches(folder / settings.backbone_file, settings.backbone_sha256):
        return CheckReport()
    problem = f"{settings.backbone_file} is missing or fails its checksum"
    if original is None:
        fix = f"nothing learned is lost, so give `pelm check --repair` the original with --backbone, or {_RESTORE}"
        return CheckReport((f"{problem}; {fix}",))
    if not disk.matches(original, settings.backbone_sha256):
        raise InputError(f"{original} is not the file that this store was made with; {_RESTORE}.")
    if not repair:
        return CheckReport((f"{problem}, {_MENDABLE}",))
    disk.replace(folder / settings.backbone_file, disk.read_chunks(original))
    return CheckReport(repaired=(problem,))


def _inspect_solution(folder: Path, repair: bool) -> CheckReport:
    try:
        with suppress(FileNotFoundError):
            sealed.read(folder / SOLUTION, "solution")
    except StoreDamagedError:
        problem = f"{SOLUTION} fails its checksum"
        if not repair:
            return CheckReport((f"{problem}, {_MENDABLE}",))
        disk.DISK.remove(folder / SOLUTION)
        return CheckReport(repaired=(problem,))
    return CheckReport()


def salvage(folder: Path, new: Path, backbone: Path | None = None) -> dict[str, int]:
    """Copy what is whole to a new store. Returns how many samples of each label did not come along."""
    check_vacant(new)
    # A folder that holds no store, or one of a later format, is refused as such.
    with suppress(Damage):
        Store(folder).close()
    try:
        with explained(folder), rescued(folder) as rescue, rescue.store.read() as source:
            settings = source.settings
            if settings.backbone_file:
                backbone = backbone or folder / settings.backbone_file
                if not disk.matches(backbone, settings.backbone_sha256):
                    fix = "give the original with --backbone"
                    raise InputError(f"{backbone} is not the backbone that {folder} was made with; {fix}.")
            install(new, source, backbone)
            return rescue.lost
    except Damage as damage:
        raise Damage(folder, damage.clause, _RESTORE) from damage

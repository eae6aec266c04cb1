"""Finding damage, and mending what the rest of the store proves."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from pelm.errors import InputError, StoreDamagedError
from pelm.results import CheckReport
from pelm.store import database, disk, sealed
from pelm.store.database import Damage, explained
from pelm.store.folder import SOLUTION, Store
from pelm.store.survey import Survey, mend_vitals
from pelm.store.tables import COLUMNS
from pelm.store.transaction import Transaction

_MENDABLE = "which `pelm check --repair` can mend"
_RESTORE = "restore a backup"
_SALVAGE = f"{_RESTORE}, or copy what is whole to a new store with `pelm check --salvage NEW`"


@dataclass
class _Findings:
    problems: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    lost: dict[str, int] = field(default_factory=dict)

    def report(self) -> CheckReport:
        return CheckReport(tuple(self.problems), tuple(self.repaired), self.lost)


def inspect(folder: Path, repair: bool = False, backbone: Path | None = None) -> CheckReport:
    """Verify every checksum. `backbone` is a sound copy with which to replace a damaged one."""
    findings = _Findings()
    try:
        vitals = _mend_vitals(folder, repair)
        if vitals and not repair:
            return CheckReport((f"{vitals[0]}, {_MENDABLE}",))
        with Store(folder) as store:
            with store.read() as transaction:
                _examine(transaction, findings, False, None)
            if repair and findings.problems:
                findings = _Findings()
                with store.write() as transaction:
                    _examine(transaction, findings, True, backbone)
        findings.repaired += vitals
    except Damage as error:
        findings.repaired.clear()
        findings.problems.append(f"{error.clause}, so what it has learned cannot be read; {_RESTORE}")
    return findings.report()


def _mend_vitals(folder: Path, repair: bool) -> list[str]:
    """Without `repair` it only finds out whether it could."""
    try:
        with Store(folder) as store:
            store.state()
        return []
    except Damage as damage:
        with explained(folder):
            if not (folder / database.NAME).is_file():
                raise
            with closing(database.connect(folder)) as connection:
                if database.is_blank(connection):
                    raise
                database.check_format(connection, folder)
                connection.execute("BEGIN IMMEDIATE")
                if database.structural_damage(connection) or not mend_vitals(connection):
                    raise
                connection.execute("COMMIT" if repair else "ROLLBACK")
        return [f"{damage.clause}, by one flipped bit"]


def _examine(transaction: Transaction, findings: _Findings, repair: bool, backbone: Path | None) -> None:
    def found(problem: str, mend: Callable[[], object] | None, otherwise: str = _RESTORE) -> None:
        if mend is None:
            findings.problems.append(f"{problem}; {otherwise}")
        elif repair:
            mend()
            findings.repaired.append(problem)
        else:
            findings.problems.append(f"{problem}, {_MENDABLE}")

    tables, folder, settings = transaction.tables, transaction.folder, transaction.state.settings
    if damage := database.structural_damage(tables.connection):
        found(damage, None, _SALVAGE)
        repair = False
    whole: Counter[int] = Counter()
    tail: Counter[int] = Counter()
    for table in COLUMNS:
        survey = Survey(tables, table)
        for row in survey:
            if table in ("log", "ids") and row[table == "log"] not in transaction.state.classes:
                raise StoreDamagedError(f"the {table} table names a class that the store lacks")
            if table == "log":
                whole[row[1]] += 1
                tail[row[1]] += row[0] > transaction.head.checkpoint_seq
        _judge(transaction, survey, found)

    if settings.backbone_file and not disk.matches(folder / settings.backbone_file, settings.backbone_sha256):
        if backbone is not None and not disk.matches(backbone, settings.backbone_sha256):
            raise InputError(f"{backbone} is not the file that this store was made with; {_RESTORE}.")
        mend = (lambda: _replace_backbone(transaction, backbone)) if backbone else None
        fix = f"nothing learned is lost, so give `pelm check --repair` the original with --backbone, or {_RESTORE}"
        found(f"{settings.backbone_file} is missing or fails its checksum", mend, fix)

    try:
        sealed.read(folder / SOLUTION, "solution")
    except FileNotFoundError:
        pass
    except StoreDamagedError:
        found(f"{SOLUTION} fails its checksum", lambda: disk.DISK.remove(folder / SOLUTION))

    try:
        file = transaction.open_checkpoint()
    except StoreDamagedError as error:
        problem = str(error).removeprefix(f"{folder}/")
        covered = whole
        if whole == transaction.state.counts:
            found(problem, lambda: _rebuild(transaction))
        else:
            found(f"{problem}, and the log has too few embeddings to rebuild it", None, _SALVAGE)
    else:
        covered = +tail
        if file is not None:
            covered.update(dict(zip(file.arrays["classes"].tolist(), file.arrays["n"].tolist(), strict=True)))
        if covered != transaction.state.counts:
            found("the checkpoint and the log do not hold the samples that the classes count", None, _SALVAGE)
    findings.lost = {
        entry.label or "": entry.count - covered[entry.number]
        for entry in transaction.state.live
        if entry.count > covered[entry.number]
    }


def _judge(transaction: Transaction, survey: Survey, found: Callable[..., None]) -> None:
    table = survey.table
    if survey.complete:
        if survey.flipped:
            found(f"a bit is flipped in {len(survey.flipped)} of the {table} table's rows", survey.rewrite)
        return
    problem = f"the {table} table has rows that are missing or fail their checksums ({survey.missing})"
    if table in ("enrolments", "requests"):
        found(f"{problem}, at no cost to what was learned", lambda: transaction.tables.clear(table))
    elif table == "log" and _sums_are_whole(transaction):
        found(f"{problem}, whose samples stay learned but cannot be taken out again", survey.rewrite)
    else:
        found(problem, None, _SALVAGE)


def _sums_are_whole(transaction: Transaction) -> bool:
    try:
        transaction.sums()
    except StoreDamagedError:
        return False
    return True


def _replace_backbone(transaction: Transaction, source: Path) -> None:
    settings = transaction.state.settings
    name = f"backbone-{disk.token()}{Path(settings.backbone_file or '').suffix}"
    disk.write_new(transaction.folder / name, disk.read_chunks(source))
    transaction.put_settings(replace(settings, backbone_file=name))


def _rebuild(transaction: Transaction) -> None:
    transaction.write_checkpoint(transaction.sums_from_log())
    transaction.sums_changed()

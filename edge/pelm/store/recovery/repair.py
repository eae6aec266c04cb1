"""`check`, with its repair and salvage. Both build a sound temporary store from what is whole in a damaged one.

What matters most is stored twice, on different pages: the settings in `spare_settings`, each label in both
`classes` and `identities`, and each sample in both `samples` and its slot of the log.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import disk
from pelm.errors import InputError, StoreDamagedError, StoreError
from pelm.head.sums import Sums
from pelm.results import CheckReport
from pelm.settings import Settings
from pelm.store import files, regions
from pelm.store.change import Change
from pelm.store.db import database, migration
from pelm.store.db.schema import FORMAT_1, FORMAT_2, FORMAT_3, Header, parse_classes, parse_settings
from pelm.store.db.slots import Log, PictureSlots
from pelm.store.db.tables import Tables, read_header
from pelm.store.failures import Damage, explained, explained_temporary
from pelm.store.files import SOLUTION, checkpoint, sealed
from pelm.store.ingest import Ingest
from pelm.store.recovery.backup import install
from pelm.store.recovery.carve import Carved, carve
from pelm.store.recovery.verify import check_solvable, check_types, verify
from pelm.store.rows import (
    NO_SLOT,
    NOWHERE,
    SPARE,
    UNSTAMPED,
    Class,
    EnrolmentRow,
    Identity,
    Placement,
    RegionRow,
    Residue,
    SampleRow,
    Teaching,
    new_id,
    parent_of,
    short_hash,
)
from pelm.store.store import Store, check_vacant

_MENDABLE = "which `pelm check --repair` can mend"
_RESTORE = "restore a backup"
_SALVAGE = f"{_RESTORE}, or copy what is whole to a new store with `pelm check --salvage NEW`"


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
        with suppress(StoreError), store.stored("BEGIN IMMEDIATE", wait=False) as opened:
            if database.is_marked_read_only(opened.tables.connection, folder):
                reports.append(CheckReport((f"the header of {database.NAME} forbids any change; {_SALVAGE}",)))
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
    disk.replace(folder / settings.backbone_file, disk.read_chunks(original), files.mode_in(folder))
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


_VITAL = {1: ("classes", "ids"), 3: ("classes", "identities", "samples", "marks", "regions")}
"""By format, the tables from which a lost row may change what is learned, now or at a sync."""
_UNKNOWN = -1
"""In place of a class's number, in a sample's row that was made again from its slot."""


@dataclass(frozen=True)
class Rescue:
    store: Store
    """It names the damaged store's backbone, and has no copy of it."""
    lost: dict[str, int]
    """How many samples could not be rescued, by label."""
    is_whole: bool
    """Whether it has all that was learned, with every label and correction."""
    costs: tuple[str, ...]
    """Clauses on what else was found."""
    old_header: Header


@contextmanager
def rescued(folder: Path) -> Iterator[Rescue]:
    """Build a sound store from a damaged one, which is only read."""
    with ExitStack() as stack:
        carved = _carve(folder)
        stack.callback(carved.tables.connection.close)
        is_whole = all(map(carved.is_complete, _VITAL[carved.tables.schema.version]))
        costs = [f"a bit is flipped in {carved.flipped} of its rows"] if carved.flipped else []
        if carved.tables.schema is FORMAT_1:
            carved = _migrated(carved)
            stack.callback(carved.tables.connection.close)
        check_types(carved.tables)
        remains = _Remains(folder, carved)
        scratch = stack.enter_context(files.scratch_folder())
        with explained_temporary():
            store = stack.enter_context(Store.create(scratch, remains.settings))
            with store.write() as change:
                costs += remains.refill(change)
        lost = remains.taught - Counter({entry.label: entry.count for entry in store.state().live})
        yield Rescue(store, dict(sorted(lost.items())), is_whole and not lost, tuple(costs), remains.header)


def _carve(folder: Path) -> Carved:
    if not (folder / database.NAME).is_file():
        raise StoreDamagedError(f"its {database.NAME} is missing")
    with ExitStack() as stack:
        # Where SQLite can, it rolls back a change that was cut short, and keeps writers out meanwhile.
        with suppress(sqlite3.DatabaseError):
            connection = stack.enter_context(closing(database.connect(folder)))
            connection.execute("BEGIN")
            database.is_blank(connection)
        with explained_temporary():
            return carve(folder / database.NAME)


def _migrated(old: Carved) -> Carved:
    """Migrate rows of format 1. It holds each label only once, so a class whose row is lost is named by its number."""
    nameless = "SELECT class, count(*) FROM ids WHERE class NOT IN (SELECT number FROM classes) GROUP BY 1"
    old.tables.insert("classes", [(n, f"class {n}", count, 0, "[]") for n, count in old.tables.ask(nameless)])
    connection = database.temporary(FORMAT_2)
    migration.migrate(old.tables, migration.to_header(old.header) if old.header else Header(), connection)
    header = read_header(connection, FORMAT_2)
    return Carved(Tables(connection, FORMAT_2, header["tallies"]), header)


class _Remains:
    def __init__(self, folder: Path, carved: Carved) -> None:
        self._carved = carved
        self._tables = tables = carved.tables
        self.header = Header.from_json(carved.header) if carved.header else Header()
        self.settings = parse_settings([*tables.select("spare_settings"), *tables.select("settings")])
        self._log = Log(tables, self.settings.recipe)
        self._classes, self._residues = parse_classes(tables.select("classes"))
        self._identities = {row[0]: Identity(*row) for row in tables.select("identities")}
        self._unlogged = 0
        self._samples = self._find_samples()
        self.taught = self._find_labels()
        """The samples that the store had, by label."""
        self._sums, self._summed_seq = self._find_checkpoint(folder)
        self._pictures_lost = 0

    def _find_samples(self) -> list[SampleRow]:
        samples = {row[0]: SampleRow(*row) for row in self._tables.select("samples", "identity != x''")}
        slots, gone = {}, {id for id, *_ in self._tables.select("marks")}
        for slot, content in self._tables.select("log"):
            with suppress(StoreDamagedError):
                # A slot may still hold a sample that was removed on a full disk.
                if (
                    len(content) == self._log.size
                    and any(content)
                    and (entry := self._log.unpack(content)).id not in gone
                ):
                    seq, id, identity, hash, enrolment, *_ = entry
                    x_hash = short_hash(self._log.payload(entry))
                    again = SampleRow(seq, id, identity, UNSTAMPED, hash, x_hash, enrolment, _UNKNOWN, slot, b"")
                    if samples.setdefault(seq, again).x_hash == x_hash:
                        slots[seq] = slot
        self._unlogged = sum(1 for seq, sample in samples.items() if sample.slot and seq not in slots)
        return [samples[seq]._replace(slot=slots.get(seq, NO_SLOT)) for seq in sorted(samples)]

    def _find_labels(self) -> Counter[str]:
        """Fill the gaps in `classes` from `identities`, and the reverse."""
        counts = Counter(sample.counted_in for sample in self._samples)
        for sample in self._samples:
            entry, identity = self._classes.get(sample.counted_in), self._identities.get(sample.identity)
            if entry and not identity:
                self._identities[sample.identity] = Identity(sample.identity, entry.label, entry.kind)
            elif identity and identity.label and not entry and sample.counted_in > 0:
                number = sample.counted_in
                self._classes[number] = Class(number, identity.label, counts[number], identity.kind)
        return Counter({entry.label: entry.count for entry in self._classes.values()})

    def _find_checkpoint(self, folder: Path) -> tuple[Sums | None, int]:
        """Return the checkpoint's sums and last sample. If the header is lost, there must be only one checkpoint."""
        recipe, found = self.settings.recipe, list(folder.glob("checkpoint-*.bin"))
        if recipe.grid is not None:
            # Its tasks need every payload, so a sample that is only in the sums is better lost and taught again.
            return None, 0
        with suppress(StoreDamagedError):
            if self.header.checkpoint:
                file = checkpoint.read(folder / self.header.checkpoint, self.header.checkpoint_sha256, recipe.width)
                seq = self.header.checkpoint_seq
            elif self._carved.header is None and len(found) == 1:
                file = checkpoint.read(found[0], None, recipe.width)
                seq = int(file.meta.get("seq", 0))
            else:
                return None, 0
            check_solvable(recipe, file)
            return checkpoint.to_sums(file, recipe.width), seq
        return None, 0

    def refill(self, change: Change) -> list[str]:
        """Put all that was found in an empty store. Returns a clause for each kind of loss."""
        header = change.header
        header.id, header.origin, header.clock = self.header.id, self.header.origin, self.header.clock
        header.last_class = max([self.header.last_class, *self._classes, *(self._sums.classes.n if self._sums else ())])
        for identity in self._identities.values():
            change.put_identity(identity)
        tombstones = map(Placement._make, self._tables.select("marks"))
        change.put_tombstones(
            [one for one in tombstones if one.identity == NOWHERE or one.identity in self._identities]
        )
        if self._tables.schema is FORMAT_3:
            regions.take(change, map(RegionRow._make, self._tables.select("regions")))
            for camera, box in self._tables.select("squares"):
                regions.set_square(change, camera, json.loads(box))
        change.tables.insert("requests", self._tables.select("requests"))
        numbers = self._refill_enrolments(change)
        summed = [sample for sample in self._samples if sample.seq <= self._summed_seq]
        if self._sums is not None:
            for sample in self._vouched_for(change, self._sums, summed):
                change.append([self._teaching(sample, numbers)], [sample.counted_in])
            header.peak_trace = self.header.peak_trace
            change.write_checkpoint(self._sums)
        later = [sample for sample in self._samples[len(summed) :] if self._label(sample) is not None]
        # A mark cannot be learned without its picture.
        hashes = {b"", *(sample.hash for sample in summed), *(sample.hash for sample in later if sample.slot)}
        later = [sample for sample in later if parent_of(sample.hash) in hashes]
        # Those that counted come first, so that each of them counts again.
        later.sort(key=lambda sample: (not sample.slot, sample.counted_in == SPARE))
        Ingest(change).take(self._teaching(sample, numbers) for sample in later)
        costs = [f"{self._unlogged:,} samples stay learned but cannot be taken out again"] if self._unlogged else []
        return costs + [f"{self._pictures_lost:,} kept pictures are lost"] * bool(self._pictures_lost)

    def _label(self, sample: SampleRow) -> str | None:
        identity = self._identities.get(sample.identity)
        return identity.label if identity else None

    def _refill_enrolments(self, change: Change) -> dict[int, int]:
        """Add the enrolments, and return each one's new number."""
        old = {row[0]: EnrolmentRow(*row) for row in self._tables.select("enrolments")}
        rows = Counter(sample.enrolment for sample in self._samples)
        numbers = {}
        # Corrections are not rescued, so `undo` must stop at the last one.
        is_whole = self._tables.schema is FORMAT_2 or self._carved.is_complete("corrections")
        corrected = [row[1] for row in self._tables.everything("corrections")] if is_whole else old
        floor = max([self.header.undo_floor, *corrected])
        for number in sorted(old.keys() | rows.keys()):
            enrolment = old.get(number) or EnrolmentRow(number, new_id(), self.header.origin)
            numbers[number] = change.new_enrolment(enrolment)
            # `undo` must not pass over an enrolment that it cannot reverse whole.
            if number <= floor or enrolment.samples != rows[number]:
                change.end_undo("repair")
        return numbers

    def _vouched_for(self, change: Change, sums: Sums, summed: list[SampleRow]) -> list[SampleRow]:
        """Make the checkpoint's classes. Returns the rows of its samples that are certain to be in it."""
        numbers = {entry.label: number for number, entry in self._classes.items()}
        counted = {(sample.counted_in, sample.hash) for sample in summed}
        rows = []
        for sample in summed:
            if sample.counted_in == _UNKNOWN:
                number = numbers.get(self._label(sample) or "", SPARE)
                sample = sample._replace(counted_in=SPARE if (number, sample.hash) in counted else number)
                counted.add((number, sample.hash))
            if self._label(sample) is not None:
                rows.append(sample)
        claimed = Counter(sample.counted_in for sample in rows)
        # Format 1 cannot tell a sample whose embedding was let go from one that is lost from the log's tail.
        doubtful = {number for number, count in claimed.items() if count > sums.classes.n.get(number, 0)} - {SPARE}
        rows = [sample for sample in rows if sample.slot or sample.counted_in not in doubtful]
        claimed = Counter(sample.counted_in for sample in rows)
        origins = frozenset({self.header.origin, *(row[2] for row in self._tables.select("enrolments"))})
        for number, count in sums.classes.n.items():
            entry = self._classes.get(number) or self._residues.get(number) or Residue(number, count)
            is_short = count > claimed[number] and not entry.origins
            change.put_class(replace(entry, count=count, origins=origins if is_short else entry.origins))
        return rows

    def _teaching(self, sample: SampleRow, enrolments: dict[int, int]) -> Teaching:
        teaching = Teaching(sample.placement, sample.hash, sample.x_hash, enrolments[sample.enrolment])
        try:
            picture = PictureSlots(self._tables).jpeg(sample.picture)
        except StoreDamagedError:
            picture = b""
            self._pictures_lost += 1
        if not sample.slot:
            return teaching._replace(picture=picture)
        (logged,) = self._log.entries([sample])
        return teaching._replace(x=self._log.payload(logged), name=logged.name, picture=picture)

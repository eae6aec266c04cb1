"""Bringing in another store's samples. Nothing here is deleted or relabelled, and each file counts once.

There are three exact ways, and the first that the kept embeddings allow is taken:

1. Add the rows that only they have.
2. Take their sums, and add the rows that only we have.
3. Add their sums to ours, and subtract the rows that both have.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from pelm.batches import batched
from pelm.errors import StoreError
from pelm.head.sums import Sums
from pelm.results import Enrolment
from pelm.store.change import Change
from pelm.store.files import checkpoint
from pelm.store.ingest import Ingest, two_labels_warnings
from pelm.store.reader import Reading
from pelm.store.rows import (
    KIND_NAMES,
    NOWHERE,
    SPARE,
    Class,
    Identity,
    Placement,
    Residue,
    SampleRow,
    Teaching,
    new_id,
)

_ROWS_AT_ONCE = 256
_LARGER_KEEP = "give stores that will be merged a larger `keep`"


def merge(ours: Change, theirs: Reading, name: str, revive: bool = True) -> Enrolment:
    """It may put M in memory. Without `revive`, what was removed or forgotten here is left out."""
    if difference := ours.settings.difference_from(theirs.settings):
        raise StoreError(
            f"Cannot merge {name}: {difference}; only stores made with the same backbone and `init` options can "
            "be merged."
        )
    return _Merge(ours, theirs, name, revive).run()


@dataclass(frozen=True)
class _Wanted:
    """One of their samples that is to come."""

    row: SampleRow
    label: str
    is_revived: bool


@dataclass(frozen=True)
class _Way:
    """How their sums and ours become the sums of both."""

    replaces_ours: bool
    ours_to_add: list[SampleRow]
    theirs_to_subtract: list[SampleRow]
    ours_to_subtract: list[SampleRow]


class _Merge:
    def __init__(self, ours: Change, theirs: Reading, name: str, revive: bool) -> None:
        self.ours = ours
        self.theirs = theirs
        self.name = name
        self.revive = revive
        self.ingest = Ingest(ours)
        self.their_enrolments = theirs.enrolments()
        self.enrolment_numbers: dict[int, int] = {}
        """Ours for each of theirs."""
        self.revival = 0
        """The enrolment in which samples are taught anew."""
        self.column_identities = {identity.label: identity for identity in theirs.identities.values()}
        """One of their identities for each of their labels."""
        self.revived: Counter[str] = Counter()
        self.warnings: list[str] = []

    def run(self) -> Enrolment:
        ours, theirs = self.ours, self.theirs
        before = Counter({entry.label: entry.count for entry in ours.classes.values()})
        wanted, bettered = self._choose()
        self._check_kinds(wanted)
        self._check_idless(wanted)
        numbers = sorted({one.row.enrolment for one in wanted if not one.is_revived})
        self.enrolment_numbers = ours.enrolments_like([self.their_enrolments[number] for number in numbers])
        if any(one.is_revived for one in wanted):
            self.revival = self.ingest.new_enrolment(made_here=False)
        if any(entry.origins for entry in theirs.classes.values()) or not all(one.row.slot for one in wanted):
            wanted = self._take_sums(wanted)
        self.ingest.take(self._teachings(wanted))
        # One picture can give slightly different embeddings on two processors.
        for held, lower in bettered:
            for current in ours.samples_numbered([held.seq]):
                self.ingest.take_lower(current, theirs.teaching(lower))
        added = Counter({entry.label: entry.count for entry in ours.classes.values()}) - before
        if added and self.revive:
            ours.end_undo()
        self.warnings += [
            f"{count:,} samples of {label!r} had been removed here, and were taught anew."
            for label, count in sorted(self.revived.items())
        ]
        warnings = *self.warnings, *self.ingest.warnings, *two_labels_warnings(self.ingest.elsewhere)
        offered = sum(entry.count for entry in theirs.classes.values())
        return Enrolment(added.total(), offered - added.total(), warnings=warnings, classes=dict(added))

    def _label(self, identity: bytes) -> tuple[str, bool]:
        """The label that one of their identities has here, and whether it was forgotten here."""
        theirs = self.theirs.identities[identity]
        known = self.ours.identities.get(identity, theirs)
        return known.label or theirs.label or "", known.label is None

    def _choose(self) -> tuple[list[_Wanted], list[tuple[SampleRow, SampleRow]]]:
        """The samples to bring; and ours of which they have a lower embedding, each with theirs."""
        wanted: dict[tuple[str, bytes], _Wanted] = {}
        bettered = []
        for batch in batched((row for row in self.theirs.teachings() if row.counted_in != SPARE), _ROWS_AT_ONCE):
            twins, tombstones = (
                self.ours.twins(row.hash for row in batch),
                self.ours.tombstones(row.id for row in batch),
            )
            for row in batch:
                label, is_forgotten = self._label(row.identity)
                held = [twin for twin in twins[row.hash] if twin.identity != NOWHERE]
                number = self.ours.numbers.get(label)
                same = [twin for twin in held if twin.id == row.id] or [t for t in held if t.counted_in == number]
                if not same:
                    is_revived = is_forgotten or row.id in tombstones
                    if self.revive or not is_revived:
                        wanted.setdefault((label, row.hash), _Wanted(row, label, is_revived))
                elif row.slot and same[0].slot and row.x_hash < same[0].x_hash:
                    bettered.append((same[0], row))
        return list(wanted.values()), bettered

    def _check_kinds(self, wanted: list[_Wanted]) -> None:
        pairs = {(one.label, self.theirs.identities[one.row.identity].kind) for one in wanted}
        pairs |= {(self._column_label(entry), entry.kind) for entry in self.theirs.classes.values()}
        for label, kind in pairs:
            if (entry := self.ours.class_labelled(label)) and entry.kind != kind:
                raise self._refusal(
                    f"{label!r} is {KIND_NAMES[kind]} there and {KIND_NAMES[entry.kind]} here; rename one"
                )

    def _column_identity(self, entry: Class) -> Identity:
        return self.column_identities[entry.label]

    def _column_label(self, entry: Class) -> str:
        return self._label(self._column_identity(entry).id)[0]

    def _check_idless(self, wanted: list[_Wanted]) -> None:
        """Samples without ids can be added only to samples that were taught on other stores."""
        ours = self.ours
        residue_origins = {origin for residue in ours.residues.values() for origin in residue.origins}
        arriving = {(one.label, self.their_enrolments[one.row.enrolment].origin, one.is_revived) for one in wanted}
        for entry in self.theirs.classes.values():
            if entry.origins:
                label, is_forgotten = self._label(self._column_identity(entry).id)
                arriving |= {(label, origin, is_forgotten) for origin in entry.origins}
                if (is_forgotten and not self.revive) or entry.origins & self._origins_held[label]:
                    raise self._idless_refusal(label)
        for label, origin, is_revived in arriving:
            entry_here = ours.class_labelled(label)
            if (entry_here and origin in entry_here.origins) or (is_revived and origin in residue_origins):
                raise self._idless_refusal(label)
        idless = {entry.label for side in (ours, self.theirs) for entry in side.classes.values() if entry.origins}
        if any(label in idless and label in ours.numbers for label, _, _ in arriving):
            self.warnings.append(
                f"--keep 0 dropped some ids, so a sample taught both here and on {self.name} counts twice."
            )

    @cached_property
    def _origins_held(self) -> dict[str | None, set[int]]:
        """Where our samples of each class were taught, but for those that they are known to hold too."""
        enrolments, origins = self.ours.enrolments(), defaultdict(set)
        for batch in batched(self.ours.teachings(), _ROWS_AT_ONCE):
            shared = {row.hash for row in self.theirs.samples_like(row.hash for row in batch)}
            for row in (row for row in batch if row.hash not in shared):
                origins[self.ours.label_of(row)].add(enrolments[row.enrolment].origin)
        return origins

    def _idless_refusal(self, label: str) -> StoreError:
        return self._refusal(
            f"both hold samples of {label!r} that were taught on one store, and --keep 0 dropped the ids and "
            "embeddings needed to count them once; merge stores that were taught apart"
        )

    def _teachings(self, wanted: Iterable[_Wanted]) -> Iterator[Teaching]:
        for one in wanted:
            if one.is_revived:
                self.revived[one.label] += 1
                placement = Placement(new_id(), self._identity(one.row.identity).id)
            else:
                placement = one.row.placement._replace(identity=self._identity(one.row.identity).id)
            enrolment = self.revival if one.is_revived else self.enrolment_numbers[one.row.enrolment]
            yield self.theirs.teaching(one.row)._replace(placement=placement, enrolment=enrolment)

    def _identity(self, id: bytes) -> Identity:
        """The one under which their identity's samples stand here."""
        theirs, (label, is_forgotten) = self.theirs.identities[id], self._label(id)
        if is_forgotten:
            return self.ingest.identity_for(label, theirs.kind)
        if id not in self.ours.identities:
            self.ours.put_identity(theirs)
        return self.ours.identities[id]

    def _refusal(self, clause: str) -> StoreError:
        return StoreError(f"Cannot merge {self.name}: {clause}.")

    # The ways that take their sums

    def _take_sums(self, wanted: list[_Wanted]) -> list[_Wanted]:
        """Returns the wanted samples that did not come within them, as they stand under another label here."""
        ours, theirs = self.ours, self.theirs
        labels = {number: self._column_label(entry) for number, entry in theirs.classes.items()}
        within = [one for one in wanted if labels[one.row.counted_in] == one.label]
        way = self._find_way(labels, {one.row.seq for one in within})
        self._check_residues(set(labels.values()), drop_ours=way.replaces_ours)

        sums = Sums(ours.recipe.width) if way.replaces_ours else ours.sums()
        numbers = self._make_columns(labels, drop_residues=way.replaces_ours)
        sums.absorb(theirs.parts().add_up(), numbers)
        checkpoint.add_blocks(sums, ours.recipe, ours.blocks(way.ours_to_add))
        ours.header.peak_trace = max(ours.header.peak_trace, theirs.header.peak_trace)
        ours.note_peak(sums)
        renumbered = (row._replace(counted_in=numbers[row.counted_in]) for row in way.theirs_to_subtract)
        checkpoint.add_blocks(
            sums, ours.recipe, chain(theirs.blocks(renumbered), ours.blocks(way.ours_to_subtract)), -1
        )

        for batch in batched(within, _ROWS_AT_ONCE):
            ours.append(list(self._teachings(batch)), [numbers[one.row.counted_in] for one in batch])
        for row in theirs.samples_in_residues():
            ours.append([theirs.teaching(row)], [numbers[row.counted_in]])
        counts = ours.counts
        for number in set(numbers.values()):
            ours.add_to_count(number, sums.classes.n.get(number, 0) - counts.get(number, 0))
        ours.sums_changed()
        ours.write_checkpoint(sums)
        return [one for one in wanted if labels[one.row.counted_in] != one.label]

    def _find_way(self, labels: dict[int, str], coming: set[int]) -> _Way:
        """`labels` are ours for their classes, and `coming` the seqs of their samples that we want."""
        ours = self.ours
        only_ours = {(ours.label_of(row), row.hash, row.x_hash): row for row in ours.teachings() if row.counted_in}
        shared: dict[SampleRow, SampleRow] = {}
        unwanted = []
        for row in self.theirs.teachings():
            if row.counted_in != SPARE and row.seq not in coming:
                if twin := only_ours.pop((labels[row.counted_in], row.hash, row.x_hash), None):
                    shared[row] = twin
                else:
                    unwanted.append(row)
        if all(row.slot for row in only_ours.values()) and not any(entry.origins for entry in ours.classes.values()):
            way = _Way(True, list(only_ours.values()), unwanted, [])
        else:
            from_our_log = [twin for row, twin in shared.items() if not row.slot]
            way = _Way(False, [], [*unwanted, *(row for row in shared if row.slot)], from_our_log)
        if gone := sum(1 for row in (*way.theirs_to_subtract, *way.ours_to_subtract) if not row.slot):
            raise self._refusal(
                f"it holds {gone:,} samples whose embeddings are no longer kept, and that this store holds too or has "
                f"removed, so they cannot be counted once; {_LARGER_KEEP}"
            )
        return way

    def _make_columns(self, labels: dict[int, str], drop_residues: bool) -> dict[int, int]:
        """Returns our number for each of their columns."""
        ours, numbers = self.ours, {}
        for row in ours.samples_in_residues() if drop_residues else ():
            ours.delete_row(row)
        for number in list(ours.residues) if drop_residues else ():
            ours.drop_class(number)
        for number, entry in self.theirs.classes.items():
            self._identity(self._column_identity(entry).id)
            here = ours.class_for(labels[number], entry.kind)
            ours.put_class(replace(here, origins=here.origins | entry.origins))
            numbers[number] = here.number
        for number, residue in self.theirs.residues.items():
            numbers[number] = ours.new_class_number()
            ours.put_class(Residue(numbers[number], 0, residue.origins))
        return numbers

    def _check_residues(self, paired: set[str], drop_ours: bool) -> None:
        """What a forgotten class left in one side's M must not be in the other's too."""
        ours, theirs = self.ours, self.theirs
        theirs_left = [row.hash for row in theirs.samples_in_residues()]
        ours_left = [] if drop_ours else [row.hash for row in ours.samples_in_residues()]
        met = [row for row in ours.samples_like(theirs_left) if not (drop_ours and row.identity == NOWHERE)]
        unpaired = [entry for entry in ours.classes.values() if entry.label not in paired]
        origins = {origin for entry in unpaired for origin in entry.origins | self._origins_held[entry.label]}
        origins |= {origin for entry in ours.residues.values() for origin in entry.origins if not drop_ours}
        if met or theirs.samples_like(ours_left) or any(entry.origins & origins for entry in theirs.residues.values()):
            raise self._refusal(
                "one holds what is left of a forgotten class, whose embeddings are gone, and the other holds that "
                f"class too, so it cannot be counted once; {_LARGER_KEEP}"
            )

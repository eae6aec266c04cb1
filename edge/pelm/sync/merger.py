"""The receiving store's side of a merge: it takes in a parcel of other stores' samples, in one transaction.

A parcel holds the same pages that a sync delivers, without their corrections. A store that has trimmed its log
holds some samples only in its sums, so it sends a backup in place of pages. Its sums are then combined with
ours in one of two exact ways:

1. Take their sums, and add the samples that only we have.
2. Add their sums to ours, and subtract the samples that both have.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from pelm.errors import StoreError
from pelm.head.sums import Sums
from pelm.results import Enrolment
from pelm.store.change import Change
from pelm.store.files import checkpoint
from pelm.store.ingest import Ingest, two_labels_warnings, visible
from pelm.store.reader import Reading
from pelm.store.revision import Revision
from pelm.store.rows import (
    PICTURES,
    SPARE,
    Class,
    Identity,
    Placement,
    Residue,
    SampleRow,
    Teaching,
    count_samples,
    new_id,
    parent_of,
)
from pelm.store.store import Room
from pelm.sync import facts
from pelm.sync.facts import Delivery

_LARGER_KEEP = "give stores that will be merged a larger `keep`"
_Key = tuple[int, bytes, int]
"""A sample as the sums hold it: our number for its class, its file's hash and its embedding's hash."""


class MergeOptions(NamedTuple):
    revive: bool = False
    """Teach again the samples that were removed or forgotten here."""
    dry_run: bool = False
    for_sync: bool = False
    """Also take a backup's corrections that need embeddings which are gone here, and its sums with them."""


class Merger:
    def __init__(self, change: Change, options: MergeOptions) -> None:
        self._ours = change
        self._options = options
        self._revive = options.revive
        self._ingest = Ingest(change)
        self._before = dict(change.classes)
        self._removed: Counter[str] = Counter()
        self._left_out = 0
        self._may_count_twice = False
        if options.for_sync:
            change.trims, change.holds_ids = False, True

    def finish(self) -> Enrolment:
        """Report the merge. `skipped` counts the samples that were left out because they had been removed here."""
        ours = self._ours
        added = _counts(ours.classes) - _counts(self._before)
        if added and not self._options.for_sync:
            ours.end_undo("merge")
        outcome = "were taught anew" if self._revive else "were left out; --revive teaches them anew"
        warnings = [
            f"{count:,} samples of {label!r} had been removed here, and {outcome}."
            for label, count in sorted(self._removed.items())
        ]
        if self._may_count_twice:
            warnings.append("--keep 0 dropped some ids, so a sample that was taught on both sides counts twice.")
        warnings += *self._ingest.warnings, *two_labels_warnings(self._ingest.elsewhere)
        samples = count_samples(ours.classes.values()) - count_samples(self._before.values())
        return Enrolment(max(samples, 0), self._left_out, warnings=tuple(warnings), classes=visible(ours, added))

    def take_page(self, page: Delivery) -> list[Teaching]:
        """Take in the samples of one page. Returns the new ones that came without an embedding."""
        ours, identities = self._ours, {identity.id: identity for identity in page.identities}
        held = {twin.id for twin in ours.samples_like(teaching.hash for teaching in page.teachings)}
        tombstones = ours.tombstones(teaching.placement.id for teaching in page.teachings)
        teachings: list[Teaching] = []
        for teaching in page.teachings:
            parent = parent_of(teaching.hash)
            if parent and all(one.hash != parent for one in teachings) and not ours.holds(PICTURES, parent):
                # A mark stays out with its picture.
                continue
            theirs = identities[teaching.placement.identity]
            label, is_forgotten = self._label_here(theirs)
            if teaching.placement.id in held:
                teachings.append(teaching)
            elif not is_forgotten and teaching.placement.id not in tombstones:
                self._identity_here(theirs)
                teachings.append(teaching)
            elif not ours.holds(label, teaching.hash):
                self._removed[label] += 1
                self._left_out += not (self._revive or parent)
                if self._revive:
                    teachings.append(teaching._replace(placement=Placement(new_id(), self._identity_here(theirs))))
            self._may_count_twice |= bool((entry := ours.class_labelled(label)) and entry.origins)
        new, doubtful = facts.new_teachings(self._ingest, replace(page, teachings=teachings))
        if doubtful:
            raise _without_ids(min(doubtful))
        return self._ingest.take(new)

    def _label_here(self, theirs: Identity) -> tuple[str, bool]:
        """Return the label that one of their identities has here, and whether it was forgotten here."""
        known = self._ours.identities.get(theirs.id, theirs)
        return known.label or theirs.label or "", known.label is None

    def _identity_here(self, theirs: Identity) -> bytes:
        """Return the id of the identity under which their identity's samples go, making it if need be."""
        label, is_forgotten = self._label_here(theirs)
        if is_forgotten:
            return self._ingest.identity_for(label, theirs.kind).id
        if theirs.id not in self._ours.identities:
            self._ours.put_identity(theirs)
        return theirs.id

    def take_store(self, theirs: Reading, room: Room) -> None:
        """Take in a whole store, including the samples that it holds only in its sums."""
        ours = self._ours
        if difference := ours.settings.difference_from(theirs.settings):
            raise StoreError(f"{difference}.")
        must_replace = self._options.for_sync and self._correct(theirs)
        numbers = {number: self._column_for(theirs, entry) for number, entry in theirs.classes.items()}
        their_rows, trimmed = [row for row in theirs.all_samples() if row.counted_in != SPARE], set()
        for page in facts.pages(theirs, [row.seq for row in their_rows], ours.settings.keep_pictures):
            new = self.take_page(page)
            classes = [ours.numbers[ours.identities[one.placement.identity].label or ""] for one in new]
            ours.append(new, classes)
            trimmed |= {(number, one.hash, one.x_hash) for one, number in zip(new, classes, strict=True)}
        sheds_residue = self._options.for_sync and bool(ours.residues)
        if trimmed or must_replace or sheds_residue or theirs.has_samples_without_ids:
            renumbered = (row._replace(counted_in=numbers[row.counted_in]) for row in their_rows)
            with room(ours.recipe.width):
                self._take_sums(theirs, numbers, _by_key(renumbered), trimmed, must_replace)

    def _correct(self, theirs: Reading) -> bool:
        """Apply the corrections that we could not. Returns whether our sums must now be replaced by theirs."""
        placements = [*(row.placement for row in theirs.all_samples() if row.stamp), *theirs.all_tombstones()]
        revision = Revision(self._ours, theirs.identities.values(), placements, replaces_sums=True)
        if revision.affects_samples:
            revision.apply(self._ours)
            self._ours.end_undo("sync that brought corrections")
        return revision.affects_samples

    def _column_for(self, theirs: Reading, entry: Class) -> int:
        """Return our number for one of their classes. One that stays forgotten gets a number that no class has."""
        ours, identity = self._ours, min(theirs.identities_of(entry), key=lambda one: self._label_here(one)[1])
        label, is_forgotten = self._label_here(identity)
        if is_forgotten and not self._revive:
            if entry.origins:
                raise _without_ids(label)
            return -entry.number
        here = ours.class_for(label, entry.kind)
        if entry.origins:
            rows = ours.teachings_of(here)
            shared = {twin.hash for twin in theirs.samples_like(row.hash for row in rows)}
            enrolments = ours.enrolments_numbered(row.enrolment for row in rows if row.hash not in shared)
            if entry.origins & (here.origins | {enrolment.origin for enrolment in enrolments.values()}):
                raise _without_ids(label)
            self._may_count_twice |= here.count > 0
            self._identity_here(identity)
        return here.number

    def _take_sums(
        self,
        theirs: Reading,
        numbers: dict[int, int],
        their_rows: dict[_Key, SampleRow],
        trimmed: set[_Key],
        must_replace: bool,
    ) -> None:
        """`numbers` are ours for their classes, and `trimmed` are the new samples that only their sums hold."""
        ours = self._ours
        our_rows = _by_key(row for row in ours.all_samples() if row.counted_in != SPARE)
        only_ours = [row for key, row in our_rows.items() if key not in their_rows]
        takes_theirs = all(row.slot for row in only_ours) and not ours.has_samples_without_ids
        if must_replace and not takes_theirs:
            raise StoreError(f"each holds samples that the other lacks, whose embeddings are gone; {_LARGER_KEEP}.")
        stays = our_rows if takes_theirs else trimmed
        surplus = {key: row for key, row in their_rows.items() if key not in stays}
        from_our_log = [our_rows.get(key, row) for key, row in surplus.items() if not row.slot]
        if lost := sum(not row.slot for row in from_our_log) + len(trimmed - their_rows.keys()):
            raise StoreError(
                f"it holds {lost:,} samples whose embeddings are no longer kept, and that this store holds too or has "
                f"removed, so they cannot be counted once; {_LARGER_KEEP}."
            )
        forgotten_there = {identity.id for identity in theirs.identities.values() if identity.label is None}
        holds_forgotten = any(row.identity in forgotten_there for row in our_rows.values())
        if theirs.residues and (holds_forgotten or (ours.residues and not takes_theirs)):
            raise StoreError(f"its sums hold the residue of a class that may be in this store's too; {_LARGER_KEEP}.")

        sums = Sums(ours.recipe.width) if takes_theirs else ours.sums()
        for number in list(ours.residues) if takes_theirs else ():
            ours.drop_class(number)
        for number in theirs.residues:
            numbers[number] = ours.new_class_number()
            ours.put_class(Residue(numbers[number], 0))
        sums.absorb(theirs.parts().add_up(), numbers)
        checkpoint.add_payloads(sums, ours.recipe, ours.payloads(only_ours if takes_theirs else ()))
        ours.header.peak_trace = max(ours.header.peak_trace, theirs.header.peak_trace)
        ours.note_peak(sums)
        from_their_log = theirs.payloads(row for row in surplus.values() if row.slot)
        checkpoint.add_payloads(sums, ours.recipe, chain(from_their_log, ours.payloads(from_our_log)), -1)
        for number, entry in (theirs.classes | theirs.residues).items():
            if here := ours.classes.get(numbers[number]) or ours.residues.get(numbers[number]):
                count = sums.classes.n.get(here.number, 0)
                ours.put_class(replace(here, count=count, origins=here.origins | entry.origins))
        ours.sums_changed()
        ours.write_checkpoint(sums)


def _counts(classes: dict[int, Class]) -> Counter[str]:
    return Counter({entry.label: entry.count for entry in classes.values()})


def _by_key(rows: Iterable[SampleRow]) -> dict[_Key, SampleRow]:
    return {(row.counted_in, row.hash, row.x_hash): row for row in rows}


def _without_ids(label: str) -> StoreError:
    return StoreError(
        f"both hold samples of {label!r} that were taught on one store, and --keep 0 dropped the ids and embeddings "
        "needed to count them once; merge stores that were taught apart."
    )

"""Taking in new samples, so that each file counts once in its class."""

import platform
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from pelm.batches import batched
from pelm.inputs.labels import case_warnings
from pelm.results import Enrolment, Kind
from pelm.store.change import Change
from pelm.store.rows import (
    NO_SLOT,
    SPARE,
    EnrolmentRow,
    Entry,
    Identity,
    Placement,
    SampleRow,
    Teaching,
    new_id,
    short_hash,
)

BATCH_ROWS = 256
Twins = dict[bytes, list[SampleRow]]
"""For each hash, the teachings of that file."""


class Ingest:
    """The samples that one change takes in."""

    def __init__(self, change: Change) -> None:
        self.change = change
        self._labels_before = list(change.numbers)
        self.added: Counter[str] = Counter()
        """How many files were new to their class, by label."""
        self.elsewhere: Counter[tuple[str, str]] = Counter()
        """How many of those another class holds too, by both labels."""

    @cached_property
    def _identity_by_label(self) -> dict[tuple[str | None, Kind], Identity]:
        """For each class, its identity with the oldest stamp: the class's own, not one that was joined to it."""
        change = self.change
        ranked = sorted(change.identities.values(), key=lambda identity: (identity.stamp, identity.id), reverse=True)
        return {(identity.label, identity.kind): identity for identity in ranked if identity.label in change.numbers}

    def identity_for(self, label: str, kind: Kind) -> Identity:
        """Return the identity for new samples of a label. A new class gets a new one."""
        known = self._identity_by_label
        self.change.class_for(label, kind)
        if (label, kind) not in known:
            known[label, kind] = Identity(new_id(), label, kind)
            self.change.put_identity(known[label, kind])
        return known[label, kind]

    def new_enrolment(self, batch_name: bytes) -> int:
        header = self.change.header
        header.origin = header.origin or secrets.randbits(62) + 1
        device = platform.node().encode(errors="replace").decode()
        row = EnrolmentRow(0, new_id(), header.origin, max(int(time.time()), 0), device, 0, 1, batch_name)
        return self.change.new_enrolment(row)

    def take(self, teachings: Iterable[Teaching], twins: Twins | None = None) -> list[Teaching]:
        """Add teachings that the store lacks, under identities that it has.

        Returns those that it cannot take, because they have no embedding and their class does not hold their file.
        A caller that has just looked up the `twins` of one batch may pass them.
        """
        refused = []
        for batch in self._batches(teachings):
            refused += self._take(batch, twins or self.change.twins(teaching.hash for teaching in batch))
            twins = None
        return refused

    def take_lower(self, held: SampleRow, other: Teaching) -> None:
        """Replace a kept embedding with another device's embedding of the same file, if that has the lower hash."""
        change = self.change
        if other.x and held.slot != NO_SLOT and other.x_hash < held.x_hash:
            (held,) = change.samples_numbered([held.seq])
            lower = change.teaching(held)._replace(x=other.x, x_hash=other.x_hash)
            # Inserting the new row makes the old one spare, so it can be deleted without touching the sums.
            self.take([lower])
            change.erase(*change.samples_numbered([held.seq]))

    def _batches(self, teachings: Iterable[Teaching]) -> Iterator[list[Teaching]]:
        """Split so that no batch has one file twice. Each teaching then finds its twins in the store."""
        batch: dict[bytes, Teaching] = {}
        for teaching in teachings:
            if teaching.hash in batch or len(batch) == BATCH_ROWS:
                yield list(batch.values())
                batch = {}
            batch[teaching.hash] = teaching
        yield list(batch.values())

    def _take(self, batch: Sequence[Teaching], twins: Twins) -> list[Teaching]:
        change = self.change
        taken, numbers, refused = [], [], []
        gains: Counter[int] = Counter()
        for teaching in batch:
            identity = change.identities[teaching.placement.identity]
            entry = change.class_for(identity.label or "", identity.kind)
            counted = next((twin for twin in twins[teaching.hash] if twin.counted_in == entry.number), None)
            if counted is None and not teaching.x:
                refused.append(teaching)
                continue
            taken.append(teaching)
            if counted is None:
                gains[entry.number] += 1
                self.added[entry.label] += 1
                self._note_twins(entry.label, twins[teaching.hash])
            numbers.append(entry.number if counted is None or self._replaces(counted, teaching) else SPARE)
        change.append(taken, numbers)
        for number, count in gains.items():
            change.add_to_count(number, count)
        return refused

    def _replaces(self, counted: SampleRow, teaching: Teaching) -> bool:
        """Make the counted teaching spare if the new one's embedding has a lower hash, so all stores pick alike."""
        if not teaching.x or teaching.x_hash >= counted.x_hash or counted.slot == NO_SLOT:
            return False
        if self.change.is_summed(counted):
            self.change.owe(counted, counted.counted_in, -1)
        self.change.put_sample(counted, counted._replace(counted_in=SPARE))
        self.change.sums_changed()
        return True

    def _note_twins(self, label: str, twins: list[SampleRow]) -> None:
        for twin in twins:
            if other := self.change.classes.get(twin.counted_in):
                self.elsewhere[label, other.label] += 1

    @property
    def warnings(self) -> list[str]:
        warnings = case_warnings(self.added, self._labels_before)
        if self.change.pictures_left_out:
            warnings.append(
                "The room for kept pictures is used up, so some samples were learned without theirs; raise it with "
                "`pelm config STORE picture_room=SIZE`."
            )
        return warnings


def two_labels_warnings(pairs: Counter[tuple[str, str]]) -> list[str]:
    return [
        f"{count:,} of the samples of {label!r} are in {other!r} too; if that is one class under two names, "
        "use `pelm rename --join`."
        for (label, other), count in pairs.most_common(10)
    ]


def enrol(change: Change, entries: Iterable[Entry], *, kind: Kind, group: bytes | None, last: bool) -> Enrolment:
    """Log the samples that are new. Calls that share a `group` are one enrolment.

    `last` is False while more of the group is to come. Its ids are then kept even with `keep` 0.
    """
    ingest, offered = Ingest(change), 0
    earlier = change.batch_enrolment(group) if group else None
    number = earlier.number if earlier else 0
    for batch in batched(entries, BATCH_ROWS):
        offered += len(batch)
        twins = change.twins(entry.hash for entry in batch)
        fresh: dict[tuple[str, bytes], Teaching] = {}
        for entry in batch:
            there = change.class_labelled(entry.label)
            # More samples of a background need not say again that it is one.
            identity = ingest.identity_for(entry.label, there.kind if there and kind == "thing" else kind)
            if there and any(twin.counted_in == there.number for twin in twins[entry.hash]):
                continue
            number = number or ingest.new_enrolment(group or b"")
            placement = Placement(new_id(), identity.id)
            teaching = Teaching(placement, entry.hash, short_hash(entry.x), number, entry.x, entry.name, entry.picture)
            fresh.setdefault((entry.label, entry.hash), teaching)
        ingest.take(fresh.values(), twins)
    change.holds_ids = not last
    added = ingest.added.total()
    return Enrolment(added, offered - added, warnings=tuple(ingest.warnings), classes=dict(ingest.added))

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
        self._change = change
        self._labels_before = list(change.numbers)
        self.added: Counter[str] = Counter()
        """Files that their class did not hold, by label."""
        self.elsewhere: Counter[tuple[str, str]] = Counter()
        """Of those, the ones that another class holds too, by both labels."""

    @cached_property
    def _identity_by_label(self) -> dict[tuple[str | None, Kind], Identity]:
        """The one that was renamed longest ago, which the rename of a class that joined it will leave alone."""
        change = self._change
        ranked = sorted(change.identities.values(), key=lambda identity: (identity.stamp, identity.id), reverse=True)
        return {(identity.label, identity.kind): identity for identity in ranked if identity.label in change.numbers}

    def identity_for(self, label: str, kind: Kind) -> Identity:
        """That under which new samples of the label are taught. A new class gets a new one."""
        known = self._identity_by_label
        self._change.class_for(label, kind)
        if (label, kind) not in known:
            known[label, kind] = Identity(new_id(), label, kind)
            self._change.put_identity(known[label, kind])
        return known[label, kind]

    def new_enrolment(self, made_here: bool, batch_name: bytes = b"") -> int:
        header = self._change.header
        header.origin = header.origin or secrets.randbits(62) + 1
        device = platform.node().encode(errors="replace").decode()
        row = EnrolmentRow(0, new_id(), header.origin, max(int(time.time()), 0), device, 0, int(made_here), batch_name)
        return self._change.new_enrolment(row)

    def take(self, teachings: Iterable[Teaching], twins: Twins | None = None) -> list[Teaching]:
        """For teachings that the store lacks, under identities that it has.

        Returns those that it cannot take: they have no embedding, and no other teaching of the file counts for them.
        `twins` saves looking them up again, for a caller that has just done so for one batch.
        """
        refused = []
        for batch in self._batches(teachings):
            refused += self._take(batch, twins or self._change.twins(teaching.hash for teaching in batch))
            twins = None
        return refused

    def take_lower(self, held: SampleRow, other: Teaching) -> None:
        """Give a teaching another device's embedding of its file, if that is the lower and its own is kept."""
        change = self._change
        if other.x and held.slot != NO_SLOT and other.x_hash < held.x_hash:
            (held,) = change.samples_numbered([held.seq])
            lower = change.teaching(held)._replace(x=other.x, x_hash=other.x_hash)
            # The new row takes its seat, and then the old one is spare and can go.
            self.take([lower])
            (spare,) = change.samples_numbered([held.seq])
            change.erase(spare)
            change.delete_row(spare)

    def _batches(self, teachings: Iterable[Teaching]) -> Iterator[list[Teaching]]:
        """No batch has one file twice, so that each finds the others in the store."""
        batch: dict[bytes, Teaching] = {}
        for teaching in teachings:
            if teaching.hash in batch or len(batch) == BATCH_ROWS:
                yield list(batch.values())
                batch = {}
            batch[teaching.hash] = teaching
        yield list(batch.values())

    def _take(self, batch: Sequence[Teaching], twins: Twins) -> list[Teaching]:
        change = self._change
        taken, numbers, refused = [], [], []
        gains: Counter[int] = Counter()
        for teaching in batch:
            identity = change.identities[teaching.placement.identity]
            entry = change.class_for(identity.label or "", identity.kind)
            sitting = next((twin for twin in twins[teaching.hash] if twin.counted_in == entry.number), None)
            if sitting is None and not teaching.x:
                refused.append(teaching)
                continue
            taken.append(teaching)
            if sitting is None:
                gains[entry.number] += 1
                self.added[entry.label] += 1
                self._note_twins(entry.label, twins[teaching.hash])
            numbers.append(entry.number if sitting is None or self._unseat(sitting, teaching) else SPARE)
        change.append(taken, numbers)
        for number, count in gains.items():
            change.add_to_count(number, count)
        self._reclaim(taken, twins)
        return refused

    def _unseat(self, sitting: SampleRow, teaching: Teaching) -> bool:
        """Of two embeddings of one file the lower counts, so that a fleet ends at one digest."""
        if not teaching.x or teaching.x_hash >= sitting.x_hash or sitting.slot == NO_SLOT:
            return False
        if self._change.is_summed(sitting):
            self._change.owe(sitting, sitting.counted_in, -1)
        self._change.put_sample(sitting, sitting._replace(counted_in=SPARE))
        self._change.sums_changed()
        return True

    def _note_twins(self, label: str, twins: list[SampleRow]) -> None:
        for twin in twins:
            if other := self._change.classes.get(twin.counted_in):
                self.elsewhere[label, other.label] += 1

    def _reclaim(self, taken: list[Teaching], twins: Twins) -> None:
        """A file that a forgotten class left in M brings its embedding back, with which that share can go."""
        change = self._change
        for seq, teaching in enumerate(taken, change.header.last_seq - len(taken) + 1):
            left = [twin for twin in twins[teaching.hash] if twin.counted_in in change.residues]
            for twin in left if teaching.x else ():
                if twin.x_hash == teaching.x_hash:
                    (holder,) = change.samples_numbered([seq])
                    change.owe(holder, twin.counted_in, -1)
                    change.add_to_count(twin.counted_in, -1)
                    change.delete_row(twin)
                    change.sums_changed()

    @property
    def warnings(self) -> list[str]:
        warnings = case_warnings(self.added, self._labels_before)
        if self._change.pictures_left_out:
            warnings.append(
                "The room for kept pictures is used up, so some samples were learned without theirs; raise it with "
                "`pelm config STORE picture_room=SIZE`."
            )
        return warnings


def two_labels_warnings(pairs: Counter[tuple[str, str]]) -> list[str]:
    return [
        f"{count:,} of the samples of {label!r} stand under {other!r} too; if that is one class under two names, "
        "use `pelm rename --join`."
        for (label, other), count in pairs.most_common(10)
    ]


def enrol(change: Change, entries: Iterable[Entry], *, kind: Kind, group: bytes | None, last: bool) -> Enrolment:
    """Log the samples that are new. Calls that share a `group` are one enrolment.

    `last` is False while more of the group is to come, which holds its ids even with `keep` 0.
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
            number = number or ingest.new_enrolment(made_here=True, batch_name=group or b"")
            placement = Placement(new_id(), identity.id)
            teaching = Teaching(placement, entry.hash, short_hash(entry.x), number, entry.x, entry.name, entry.picture)
            fresh.setdefault((entry.label, entry.hash), teaching)
        ingest.take(fresh.values(), twins)
    change.holds_ids = not last
    added = ingest.added.total()
    return Enrolment(added, offered - added, warnings=tuple(ingest.warnings), classes=dict(ingest.added))

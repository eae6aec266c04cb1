"""Taking in new samples, so that each file counts once in its class."""

import platform
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from pelm.inputs.labels import case_warnings
from pelm.results import Enrolment, Kind
from pelm.store.change import Change
from pelm.store.reader import Reading
from pelm.store.rows import (
    NO_SLOT,
    PICTURES,
    SPARE,
    EnrolmentRow,
    Entry,
    Identity,
    Placement,
    SampleRow,
    Teaching,
    count_samples,
    new_id,
    parent_of,
    short_hash,
)

BATCH_ROWS = 256
_BATCH_BYTES = 4 * 2**20
_KINDS_BY_NAME: dict[str, Kind] = {"empty scene": "background", "not this": "not_this"}
S = TypeVar("S", Entry, Teaching)
Twins = dict[bytes, list[SampleRow]]
"""For each hash, the teachings of that file."""


def batches(samples: Iterable[S], most: int = BATCH_ROWS) -> Iterator[list[S]]:
    """Split samples into batches of at most `most`, and of a few megabytes, since a grid's payload may be large."""
    batch: list[S] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += len(sample.x) + len(sample.picture)
        if len(batch) == most or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def kind_by_name(label: str) -> Kind | None:
    """The page's names for its two special cards make those kinds, also after a region's `KIND/`."""
    return _KINDS_BY_NAME.get(label.rpartition("/")[2].casefold())


def kind_for(store: Reading, label: str) -> Kind:
    """Return the kind of a label when none is given: that of its class, or for a new one that which its name says."""
    if entry := store.class_labelled(label):
        return entry.kind
    return "picture" if store.recipe.grid and label == PICTURES else kind_by_name(label) or "thing"


class Ingest:
    """The samples that one change takes in."""

    def __init__(self, change: Change) -> None:
        self.change = change
        self._labels_before = list(change.numbers)
        self.added: Counter[str] = Counter()
        """How many files or marks were new to their class, by label."""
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
        for waiting in batches(teachings):
            while waiting:
                # A file that is there twice waits for the next round, and then finds its twin in the store.
                firsts: dict[bytes, Teaching] = {}
                repeats = [one for one in waiting if firsts.setdefault(one.hash, one) is not one]
                refused += self._take(list(firsts.values()), twins or self.change.twins(firsts))
                waiting, twins = repeats, None
        return refused

    def complete(self, held: SampleRow, other: Teaching) -> None:
        """Take what another store has of a teaching that this one holds: a missing picture, or a lower embedding."""
        change = self.change
        change.add_picture(held.seq, b"" if held.picture else other.picture)
        if other.x and held.slot != NO_SLOT and other.x_hash < held.x_hash:
            (held,) = change.samples_numbered([held.seq])
            lower = change.teaching(held)._replace(x=other.x, x_hash=other.x_hash)
            # Inserting the new row makes the old one spare, so it can be deleted without touching the sums.
            self.take([lower])
            change.erase(*change.samples_numbered([held.seq]))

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
            warnings.append(no_room_warning(self.change.pictures_left_out))
        return warnings


def no_room_warning(count: int, store: str = "STORE") -> str:
    return (
        f"The room for kept pictures is used up, so {count:,} samples were learned without theirs; raise it with "
        f"`pelm config {store} picture_room=SIZE`, and teach or sync them again."
    )


def two_labels_warnings(pairs: Counter[tuple[str, str]]) -> list[str]:
    return [
        f"{count:,} of the samples of {label!r} are in {other!r} too; if that is one class under two names, "
        "use `pelm rename --join`."
        for (label, other), count in pairs.most_common(10)
    ]


def visible(store: Reading, counts: Mapping[str, int]) -> dict[str, int]:
    """Leave the hidden class of marked pictures out of counts by label."""
    return {label: count for label, count in counts.items() if kind_for(store, label) != "picture"}


def enrol(change: Change, entries: Iterable[Entry], *, kind: Kind, group: bytes | None, last: bool) -> Enrolment:
    """Log the samples that are new. Calls that share a `group` are one enrolment.

    `last` is False while more of the group is to come. Its ids are then kept even with `keep` 0.
    """
    ingest, offered, before = Ingest(change), 0, count_samples(change.classes.values())
    earlier = change.batch_enrolment(group) if group else None
    number = earlier.number if earlier else 0
    for batch in batches(entries):
        offered += sum(not parent_of(entry.hash) for entry in batch)
        twins = change.twins(entry.hash for entry in batch)
        fresh: dict[tuple[str, bytes], Teaching] = {}
        repeats = []
        for entry in batch:
            own_kind = kind_for(change, entry.label)
            identity = ingest.identity_for(entry.label, own_kind if kind == "thing" or own_kind == "picture" else kind)
            if held := [twin for twin in twins[entry.hash] if twin.counted_in == change.numbers[entry.label]]:
                repeats.append((held[0].seq, entry.picture))
                continue
            number = number or ingest.new_enrolment(group or b"")
            placement = Placement(new_id(), identity.id)
            teaching = Teaching(placement, entry.hash, short_hash(entry.x), number, entry.x, entry.name, entry.picture)
            fresh.setdefault((entry.label, entry.hash), teaching)
        ingest.take(fresh.values(), twins)
        for seq, jpeg in repeats:
            change.add_picture(seq, jpeg)
    change.holds_ids = not last
    added = count_samples(change.classes.values()) - before
    return Enrolment(added, offered - added, warnings=tuple(ingest.warnings), classes=visible(change, ingest.added))

"""A store as a set of facts, which a sync compares and carries.

A fact is a corrected identity, a teaching, or the mark of one that is gone. Each has a 64-bit key that is the
same on every device. An identity that was never corrected is no fact of its own: it travels with its samples.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cbor2
import numpy as np

from pelm.arrays import Array
from pelm.store.change import Change
from pelm.store.ingest import Ingest
from pelm.store.reader import Reading
from pelm.store.revision import NotKept, Revision
from pelm.store.rows import NOWHERE, SPARE, EnrolmentRow, Identity, Placement, SampleRow, Teaching, short_hash

_IDENTITY, _SAMPLE, _MARK = range(3)
_ENTRY = np.dtype([("key", "<i8"), ("sort", "u1"), ("place", "<i8")])


class Held(NamedTuple):
    """A teaching, and how one store holds it."""

    placement: Placement
    hash: bytes
    x_hash: int
    seq: int
    counts: bool
    has_embedding: bool


@dataclass
class Facts:
    identities: list[Identity] = field(default_factory=list)
    """With every one that the others name."""
    samples: list[Held] = field(default_factory=list)
    marks: list[Placement] = field(default_factory=list)


@dataclass
class Delivery:
    """What one store is to take in, in one transaction. It may have any of it already."""

    clock: int = 0
    identities: list[Identity] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    enrolments: list[EnrolmentRow] = field(default_factory=list)
    teachings: list[Teaching] = field(default_factory=list)
    """Their enrolments are given by the numbers in `enrolments`."""


class Catalogue:
    """The keys of a store's facts at one revision, and where each fact lies."""

    def __init__(self, store: Reading) -> None:
        self.revision = store.state.revision
        self._entries = np.sort(np.fromiter(_entries(store), _ENTRY), order="key")

    @property
    def keys(self) -> Array:
        """(facts,) int64, ascending."""
        return self._entries["key"]

    def facts(self, store: Reading, keys: Sequence[int]) -> Facts:
        """Those of the keys that it has. Each teaching comes with the others of its file."""
        found = self._entries[np.isin(self.keys, keys)]

        def ids(sort: int) -> list[bytes]:
            return [place.tobytes() for place in found["place"][found["sort"] == sort]]

        samples = store.samples_numbered(found["place"][found["sort"] == _SAMPLE].tolist())
        facts = teachings_of(store, (sample.hash for sample in samples))
        facts.marks = list(store.marks(ids(_MARK)).values())
        named = {*ids(_IDENTITY), *(mark.identity for mark in facts.marks)} - {NOWHERE}
        facts.identities += [store.identities[id] for id in named]
        return facts


def _entries(store: Reading) -> Iterator[tuple[int, int, int]]:
    def entry(sort: int, fact: Sequence[object], place: int) -> tuple[int, int, int]:
        return short_hash(cbor2.dumps([sort, *fact])), sort, place

    for identity in store.identities.values():
        if identity.stamp or identity.label is None:
            yield entry(_IDENTITY, identity, int.from_bytes(identity.id, "little", signed=True))
    for sample in store.teachings():
        yield entry(_SAMPLE, (*sample.placement, sample.x_hash), sample.seq)
    for mark in store.all_marks():
        yield entry(_MARK, mark, int.from_bytes(mark.id, "little", signed=True))


def teachings_of(store: Reading, hashes: Iterable[bytes]) -> Facts:
    """Every teaching of these files. The start of a hash will do."""
    samples = [sample for sample in store.samples_like(hashes) if sample.identity != NOWHERE]
    return Facts(
        identities=[store.identities[id] for id in {sample.identity for sample in samples}],
        samples=[Held(s.placement, s.hash, s.x_hash, s.seq, s.counted_in != SPARE, bool(s.slot)) for s in samples],
    )


def identities_among(store: Reading, ids: Iterable[bytes], labels: Iterable[str]) -> list[tuple[Identity, int]]:
    """Those with one of the ids or labels, each with the samples that count under it."""
    wanted = {*ids, *labels}
    counts = store.identity_counts()
    chosen = [one for one in store.identities.values() if one.id in wanted or one.label in wanted]
    return [(identity, counts[identity.id]) for identity in chosen]


def delivery_of(store: Reading, seqs: Sequence[int], pictures: bool, most_bytes: int) -> tuple[Delivery, int]:
    """The first of these samples, whole, until they pass `most_bytes`. Returns how many `seqs` that covers."""
    samples = {sample.seq: sample for sample in store.samples_numbered(seqs) if sample.identity != NOWHERE}
    teachings: list[Teaching] = []
    covered = size = 0
    while covered < len(seqs) and size < most_bytes:
        if sample := samples.get(seqs[covered]):
            teachings.append(store.teaching(sample if pictures else sample._replace(picture=b"")))
            size += len(teachings[-1].x) + len(teachings[-1].picture) + len(teachings[-1].name) + 64
        covered += 1
    enrolments = store.enrolments_numbered(teaching.enrolment for teaching in teachings)
    identities = [store.identities[id] for id in {teaching.placement.identity for teaching in teachings}]
    return Delivery(0, identities, [], sorted(enrolments.values()), teachings), covered


def deliver(change: Change, delivery: Delivery) -> None:
    """What needs an embedding that the log has let go, or might count twice, is passed over."""
    change.saw_correction(delivery.clock)
    _revise(change, delivery.identities, delivery.placements)
    origins = {row.number: row.origin for row in delivery.enrolments}
    twins = change.twins(teaching.hash for teaching in delivery.teachings)
    marks = change.marks(teaching.placement.id for teaching in delivery.teachings)
    ingest, fresh = Ingest(change), {}
    for teaching in delivery.teachings:
        placement, label = teaching.placement, change.identities[teaching.placement.identity].label
        held = [twin for twin in twins[teaching.hash] if twin.id == placement.id and twin.identity != NOWHERE]
        entry = change.class_labelled(label or "")
        if held:
            ingest.take_lower(held[0], teaching)
        elif label is None or (placement.id in marks and marks[placement.id].rank >= placement.rank):
            continue
        elif not (entry and origins[teaching.enrolment] in entry.origins):
            fresh[placement.id] = teaching
    for id in fresh.keys() & marks.keys():
        change.drop_mark(id)
    used = {teaching.enrolment for teaching in fresh.values()}
    numbers = change.enrolments_like([row for row in delivery.enrolments if row.number in used])
    ingest.take(teaching._replace(enrolment=numbers[teaching.enrolment]) for teaching in fresh.values())


def _revise(change: Change, identities: list[Identity], placements: list[Placement]) -> None:
    new = [identity for identity in identities if identity.id not in change.identities]
    identities = [identity for identity in identities if identity.id in change.identities]
    while True:
        try:
            Revision(change, new + identities, placements).apply(change)
            return
        except NotKept as error:
            identities, placements = _without_causes(error.samples, identities, placements)


def _without_causes(
    samples: list[SampleRow], identities: list[Identity], placements: list[Placement]
) -> tuple[list[Identity], list[Placement]]:
    """The narrowest corrections that may be why these samples would have to move are left out."""
    ids, their_identities = {sample.id for sample in samples}, {sample.identity for sample in samples}
    if any(placement.id in ids for placement in placements):
        return identities, [placement for placement in placements if placement.id not in ids]
    others = [identity for identity in identities if identity.id not in their_identities]
    # If none names their identities, it is the rename of another that would split their class.
    return (others if len(others) < len(identities) else []), placements

"""A store as a set of facts, which a sync compares and carries.

A fact is a corrected identity, a teaching, or the tombstone of one that is gone. Each has a 64-bit key that is the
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

PAGE_BYTES = 48 * 2**10
"""Samples cross in pages of about this size. One takes four seconds at 115200 baud, which is all that a cut costs."""
_IDENTITY, _SAMPLE, _TOMBSTONE = range(3)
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
    """These include every identity that the samples and tombstones name."""
    samples: list[Held] = field(default_factory=list)
    tombstones: list[Placement] = field(default_factory=list)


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
        """Look up facts by their keys. Each teaching comes with the other teachings of its file."""
        found = self._entries[np.isin(self.keys, keys)]

        def ids(sort: int) -> list[bytes]:
            return [place.tobytes() for place in found["place"][found["sort"] == sort]]

        samples = store.samples_numbered(found["place"][found["sort"] == _SAMPLE].tolist())
        facts = teachings_of(store, (sample.hash for sample in samples))
        facts.tombstones = list(store.tombstones(ids(_TOMBSTONE)).values())
        named = {*ids(_IDENTITY), *(tombstone.identity for tombstone in facts.tombstones)} - {NOWHERE}
        facts.identities += [store.identities[id] for id in named]
        return facts


def _entries(store: Reading) -> Iterator[tuple[int, int, int]]:
    def entry(sort: int, fact: Sequence[object], place: int) -> tuple[int, int, int]:
        return short_hash(cbor2.dumps([sort, *fact])), sort, place

    for identity in store.identities.values():
        if identity.stamp or identity.label is None:
            yield entry(_IDENTITY, identity, int.from_bytes(identity.id, "little", signed=True))
    for sample in store.all_samples():
        yield entry(_SAMPLE, (*sample.placement, sample.x_hash), sample.seq)
    for tombstone in store.all_tombstones():
        yield entry(_TOMBSTONE, tombstone, int.from_bytes(tombstone.id, "little", signed=True))


def teachings_of(store: Reading, hashes: Iterable[bytes]) -> Facts:
    """Find every teaching of these files. The beginning of a hash is enough."""
    samples = store.samples_like(hashes)
    return Facts(
        identities=[store.identities[id] for id in {sample.identity for sample in samples}],
        samples=[Held(s.placement, s.hash, s.x_hash, s.seq, s.counted_in != SPARE, bool(s.slot)) for s in samples],
    )


def identities_among(store: Reading, ids: Iterable[bytes], labels: Iterable[str]) -> list[tuple[Identity, int]]:
    """List the identities with one of these ids or labels, each with its number of samples."""
    wanted = {*ids, *labels}
    counts = store.identity_counts()
    chosen = [one for one in store.identities.values() if one.id in wanted or one.label in wanted]
    return [(identity, counts[identity.id]) for identity in chosen]


def first_page(store: Reading, seqs: Sequence[int], pictures: bool) -> tuple[Delivery, int]:
    """Gather the first of these samples until they fill a page. Returns it, and how many `seqs` it covers."""
    samples = {sample.seq: sample for sample in store.samples_numbered(seqs)}
    teachings: list[Teaching] = []
    covered = size = 0
    while covered < len(seqs) and size < PAGE_BYTES:
        if sample := samples.get(seqs[covered]):
            teachings.append(store.teaching(sample if pictures else sample._replace(picture=b"")))
            size += len(teachings[-1].x) + len(teachings[-1].picture) + len(teachings[-1].name) + 64
        covered += 1
    enrolments = store.enrolments_numbered(teaching.enrolment for teaching in teachings).values()
    identities = [store.identities[id] for id in {teaching.placement.identity for teaching in teachings}]
    return Delivery(0, identities, [], sorted(EnrolmentRow(*row[:5]) for row in enrolments), teachings), covered


def pages(store: Reading, seqs: Sequence[int], pictures: bool) -> Iterator[Delivery]:
    done = 0
    while done < len(seqs):
        page, covered = first_page(store, seqs[done : done + 256], pictures)
        done += covered
        yield page


def deliver(change: Change, delivery: Delivery) -> None:
    """Take in corrections and samples, passing over any that need a trimmed embedding or might count twice."""
    change.saw_correction(delivery.clock)
    _revise(change, delivery.identities, delivery.placements)
    ingest = Ingest(change)
    ingest.take(new_teachings(ingest, delivery)[0])


def new_teachings(ingest: Ingest, delivery: Delivery) -> tuple[list[Teaching], set[str]]:
    """Pick the teachings that the store lacks, and give them its own enrolment numbers.

    Also returns the labels of those that were left out because the class may hold them already, without their ids.
    """
    change, origins = ingest.change, {row.number: row.origin for row in delivery.enrolments}
    held = {twin.id: twin for twin in change.samples_like(teaching.hash for teaching in delivery.teachings)}
    tombstones = change.tombstones(teaching.placement.id for teaching in delivery.teachings)
    fresh, doubtful = {}, set()
    for teaching in delivery.teachings:
        placement = teaching.placement
        if placement.id in held:
            ingest.take_lower(held[placement.id], teaching)
            continue
        label = change.identities[placement.identity].label
        if label is None or (placement.id in tombstones and tombstones[placement.id].rank >= placement.rank):
            continue
        if (entry := change.class_labelled(label)) and origins[teaching.enrolment] in entry.origins:
            doubtful.add(label)
        else:
            fresh[placement.id] = teaching
    for id in fresh.keys() & tombstones.keys():
        change.drop_tombstone(id)
    used = {teaching.enrolment for teaching in fresh.values()}
    numbers = change.enrolments_like([row for row in delivery.enrolments if row.number in used])
    return [teaching._replace(enrolment=numbers[teaching.enrolment]) for teaching in fresh.values()], doubtful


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
    """Leave out the narrowest corrections that could be the reason why these samples would have to move."""
    ids, their_identities = {sample.id for sample in samples}, {sample.identity for sample in samples}
    if any(placement.id in ids for placement in placements):
        return identities, [placement for placement in placements if placement.id not in ids]
    others = [identity for identity in identities if identity.id not in their_identities]
    # If none names their identities, it is the rename of another that would split their class.
    return (others if len(others) < len(identities) else []), placements

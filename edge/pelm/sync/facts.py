"""A store as a set of facts, which a sync compares and carries.

A fact is a corrected identity, a teaching, or the tombstone of one that is gone. Each has a 64-bit key that is the
same on every device. An identity that was never corrected is no fact of its own: it travels with its samples.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pelm.arrays import Array
from pelm.inputs.labels import look_of
from pelm.store import regions
from pelm.store.change import Change
from pelm.store.ingest import Ingest
from pelm.store.reader import Reading
from pelm.store.revision import NotKept, Revision
from pelm.store.rows import (
    NOWHERE,
    SPARE,
    EnrolmentRow,
    Identity,
    Placement,
    RegionRow,
    SampleRow,
    Teaching,
    fact_key,
)

_NEWEST_SAMPLES = 256
PAGE_BYTES = 48 * 2**10
"""Samples cross in pages of at least this size. At 115200 baud one takes four seconds, the most that a cut costs."""
LARGEST_PAGE_BYTES = 2**19


class Held(NamedTuple):
    """A teaching, and how one store holds it."""

    placement: Placement
    hash: bytes
    x_hash: int
    seq: int
    counts: bool
    has_embedding: bool
    has_picture: bool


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
    regions: list[RegionRow] = field(default_factory=list)
    trims: bool = False
    """Set on a sync's last delivery. Until then the log is not trimmed, since another store may still need it."""


def all_keys(store: Reading, of_pictures: bool) -> Array:
    """Return the sorted (n,) int64 keys of the facts, or else of the samples whose pictures are kept."""
    if of_pictures:
        starts = store.tables.ask("SELECT substr(hash, 1, 8) FROM samples WHERE picture != x''")
        return np.unique(np.frombuffer(b"".join(start for (start,) in starts), "<i8"))
    return np.sort(np.fromiter(map(fact_key, store.facts()), np.int64))


class FactFinder:
    """Finds facts by their keys in one revision of a store. It reads no further than it must, and no row twice."""

    def __init__(self, store: Reading) -> None:
        self.revision = store.state.revision
        self._identities = {fact_key(one): one for one in store.identities.values() if one.is_fact}
        self._keys, self._seqs = array("q"), array("q")
        self._before_seq = store.header.last_seq + 1
        self._tombstones: dict[int, bytes] = {}

    def find(self, store: Reading, keys: Sequence[int]) -> Facts:
        """Each teaching comes with the other teachings of its file. Keys that the store lacks are ignored."""
        wanted = set(keys) - self._identities.keys()
        seqs = self._seqs_of(wanted, 0)
        # The samples that differ are usually the newest, so the tombstones and the other samples may not be needed.
        if wanted:
            seqs += self._seqs_of(wanted, self._read_samples(store, _NEWEST_SAMPLES))
        if wanted and not self._tombstones:
            self._tombstones = {fact_key(one): one.id for one in store.all_tombstones()}
        gone = wanted & self._tombstones.keys()
        if wanted - gone:
            seqs += self._seqs_of(wanted, self._read_samples(store, self._before_seq))
        facts = teachings_of(store, (sample.hash for sample in store.samples_numbered(seqs)))
        facts.tombstones = list(store.tombstones(self._tombstones[key] for key in gone).values())
        named = {tombstone.identity for tombstone in facts.tombstones} - {NOWHERE}
        facts.identities += [store.identities[id] for id in named]
        facts.identities += [self._identities[key] for key in keys if key in self._identities]
        return facts

    def _read_samples(self, store: Reading, count: int) -> int:
        """Read the keys of the next older samples. Returns where they start in `_keys`."""
        start = len(self._keys)
        for row in store.tables.select("samples", "seq < ? ORDER BY seq DESC LIMIT ?", self._before_seq, count):
            self._keys.append(fact_key(SampleRow._make(row)))
            self._seqs.append(row[0])
            self._before_seq = row[0]
        return start

    def _seqs_of(self, wanted: set[int], start: int) -> list[int]:
        """Return the samples with wanted keys, and take those keys out of `wanted`."""
        places = start + np.flatnonzero(np.isin(np.array(self._keys[start:], np.int64), list(wanted)))
        wanted -= {self._keys[place] for place in places}
        return [self._seqs[place] for place in places]


def teachings_of(store: Reading, hashes: Iterable[bytes]) -> Facts:
    """Find every teaching of these files. The beginning of a hash is enough."""
    samples = store.samples_like(hashes)
    return Facts(
        identities=[store.identities[id] for id in {sample.identity for sample in samples}],
        samples=[
            Held(s.placement, s.hash, s.x_hash, s.seq, s.counted_in != SPARE, bool(s.slot), bool(s.picture))
            for s in samples
        ],
    )


def identities_among(
    store: Reading, ids: Iterable[bytes], labels: Iterable[str], exact: bool
) -> list[tuple[Identity, int]]:
    """List the identities with one of these ids, or a label that looks like one of these.

    Each comes with its number of samples. Counting those reads every sample, so unless they must be `exact`, each
    gets the count of its whole class.
    """
    wanted = {*ids, *(look_of(label) for label in labels)}
    chosen = [one for one in store.identities.values() if {one.id, one.label and look_of(one.label)} & wanted]
    if exact:
        counts = store.identity_counts()
        return [(identity, counts[identity.id]) for identity in chosen]
    return [
        (identity, entry.count if (entry := store.class_labelled(identity.label or "")) else 0) for identity in chosen
    ]


def first_page(store: Reading, seqs: Sequence[int], pictures: bool, most_bytes: int) -> tuple[Delivery, int]:
    """Gather the first of these samples until they fill a page. Returns it, and how many `seqs` it covers."""
    found = {sample.seq: sample for sample in store.samples_numbered(seqs)}
    samples = [found[seq] if pictures else found[seq]._replace(picture=b"") for seq in seqs if seq in found]
    teachings, covered, size = [], len(seqs), 0
    for sample, teaching in zip(samples, store.teachings(samples), strict=True):
        teachings.append(teaching)
        size += size_of(teaching)
        if size >= min(most_bytes, LARGEST_PAGE_BYTES):
            covered = seqs.index(sample.seq) + 1
            break
    enrolments = store.enrolments_numbered(teaching.enrolment for teaching in teachings).values()
    identities = [store.identities[id] for id in {teaching.placement.identity for teaching in teachings}]
    return Delivery(0, identities, [], sorted(EnrolmentRow(*row[:5]) for row in enrolments), teachings), covered


def size_of(teaching: Teaching) -> int:
    return len(teaching.x) + len(teaching.picture) + len(teaching.name) + 64


def pages(store: Reading, seqs: Sequence[int], pictures: bool) -> Iterator[Delivery]:
    done = 0
    while done < len(seqs):
        page, covered = first_page(store, seqs[done : done + 256], pictures, LARGEST_PAGE_BYTES)
        done += covered
        yield page


def deliver(change: Change, delivery: Delivery) -> None:
    """Take in corrections and samples, passing over any that need a trimmed embedding or might count twice."""
    change.saw_correction(delivery.clock)
    change.trims, change.holds_ids = delivery.trims, not delivery.trims
    if delivery.regions:
        regions.take(change, delivery.regions)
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
            ingest.complete(held[placement.id], teaching)
            continue
        label = change.identities[placement.identity].label
        if label is None or (placement.id in tombstones and tombstones[placement.id].rank >= placement.rank):
            continue
        if (entry := change.class_labelled(label)) and origins[teaching.enrolment] in entry.origins:
            doubtful.add(label)
        else:
            fresh[placement.id] = teaching
    change.drop_tombstones(fresh.keys() & tombstones.keys())
    used = {teaching.enrolment for teaching in fresh.values()}
    numbers = change.enrolments_like([row for row in delivery.enrolments if row.number in used])
    return [teaching._replace(enrolment=numbers[teaching.enrolment]) for teaching in fresh.values()], doubtful


def _revise(change: Change, identities: list[Identity], placements: list[Placement]) -> None:
    new = [identity for identity in identities if identity.id not in change.identities]
    identities = [identity for identity in identities if identity.id in change.identities]
    while True:
        try:
            revision = Revision(change, new + identities, placements)
            revision.apply(change)
            if revision.affects_samples:
                change.end_undo("sync that brought corrections")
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

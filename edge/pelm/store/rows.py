"""The types of what goes into a store and comes out of it.

A store is a set of facts about identities and teachings. Of two versions of a fact, `later` always picks the
same one. So stores that have seen the same facts agree, in whatever order they saw them.
"""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import cbor2

from pelm.inputs.labels import clean_label
from pelm.results import Kind

ID_BYTES = 8
STAMP_BYTES = 16
HASH_BYTES = 16
"""A mark's hash is longer: it is its picture's hash, followed by `ID_BYTES` of its own."""
HASH_PREFIX_BYTES = 6
"""As much of a file's hash as is needed to look it up."""
KIND_NAMES = {
    "thing": "an ordinary class",
    "background": "a background",
    "not_this": 'a "not this" class',
    "picture": "the class of marked pictures",
}
KINDS = tuple(KIND_NAMES)
PICTURES = "(pictures)"
"""The label of the hidden class that holds the pictures of a store that learns from marks."""
NOWHERE = b""
"""In place of an identity: the teaching has been removed."""
UNSTAMPED = b""
"""In place of a stamp: no correction has touched it."""
SPARE = 0
"""In place of a class's number: another teaching of the same file counts for this one."""
NO_SLOT = 0


def new_id() -> bytes:
    return secrets.token_bytes(ID_BYTES)


def new_stamp(number: int) -> bytes:
    """Make a stamp from a correction's number and a random id. Stamps sort by that number, then by the id."""
    return number.to_bytes(STAMP_BYTES - ID_BYTES, "big") + new_id()


def stamp_number(stamp: bytes) -> int:
    return int.from_bytes(stamp[: STAMP_BYTES - ID_BYTES], "big")


def is_stamp(stamp: bytes) -> bool:
    return len(stamp) in (0, STAMP_BYTES) and stamp_number(stamp) <= 2**61


def parent_of(hash: bytes) -> bytes:
    """Return the hash of the picture that a mark belongs to. It is empty for any other sample."""
    return hash[:HASH_BYTES] if len(hash) > HASH_BYTES else b""


def short_hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


@dataclass(frozen=True)
class Class:
    """A column of P, which sums the samples of every identity that has this label now."""

    number: int
    label: str
    count: int
    kind: Kind = "thing"
    origins: frozenset[int] = frozenset()
    """The stores on which its samples without ids were taught."""


def count_samples(classes: Collection[Class]) -> int:
    """Count samples as users do, for whom a picture is one sample however many marks it has."""
    return sum(entry.count for entry in [entry for entry in classes if entry.kind == "picture"] or classes)


@dataclass(frozen=True)
class Residue:
    """What a forgotten class leaves in the sums when some of its embeddings had been trimmed from the log."""

    number: int
    count: int
    origins: frozenset[int] = frozenset()


class Identity(NamedTuple):
    """A class as one store first made it. Its id stays the same through every rename."""

    id: bytes
    label: str | None
    """None once it is forgotten."""
    kind: Kind = "thing"
    stamp: bytes = UNSTAMPED
    """That of its last rename. Forgetting keeps it, to show which rename the forgetter had seen."""

    @property
    def is_fact(self) -> bool:
        """Whether a sync compares it. An identity that was never corrected just travels with its samples."""
        return bool(self.stamp) or self.label is None

    @property
    def rank(self) -> tuple[object, ...]:
        """The order of an identity's versions, in which forgetting wins over renaming."""
        return self.label is None, self.stamp, self.label or "", self.kind


class Placement(NamedTuple):
    """The identity to which a teaching belongs. The last placement of a teaching that is gone is its tombstone."""

    id: bytes
    identity: bytes = NOWHERE
    stamp: bytes = UNSTAMPED
    """That of its last relabelling. Removal keeps it, to show which one the remover had seen."""

    @property
    def rank(self) -> tuple[object, ...]:
        """The order of a placement's versions, in which removing wins over relabelling."""
        return self.identity == NOWHERE, self.stamp, self.identity


Fact = TypeVar("Fact", Identity, Placement)


def later(one: Fact | None, other: Fact) -> Fact:
    return other if one is None or other.rank > one.rank else one


class SampleRow(NamedTuple):
    """One teaching of one file, as a store holds it."""

    seq: int
    id: bytes
    identity: bytes
    stamp: bytes
    hash: bytes
    """The hash of its file or vector, by which it counts only once in a class."""
    x_hash: int
    """The hash of its embedding. Of two embeddings of one file, the one with the lower hash counts."""
    enrolment: int
    counted_in: int
    slot: int
    picture: bytes
    """Where its kept picture lies, if it has one."""

    @property
    def placement(self) -> Placement:
        return Placement(self.id, self.identity, self.stamp)


class EnrolmentRow(NamedTuple):
    number: int
    id: bytes
    origin: int
    time: int = 0
    """Seconds since 1970, or 0 if it is not known."""
    device: str = ""
    samples: int = 0
    """How many of its teachings are still learned, including those whose rows `keep` 0 has dropped."""
    made_here: int = 0
    batch_name: bytes = b""
    """A name that the batches of one `learn` share."""


class Teaching(NamedTuple):
    """A sample on its way into a store."""

    placement: Placement
    hash: bytes
    x_hash: int
    enrolment: int
    x: bytes = b""
    """Its embedding, as one logged row or a grid's payload. Empty if the store that it comes from has not kept it."""
    name: str = ""
    picture: bytes = b""


class Entry(NamedTuple):
    """A sample that is being taught for the first time."""

    label: str
    hash: bytes
    x: bytes
    name: str
    picture: bytes


class RegionRow(NamedTuple):
    name: str
    kind: str
    stamp: bytes = UNSTAMPED
    """When the kind was chosen. It is empty while the kind is only the region's own name."""
    place: str = ""
    """Its camera and box as JSON. It is empty if it has none on this store."""
    place_stamp: bytes = UNSTAMPED

    def merged(self, other: "RegionRow | None") -> "RegionRow":
        """Combine two versions of a region, taking the later kind and the later place."""
        other = other or self
        stamp, kind = max((self.stamp, self.kind), (other.stamp, other.kind))
        place_stamp, place = max((self.place_stamp, self.place), (other.place_stamp, other.place))
        return RegionRow(self.name, kind, stamp, place, place_stamp)


def fact_key(fact: Identity | SampleRow | Placement) -> int:
    """Hash an identity, a teaching or a tombstone to a key that is the same on every store."""
    if isinstance(fact, SampleRow):
        return short_hash(cbor2.dumps([1, fact.id, fact.identity, fact.stamp, fact.x_hash]))
    return short_hash(cbor2.dumps([0 if isinstance(fact, Identity) else 2, *fact]))


def check_facts(identities: Sequence[Identity], placements: Sequence[Placement]) -> None:
    """For facts from elsewhere. Raises ValueError or InputError unless they are sound, and name only each other."""
    facts: list[Identity | Placement] = [*identities, *placements]
    if not all(len(fact.id) == ID_BYTES and is_stamp(fact.stamp) for fact in facts):
        raise ValueError("an id or a stamp is not one of pelm's")
    if not {placement.identity for placement in placements} <= {NOWHERE, *(identity.id for identity in identities)}:
        raise ValueError("a sample names a class that did not come with it")
    for label in {identity.label for identity in identities if identity.label is not None}:
        clean_label(label)

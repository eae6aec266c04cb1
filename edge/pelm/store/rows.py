"""The types of what goes into a store and comes out of it.

A store is a set of facts about identities and teachings. Of two versions of a fact, `later` always picks the
same one. So stores that have seen the same facts agree, in whatever order they saw them.
"""

import hashlib
import secrets
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from pelm.results import Kind

ID_BYTES = 8
STAMP_BYTES = 16
HASH_PREFIX_BYTES = 6
"""As much of a file's hash as is needed to look it up."""
KIND_NAMES = {"thing": "an ordinary class", "background": "a background", "not_this": 'a "not this" class'}
KINDS = tuple(KIND_NAMES)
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

    @property
    def rank(self) -> tuple[object, ...]:
        """The order of an identity's versions, in which forgetting wins over renaming."""
        return self.label is None, self.stamp, self.label or "", self.kind


class Placement(NamedTuple):
    """The identity to which a teaching belongs. The last placement of a teaching that is gone is its tombstone."""

    id: bytes
    identity: bytes = NOWHERE
    stamp: bytes = UNSTAMPED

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
    """Its logged row. Empty if the store that it comes from has not kept it."""
    name: str = ""
    picture: bytes = b""


class Entry(NamedTuple):
    """A sample that is being taught for the first time."""

    label: str
    hash: bytes
    x: bytes
    name: str
    picture: bytes

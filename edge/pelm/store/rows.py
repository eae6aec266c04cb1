"""What goes into a store and comes out of it.

A store is a set of teachings and a set of corrections. Each fact about an identity or a teaching only ever
rises in a fixed order, which `later` gives. So stores that have seen the same facts agree, in whatever
order they saw them.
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
KINDS: tuple[Kind, ...] = ("thing", "background", "not_this")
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
    """A correction's number and random id. As bytes, stamps sort as those pairs do."""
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
    """The column of a forgotten class whose share of M could not be taken out. It keeps the scatter right."""

    number: int
    count: int
    origins: frozenset[int] = frozenset()


class Identity(NamedTuple):
    """A class as one store first made it. It outlasts every rename."""

    id: bytes
    label: str | None
    """None once it is forgotten."""
    kind: Kind = "thing"
    stamp: bytes = UNSTAMPED

    @property
    def rank(self) -> tuple[object, ...]:
        """Forget beats rename."""
        return self.label is None, self.stamp, self.label or "", self.kind


class Placement(NamedTuple):
    """The identity under which a teaching stands. In the table of marks, that of a teaching which is gone."""

    id: bytes
    identity: bytes = NOWHERE
    stamp: bytes = UNSTAMPED

    @property
    def rank(self) -> tuple[object, ...]:
        """Removal beats relabel."""
        return self.identity == NOWHERE, self.stamp, self.identity


Fact = TypeVar("Fact", Identity, Placement)


def later(one: Fact | None, other: Fact) -> Fact:
    return other if one is None or other.rank > one.rank else one


class SampleRow(NamedTuple):
    """One teaching of one file, as a store holds it."""

    seq: int
    id: bytes
    identity: bytes
    """NOWHERE for a sample that is left in a residue."""
    stamp: bytes
    hash: bytes
    """Of its file or vector. It makes the sample count once in a class."""
    x_hash: int
    """Of its logged row. Of two embeddings of one sample, the lower counts."""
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
    """Its teachings that are still learned, with or without their rows."""
    made_here: int = 0
    batch_name: bytes = b""
    """Joins the batches of one `learn`."""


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

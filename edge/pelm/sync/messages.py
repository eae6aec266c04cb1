"""The bytes of a sync: a message is the exchange's version, a step's number, and a deflated MessagePack array.

Either side may be a stranger, so whatever is read here is checked for its size, its types and its sense.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple, TypeVar

import msgspec
import numpy as np

from pelm import disk
from pelm.errors import InputError
from pelm.head.recipe import Recipe
from pelm.inputs.labels import clean_label
from pelm.store.failures import explained_temporary
from pelm.store.rows import (
    ID_BYTES,
    STAMP_BYTES,
    Identity,
    Placement,
    Teaching,
    short_hash,
    stamp_number,
)
from pelm.sync.facts import Delivery, Held

T = TypeVar("T")

VERSION = 2
_VERSION_BYTE = bytes([32 + VERSION])
"""Version 1 began with the step, which was below 32, so each version can tell that the other is not its own."""
_RECORD = struct.Struct("<H?Q")
"""Begins each record of a parcel: its source, whether it is a backup and not a page, and its length."""
MAX_INFLATED_BYTES = 2**20
_MAX_NUMBER = 2**61
_LATEST_TIME_S = 250_000_000_000
_LARGEST_VALUE = 1e18
"""The largest value in a float32 embedding. Its square must fit float32."""
Number = Annotated[int, msgspec.Meta(ge=0, le=_MAX_NUMBER)]
Key = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Step(IntEnum):
    HELLO = 1
    SETTINGS = 2
    SKETCH = 3
    KEYS = 4
    FACTS = 5
    TEACHINGS = 6
    IDENTITIES = 7
    FETCH = 8
    DIGEST = 9
    DELIVER = 16
    MERGE = 17


class Hello(NamedTuple):
    fingerprint: bytes
    facts: Number
    checksum: Key
    """The XOR of its facts' keys."""
    samples: Number
    clock: Number
    keep: int
    """−1 if it keeps every embedding."""
    keeps_pictures: bool
    has_idless: bool
    """Whether `keep` 0 has dropped the ids of some samples, which are then no facts."""
    shares: bool


def is_change(request: bytes) -> bool:
    return request[1:2] >= bytes([Step.DELIVER])


def pack(step: Step, value: object) -> bytes:
    return _VERSION_BYTE + bytes([step]) + zlib.compress(msgspec.msgpack.encode(value), 1)


def step_of(message: bytes) -> Step:
    if message[:1] != _VERSION_BYTE:
        raise InputError(
            f"One side speaks version {VERSION} of the sync exchange and the other does not, so nothing was changed; "
            "install the same pelm on both."
        )
    with checked():
        return Step(message[1])


def unpack(message: bytes, kind: type[T]) -> T:
    """Decode a message's value, which must be of the given type."""
    step_of(message)
    with checked():
        inflater = zlib.decompressobj()
        data = inflater.decompress(message[2:], MAX_INFLATED_BYTES)
        _require(inflater.eof, "it is cut short, or too long")
        return msgspec.msgpack.decode(data, type=kind)


@contextmanager
def checked() -> Iterator[None]:
    """Wrap the reading of a message, so that anything wrong with it is one kind of error."""
    try:
        yield
    except (ValueError, IndexError, RecursionError, struct.error, zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"A message of the sync is not one of pelm's ({error}); upgrade both sides.") from error


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def check_facts(
    identities: Sequence[Identity], samples: Sequence[Held | Teaching], others: Sequence[Placement]
) -> None:
    """Check what types cannot show: the lengths of ids, and that each placement's identity came with it."""
    placements, ids = [sample.placement for sample in samples], {identity.id for identity in identities}
    facts: list[Identity | Placement] = [*identities, *placements, *others]
    with checked():
        for fact in facts:
            _require(len(fact.id) == ID_BYTES and len(fact.stamp) in (0, STAMP_BYTES), "an id has the wrong length")
            _require(stamp_number(fact.stamp) <= _MAX_NUMBER, "a correction's number is out of range")
        _require(all(one.identity in ids for one in placements), "a sample's class did not come with it")
        _require(all(one.identity in ids or not one.identity for one in others), "a class did not come along")
        _require(all(len(one.hash) == 16 and one.x_hash < 2**63 for one in samples), "a hash is of the wrong size")
    for label in {identity.label for identity in identities if identity.label is not None}:
        clean_label(label)


def check_delivery(delivery: Delivery, recipe: Recipe | None) -> Delivery:
    """Without a `recipe`, as on a host that only passes the delivery on, its embeddings are not checked."""
    check_facts(delivery.identities, delivery.teachings, delivery.placements)
    numbers = {row.number for row in delivery.enrolments}
    with checked():
        _require(0 <= delivery.clock <= _MAX_NUMBER, "a correction's number is out of range")
        for row in delivery.enrolments:
            is_sound = len(row.id) == ID_BYTES and 0 <= row.origin <= 2**62 and 0 <= row.time <= _LATEST_TIME_S
            _require(is_sound and len(row.device) < 256, "an enrolment is not one of pelm's")
        for teaching in delivery.teachings:
            _require(teaching.enrolment in numbers, "a sample's enrolment did not come with it")
            if teaching.x and recipe is not None:
                x = np.frombuffer(teaching.x, recipe.row_dtype).astype(np.float64)
                is_sound = len(x) == recipe.dim and np.abs(x).max() <= (127 if recipe.exact else _LARGEST_VALUE)
                _require(is_sound and teaching.x_hash == short_hash(teaching.x), "an embedding is not a sample's")
    return delivery


def add_to_parcel(parcel: BinaryIO, source: int, item: Delivery | Path) -> None:
    """Append a page of samples, or a backup, from the source with that number."""
    if isinstance(item, Path):
        parcel.write(_RECORD.pack(source, True, item.stat().st_size))
        parcel.writelines(disk.read_chunks(item))
    else:
        page = pack(Step.DELIVER, item)
        parcel.write(_RECORD.pack(source, False, len(page)) + page)


def read_parcel(parcel: Path, sources: int, recipe: Recipe, backup: Path) -> Iterator[tuple[int, Delivery | Path]]:
    """Yield each record with its source's number. A backup is copied to `backup`, which the next one overwrites."""
    with parcel.open("rb") as file:
        while start := file.read(_RECORD.size):
            with checked():
                source, is_backup, length = _RECORD.unpack(start)
                most_bytes = parcel.stat().st_size if is_backup else 2 * MAX_INFLATED_BYTES
                _require(source < sources and length <= most_bytes, "its parcel is not whole")
            if is_backup:
                with explained_temporary(), backup.open("wb") as copy:
                    copy.writelines(file.read(min(2**20, length - done)) for done in range(0, length, 2**20))
            yield source, backup if is_backup else check_delivery(unpack(file.read(length), Delivery), recipe)

"""The bytes of a sync: a message is the exchange's version, a step's number, and a deflated CBOR array.

Either side may be a stranger, so whatever is read here is checked for its size, its types and its sense.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import cbor2
import numpy as np

from pelm import disk
from pelm.errors import InputError
from pelm.head.recipe import Recipe
from pelm.inputs.labels import clean_label
from pelm.store.failures import explained_temporary
from pelm.store.rows import (
    ID_BYTES,
    KINDS,
    NOWHERE,
    STAMP_BYTES,
    EnrolmentRow,
    Identity,
    Placement,
    Teaching,
    short_hash,
    stamp_number,
)
from pelm.sync.facts import Delivery, Facts, Held

T = TypeVar("T")

VERSION = 2
_VERSION_BYTE = bytes([32 + VERSION])
"""Version 1 began with the step, which was below 32, so each version can tell that the other is not its own."""
_RECORD = struct.Struct("<H?Q")
"""Begins each record of a parcel: its source, whether it is a backup and not a page, and its length."""
MAX_INFLATED_BYTES = 2**20
_MALFORMED = (
    TypeError,
    ValueError,
    LookupError,
    OverflowError,
    RecursionError,
    struct.error,
    zlib.error,
    cbor2.CBORError,
)
_HASH_BYTES = 16
_MAX_NUMBER = 2**62
_LATEST_TIME_S = 250_000_000_000
_LARGEST_VALUE = 1e18
"""Of a float32 row. Its square must fit float32."""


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
    facts: int
    checksum: int
    """The XOR of its facts' keys."""
    samples: int
    clock: int
    keep: int
    """−1 if it keeps every embedding."""
    keeps_pictures: bool
    has_idless: bool
    """Whether `keep` 0 has dropped the ids of some samples, which are then no facts."""
    shares: bool


def is_change(request: bytes) -> bool:
    return request[1:2] >= bytes([Step.DELIVER])


def pack(step: Step, values: Sequence[object]) -> bytes:
    return _VERSION_BYTE + bytes([step]) + zlib.compress(cbor2.dumps(values), 1)


def unpack(message: bytes) -> tuple[Step, list[Any]]:
    if message[:1] != _VERSION_BYTE:
        raise InputError(
            f"One side speaks version {VERSION} of the sync exchange and the other does not, so nothing was changed; "
            "install the same pelm on both."
        )
    with checked():
        inflater = zlib.decompressobj()
        data = inflater.decompress(message[2:], MAX_INFLATED_BYTES)
        if not inflater.eof:
            raise ValueError("it is cut short, or too long")
        return Step(message[1]), typed(cbor2.loads(data), list)


@contextmanager
def checked() -> Iterator[None]:
    """Wrap the reading of a message, so that anything wrong with it is one kind of error."""
    try:
        yield
    except _MALFORMED as error:
        raise InputError(f"A message of the sync is not one of pelm's ({error}); upgrade both sides.") from error


def typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} stands for {kind.__name__}")
    return value


def number(value: object, most: int = _MAX_NUMBER, least: int = 0) -> int:
    if not least <= (whole := typed(value, int)) <= most:
        raise ValueError("a number is out of range")
    return whole


def key(value: object) -> int:
    return number(value, 2**63 - 1, -(2**63))


def _sized(value: object, *sizes: int) -> bytes:
    if len(data := typed(value, bytes)) not in sizes:
        raise ValueError("an id has the wrong length")
    return data


def _stamp(value: object) -> bytes:
    number(stamp_number(stamp := _sized(value, 0, STAMP_BYTES)), _MAX_NUMBER // 2)
    return stamp


def identity(values: Any) -> Identity:
    id, label, kind, stamp = values
    if label is None:
        return Identity(_sized(id, ID_BYTES), None)
    if kind not in KINDS:
        raise ValueError("a class is of an unknown kind")
    clean_label(label)
    return Identity(_sized(id, ID_BYTES), label, kind, _stamp(stamp))


def _placement(values: Any, identities: set[bytes]) -> Placement:
    id, identity, stamp = values
    if identity == NOWHERE:
        return Placement(_sized(id, ID_BYTES))
    if identity not in identities:
        raise ValueError("a sample names a class that did not come with it")
    return Placement(_sized(id, ID_BYTES), identity, _stamp(stamp))


def _taught_placement(values: Any, identities: set[bytes]) -> Placement:
    if (placement := _placement(values, identities)).identity == NOWHERE:
        raise ValueError("a sample has no class")
    return placement


def from_facts(facts: Facts) -> list[object]:
    return [facts.identities, facts.samples, facts.tombstones]


def to_facts(values: Sequence[Any]) -> Facts:
    identities = list(map(identity, values[0]))
    ids = {one.id for one in identities}
    samples = [
        Held(_taught_placement(placement, ids), _sized(hash, _HASH_BYTES), key(x_hash), number(seq), bool(a), bool(b))
        for placement, hash, x_hash, seq, a, b in values[1]
    ]
    return Facts(identities, samples, [_placement(tombstone, ids) for tombstone in values[2]])


def from_delivery(delivery: Delivery) -> list[object]:
    """Convert a delivery for sending. An embedding's hash is left out where the embedding itself is sent."""
    enrolments = [row[:5] for row in delivery.enrolments]
    teachings = [teaching._replace(x_hash=0) if teaching.x else teaching for teaching in delivery.teachings]
    return [delivery.clock, delivery.identities, delivery.placements, enrolments, teachings]


def to_delivery(values: Sequence[Any], recipe: Recipe | None) -> Delivery:
    """Check and convert a delivery. Without a `recipe`, as on a host that passes it on, embeddings are not checked."""
    clock, identities, placements, enrolments, teachings = values
    delivery = Delivery(number(clock, _MAX_NUMBER // 2), list(map(identity, identities)))
    ids = {one.id for one in delivery.identities}
    delivery.placements = [_placement(placement, ids) for placement in placements]
    delivery.enrolments = [
        EnrolmentRow(number(n), _sized(id, ID_BYTES), number(origin), number(time, _LATEST_TIME_S), _text(device))
        for n, id, origin, time, device in enrolments
    ]
    numbers = {row.number for row in delivery.enrolments}
    for placement, hash, x_hash, enrolment, x, name, picture in teachings:
        if enrolment not in numbers:
            raise ValueError("a sample names an enrolment that did not come with it")
        _check_row(typed(x, bytes), recipe)
        delivery.teachings.append(
            Teaching(
                placement=_taught_placement(placement, ids),
                hash=_sized(hash, _HASH_BYTES),
                x_hash=short_hash(x) if x else key(x_hash),
                enrolment=enrolment,
                x=x,
                name=_text(name),
                picture=typed(picture, bytes),
            )
        )
    return delivery


def _text(value: object) -> str:
    return typed(value, str)[:255]


def _check_row(x: bytes, recipe: Recipe | None) -> None:
    if x and recipe is not None:
        row = np.frombuffer(_sized(x, recipe.row_bytes), recipe.row_dtype).astype(np.float64)
        if not np.abs(row).max() <= (127 if recipe.exact else _LARGEST_VALUE):
            raise ValueError("an embedding holds a value that no sample gives")


def add_to_parcel(parcel: BinaryIO, source: int, item: Delivery | Path) -> None:
    """Append a page of samples, or a backup, from the source with that number."""
    if isinstance(item, Path):
        parcel.write(_RECORD.pack(source, True, item.stat().st_size))
        parcel.writelines(disk.read_chunks(item))
    else:
        page = pack(Step.DELIVER, from_delivery(item))
        parcel.write(_RECORD.pack(source, False, len(page)) + page)


def read_parcel(parcel: Path, sources: int, recipe: Recipe, backup: Path) -> Iterator[tuple[int, Delivery | Path]]:
    """Yield each record with its source's number. A backup is copied to `backup`, which the next one overwrites."""
    with parcel.open("rb") as file:
        while start := file.read(_RECORD.size):
            with checked():
                source, is_backup, length = _RECORD.unpack(start)
                number(source, sources - 1)
                number(length, parcel.stat().st_size if is_backup else 2 * MAX_INFLATED_BYTES)
                item = backup if is_backup else to_delivery(unpack(file.read(length))[1], recipe)
            if is_backup:
                with explained_temporary(), backup.open("wb") as copy:
                    copy.writelines(file.read(min(2**20, length - done)) for done in range(0, length, 2**20))
            yield source, item

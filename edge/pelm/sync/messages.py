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

from pelm import disk, limits
from pelm.errors import InputError
from pelm.head.cells import check_payload
from pelm.head.recipe import Recipe
from pelm.settings import Settings
from pelm.store import regions
from pelm.store.failures import explained_temporary
from pelm.store.rows import (
    HASH_BYTES,
    ID_BYTES,
    Identity,
    Placement,
    RegionRow,
    Teaching,
    check_facts,
    short_hash,
)
from pelm.sync.facts import LARGEST_PAGE_BYTES, Delivery, Held

T = TypeVar("T")

VERSION = 2
_VERSION_BYTE = bytes([32 + VERSION])
"""Version 1 began with the step, which was below 32, so each version can tell that the other is not its own."""
_RECORD = struct.Struct("<H?Q")
"""Begins each record of a parcel: its source, whether it is a backup and not a page, and its length."""
MAX_INFLATED_BYTES = limits.MAX_SAMPLE_BYTES + 2 * LARGEST_PAGE_BYTES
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
    REGIONS = 10
    DELIVER = 16
    MERGE = 17


class Hello(NamedTuple):
    fingerprint: bytes
    """It leaves out the `side`."""
    side: Number
    """The scale of its grid. It is 0 if it has no grid, or has not been taught yet."""
    facts: Number
    checksum: int
    """The XOR of its facts' keys."""
    regions: int
    """A checksum of its regions."""
    samples: Number
    clock: Number
    keeps_all: bool
    is_trimmed: bool
    """Whether its sums may hold samples whose embeddings are gone."""
    has_idless: bool
    """Whether `keep` 0 has dropped the ids of some samples, which are then no facts."""
    residue: Number
    pictures: Number
    keeps_pictures: bool
    shares: bool
    is_from_older_format: bool


def fingerprint_of(settings: Settings) -> bytes:
    """Hash what stores must have in common. A grid's scale is left out, since an empty store takes another's."""
    return bytes.fromhex(settings.with_side(0).fingerprint)[:8]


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


def check_samples(
    identities: Sequence[Identity], samples: Sequence[Held | Teaching], others: Sequence[Placement]
) -> None:
    """Check what types cannot show."""
    with checked():
        check_facts(identities, [*(sample.placement for sample in samples), *others])
        for sample in samples:
            is_sound = len(sample.hash) in (HASH_BYTES, HASH_BYTES + ID_BYTES) and sample.x_hash < 2**63
            _require(is_sound and sample.placement.identity, "a sample has no class, or a wrong hash")


def check_delivery(delivery: Delivery, recipe: Recipe | None) -> Delivery:
    """Without a `recipe`, as on a host that only passes the delivery on, its embeddings are not checked."""
    check_samples(delivery.identities, delivery.teachings, delivery.placements)
    numbers = {row.number for row in delivery.enrolments}
    with checked():
        _require(0 <= delivery.clock <= _MAX_NUMBER, "a correction's number is out of range")
        for row in delivery.enrolments:
            is_sound = len(row.id) == ID_BYTES and 0 <= row.origin <= 2**62 and 0 <= row.time <= _LATEST_TIME_S
            _require(is_sound and len(row.device) < 256, "an enrolment is not one of pelm's")
        for teaching in delivery.teachings:
            _require(teaching.enrolment in numbers, "a sample's enrolment did not come with it")
            _require(not teaching.x or teaching.x_hash == short_hash(teaching.x), "an embedding is damaged")
            _require(recipe is None or _fits(teaching, recipe), "an embedding is not one that a sample gives")
    check_regions(delivery.regions)
    return delivery


def _fits(teaching: Teaching, recipe: Recipe) -> bool:
    if recipe.grid is not None:
        if teaching.x:
            check_payload(recipe, teaching.x)
        return True
    x = np.frombuffer(teaching.x, recipe.row_dtype).astype(np.float64)
    most = 127 if recipe.exact else _LARGEST_VALUE
    return len(teaching.hash) == HASH_BYTES and len(x) in (0, recipe.dim) and bool(np.abs(x).max(initial=0) <= most)


def check_regions(rows: list[RegionRow]) -> list[RegionRow]:
    with checked():
        regions.check(rows)
    return rows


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

"""The keys of each request that is not in the table of operations. docs/protocol.md explains them.

An unknown key is refused, so that no option is ever ignored unseen.
"""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from pelm import limits
from pelm.inputs.samples import ID_BYTES
from pelm_bridge.wire import numbers
from pelm_bridge.wire.blocks import BLOCK_HASH_BYTES
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import Rc, Refusal
from pelm_bridge.wire.signing import AUTH_BYTES

T = TypeVar("T")
Unsigned = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**32 - 1)]
Offset = Annotated[int, Meta(ge=0, le=limits.MAX_BACKUP_BYTES)]
Sha256 = Annotated[bytes, Meta(min_length=32, max_length=32)]
SampleId = Annotated[bytes, Meta(min_length=ID_BYTES, max_length=ID_BYTES)]
RequestId = Annotated[bytes, Meta(min_length=4, max_length=32)]
Auth = Annotated[bytes, Meta(min_length=AUTH_BYTES, max_length=AUTH_BYTES)]
PageSize = Annotated[int, Meta(ge=numbers.MIN_PAGE_BYTES)]
BatchName = Annotated[bytes, Meta(min_length=1, max_length=32)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Box = tuple[float, float, float, float]


def malformed(cause: object) -> Refusal:
    return Refusal(Rc.MALFORMED, f"The request is malformed ({str(cause)[:200]}); see pelm's protocol page.")


def read(fields: Any, kind: type[T], where: str = "") -> T:
    """Validate a request's map as `kind`. A null counts as absent."""
    try:
        return msgspec.convert(_without_nulls(fields), kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise malformed(f"{where}{error}") from None


def take(fields: Map, key: str, kind: Any, default: Any = None) -> Any:
    """Remove one key from a request's map, and validate it as `kind`."""
    value = fields.pop(key, None)
    return default if value is None else read(value, kind, f"{key}: ")


def take_only(fields: Map, key: str, kind: Any, default: Any = None) -> Any:
    """`take`, for a request that has no other key."""
    value = take(fields, key, kind, default)
    read(fields, Keys)
    return value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


class Keys(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A request with no keys of its own, and the base of all the others."""


class Hello(Keys):
    features: bool = False
    intake: bool = False


class Poll(Keys):
    job: Unsigned
    off: Unsigned | None = None


class Cancel(Keys):
    job: Unsigned | None = None
    keep: bool = False


class Chunk(Keys):
    off: Unsigned = 0
    data: bytes = b""


class LastChunk(Chunk, kw_only=True):
    sha: Sha256


class Known(Keys):
    ids: Annotated[list[tuple[str, SampleId]], Meta(max_length=numbers.MAX_SAMPLES)]


class Source(Keys):
    """One sample, or some frames of a camera."""

    image: bytes | None = None
    vector: bytes | None = None
    camera: Unsigned | None = None
    label: str | None = None
    crop: Box | None = None
    region: str | None = None
    id: SampleId | None = None
    name: Annotated[str, Meta(max_length=numbers.MAX_NAME_BYTES)] = ""
    marks: list[tuple[str, Fraction, Fraction, Fraction, Fraction]] | None = None
    burst: Annotated[str, Meta(max_length=numbers.MAX_NAME_BYTES)] | None = None
    count: Positive = 1
    interval_ms: Unsigned = 0
    spread: bool = False

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.image, self.vector, self.camera)) > 1:
            raise ValueError("give only one of `image`, `vector` and `camera`")
        if self.camera is None and (self.count > 1 or self.interval_ms or self.spread):
            raise ValueError("`count`, `interval_ms` and `spread` are for a camera")
        if self.marks is not None and (self.image is None or self.crop):
            raise ValueError("`marks` go with an `image` that has no `crop`")
        if self.vector is not None and (self.crop or len(self.vector) % 4):
            raise ValueError("a `vector` holds float32 values of 4 bytes each, and has no `crop`")


class Sources(Source):
    samples: list[Source] | None = None


class Predict(Sources):
    top: Unsigned = 0
    views: Annotated[int, Meta(ge=1, le=numbers.MAX_SAMPLES)] = 1
    regions: Annotated[list[str], Meta(max_length=numbers.MAX_SAMPLES)] = []
    state: bool = False
    counts: bool = False
    heat: bool = False
    whole: bool = False


class Part(Sources):
    batch: BatchName | None = None
    part: Unsigned = 0
    first: Unsigned | None = None
    mirror: bool = False


class Stage(Part, kw_only=True):
    batch: BatchName
    part: Unsigned
    lease_ms: Unsigned | None = None


class Enroll(Part):
    group: Annotated[bytes, Meta(min_length=8, max_length=8)] | None = None
    more: bool = False
    once: RequestId | None = None
    background: bool = False
    not_this: bool = False
    classes: bool = False
    feedback: bool = False
    suspects: bool = False
    warnings: bool = False


class Snapshot(Keys):
    camera: Unsigned
    crop: Box | None = None


class Events(Keys):
    camera: Unsigned = 0
    since: Unsigned | None = None
    watch: Unsigned | None = None
    most: Positive | None = None
    crop: Box | None = None
    line: Box | None = None
    settle_ms: Unsigned | None = None
    views: Unsigned | None = None
    region: str | None = None
    count: str | None = None
    whole: bool = False


class Exchange(Keys):
    request: bytes
    file: Sha256 | None = None


class Backup(Keys):
    backbone: bool = False
    file: Sha256 | None = None
    at: Offset = 0
    have: Annotated[bytes, Meta(min_length=BLOCK_HASH_BYTES, max_length=BLOCK_HASH_BYTES)] | None = None


class Restore(Keys):
    file: Sha256 | None = None
    length: Offset = 0
    at: Offset = 0
    block: bytes | None = None
    commit: bool = False

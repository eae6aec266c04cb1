"""Samples as they go on the line. The host checks and scales them, so that the line carries no more than it must."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from pelm.batches import map_ahead
from pelm.errors import InputError
from pelm.inputs.framing import Crop, Framing
from pelm.inputs.samples import Sample, is_embedding, load
from pelm_bridge import pictures
from pelm_bridge.wire.messages import Map, decode_map, encode_map
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES

_PART_BYTES = 11_000
"""About a second of the line: enough that a request's own bytes hardly count, and progress still shows."""
_HELD_BYTES = 16 * 2**20


@dataclass(frozen=True)
class DeviceCamera:
    """Frames from one of the device's own cameras, in place of a picture. `"camera:0"` is short for one frame."""

    number: int
    count: int | None = 1
    """None goes on predicting for as long as the answers are read."""
    interval_s: float = 0.0

    def __post_init__(self) -> None:
        if self.number < 0 or (self.count is not None and self.count < 1) or not 0 <= self.interval_s <= 3600:
            raise InputError("A camera needs a number from 0, a count from 1 and an interval of 0 to 3600 s.")

    @property
    def name(self) -> str:
        return f"camera:{self.number}"


@dataclass(frozen=True)
class Payload:
    name: str
    fields: Map = field(default_factory=dict)
    """The sample's keys in a request."""
    id: bytes = b""
    error: InputError | None = None

    @property
    def count(self) -> int:
        return int(self.fields.get("count", 1))

    @property
    def size(self) -> int:
        return len(self.fields.get("vector") or self.fields.get("image") or b"")


@dataclass(frozen=True)
class Intake:
    """What the device's store takes."""

    dim: int
    raw: bool
    framing: Framing | None

    def prepare(self, sample: Sample) -> Payload:
        """A sample that cannot be used comes back with the error that a local store would give."""
        label = {} if sample.label is None else {"label": sample.label}
        try:
            if self.framing is None or is_embedding(sample, self.dim):
                loaded = load(sample, self.dim, self.raw)
                # The device finds the same id from the same vector.
                own_id = {"id": sample.id} if sample.id else {}
                return Payload(sample.name, {"vector": loaded.vector().tobytes(), **own_id, **label}, loaded.id)
            loaded = load(sample)
            pixels, image = loaded.pixels(self.framing), loaded.content
        except InputError as error:
            return Payload(sample.name, error=error)
        # A file that is small already goes as it is, and so gives the very embedding that it would locally.
        if not (
            isinstance(image, bytes)
            and sample.crop is None
            and len(image) <= pictures.budget_bytes(self.framing)
            and pictures.objection(image, self.framing) is None
        ):
            image = pictures.to_jpeg(pixels, self.framing)
        return Payload(sample.name, {"image": image, "id": loaded.id, **label}, loaded.id)

    def prepare_each(self, samples: Iterable[Sample], threads: int) -> Iterator[Payload]:
        # Looking ahead is for files and lists. A live source is answered as each picture comes.
        ahead = self.framing is not None and (getattr(samples, "total", None) or 0) > 1
        return map_ahead(self.prepare, samples, threads if ahead else 1)


def camera_fields(camera: DeviceCamera, crop: Crop | None) -> Map:
    return {"camera": camera.number, **({"crop": crop} if crop else {})}


def filming(camera: DeviceCamera, crop: Crop | None) -> Iterator[Payload]:
    """An enrolment's frames, in as many requests as the device's limits call for."""
    if camera.count is None:
        raise InputError("An enrolment from a camera must end; give it a count.")
    interval_ms = round(camera.interval_s * 1000)
    most = min(MAX_FRAMES, MAX_FILMING_MS // max(interval_ms, 1) + 1)
    for start in range(0, camera.count, most):
        timing = {"count": min(most, camera.count - start), "interval_ms": interval_ms}
        yield Payload(camera.name, {**camera_fields(camera, crop), **timing})


def in_parts(payloads: Iterable[Payload], most: int) -> Iterator[list[Payload]]:
    """A list for each request. Small samples share one. A camera or an error goes alone."""
    part: list[Payload] = []
    size = 0
    for payload in payloads:
        if part and not payload.size:
            yield part
            part, size = [], 0
        part.append(payload)
        size += payload.size
        if not payload.size or len(part) >= most or size >= _PART_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def request_fields(part: list[Payload]) -> Map:
    return part[0].fields if len(part) == 1 else {"samples": [payload.fields for payload in part]}


class Spool:
    """Payloads that are all sound, kept so that they can be sent again after the device restarts."""

    def __init__(self, payloads: Iterable[Payload]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._index: list[tuple[Payload, int]] = []
        self.count = 0
        try:
            for payload in payloads:
                if payload.error is not None:
                    raise payload.error
                self._index.append((replace(payload, fields={}), self._file.write(encode_map(payload.fields))))
                self.count += payload.count
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[Payload]:
        self._file.seek(0)
        for payload, size in self._index:
            yield replace(payload, fields=decode_map(self._file.read(size)))

    def close(self) -> None:
        self._file.close()

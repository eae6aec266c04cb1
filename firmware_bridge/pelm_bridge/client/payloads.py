"""Samples as they go to a device. The host checks and scales them, so that the line carries no more than it must."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pelm.batches import map_ahead
from pelm.cameras import DeviceCamera
from pelm.errors import InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Crop, Framing
from pelm.inputs.samples import Loaded, Sample, Samples
from pelm_bridge.wire import pictures
from pelm_bridge.wire.errors import encodable
from pelm_bridge.wire.messages import Map, decode_map, encode_map
from pelm_bridge.wire.numbers import MAX_NAME_BYTES

_LOSSLESS_FILE_BYTES = 4 * 2**20
_HELD_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Payload:
    name: str
    fields: Map = field(default_factory=dict)
    """The sample's keys in a request."""
    id: bytes = b""
    error: InputError | None = None
    until: threading.Event | None = None
    """Ends a camera's filming early."""

    @property
    def count(self) -> int:
        return int(self.fields.get("count", 1))

    @property
    def size(self) -> int:
        """It is 0 for a camera or an error."""
        return len(self.fields.get("vector") or self.fields.get("image") or b"")


@dataclass(frozen=True)
class Packer:
    """Turns samples into payloads for one device's store."""

    intake: Intake
    threads: int
    teaching: bool
    lossless: bool

    def pack_each(self, samples: Samples) -> Iterator[Payload]:
        # Files and lists are read ahead. A live source is answered as each picture comes.
        ahead = self.intake.pictures and (samples.total or 0) > 1
        return map_ahead(self.pack, samples, self.threads if ahead else 1)

    def pack(self, sample: Sample) -> Payload:
        """A sample that cannot be used comes back with the error that a local store would give."""
        fields: Map = {"label": sample.label} if self.teaching and sample.label is not None else {}
        if self.teaching or self.intake.pictures:
            fields["name"] = _shortened(sample.name)
        if self.teaching and sample.marks is not None:
            fields["marks"] = [[mark.label, *map(float, (mark.x, mark.y, mark.w, mark.h))] for mark in sample.marks]
        if self.teaching and sample.burst is not None:
            fields["burst"] = _shortened(sample.burst)
        if not self.teaching and sample.region is not None:
            # The host has cut the region out, so the device must not crop it again.
            fields |= {"region": sample.region, "crop": (0, 0, 1, 1)}
        try:
            loaded = self.intake.load(sample)
            if self.intake.framing and self.intake.is_picture(sample):
                fields |= {"image": self._image(loaded, self.intake.framing), "id": loaded.id}
            else:
                # The device finds the same id from the same vector.
                fields |= {"vector": loaded.vector().tobytes(), **({"id": sample.id} if sample.id else {})}
        except InputError as error:
            return Payload(sample.name, error=error)
        return Payload(sample.name, fields, loaded.id)

    def pack_file(self, sample: Sample, regions: int) -> Payload | None:
        """Pack a picture's file as it is, unless sending so many regions of it would cost less."""
        with suppress(InputError):
            if (framing := self.intake.framing) and (file := _as_it_is(self.intake.load(sample), framing)):
                most_bytes = _LOSSLESS_FILE_BYTES if self.lossless else regions * pictures.budget_bytes(framing) // 2
                if len(file) <= most_bytes:
                    return Payload(sample.name, {"image": file, "name": _shortened(sample.name)})
        return None

    def _image(self, loaded: Loaded, framing: Framing) -> bytes:
        as_it_is = _as_it_is(loaded, framing)
        if self.lossless and not self.teaching and 0 < len(as_it_is) <= _LOSSLESS_FILE_BYTES:
            return as_it_is
        # Decoding it here finds a damaged file before any sample of its enrolment is sent.
        is_kept = self.teaching and self.intake.keeps_pictures
        pixels, kept = loaded.pixels_and_jpeg(framing) if is_kept else (loaded.pixels(framing), b"")
        # A file that is small enough goes as it is, and so gives the very embedding that it would locally.
        most_bytes = _LOSSLESS_FILE_BYTES if self.lossless else max(pictures.budget_bytes(framing), len(kept))
        if 0 < len(as_it_is) <= most_bytes:
            return as_it_is
        if kept and not pictures.objection(kept, framing):
            return kept
        return pictures.to_png(pixels) if self.lossless else pictures.to_jpeg(pixels)


def _as_it_is(loaded: Loaded, framing: Framing) -> bytes:
    """Return a sample's file if the device would make the same of it, and otherwise nothing."""
    file, sample = loaded.content, loaded.sample
    is_edited = sample.crop or sample.levels or sample.mirrored
    return file if isinstance(file, bytes) and not is_edited and not pictures.objection(file, framing) else b""


def _shortened(name: str) -> str:
    """A long path loses its start, since its end says the most."""
    return encodable(name).encode()[-MAX_NAME_BYTES:].decode(errors="ignore")


def camera_fields(camera: DeviceCamera, crop: Crop | None) -> Map:
    return {"camera": camera.number, "interval_ms": round(camera.interval_s * 1000), **({"crop": crop} if crop else {})}


def in_parts(payloads: Iterable[Payload], most: int, most_bytes: int) -> Iterator[list[Payload]]:
    """Group small samples. A camera goes alone."""
    part: list[Payload] = []
    size = 0
    for payload in payloads:
        if part and not payload.size:
            yield part
            part, size = [], 0
        part.append(payload)
        size += payload.size
        if not payload.size or len(part) >= most or size >= most_bytes:
            yield part
            part, size = [], 0
    if part:
        yield part


def request_fields(part: list[Payload]) -> Map:
    return part[0].fields if len(part) == 1 else {"samples": [payload.fields for payload in part]}


class Spool:
    """Keeps payloads as they are first walked, so that they can be sent again after the device restarts.

    Walking raises the error of the first one that has any.
    """

    def __init__(self, payloads: Iterable[Payload]) -> None:
        self._fresh = iter(payloads)
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._index: list[tuple[Payload, int]] = []

    def check_all(self) -> int:
        """Returns the number of samples."""
        return sum(payload.count for payload in self)

    def __iter__(self) -> Iterator[Payload]:
        self._file.seek(0)
        for payload, size in self._index:
            yield replace(payload, fields=decode_map(self._file.read(size), size))
        for payload in self._fresh:
            if payload.error is not None:
                raise payload.error
            self._index.append((replace(payload, fields={}), self._file.write(encode_map(payload.fields))))
            yield payload

    def close(self) -> None:
        self._file.close()

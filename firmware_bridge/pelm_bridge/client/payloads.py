"""Samples as they go on the line. The host checks and scales them, so that the line carries no more than it must."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pelm import DeviceCamera
from pelm.batches import map_ahead
from pelm.cameras import as_camera
from pelm.errors import InputError
from pelm.inputs import intake
from pelm.inputs.pictures.framing import Crop, Framing
from pelm.inputs.samples import Loaded, Sample, is_embedding, load
from pelm.inputs.sources import Samples, find_images
from pelm.target import CropArgument
from pelm_bridge.client.calls import Calls
from pelm_bridge.wire import pictures
from pelm_bridge.wire.errors import encodable
from pelm_bridge.wire.messages import Map, decode_map, encode_map
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES, MAX_NAME_BYTES

PART_BYTES = 11_000
"""About a second of the line: enough that a request's own bytes hardly count, and progress still shows."""
_HELD_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Payload:
    name: str
    fields: Map = field(default_factory=dict)
    """The sample's keys in a request."""
    id: bytes = b""
    error: InputError | None = None
    until: threading.Event | None = None
    """For a camera: ends the filming early."""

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
    keeps_pictures: bool
    features: tuple[str, ...]
    """The headings under which a table's columns are found, if the store knows any."""

    takes_names: bool = True

    @staticmethod
    def of(calls: Calls) -> "Intake":
        hello = calls.greet()
        takes = hello["input"]
        framing = Framing(takes["width"], takes["height"], takes["fit"]) if "width" in takes else None
        return Intake(takes["dim"], takes["raw"], framing, "keep" in hello["abilities"], calls.features)

    def find(self, images: Any, crop: CropArgument, bgr: bool) -> list[Samples | DeviceCamera]:
        """The host's samples and the device's cameras among `images`, in order."""

        def on_host(items: Any) -> Samples:
            return find_images(items, intake.Intake(self.dim, self.framing, features=self.features), crop=crop, bgr=bgr)

        items = images if isinstance(images, list | tuple) else [images]
        if not any(map(as_camera, items)):
            return [on_host(images)]
        return [as_camera(item) or on_host([item]) for item in items]

    def for_asking(self) -> "Intake":
        """Nothing of a question is kept, and only a picture can be refused by the device alone, and need its name."""
        return replace(self, keeps_pictures=False, takes_names=self.takes_names and self.framing is not None)

    def prepare(self, sample: Sample) -> Payload:
        """A sample that cannot be used comes back with the error that a local store would give."""
        about: Map = {} if sample.label is None else {"label": sample.label}
        if self.takes_names:
            # The end of a path says the most.
            about["name"] = encodable(sample.name).encode()[-MAX_NAME_BYTES:].decode(errors="ignore")
        try:
            if self.framing is None or is_embedding(sample, self.dim):
                loaded = load(sample, self.dim, self.raw)
                # The device finds the same id from the same vector.
                own_id = {"id": sample.id} if sample.id else {}
                return Payload(sample.name, {"vector": loaded.vector().tobytes(), **own_id, **about}, loaded.id)
            loaded = load(sample)
            image = self._image(loaded, self.framing)
        except InputError as error:
            return Payload(sample.name, error=error)
        return Payload(sample.name, {"image": image, "id": loaded.id, **about}, loaded.id)

    def prepare_each(self, samples: Samples, threads: int, labelled: bool = False) -> Iterator[Payload]:
        # Looking ahead is for files and lists. A live source is answered as each picture comes.
        ahead = self.framing is not None and (samples.total or 0) > 1
        walk = samples if labelled else (replace(sample, label=None) for sample in samples)
        return map_ahead(self.prepare, walk, threads if ahead else 1)

    def _image(self, loaded: Loaded, framing: Framing) -> bytes:
        pixels, kept = loaded.pixels_and_jpeg(framing) if self.keeps_pictures else (loaded.pixels(framing), b"")
        file, sample = loaded.content, loaded.sample
        # A file that is small already goes as it is, and so gives the very embedding that it would locally.
        if (
            isinstance(file, bytes)
            and not (sample.crop or sample.levels or sample.mirrored)
            and len(file) <= max(pictures.budget_bytes(framing), len(kept))
            and pictures.objection(file, framing) is None
        ):
            return file
        return kept if kept and pictures.objection(kept, framing) is None else pictures.to_jpeg(pixels, framing)


def camera_fields(camera: DeviceCamera, crop: Crop | None) -> Map:
    return {"camera": camera.number, **({"crop": crop} if crop else {})}


def filming(camera: DeviceCamera, crop: Crop | None, more: Map) -> Iterator[Payload]:
    """An enrolment's frames, in as many requests as the device's limits call for. Each request gets `more`."""
    if camera.count is None:
        raise InputError("An enrolment from a camera must end; give it a count.")
    interval_ms = round(camera.interval_s * 1000)
    most = min(MAX_FRAMES, MAX_FILMING_MS // max(interval_ms, 1) + 1)
    for start in range(0, camera.count, most):
        timing = {"count": min(most, camera.count - start), "interval_ms": interval_ms}
        yield Payload(camera.name, {**camera_fields(camera, crop), **timing, **more}, until=camera.until)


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
        if not payload.size or len(part) >= most or size >= PART_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def request_fields(part: list[Payload]) -> Map:
    return part[0].fields if len(part) == 1 else {"samples": [payload.fields for payload in part]}


class Spool:
    """Payloads, kept as they are first walked so that they can be sent again after the device restarts.

    Walking raises the error of the first one that is not sound.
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
            yield replace(payload, fields=decode_map(self._file.read(size)))
        for payload in self._fresh:
            if payload.error is not None:
                raise payload.error
            self._index.append((replace(payload, fields={}), self._file.write(encode_map(payload.fields))))
            yield payload

    def close(self) -> None:
        self._file.close()

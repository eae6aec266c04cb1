"""The samples of a request: pictures, vectors or a camera's frames."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pelm.cameras import Camera
from pelm.errors import InputError
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.inputs.samples import ID_BYTES, Sample, refusal
from pelm.settings import Settings
from pelm_bridge.server.fields import Fields, malformed
from pelm_bridge.server.jobs import Job
from pelm_bridge.wire import pictures
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES, MAX_NAME_BYTES, MAX_SAMPLES, Rc, Refusal


@dataclass(frozen=True)
class Filming:
    camera: Camera
    count: int
    interval_s: float
    spread: bool
    crop: Crop | None
    label: str | None


Intake = list[Sample | Filming]


def count_of(intake: Intake) -> int:
    return sum(item.count if isinstance(item, Filming) else 1 for item in intake)


def read_lesson(fields: Fields, cameras: Mapping[int, Camera], part: int) -> Intake:
    """Empty if the request names no sample."""
    label = _label(fields, None)
    if "camera" in fields:
        return [read_filming(fields, cameras, label, MAX_FRAMES)]
    prefix = f"part {part}, " if part else ""
    return [_sample(entry, f"{prefix}sample {index}", _label(entry, label)) for index, entry in _entries(fields)]


def read_question(fields: Fields, cameras: Mapping[int, Camera], views: int) -> Intake:
    """The views of one thing may come from several cameras."""
    intake: Intake = [
        read_filming(entry, cameras, None, views) if "camera" in entry else _sample(entry, f"sample {index}", None)
        for index, entry in _entries(fields)
    ]
    if any(isinstance(item, Filming) for item in intake) and count_of(intake) > views:
        raise Refusal(Rc.TOO_LARGE, "A request with a camera gets one answer; give only that one's `views`.")
    return intake


def read_camera(fields: Fields, cameras: Mapping[int, Camera]) -> int:
    number = fields.integer("camera")
    if number not in cameras:
        offered = f"it has {', '.join(camera.name for camera in cameras.values())}" if cameras else "it has none"
        raise Refusal(
            Rc.NO_CAMERA, f"The device has no camera:{number} ({offered}); give `pelm serve` --camera {number}=SOURCE."
        )
    return number


def read_filming(fields: Fields, cameras: Mapping[int, Camera], label: str | None = None, most: int = 1) -> Filming:
    camera = cameras[read_camera(fields, cameras)]
    count, interval_ms = fields.integer("count", 1, 1), fields.integer("interval_ms", 0)
    if count > most or (count - 1) * interval_ms > MAX_FILMING_MS:
        raise Refusal(
            Rc.TOO_LARGE,
            f"This request may take {most:,} frames at most, within {MAX_FILMING_MS // 1000} s; ask for fewer.",
        )
    return Filming(camera, count, interval_ms / 1000, fields.flag("spread"), read_crop(fields), label)


def walk(intake: Intake, settings: Settings, job: Job) -> Iterator[Sample]:
    """Only what is safe to decode, with the job's progress kept up to date."""
    job.total = count_of(intake)
    for sample in chain.from_iterable(_film(item, job) if isinstance(item, Filming) else [item] for item in intake):
        job.sleep()
        source, framing = sample.source, settings.framing
        if framing is None and not (isinstance(source, np.ndarray) and source.ndim == 1):
            dim = settings.recipe.dim
            raise InputError(f"This store has no backbone, so it takes vectors of {dim:,} values; send those.")
        if framing and isinstance(source, bytes) and (clause := pictures.objection(source, framing)):
            raise refusal(sample, clause)
        if isinstance(source, np.ndarray) and source.ndim == 1 and source.size != settings.recipe.dim:
            clause = f"it has {source.size} values, and this store takes {settings.recipe.dim}; check the source"
            raise refusal(sample, clause)
        yield sample
        job.done += 1


def _film(filming: Filming, job: Job) -> Iterator[Sample]:
    camera = filming.camera
    for index, frame in enumerate(camera.frames(filming.count, filming.interval_s, job.sleep, filming.spread)):
        name = camera.name if filming.label is None else f"{camera.name}[{index}]"
        yield Sample(name, frame, filming.label, filming.crop)
        if job.enough.is_set():
            return


def _entries(fields: Fields) -> Iterator[tuple[int, Fields]]:
    """Each sample's keys, which must all have been read before the next is asked for."""
    if "image" in fields or "vector" in fields or "camera" in fields:
        yield 0, fields
        return
    entries = fields.optional("samples", list) or []
    if len(entries) > MAX_SAMPLES:
        raise Refusal(Rc.TOO_LARGE, f"A request holds at most {MAX_SAMPLES} samples; stage them in parts.")
    for index, entry in enumerate(map(Fields, entries)):
        yield index, entry
        entry.finish()


def _label(fields: Fields, default: str | None) -> str | None:
    label = fields.optional("label", str)
    return default if label is None else clean_label(label)


def read_crop(fields: Fields) -> Crop | None:
    crop = fields.optional("crop", list)
    if crop is not None and not (len(crop) == 4 and all(type(value) in (int, float) for value in crop)):
        raise malformed("crop", "must be four numbers")
    return parse_crop(crop)


def _sample(fields: Fields, unnamed: str, label: str | None) -> Sample:
    name, sample_id = fields.optional("name", str) or unnamed, fields.token("id", ID_BYTES, ID_BYTES)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise malformed("name", f"must be at most {MAX_NAME_BYTES:,} bytes")
    if (vector := fields.optional("vector", bytes)) is None:
        return Sample(name, fields.required("image", bytes), label, read_crop(fields), id=sample_id)
    if len(vector) % 4:
        raise malformed("vector", "must hold little-endian float32 values, of 4 bytes each")
    return Sample(name, np.frombuffer(vector, "<f4"), label, id=sample_id)

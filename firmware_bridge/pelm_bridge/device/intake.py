"""The samples of a request (pictures, vectors or a camera's frames) → embeddings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pelm.cameras import Camera
from pelm.encoding import Encoded
from pelm.errors import InputError
from pelm.inputs.framing import Crop, parse_crop
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import ID_BYTES, Sample, load, refusal
from pelm.learner import Learner
from pelm.store.settings import Settings
from pelm_bridge import pictures
from pelm_bridge.device.fields import Fields, malformed
from pelm_bridge.device.jobs import Job
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES, MAX_SAMPLES, Rc, Refusal


@dataclass(frozen=True)
class Filming:
    camera: Camera
    count: int
    interval_s: float
    crop: Crop | None
    label: str | None


Intake = list[Sample] | Filming


def read_intake(fields: Fields, cameras: Mapping[int, Camera], teaching: bool) -> Intake:
    """Empty if the request names no sample."""
    label = _label(fields, None) if teaching else None
    if "camera" in fields:
        return read_filming(fields, cameras, label, MAX_FRAMES if teaching else 1)
    if "image" in fields or "vector" in fields:
        return [_sample(fields, 0, label)]
    entries = fields.optional("samples", list) or []
    if len(entries) > MAX_SAMPLES:
        raise Refusal(Rc.TOO_LARGE, f"A request holds at most {MAX_SAMPLES} samples; stage them in parts.")
    samples = []
    for index, entry in enumerate(map(Fields, entries)):
        samples.append(_sample(entry, index, _label(entry, label) if teaching else None))
        entry.finish()
    return samples


def read_filming(fields: Fields, cameras: Mapping[int, Camera], label: str | None = None, most: int = 1) -> Filming:
    number = fields.integer("camera")
    if number not in cameras:
        offered = f"it has {', '.join(camera.name for camera in cameras.values())}" if cameras else "it has none"
        raise Refusal(
            Rc.NO_CAMERA, f"The device has no camera:{number} ({offered}); give `pelm serve` --camera {number}=SOURCE."
        )
    count, interval_ms = fields.integer("count", 1, 1), fields.integer("interval_ms", 0)
    if count > most or (count - 1) * interval_ms > MAX_FILMING_MS:
        raise Refusal(
            Rc.TOO_LARGE,
            f"This request may take {most:,} frames at most, within {MAX_FILMING_MS // 1000} s; ask for fewer.",
        )
    return Filming(cameras[number], count, interval_ms / 1000, _crop(fields), label)


def _label(fields: Fields, default: str | None) -> str | None:
    label = fields.optional("label", str)
    return default if label is None else clean_label(label)


def _crop(fields: Fields) -> Crop | None:
    crop = fields.optional("crop", list)
    if crop is not None and not (len(crop) == 4 and all(type(value) in (int, float) for value in crop)):
        raise malformed("crop", "must be four numbers")
    return parse_crop(crop)


def _sample(fields: Fields, index: int, label: str | None) -> Sample:
    name, sample_id = f"sample {index}", fields.token("id", ID_BYTES, ID_BYTES)
    if (vector := fields.optional("vector", bytes)) is None:
        return Sample(name, fields.required("image", bytes), label, _crop(fields), id=sample_id)
    if len(vector) % 4:
        raise malformed("vector", "must hold little-endian float32 values, of 4 bytes each")
    return Sample(name, np.frombuffer(vector, "<f4"), label, id=sample_id)


def walk(intake: Intake, job: Job) -> Iterator[Sample]:
    """With the job's progress kept up to date."""
    if isinstance(intake, Filming):
        frames = intake.camera.frames(intake.count, intake.interval_s, job.sleep)
        job.total, samples = intake.count, (Sample(intake.camera.name, f, intake.label, intake.crop) for f in frames)
    else:
        job.total, samples = len(intake), (sample for sample in intake)
    for sample in samples:
        job.sleep()
        yield sample
        job.done += 1


def encode(learner: Learner, settings: Settings, sample: Sample) -> Encoded:
    source, recipe = sample.source, settings.recipe
    if settings.framing is None and not (isinstance(source, np.ndarray) and source.ndim == 1):
        raise InputError(f"This store has no backbone, so it takes vectors of {recipe.dim:,} values; send those.")
    if settings.framing is None or (isinstance(source, np.ndarray) and source.ndim == 1):
        loaded = load(sample, recipe.dim, recipe.raw)
        return Encoded(sample.name, sample.label, loaded.id, loaded.vector())
    if isinstance(source, bytes) and (clause := pictures.objection(source, settings.framing)):
        raise refusal(sample, clause)
    # One at a time, so that the learner keeps to one runtime session and one decoded picture.
    return Encoded(sample.name, sample.label, load(sample).id, learner.embed(sample)[0])

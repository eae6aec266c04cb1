"""The samples of a request: pictures, vectors or a camera's frames."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pelm import Learner
from pelm.cameras import Camera, DeviceCamera
from pelm.engine import regions
from pelm.errors import InputError
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Sample, refusal
from pelm.results import Mark
from pelm_bridge.server.jobs import Job
from pelm_bridge.server.requests import Source, Sources, malformed
from pelm_bridge.wire import pictures
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES, MAX_SAMPLES, Rc, Refusal


def find_camera(cameras: Mapping[int, Camera], number: int) -> Camera:
    """A peer may use only the cameras that `serve` was given."""
    if number not in cameras:
        offered = ", ".join(camera.name for camera in cameras.values()) or "none"
        raise Refusal(
            Rc.NO_CAMERA,
            f"The device has no camera:{number} (it has {offered}); give `pelm serve` --camera {number}=SOURCE.",
        )
    return cameras[number]


class RequestSamples:
    """Checked as it is made. No frame is taken until it is walked."""

    def __init__(self, request: Sources, cameras: Mapping[int, Camera], part: int = 0) -> None:
        if request.samples is not None and _is_given(request):
            raise malformed("`samples` cannot go with `image`, `vector` or `camera`")
        self._sources: list[Source] = [request] if _is_given(request) else request.samples or []
        self._label, self._cameras, self._part = request.label, cameras, part
        self.count = sum(source.count for source in self._sources)
        self.has_camera = any(source.camera is not None for source in self._sources)
        if len(self._sources) > MAX_SAMPLES:
            raise Refusal(Rc.TOO_LARGE, f"A request holds at most {MAX_SAMPLES} samples; stage them in parts.")
        if self.count > MAX_FRAMES or sum((one.count - 1) * one.interval_ms for one in self._sources) > MAX_FILMING_MS:
            raise Refusal(
                Rc.TOO_LARGE,
                f"A request may take {MAX_FRAMES:,} frames at most, within {MAX_FILMING_MS // 1000} s; ask for fewer.",
            )
        for source in self._sources:
            if not _is_given(source):
                raise malformed("each sample needs an `image`, a `vector` or a `camera`")
            if source.camera is not None:
                find_camera(cameras, source.camera)

    def walk(self, learner: Learner, job: Job, whole: bool = False) -> Iterator[Sample]:
        """Yield only what is safe to decode, and keep the job's progress up to date.

        With no crop or region, a camera shows the square that the store has for it, unless it is wanted `whole`.
        """
        intake = learner.intake()
        job.total, framing, dim = self.count, intake.framing, intake.dim

        def placed() -> Iterator[Sample]:
            for index, given in enumerate(self._sources):
                crop = parse_crop(given.crop)
                if given.camera is not None and given.region is not None:
                    regions.check_camera(regions.region_named(intake, given.region), DeviceCamera(given.camera))
                elif given.camera is not None and not whole:
                    crop = crop or learner.engine.square(given.camera)
                for sample in self._samples(index, job):
                    yield regions.in_its_region(replace(sample, crop=crop, region=given.region), intake)

        for sample in placed():
            job.sleep()
            source = sample.source
            if sample.marks is not None and not intake.marks:
                raise refusal(sample, "it has marks, which only a store with --task find learns")
            if isinstance(source, np.ndarray) and source.ndim == 1:
                if intake.is_grid:
                    raise refusal(sample, "this store takes only pictures; send one")
                if source.size != dim:
                    raise refusal(sample, f"it has {source.size} values, and this store takes {dim}; check the source")
            elif framing is None:
                raise InputError(f"This store has no backbone, so it takes vectors of {dim:,} values; send those.")
            elif isinstance(source, bytes) and (clause := pictures.objection(source, framing)):
                raise refusal(sample, clause)
            yield sample
            job.done += 1

    def _samples(self, index: int, job: Job) -> Iterator[Sample]:
        source = self._sources[index]
        label = self._label if source.label is None else source.label
        label = None if label is None else clean_label(label)
        if source.camera is None:
            name = source.name or f"{f'part {self._part}, ' if self._part else ''}sample {index}"
            content = source.image if source.image is not None else np.frombuffer(source.vector or b"", "<f4")
            marks = None if source.marks is None else tuple(Mark(*mark) for mark in source.marks)
            yield Sample(name, content, label, id=source.id, marks=marks, burst=source.burst)
            return
        camera, burst = self._cameras[source.camera], source.burst or secrets.token_hex(8)
        for number, frame in enumerate(
            camera.frames(source.count, source.interval_ms / 1000, job.sleep, source.spread)
        ):
            yield Sample(camera.name if label is None else f"{camera.name}[{number}]", frame, label, burst=burst)
            if job.enough.is_set():
                return


def _is_given(source: Source) -> bool:
    return (source.image, source.vector, source.camera) != (None, None, None)

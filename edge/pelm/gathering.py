"""What a caller gives as images (files, arrays or a target's cameras) → one stream of samples."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pelm.cameras import Cameras, DeviceCamera, as_camera
from pelm.errors import check_cancelled
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Samples, find_images
from pelm.settings import Settings
from pelm.target import CropArgument, Pictures


def names_a_camera(images: Pictures) -> bool:
    return any(map(as_camera, images if isinstance(images, list | tuple) else [images]))


def gather(
    images: Pictures,
    settings: Settings,
    cameras: Cameras,
    *,
    crop: CropArgument = None,
    bgr: bool = False,
    teaching: bool = False,
    cancel: threading.Event | None = None,
) -> Samples:
    dim, pictures = settings.recipe.dim, settings.backbone is not None
    find = partial(find_images, dim=dim, pictures=pictures, crop=crop, bgr=bgr, features=settings.features)
    if not names_a_camera(images):
        return find(images)  # type: ignore[arg-type]

    def filmed(shot: DeviceCamera) -> Samples:
        box, frames = parse_crop(crop), partial(cameras.film, shot, teaching, cancel)
        return Samples(lambda: (Sample(name, frame, crop=box) for name, frame in frames()), shot.count)

    items: Sequence[Any] = images if isinstance(images, list | tuple) else [images]
    parts = [filmed(shot) if (shot := as_camera(item)) else find([item]) for item in items]
    return Samples(
        lambda: (sample for part in parts for sample in part),
        # With no total, each frame is answered as it comes. An enrolment has one, for its progress.
        sum(part.total or 0 for part in parts) if teaching else None,
        tuple(warning for part in parts for warning in part.warnings),
    )


def labelled(samples: Samples, label: str) -> Samples:
    return replace(samples, walk=lambda: (replace(sample, label=label) for sample in samples))


def until_cancelled(samples: Samples, cancel: threading.Event | None) -> Samples:
    def walk() -> Iterator[Sample]:
        for sample in samples:
            check_cancelled(cancel)
            yield sample

    return samples if cancel is None else replace(samples, walk=walk)

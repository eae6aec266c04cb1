"""The requests that `Target` makes of a store, once it has read and checked a caller's inputs."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar, cast

from pelm.batches import Progress, batched
from pelm.cameras import DeviceCamera, as_camera
from pelm.errors import Argument, InputError, OnError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Samples
from pelm.inputs.sources import Images, OneImage, find_images
from pelm.results import Kind, Prediction, Region

CropArgument: TypeAlias = str | Sequence[float] | None
Pictures: TypeAlias = Images | DeviceCamera | Sequence[OneImage | DeviceCamera]
Source: TypeAlias = Samples | DeviceCamera
"""Samples from this machine, or frames from one of the target's cameras."""
T = TypeVar("T")


@dataclass(frozen=True)
class TeachOptions:
    mirror: bool = False
    """Whether each picture is also taught flipped left to right."""
    strict: bool = True
    """Whether one bad sample means that none is learned."""
    progress: Progress | None = None
    cancel: threading.Event | None = None


@dataclass(frozen=True)
class EnrollRequest:
    label: str
    kind: Kind
    sources: Sequence[Source]
    crop: Crop | None
    """For the cameras. Samples carry their own."""
    options: TeachOptions
    feedback: bool
    request_id: bytes | None


@dataclass(frozen=True)
class Question:
    sources: Sequence[Source]
    crop: Crop | None
    """For the cameras. Samples carry their own."""
    top: int
    views: int
    on_error: OnError | None
    heat: bool = False
    regions: tuple[Region, ...] = ()
    """Those to answer in each picture. With none, a picture is answered whole, or for the region that it names."""

    def __post_init__(self) -> None:
        for name, value in (("top", self.top), ("views", self.views)):
            if value < 1:
                raise InputError(Argument(name), f" must be 1 or more, not {value}.")
        self._check_count(count_of(self.sources) or 0)

    def things(self, views: Iterable[T]) -> Iterator[list[T]]:
        """Group a stream into the views of each thing."""
        for group in batched(views, self.views):
            self._check_count(len(group))
            yield group

    def _check_count(self, count: int) -> None:
        if count % self.views:
            views = Argument("views", self.views)
            raise InputError("With ", views, f", the number of images must be a multiple of {self.views}.")


def count_of(sources: Sequence[Source]) -> int | None:
    """Return the number of samples and frames, or None if a source does not know its own."""
    counts = [source.count if isinstance(source, DeviceCamera) else source.total for source in sources]
    return None if None in counts else sum(filter(None, counts))


def find_sources(images: Pictures, intake: Intake, crop: CropArgument = None, bgr: bool = False) -> list[Source]:
    items: Sequence[Any] = images if isinstance(images, list | tuple) else [images]
    if not any(map(as_camera, items)):
        return [find_images(cast(Images, images), intake, crop=crop, bgr=bgr)]
    return [as_camera(item) or find_images([item], intake, crop=crop, bgr=bgr) for item in items]


def uncropped(answer: Prediction, crop: Crop) -> Prediction:
    """Turn the places in an answer from fractions of a crop into fractions of the whole picture."""
    left, top, width, height = crop

    def moved(places: Any) -> Any:
        return places and tuple(
            replace(one, x=left + one.x * width, y=top + one.y * height, w=one.w * width, h=one.h * height)
            for one in places
        )

    return replace(answer, spots=moved(answer.spots), things=moved(answer.things))

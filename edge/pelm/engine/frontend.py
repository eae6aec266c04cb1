"""The front end that a local store and a device share. It reads and checks the inputs, and carries the warnings."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar, cast

from pelm.batches import Progress, batched, counted
from pelm.cameras import DeviceCamera, as_camera
from pelm.engine.learn import Sink, TeachOptions, checked, learn
from pelm.errors import Argument, InputError, OnError
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.inputs.samples import Sample, Samples
from pelm.inputs.sources import Data, Images, OneImage, find_data, find_images
from pelm.quality import tune
from pelm.quality.evaluate import Evaluation, Tally
from pelm.results import Enrolment, Kind, Prediction, Tuning

CropArgument: TypeAlias = str | Sequence[float] | None
Pictures: TypeAlias = Images | DeviceCamera | Sequence[OneImage | DeviceCamera]
Source: TypeAlias = Samples | DeviceCamera
"""Samples from this machine, or frames from one of the target's cameras."""
T = TypeVar("T")
AnyTarget = TypeVar("AnyTarget", bound="FrontEnd")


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


class FrontEnd(ABC):
    """The methods that read inputs. A subclass supplies only the way to its store."""

    def enroll(
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        request_id: bytes | None = None,
    ) -> Enrolment:
        """Teach a new class, or more examples of one. If one image is bad, none is learned.

        `images` are paths, folders, bytes, PIL images, arrays (RGB unless `bgr`), vectors or cameras. A
        `background` class is answered as empty, and a `not_this` class as unknown. `mirror` teaches each picture
        flipped too.
        """
        if background and not_this:
            raise InputError("A class cannot be both ", Argument("background"), " and ", Argument("not_this"), ".")
        kind: Kind = "background" if background else "not_this" if not_this else "thing"
        label, intake, options = clean_label(label), self.intake(), TeachOptions(mirror, True, progress, cancel)
        warnings: list[str] = []
        sources = [
            checked(source, intake, options, warnings) if isinstance(source, Samples) else source
            for source in find_sources(images, intake, crop, bgr)
        ]
        result = self._enroll(EnrollRequest(label, kind, sources, parse_crop(crop), options, feedback, request_id))
        return replace(result, warnings=(*warnings, *result.warnings))

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment:
        """Teach many classes, from class folders, an export, a CSV, an `.npz` or (image, label) pairs.

        Bad pictures are named in the result and passed over. With `strict`, and always for vectors, one bad
        sample means that none is learned. If it is interrupted, running it again completes it.
        """
        return learn(self._sink, self.intake(), data, TeachOptions(mirror, strict, progress, cancel), crop, bgr)

    def predict(
        self, images: Pictures, *, top: int = 1, views: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]:
        """Answer for each image, in order, or for each `views` images in a row, which show one thing."""
        return list(self.predict_each(images, top=top, views=views, crop=crop, bgr=bgr))

    def predict_each(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        """`predict` as a stream. `on_error` gets each bad image's name and error, and the rest go on."""
        sources = find_sources(images, self.intake(), crop, bgr)
        yield from self._predict(Question(sources, parse_crop(crop), top, views, on_error))

    def evaluate(
        self, data: Data, *, crop: CropArgument = None, bgr: bool = False, progress: Progress | None = None
    ) -> Evaluation:
        """Score the answers against the labels of `data`. A label that was not taught marks a stranger."""
        samples = find_data(data, crop=crop, bgr=bgr, part="test", features=self.intake().features)
        tally, failed, waiting = Tally(frozenset(self.classes())), [], deque[Sample]()

        def walk() -> Iterator[Sample]:
            for sample in samples:
                waiting.append(sample)
                yield sample

        answers = self.predict_each(replace(samples, walk=walk), on_error=lambda _, error: failed.append(str(error)))
        for answer in counted(answers, samples.total, progress):
            # Answers come in order, so any sample before this one's has failed.
            while (sample := waiting.popleft()).name != answer.image:
                pass
            tally.add(sample, answer)
        return tally.result(failed, samples.warnings)

    def tune(
        self,
        data: Data | None = None,
        *,
        strangers: float | None = None,
        crop: CropArgument = None,
        progress: Progress | None = None,
    ) -> Tuning:
        """Tell what each strictness costs, on `data` or else on the kept embeddings. A share of `strangers` sets it."""
        tune.check_share(strangers)
        if data is None:
            return self._tune_kept(strangers, progress)
        return tune.conclude(self.config, self.evaluate(data, crop=crop, progress=progress).scores(), strangers)

    def __enter__(self: AnyTarget) -> AnyTarget:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def intake(self) -> Intake:
        """Tell what the store takes."""

    @abstractmethod
    def classes(self) -> dict[str, int]: ...

    @abstractmethod
    def config(self, **changes: Any) -> dict[str, Any]: ...

    @abstractmethod
    def _enroll(self, request: EnrollRequest) -> Enrolment: ...

    @abstractmethod
    def _sink(self, options: TeachOptions) -> AbstractContextManager[Sink[Any]]: ...

    @abstractmethod
    def _predict(self, question: Question) -> Iterator[Prediction]: ...

    @abstractmethod
    def _tune_kept(self, strangers: float | None, progress: Progress | None) -> Tuning: ...

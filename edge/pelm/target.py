"""`Target`: what a local store and a device share, so that each command and each check is written once."""

import os
import re
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pelm.arrays import Array
from pelm.batches import Progress, counted
from pelm.cameras import DeviceCamera
from pelm.engine import regions
from pelm.engine.frontend import CropArgument, EnrollRequest, Pictures, Question, TeachOptions, find_sources, uncropped
from pelm.engine.learn import Sink, checked, learn
from pelm.engine.regions import RegionArgument
from pelm.errors import Argument, InputError, OnError
from pelm.events import Event
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_label, clean_marks
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Sample, Samples, load
from pelm.inputs.sources import Data, PathName, find_data
from pelm.operations import Operations
from pelm.quality import tune
from pelm.results import Enrolment, Kind, Mark, Prediction, Rebuilt, SyncReport, Tuning
from pelm.setup import Setup
from pelm.tasks import task_type

__all__ = ["Confirm", "CropArgument", "OnError", "Pictures", "Progress", "Target"]

Confirm: TypeAlias = Callable[[SyncReport], bool]
"""Called with what a sync is about to do. False stops it."""
AnyTarget = TypeVar("AnyTarget", bound="Target")


class Target(Operations, ABC):
    """A `Learner` or a `Client`. It reads and checks the inputs, and a subclass supplies the way to its store.

    `Operations` lists the plain methods, which take no inputs.
    """

    name: str
    """The path or the port, as it was given."""

    def enroll(
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        region: str | None = None,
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
        flipped too. With a `region`, only that part of each picture is taught, as a class of the region's kind.
        """
        if background and not_this:
            raise InputError("A class cannot be both ", Argument("background"), " and ", Argument("not_this"), ".")
        kind: Kind = "background" if background else "not_this" if not_this else "thing"
        label, intake, options = clean_label(label), self.intake(), TeachOptions(mirror, True, progress, cancel)
        if not_this and intake.is_grid:
            raise InputError(f"The {intake.task} task takes no counter-examples; leave out ", Argument("not_this"), ".")
        if intake.needs_scale:
            raise InputError("A find store learns from marks, which must come first; `learn` pictures with boxes.")
        warnings: list[str] = []
        place = None if region is None else regions.region_named(intake, region)
        if place is not None:
            label, crop = clean_label(regions.class_in(place, label)), crop or place.box
        sources = find_sources(images, intake, crop, bgr)
        for number, source in enumerate(sources):
            if isinstance(source, Samples):
                sources[number] = checked(source, intake, options, warnings)
            elif place is not None:
                regions.check_camera(place, source)
        is_unreachable = not any(label.startswith(f"{each.kind}/") for each in intake.regions)
        if is_unreachable and any(regions.would_split(source, intake, parse_crop(crop)) for source in sources):
            warnings.append(f"No region will be answered as {label!r}; to teach a region, name it with --region.")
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
        return learn(self._sink, self, data, TeachOptions(mirror, strict, progress, cancel), crop, bgr)

    def mark(self, image: "Pictures", marks: Iterable[Mark], *, bgr: bool = False) -> Enrolment:
        """Teach a find store one picture, or name one by its id, and make these its only marks."""
        wanted = list(clean_marks(marks))
        if isinstance(image, str) and re.fullmatch("[0-9a-f]+", image) and not os.path.exists(image):
            return self.set_marks(image, wanted)
        sources = find_sources(image, self.intake(), None, bgr)
        samples = [sample for source in sources if isinstance(source, Samples) for sample in islice(source, 2)]
        if len(samples) != 1 or len(sources) != 1:
            raise InputError("Marks belong to one picture; give a file, an image or a sample's id.")
        loaded = load(replace(samples[0], marks=tuple(wanted)))
        result = self.learn(Samples([loaded.detached()].__iter__, 1), strict=True)
        self.set_marks(loaded.id.hex(), wanted)
        return result

    def predict(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        region: RegionArgument = None,
        heat: bool = False,
    ) -> list[Prediction]:
        """Answer for each image, in order, or for each `views` images in a row, which show one thing.

        In a store with regions, there is an answer for each of them too. `region` names some, and `[]` none.
        `heat` asks the inspect and find tasks for a heat map too.
        """
        return list(self.predict_each(images, top=top, views=views, crop=crop, bgr=bgr, region=region, heat=heat))

    def predict_each(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        region: RegionArgument = None,
        heat: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        """`predict` as a stream. `on_error` gets each bad image's name and error, and the rest go on."""
        intake, box = self.intake(), parse_crop(crop)
        if intake.is_grid and views > 1:
            raise InputError(f"The {intake.task} task answers each picture alone; leave out ", Argument("views"), ".")
        sources = find_sources(images, intake, crop, bgr)
        for chosen, alike in groupby(sources, lambda source: regions.regions_for(source, intake, region, box)):
            question = Question(list(alike), box, top, views, on_error, heat, chosen)
            for answer in self._predict(question):
                yield uncropped(answer, box) if box and intake.is_grid else answer

    def evaluate(
        self, data: Data, *, crop: CropArgument = None, bgr: bool = False, progress: Progress | None = None
    ) -> Any:
        """Score the answers against the labels of `data`. A label that was not taught marks a stranger.

        The result is an `Evaluation`, or the like for another task.
        """
        intake, failed, waiting = self.intake(), [], deque[Sample]()
        samples = find_data(data, crop=crop, bgr=bgr, part="test", features=intake.features, marks=intake.marks)
        scorecard = task_type(intake.task).scorecard(self.summary())

        def walk() -> Iterator[Sample]:
            for sample in samples:
                waiting.append(sample := regions.in_its_region(sample, intake))
                yield sample

        answers = self.predict_each(
            replace(samples, walk=walk),
            region=[],
            heat=scorecard.heat,
            on_error=lambda _, error: failed.append(str(error)),
        )
        for answer in counted(answers, samples.total, progress):
            # Answers come in order, so any sample before this one's has failed.
            while (sample := waiting.popleft()).name != answer.image:
                pass
            if answer.region is not None:
                answer = regions.with_classes(answer, intake)
            scorecard.add(sample, uncropped(answer, sample.crop) if sample.crop and intake.is_grid else answer)
        return scorecard.result(failed, samples.warnings)

    def tune(
        self,
        data: Data | None = None,
        *,
        strangers: float | None = None,
        known: float | None = None,
        crop: CropArgument = None,
        progress: Progress | None = None,
    ) -> Tuning:
        """Tell what each strictness costs. A share of `strangers` or of `known` things to accept sets it.

        In `data`, a label that was not taught marks a stranger. If it has no known things, or there is no `data`, the
        kept samples stand in for those. Nothing stands in for strangers.
        """
        tune.check_shares(strangers, known)
        scores = tune.Scores() if data is None else self.evaluate(data, crop=crop, progress=progress).scores()
        if scores.known:
            return tune.conclude(self.config, scores, strangers, known)
        if strangers is not None:
            tuned = tune.conclude(self.config, scores, strangers)
            return tune.with_known_side(tuned, self._tune_kept(None, progress))
        of_known = self._tune_kept(known, progress)
        return of_known if data is None else tune.with_known_side(tune.conclude(self.config, scores), of_known)

    def save_pictures(self, folder: PathName, *, progress: Progress | None = None) -> dict[str, int]:
        """Write the kept pictures as class folders. Returns how many of each label."""
        from pelm import sync

        return sync.save_pictures(self, folder, progress)

    def merge(self, *others: "PathName | Target", revive: bool = False, dry_run: bool = False) -> Enrolment:
        """Add what other stores, backups or devices have learned, from all of them or none.

        What was removed or forgotten here stays out, unless `revive` is set.
        """
        from pelm import sync

        return sync.merge(self, others, revive, dry_run)

    def sync(
        self,
        *others: "PathName | Target",
        regions: bool = False,
        dry_run: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Make this store and the others agree. `confirm` is shown the plan, and may stop it.

        Regions' kinds are always shared, and their boxes only with `regions`.
        """
        from pelm import sync

        return sync.sync([self, *others], regions=regions, dry_run=dry_run, confirm=confirm, progress=progress)

    def rebuild(self, new: PathName, setup: Setup, *, force: bool = False, progress: Progress | None = None) -> Rebuilt:
        """Make a new store from the kept embeddings or pictures. A `setup` with no backbone keeps this one's."""
        from pelm import sync

        return sync.rebuild(self, new, setup, progress, force)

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
    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        line: str | Sequence[float] | None = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Event]:
        """Yield an event for each change of scene and each thing that passes, until a video ends or `cancel` is set.

        A find store reports its counts, or with a `line` of X1,Y1,X2,Y2 each thing that crosses that.
        """

    @abstractmethod
    def snapshot(self, image: Pictures, *, crop: CropArgument = None) -> Array:
        """Return the first picture as the backbone sees it, in (height, width, 3) uint8 RGB."""

    @abstractmethod
    def backup(
        self, file: PathName, *, backbone: bool = True, force: bool = False, progress: Progress | None = None
    ) -> None:
        """Write a backup. One without its `backbone` restores only to a store that has the same backbone.

        Without `force`, the only file that it replaces is an earlier backup of this store.
        """

    @abstractmethod
    def exchange(self, request: bytes, attachment: Path | None = None) -> bytes:
        """Carry out one step of a sync or a merge."""

    @abstractmethod
    def _enroll(self, request: EnrollRequest) -> Enrolment: ...

    @abstractmethod
    def _sink(self, options: TeachOptions) -> AbstractContextManager[Sink[Any]]: ...

    @abstractmethod
    def _predict(self, question: Question) -> Iterator[Prediction]: ...

    @abstractmethod
    def _tune_kept(self, known: float | None, progress: Progress | None) -> Tuning: ...

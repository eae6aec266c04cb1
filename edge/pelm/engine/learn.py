"""The one `learn` loop. It feeds a sink, which is a store on this machine, a device or a cluster."""

import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from pelm.arrays import Array
from pelm.engine import regions
from pelm.engine.frontend import TeachOptions
from pelm.errors import Argument, InputError, check_cancelled
from pelm.head.scale import swamping_warning
from pelm.inputs.intake import Intake
from pelm.inputs.samples import Sample, Samples, refusal
from pelm.inputs.sources import Data, find_data
from pelm.quality import directions
from pelm.results import Enrolment, Mark
from pelm.tasks import task_type

# The first so many vectors of the first so many classes are checked.
_CHECKED_VECTORS, _CHECKED_CLASSES = 32, 64


class Teachable(Protocol):
    def intake(self) -> Intake: ...

    def fix_scale(self, side: int) -> None: ...


class Prepared(Protocol):
    @property
    def error(self) -> InputError | None: ...


P = TypeVar("P", bound=Prepared)


class Sink(ABC, Generic[P]):
    """Where the samples of one `learn` go. A sink is made with that call's `TeachOptions`, and reports its progress."""

    @abstractmethod
    def prepare(self, samples: Samples) -> Iterator[P]:
        """Do the work that changes nothing. Yields one result for each sample, in order."""

    @abstractmethod
    def is_due(self, waiting: Sequence[P], age_s: float) -> bool:
        """Tell whether it is time to commit the samples that have gathered for so long."""

    @abstractmethod
    def commit(self, prepared: Iterable[P], group: bytes) -> Enrolment:
        """Teach samples as a part of the enrolment `group`. If `prepared` raises, none of them may be taught."""

    @abstractmethod
    def conclude(self, group: bytes, review: bool) -> Enrolment:
        """End the enrolment. With `review`, the result lists its suspects."""


def learn(
    open_sink: Callable[[TeachOptions], AbstractContextManager[Sink[Any]]],
    target: Teachable,
    data: Data,
    options: TeachOptions,
    crop: str | Sequence[float] | None = None,
    bgr: bool = False,
) -> Enrolment:
    """Teach labelled data in several commits, which `undo` takes as one enrolment."""
    intake = target.intake()
    options = replace(options, strict=options.strict or not intake.pictures)
    warnings: list[str] = []
    samples = find_data(data, crop=crop, bgr=bgr, features=intake.features, marks=intake.marks)
    samples = checked(samples, intake, options, warnings)
    if intake.needs_scale:
        # An iterator can be walked only once.
        samples = replace(samples, walk=list(samples).__iter__)
        target.fix_scale(task_type(intake.task).scale_for(samples))
    group, done, failed = os.urandom(8), Enrolment(0, 0), []

    def usable(prepared: Iterable[Prepared]) -> Iterator[Prepared]:
        for sample in prepared:
            if sample.error is None:
                yield sample
            elif options.strict:
                raise sample.error
            else:
                failed.append(str(sample.error))

    with open_sink(options) as sink:
        prepared = usable(sink.prepare(samples))
        for batch in [prepared] if options.strict else _commits(sink, prepared):
            done += sink.commit(batch, group)
        done = Enrolment(0, 0, tuple(failed), tuple(warnings)) + done
        if not done.added + done.skipped:
            cause = f"No sample could be learned. {done.failed[0]}" if done.failed else None
            raise InputError(cause or "The data is empty; give some samples.")
        # A review takes longer than learning a few vectors, which a program may do in a tight loop.
        is_worth_review = intake.pictures or isinstance(data, str | os.PathLike | Samples)
        return done + sink.conclude(group, is_worth_review and done.added > 0)


def _commits(sink: Sink[P], prepared: Iterable[P]) -> Iterator[list[P]]:
    batch, started = [], time.monotonic()
    for sample in prepared:
        batch.append(sample)
        if sink.is_due(batch, time.monotonic() - started):
            yield batch
            batch, started = [], time.monotonic()
    if batch:
        yield batch


def checked(samples: Samples, intake: Intake, options: TeachOptions, warnings: list[str]) -> Samples:
    """Wrap samples that are to be taught, so that they heed `cancel` and are checked before the commit."""
    warnings += samples.warnings

    def walk() -> Iterator[Sample]:
        vectors: defaultdict[str, list[Array]] = defaultdict(list)
        for number, sample in enumerate(samples):
            check_cancelled(options.cancel)
            if number == 0 and sample.region is not None and samples.total is not None:
                regions.check_names(samples, intake)
            sample = regions.in_its_region(sample, intake)
            yield sample if sample.marks is None else _with_marks_in_crop(sample, intake)
            label = sample.label or ""
            is_wanted = len(vectors[label]) < _CHECKED_VECTORS if label in vectors else len(vectors) < _CHECKED_CLASSES
            if is_wanted and not (intake.pictures or intake.is_scaled):
                vectors[label].append(intake.load(sample).vector())
        if intake.directions and len(vectors) > 1:
            directions.check_classes(vectors, intake.exact)
        if vectors and (warning := swamping_warning(np.concatenate(list(vectors.values())), samples.features)):
            warnings.append(warning)

    return replace(samples, walk=walk)


def _with_marks_in_crop(sample: Sample, intake: Intake) -> Sample:
    """From here on, marks are in fractions of the crop, and those whose centres lie outside it are gone."""
    if not intake.marks:
        raise refusal(sample, "it has marks, which only a store with ", Argument("task", "find"), " learns")
    left, top, width, height = sample.crop or (0, 0, 1, 1)
    marks = (
        Mark(
            mark.label,
            (mark.x - left) / width,
            (mark.y - top) / height,
            min(mark.w / width, 1),
            min(mark.h / height, 1),
        )
        for mark in sample.marks or ()
    )
    return replace(sample, marks=tuple(mark for mark in marks if 0 <= mark.x <= 1 and 0 <= mark.y <= 1))

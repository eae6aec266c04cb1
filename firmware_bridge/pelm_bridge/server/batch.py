"""An enrolment that arrives in several requests, and is committed whole or not at all."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pelm import Learner, limits
from pelm.engine.lesson import Lesson
from pelm.inputs.samples import Sample
from pelm.settings import Settings
from pelm_bridge.server.requests import Part, malformed
from pelm_bridge.wire.numbers import Rc, Refusal

_MAX_BYTES = 64 * 2**20
"""A batch waits in the temporary folder, which may be in memory."""
_MAX_SAMPLES, _MAX_GRIDS = 100_000, 1024


def max_batch(settings: Settings) -> int:
    if settings.intake.is_grid:
        return _MAX_GRIDS
    return min(_MAX_BYTES // settings.recipe.row_bytes, _MAX_SAMPLES)


class Batches:
    """Holds the one batch that a peer is sending."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._lesson: Lesson | None = None
        self._name: bytes | None = None
        self._parts = 0
        self._touched_at = 0.0
        self._lock = threading.Lock()

    def stage(self, request: Part, samples: Iterable[Sample]) -> int:
        """A repeated part is ignored. Returns the number of samples in the batch."""
        with self._lock:
            if self._lesson is not None and self._name == request.batch and request.part < self._parts:
                return self._lesson.count
            return self._add(request, samples).count

    @contextmanager
    def ending(self, request: Part, samples: Iterable[Sample]) -> Iterator[Lesson]:
        """Add the last part, and yield the batch. It is dropped afterwards, whether it was committed or not."""
        with self._lock:
            lesson = self._add(request, samples)
            try:
                yield lesson
            finally:
                self._drop()

    def drop_stale(self, after_s: float) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if time.monotonic() - self._touched_at >= after_s:
                    self._drop()
            finally:
                self._lock.release()

    def _add(self, request: Part, samples: Iterable[Sample]) -> Lesson:
        """A part that is refused leaves the batch as it was."""
        name, part, mirror = request.batch, request.part, request.mirror
        if part == 0:
            self._drop()
            self._lesson, self._name, self._parts = self._learner.engine.lesson(self._learner.settings()), name, 0
        if self._lesson is None or (self._name, self._parts) != (name, part):
            raise Refusal(Rc.NO_BATCH, "The device does not hold the earlier parts of this enrolment; start it again.")
        if request.first is not None:
            self._lesson.truncate(min(request.first, self._lesson.count))
        self._lesson.add(_within_limits(self._lesson, samples, 2 if mirror else 1), mirror)
        self._parts, self._touched_at = part + 1, time.monotonic()
        return self._lesson

    def _drop(self) -> None:
        lesson, self._lesson = self._lesson, None
        if lesson is not None:
            lesson.close()


def _within_limits(lesson: Lesson, samples: Iterable[Sample], copies: int) -> Iterator[Sample]:
    labels, most = set(lesson.labels), max_batch(lesson.settings)
    for count, sample in enumerate(samples, 1):
        if sample.label is None and sample.marks is None:
            raise malformed("`label` is missing")
        labels.update([sample.label] if sample.label else (mark.label for mark in sample.marks or ()))
        if lesson.count + count * copies > most or len(labels) > limits.MAX_CLASSES:
            raise Refusal(
                Rc.TOO_LARGE,
                f"A device takes at most {most:,} samples of {limits.MAX_CLASSES:,} classes in one enrolment; "
                "make several, or use `learn`.",
            )
        yield sample

"""An enrolment that arrives in several requests, and is committed whole or not at all."""

import threading
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pelm import Learner, limits
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Samples, with_mirrored
from pelm.settings import Settings
from pelm_bridge.server.requests import malformed
from pelm_bridge.wire.numbers import Rc, Refusal

_MAX_BYTES = 64 * 2**20
"""A batch waits in the temporary folder, which may be in memory."""
_MAX_SAMPLES = 100_000


def max_batch(settings: Settings) -> int:
    return min(_MAX_BYTES // settings.recipe.row_bytes, _MAX_SAMPLES)


class Batch:
    def __init__(self, name: bytes | None, learner: Learner) -> None:
        self.name = name
        self.parts = 0
        self.lesson = learner.lesson()
        self.touched_at = time.monotonic()
        self._name_hashes = array("q")
        """The samples' names in order, as hashes, since the names themselves could fill the memory."""

    def add(self, samples: Iterable[Sample], mirror: bool) -> None:
        """A part that is refused leaves the batch as it was."""
        stream = Samples(lambda: iter(samples), None)
        labels, name_hashes, most = set(self.lesson.labels), array("q"), max_batch(self.lesson.settings)

        def admitted() -> Iterator[Sample]:
            for sample in with_mirrored(stream) if mirror else stream:
                if sample.label is None:
                    raise malformed("`label` is missing")
                labels.add(sample.label)
                name_hashes.append(hash(sample.name))
                if len(self._name_hashes) + len(name_hashes) > most or len(labels) > limits.MAX_CLASSES:
                    raise Refusal(
                        Rc.TOO_LARGE,
                        f"One enrolment over the line holds at most {most:,} samples of {limits.MAX_CLASSES:,} "
                        "classes; make several, or use `learn`.",
                    )
                yield sample

        self.lesson.add(admitted())
        self._name_hashes += name_hashes
        self.parts += 1
        self.touched_at = time.monotonic()

    def place_of(self, name: str) -> int:
        return self._name_hashes.index(hash(name))


class Batches:
    """Holds the one batch that a peer is sending."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._batch: Batch | None = None
        self._lock = threading.Lock()

    def stage(self, name: bytes, part: int, samples: Iterable[Sample], mirror: bool) -> int:
        """A repeated part is ignored. Returns the number of samples in the batch."""
        with self._lock:
            batch = self._batch
            if batch is None or batch.name != name or part >= batch.parts:
                batch = self._next(name, part)
                batch.add(samples, mirror)
            return batch.lesson.count

    @contextmanager
    def ending(self, name: bytes | None, part: int, samples: Iterable[Sample], mirror: bool) -> Iterator[Batch]:
        """Add the last part, and yield the batch. It is dropped afterwards, whether it was committed or not."""
        with self._lock:
            batch = self._next(name, part)
            batch.add(samples, mirror)
            try:
                yield batch
            finally:
                self._drop()

    def drop_stale(self, after_s: float) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if self._batch is not None and time.monotonic() - self._batch.touched_at >= after_s:
                    self._drop()
            finally:
                self._lock.release()

    def _next(self, name: bytes | None, part: int) -> Batch:
        if part == 0:
            self._drop()
            self._batch = Batch(name, self._learner)
        if self._batch is None or (self._batch.name, self._batch.parts) != (name, part):
            raise Refusal(Rc.NO_BATCH, "The device does not hold the earlier parts of this enrolment; start it again.")
        return self._batch

    def _drop(self) -> None:
        batch, self._batch = self._batch, None
        if batch is not None:
            batch.lesson.close()

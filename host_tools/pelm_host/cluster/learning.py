"""`learn` on a cluster. Only this process reads the data and writes the store.

A sample counts once because it is sent once: its id is checked here, against the store and against what is in
flight, and each shard's result is taken once however often its task ran. Shards are committed in the data's
order, so the log holds the rows that a single process would have written.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import pelm
from pelm import Enrolment, InputError, Learner
from pelm.encoding import load_for
from pelm.head.sums import Sums
from pelm.inputs.samples import Sample, mirrored_id, refusal
from pelm.inputs.sources import Samples
from pelm.target import Progress
from pelm.teaching import Presummed
from pelm_host.cluster import worker
from pelm_host.cluster.connection import Cluster
from pelm_host.cluster.worker import Shard, Summed

# Each shard sends a whole M back, so it should hold a few seconds' work.
SHARD_PICTURES = 256
SHARD_VECTORS = 8192
SHARD_BYTES = 64 * 2**20
COMMIT_S = 15.0
"""Each commit writes a checkpoint. An interruption costs about this much work."""


def learn_on(
    cluster: Cluster, learner: Learner, samples: Samples, *, strict: bool = False, progress: Progress | None = None
) -> Enrolment:
    """As `Learner.learn`, with the embedding and summing done by the cluster's workers."""
    result = _Run(cluster, learner, strict).learn(samples, progress or (lambda done, total: None))
    return replace(result, warnings=samples.warnings + result.warnings)


class _Run:
    def __init__(self, cluster: Cluster, learner: Learner, strict: bool) -> None:
        self.cluster = cluster
        self.learner = learner
        self.settings = learner.settings()
        self.strict = strict or self.settings.backbone is None
        self.group = os.urandom(8)
        self.numbers: dict[str, int] = {}
        self.in_flight: dict[tuple[str, bytes], list[Sample]] = {}
        """Samples that are sent and not yet committed, each with its copies later in the data."""
        self.failed: list[str] = []
        self.repeats = self.embedded = 0

    def learn(self, samples: Samples, progress: Progress) -> Enrolment:
        def report() -> None:
            progress(self.embedded + self.repeats + len(self.failed), samples.total)

        done, results = Enrolment(0, 0), self._results(samples)
        while (committed := self._round(results, report)) is not None:
            done = done + committed
        with self.learner.lesson() as lesson:
            return lesson.conclude(self.group, done + Enrolment(0, self.repeats, tuple(self.failed)))

    def _round(self, results: Iterator[tuple[Shard, Summed]], report: Callable[[], None]) -> Enrolment | None:
        """Gather shards for a while, or if strict all of them, and commit. None once there are no more."""
        sums, started, keys = Sums(self.settings.recipe.width), time.monotonic(), []
        with self.learner.lesson() as lesson:
            for shard, summed in results:
                for sample, encoded in zip(shard.samples, summed.encoded, strict=True):
                    key = _key(sample)
                    if encoded.error is None:
                        keys.append(key)
                        continue
                    self._fail(encoded.error)
                    for copy in self.in_flight.pop(key):
                        self.repeats -= 1
                        self._fail(refusal(copy, f"it is a copy of {sample.name}, which failed; replace it"))
                lesson.add_encoded(encoded for encoded in summed.encoded if encoded.error is None)
                sums.absorb(summed.sums)
                self.embedded += sum(summed.sums.classes.n.values())
                report()
                if keys and not self.strict and time.monotonic() - started > COMMIT_S:
                    break
            if not keys:
                return None
            if lesson.settings.fingerprint != self.settings.fingerprint:
                raise pelm.StoreError("The store was replaced by another while the cluster was working; try again.")
            committed = lesson.commit(group=self.group, last=False, presummed=Presummed(sums, self.numbers))
        for key in keys:
            del self.in_flight[key]
        return committed

    def _results(self, samples: Samples) -> Iterator[tuple[Shard, Summed]]:
        """In order, with only a few shards in flight, so that memory does not grow with the data."""
        cluster, path = self.cluster, self.learner.backbone_path()
        backbone = path.read_bytes() if path else None
        kit = cluster.submit(worker.receive, worker.Kit(pelm.__version__, self.settings, backbone, cluster.threads))
        # Once some worker has it, the cluster is known to work, and its size means something.
        cluster.result(cluster.submit(bool, kit))
        size = SHARD_PICTURES if backbone else SHARD_VECTORS
        if samples.total:
            size = min(size, -(-samples.total // (2 * max(cluster.slots(), 1))))
        pending: deque[tuple[Shard, Any]] = deque()
        for shard in self._shards(self._fresh(samples), size):
            pending.append((shard, cluster.submit(worker.sum_shard, kit, shard)))
            while len(pending) > 2 * cluster.slots():
                yield pending[0][0], cluster.result(pending.popleft()[1])
        while pending:
            yield pending[0][0], cluster.result(pending.popleft()[1])

    def _shards(self, samples: Iterable[Sample], size: int) -> Iterator[Shard]:
        def shard(batch: list[Sample]) -> Shard:
            numbers = (self.numbers.setdefault(sample.label or "", len(self.numbers)) for sample in batch)
            return Shard(tuple(batch), tuple(numbers))

        batch: list[Sample] = []
        held = 0
        for sample in samples:
            batch.append(sample)
            held += len(sample.source) if isinstance(sample.source, bytes) else np.asarray(sample.source).nbytes
            if len(batch) >= size or held >= SHARD_BYTES:
                yield shard(batch)
                batch, held = [], 0
        if batch:
            yield shard(batch)

    def _fresh(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """The samples that are neither in the store nor in flight, with their ids and their files' bytes."""
        for sample in samples:
            try:
                loaded = load_for(self.settings, sample)
            except InputError as error:
                self._fail(error)
                continue
            key = sample.label or "", loaded.id
            if key in self.in_flight:
                self.in_flight[key].append(replace(sample, source=b""))
                self.repeats += 1
            elif self.learner.knows(*key):
                self.repeats += 1
            else:
                self.in_flight[key] = []
                yield loaded.detached()

    def _fail(self, error: InputError) -> None:
        if self.strict:
            raise error
        self.failed.append(str(error))


def _key(sample: Sample) -> tuple[str, bytes]:
    """For a sample that carries its id."""
    return sample.label or "", mirrored_id(sample.id or b"") if sample.mirrored else sample.id or b""

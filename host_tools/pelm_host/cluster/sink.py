"""`learn` on a cluster. Only this process reads the data and writes the store.

A worker embeds a shard and sums it. That changes nothing, so running it twice is harmless. Shards are committed in
the data's order, so the log holds the rows that a single process would have written.
"""

import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import pelm
from pelm import Enrolment, InputError, Learner
from pelm.engine.encoder import Encoder
from pelm.engine.frontend import TeachOptions
from pelm.engine.lesson import Lesson, Presummed
from pelm.engine.local import LocalSink
from pelm.head.hidden import hidden_layers, to_rows
from pelm.head.sums import Sums
from pelm.inputs.samples import Sample, Samples, mirrored_id
from pelm.settings import Settings
from pelm.tasks.task import Encoded
from pelm.threads import blas_threads
from pelm_host.cluster.connection import Cluster, check_version, open_cluster

# Each shard sends a whole M back, so it should hold a few seconds' work.
SHARD_PICTURES = 256
SHARD_VECTORS = 8192
SHARD_BYTES = 64 * 2**20
COMMIT_S = 15.0
"""Each commit writes a checkpoint. An interruption costs about this much work."""

Key = tuple[str | None, bytes]
"""A sample's label and id."""


@dataclass(frozen=True)
class Kit:
    """All that a worker needs to embed as the store does. It is sent once."""

    version: str
    settings: Settings
    backbone: bytes | None
    threads: int
    mirror: bool


class ClusterSink(LocalSink):
    def __init__(self, cluster: Cluster, learner: Learner, options: TeachOptions) -> None:
        super().__init__(learner.engine, options)
        backbone = path.read_bytes() if (path := learner.backbone_path()) else None
        self._cluster = cluster
        self._kit = Kit(pelm.__version__, self.settings, backbone, cluster.threads, options.mirror)
        self._numbers: dict[str, int] = {}
        self._in_flight: set[Key] = set()
        """Samples that are being summed and are not committed yet. A repeat of one must not be summed too."""
        self._sums = Sums(self.settings.recipe.width)
        self._is_between_shards = True

    def encode(self, samples: Samples) -> Iterator[Encoded]:
        """Keep only a few shards in flight, so that memory does not grow with the data."""
        cluster = self._cluster
        kit = cluster.submit(receive, self._kit)
        # Once some worker has it, the cluster is known to work, and its size means something.
        cluster.result(cluster.submit(bool, kit))
        size = SHARD_PICTURES if self._kit.backbone else SHARD_VECTORS
        if samples.total:
            size = min(size, -(-samples.total // (2 * max(cluster.slots(), 1))))
        pending: deque[Any] = deque()
        for shard, to_sum in self._shards(samples, size):
            pending.append(cluster.submit(sum_shard, kit, shard, to_sum))
            while len(pending) > 2 * cluster.slots():
                yield from self._receive(pending.popleft())
        while pending:
            yield from self._receive(pending.popleft())

    def _receive(self, future: Any) -> Iterator[Encoded]:
        encoded, sums = self._cluster.result(future)
        self._sums.absorb(sums)
        for sample in encoded:
            self._is_between_shards = sample is encoded[-1]
            yield sample

    def _shards(self, samples: Samples, size: int) -> Iterator[tuple[list[Sample | Encoded], dict[Key, int]]]:
        """Yield each shard with the class number of each of its samples that is to be summed."""
        shard: list[Sample | Encoded] = []
        to_sum: dict[Key, int] = {}
        held_bytes = 0
        for sample in samples:
            shard.append(item := self._read(sample, to_sum))
            if isinstance(item, Sample):
                held_bytes += len(item.source) if isinstance(item.source, bytes) else np.asarray(item.source).nbytes
            if len(shard) >= size or held_bytes >= SHARD_BYTES:
                yield shard, to_sum
                shard, to_sum, held_bytes = [], {}, 0
        if shard:
            yield shard, to_sum

    def _read(self, sample: Sample, to_sum: dict[Key, int]) -> Sample | Encoded:
        """Return the sample with its file's content, or its result if no worker is needed for it."""
        try:
            loaded = self.settings.intake.load(sample)
        except InputError as error:
            return Encoded(sample.name, sample.label, error=error)
        if self.settings.intake.is_grid:
            # The workers only embed. A picture's cells are summed here, at a checkpoint.
            return loaded.detached()
        label, ids = sample.label or "", [loaded.id, mirrored_id(loaded.id)] if self._kit.mirror else [loaded.id]
        new = [(label, id) for id in ids if not self.engine.knows(label, id)]
        if not new:
            known = Encoded(sample.name, label)
            return Encoded(sample.name, label, mirrored=known) if self._kit.mirror else known
        number = self._numbers.setdefault(label, len(self._numbers))
        to_sum.update((key, number) for key in new if key not in self._in_flight)
        self._in_flight.update(new)
        return loaded.detached()

    def is_due(self, waiting: Sequence[Encoded], age_s: float) -> bool:
        return self._is_between_shards and age_s > COMMIT_S

    def write(self, lesson: Lesson, group: bytes) -> Enrolment:
        sums, self._sums = self._sums, Sums(self._sums.width)
        self._in_flight -= {(entry.label, entry.hash) for entry in lesson}
        # A checkpoint rounds float32 sums, so one is written only where a single process would write one too.
        is_early = not self.settings.recipe.exact and lesson.count < self.settings.checkpoint_rows
        if is_early or self.settings.intake.is_grid:
            return super().write(lesson, group)
        return lesson.commit(group=group, last=False, presummed=Presummed(sums, self._numbers))


@contextmanager
def cluster_sink(
    learner: Learner, workers: int | None, scheduler: str | None, threads: int | None, options: TeachOptions
) -> Iterator[ClusterSink]:
    with open_cluster(workers, scheduler, threads) as cluster:
        yield ClusterSink(cluster, learner, options)


_lock = threading.Lock()
_encoders: dict[tuple[Settings, int], tuple[Encoder, Any]] = {}
"""A worker's encoder, with the temporary folder that holds its backbone."""


def receive(kit: Kit) -> Kit:
    """As a task's result, a kit passes from worker to worker, and is made again if they all die."""
    check_version(kit.version)
    return kit


def _encoder_for(kit: Kit) -> Encoder:
    from distributed import get_worker

    key = kit.settings, kit.threads
    with _lock:
        if key not in _encoders:
            _encoders.clear()
            folder = tempfile.TemporaryDirectory(prefix="pelm-", dir=get_worker().local_directory)
            if kit.backbone is not None and kit.settings.backbone_file is not None:
                Path(folder.name, kit.settings.backbone_file).write_bytes(kit.backbone)
            _encoders[key] = Encoder(Path(folder.name), kit.threads), folder
        return _encoders[key][0]


def sum_shard(kit: Kit, shard: Sequence[Sample | Encoded], to_sum: dict[Key, int]) -> tuple[list[Encoded], Sums]:
    """Run on a worker. Returns a result for each sample, and the sums of those in `to_sum`."""
    check_version(kit.version)
    samples = [item for item in shard if isinstance(item, Sample)]
    stream = _encoder_for(kit).encode(
        kit.settings, Samples(samples.__iter__, len(samples)), teaching=True, mirror=kit.mirror
    )
    encoded = [next(stream) if isinstance(item, Sample) else item for item in shard]
    copies = {(copy.label, copy.id): copy for sample in encoded for copy in sample.copies if copy.vector is not None}
    recipe, sums = kit.settings.recipe, Sums(kit.settings.recipe.width)
    if keys := [key for key in copies if key in to_sum]:
        rows = to_rows(recipe, np.array([copies[key].vector for key in keys]))
        with blas_threads(kit.threads):
            sums.add_rows(hidden_layers(recipe), rows, np.array([to_sum[key] for key in keys]))
    return encoded, sums

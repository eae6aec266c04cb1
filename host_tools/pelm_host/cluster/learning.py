"""`learn` on a cluster. Only this process reads the data and writes the store.

A sample counts once because it is sent once: its id is checked here, against the store and against what is in
flight, and each shard's result is taken once however often its task ran. Shards are committed in the data's
order, so the log holds the rows that a single process would have written.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import pelm
from pelm import Enrolment, InputError, StoreError
from pelm.encoding import Encoder
from pelm.enrolling import Staging, combine, to_enrolment
from pelm.head.sums import Sums
from pelm.inputs.samples import Sample, is_embedding, load, refusal
from pelm.inputs.sources import Samples
from pelm.store import changes
from pelm.store.folder import Result, Store
from pelm.store.transaction import Transaction
from pelm.target import Progress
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
    cluster: Cluster, store: Store, samples: Samples, *, strict: bool = False, progress: Progress | None = None
) -> Enrolment:
    """As `Learner.learn`, with the embedding and summing done by the cluster's workers."""
    result = _Run(cluster, store, strict).learn(samples, progress or (lambda done, total: None))
    return replace(result, warnings=samples.warnings + result.warnings)


class _Run:
    def __init__(self, cluster: Cluster, store: Store, strict: bool) -> None:
        self.cluster, self.store, self.settings = cluster, store, store.state().settings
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
            done = combine([done, committed])
        if not done.added + done.skipped + self.repeats:
            reason = self.failed[0] if self.failed else "The data is empty; give some samples."
            raise InputError(f"No sample could be learned. {reason}")
        if self.settings.keep == 0:
            with self.store.write() as transaction:
                transaction.drop_spent_ids()
        return replace(done, skipped=done.skipped + self.repeats, failed=tuple(self.failed))

    def _round(self, results: Iterator[tuple[Shard, Summed]], report: Callable[[], None]) -> Enrolment | None:
        """Gather shards for a while, or if strict all of them, and commit. None once there are no more."""
        sums, started, keys = Sums(self.settings.recipe.width), time.monotonic(), []
        with closing(Staging(self.settings)) as staging:
            for shard, summed in results:
                for sample, encoded in zip(shard.samples, summed.encoded, strict=True):
                    key = sample.label or "", sample.id or b""
                    if encoded.error is None:
                        keys.append(key)
                        continue
                    self._fail(encoded.error)
                    for copy in self.in_flight.pop(key):
                        self.repeats -= 1
                        self._fail(refusal(copy, f"it is a copy of {sample.name}, which failed; replace it"))
                staging.add(encoded for encoded in summed.encoded if encoded.error is None)
                sums.absorb(summed.sums)
                self.embedded += sum(summed.sums.classes.n.values())
                report()
                if keys and not self.strict and time.monotonic() - started > COMMIT_S:
                    break
            if not keys:
                return None
            committed = to_enrolment(self.store.change(lambda transaction: self._commit(transaction, staging, sums)))
        for key in keys:
            del self.in_flight[key]
        return committed

    def _commit(self, transaction: Transaction, staging: Staging, theirs: Sums) -> Result:
        if transaction.state.settings.fingerprint != self.settings.fingerprint:
            raise StoreError("The store was replaced by another while the cluster was working; try again.")
        sums = transaction.sums()
        result = changes.enrol(transaction, staging, group=self.group, last=False, checkpoint=False)
        if result["skipped"]:
            # Another process taught some of these meanwhile, so the workers' sums hold too much.
            sums = transaction.sums()
        else:
            live = transaction.state.live
            sums.absorb(theirs, {self.numbers[c.label]: c.number for c in live if c.label in self.numbers})
        transaction.write_checkpoint(sums)
        return {**result, "warnings": [*result["warnings"], *staging.warnings]}

    def _results(self, samples: Samples) -> Iterator[tuple[Shard, Summed]]:
        """In order, with only a few shards in flight, so that memory does not grow with the data."""
        cluster, embedder = self.cluster, Encoder(self.store, 1).embedder(self.settings)
        backbone = embedder.path.read_bytes() if embedder else None
        kit = cluster.submit(worker.receive, worker.Kit(pelm.__version__, self.settings, backbone, cluster.threads))
        # Once some worker has it, the cluster is known to work, and its size means something.
        cluster.result(cluster.submit(bool, kit))
        size = SHARD_PICTURES if embedder else SHARD_VECTORS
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
        recipe = self.settings.recipe
        for sample in samples:
            try:
                is_vector = self.settings.backbone is None or is_embedding(sample, recipe.dim)
                loaded = load(sample, recipe.dim, recipe.raw) if is_vector else load(sample)
            except InputError as error:
                self._fail(error)
                continue
            key = sample.label or "", loaded.id
            if key in self.in_flight:
                self.in_flight[key].append(replace(sample, source=b""))
                self.repeats += 1
            elif self._is_known(*key):
                self.repeats += 1
            else:
                self.in_flight[key] = []
                source = loaded.content if isinstance(sample.source, Path) else sample.source
                yield replace(sample, source=source, id=loaded.id)

    def _is_known(self, label: str, sample_id: bytes) -> bool:
        with self.store.read() as transaction:
            where = "class IN (SELECT number FROM classes WHERE label = ?) AND id = ?"
            return transaction.tables.first("ids", where, label, sample_id) is not None

    def _fail(self, error: InputError) -> None:
        if self.strict:
            raise error
        self.failed.append(str(error))

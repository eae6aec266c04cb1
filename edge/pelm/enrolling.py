"""Embeddings → the log. The slow work comes before the transaction, so the write lock is held briefly."""

import os
import struct
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pelm.batches import batched
from pelm.encoding import Encoded, sound
from pelm.errors import InputError, StoreError
from pelm.head.feedback import judge
from pelm.head.hidden import to_rows
from pelm.head.solution import span
from pelm.inputs.samples import ID_BYTES
from pelm.results import Enrolment, Feedback
from pelm.store import changes
from pelm.store.changes import Entry
from pelm.store.database import explained
from pelm.store.folder import Result, Store
from pelm.store.settings import Settings
from pelm.store.transaction import Transaction, hidden_layers

BATCH_ROWS = 1024
BATCH_S = 3.0
"""`learn` commits this often, so that is about all that an interruption costs."""
_JUDGED = 512
_HELD_BYTES = 8 * 2**20
_RECORD = struct.Struct(f"<I{ID_BYTES}s")


class Staging:
    """Samples that wait for their commit. Past a few megabytes they wait in a temporary file."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.count = settings, 0
        self.judged: list[tuple[str, bytes]] = []
        self._labels: dict[str, int] = {}
        self._clipped = 0
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115

    def add(self, samples: Iterable[Encoded], label: str | None = None) -> None:
        """Raises the error of the first sample that has one."""
        recipe = self.settings.recipe
        for batch in batched(sound(samples), 64):
            rows = to_rows(recipe, np.array([sample.vector for sample in batch]))
            if recipe.exact:
                lengths = np.square(rows, dtype=np.float32).sum(axis=1)
                self._clipped += int((lengths < (0.9 * recipe.input_scale) ** 2).sum())
            for sample, row in zip(batch, rows, strict=True):
                index = self._labels.setdefault(label or sample.label or "", len(self._labels))
                try:
                    self._file.write(_RECORD.pack(index, sample.id) + row.tobytes())
                except OSError as error:
                    raise StoreError(f"The temporary folder failed ({error}); set TMPDIR to one with room.") from error
                if len(self.judged) < _JUDGED:
                    self.judged.append((sample.name, row.tobytes()))
            self.count += len(batch)

    def __iter__(self) -> Iterator[Entry]:
        labels, recipe = list(self._labels), self.settings.recipe
        self._file.seek(0)
        for _ in range(self.count):
            index, sample_id = _RECORD.unpack(self._file.read(_RECORD.size))
            yield Entry(labels[index], sample_id, self._file.read(recipe.row_bytes))

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self._clipped:
            return ()
        return ("Some vectors are so sparse that int8 clips them badly; a store with --dtype float32 would not.",)

    def close(self) -> None:
        self._file.close()


@contextmanager
def staged(settings: Settings, samples: Iterable[Encoded], label: str | None = None) -> Iterator[Staging]:
    staging = Staging(settings)
    try:
        staging.add(samples, label)
        yield staging
    finally:
        staging.close()


def commit(
    store: Store,
    staging: Staging,
    entries: Iterable[Entry] | None = None,
    *,
    group: bytes | None = None,
    last: bool = True,
    background: bool = False,
    request_id: bytes | None = None,
) -> Enrolment:
    """Log all of a staging, or just these entries of it, in one transaction."""

    def action(transaction: Transaction) -> Result:
        if transaction.state.settings.fingerprint != staging.settings.fingerprint:
            raise StoreError("The store was replaced by another while the samples were being read; try again.")
        rows = staging if entries is None else entries
        result = changes.enrol(transaction, rows, group=group, last=last, background=background)
        return {**result, "warnings": [*result["warnings"], *staging.warnings]}

    return to_enrolment(store.change(action, request_id))


def to_enrolment(result: Result) -> Enrolment:
    return Enrolment(result["added"], result["skipped"], warnings=tuple(result["warnings"]))


def combine(parts: Iterable[Enrolment]) -> Enrolment:
    parts = list(parts)
    return Enrolment(
        added=sum(part.added for part in parts),
        skipped=sum(part.skipped for part in parts),
        failed=tuple(failure for part in parts for failure in part.failed),
        warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
    )


def learn(store: Store, settings: Settings, samples: Iterable[Encoded], strict: bool) -> Enrolment:
    """Commit in batches that `undo` takes as one. `strict` checks every sample before the first commit."""
    group, done = os.urandom(8), Enrolment(0, 0)
    failed: list[str] = []
    known = 0

    def usable() -> Iterator[Encoded]:
        nonlocal known
        for sample in samples:
            if sample.error is not None and not strict:
                failed.append(str(sample.error))
            elif sample.error is None and sample.vector is None:
                known += 1
            else:
                yield sample

    for part in [usable()] if strict else _timely(usable()):
        with staged(settings, part) as staging:
            for entries in batched(staging, BATCH_ROWS):
                done = combine([done, commit(store, staging, entries, group=group, last=False)])
    if not done.added + done.skipped + known:
        raise InputError(
            f"No sample could be learned. {failed[0]}" if failed else "The data is empty; give some samples."
        )
    if settings.keep == 0:
        with store.write() as transaction:
            transaction.drop_spent_ids()
    return replace(done, skipped=done.skipped + known, failed=tuple(failed))


def _timely(samples: Iterable[Encoded]) -> Iterator[list[Encoded]]:
    batch, started = [], time.monotonic()
    for sample in samples:
        batch.append(sample)
        if len(batch) == BATCH_ROWS or time.monotonic() - started > BATCH_S:
            yield batch
            batch, started = [], time.monotonic()
    yield batch


def give_feedback(store: Store, label: str, staging: Staging) -> Feedback | None:
    """For a staging of one label that has just been committed."""
    with store.read() as transaction:
        live, recipe, parts = transaction.state.live, transaction.recipe, transaction.parts()
    labels = [entry.label or "" for entry in live]
    if label not in labels or not staging.judged:
        return None
    with explained(store.folder):
        p, n = parts.class_sums(span(recipe)).stack([entry.number for entry in live])
    names, blobs = zip(*staging.judged, strict=True)
    rows = np.frombuffer(b"".join(blobs), recipe.row_dtype).reshape(len(names), -1)
    own = labels.index(label)
    return judge(
        rows if recipe.linked else hidden_layers(recipe)(rows),
        names,
        own,
        p / n[:, None],
        int(n[own]),
        labels,
    )

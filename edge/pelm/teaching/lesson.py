"""Samples that are taught together: embedded as they come, and committed whole or not at all."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pelm.answering import judging
from pelm.answering.solving import Answering
from pelm.arrays import Array
from pelm.batches import batched
from pelm.encoding import Encoded, Encoder, sound
from pelm.errors import InputError, StoreError
from pelm.head.hidden import to_rows
from pelm.head.scale import swamping_warning
from pelm.head.sums import Sums
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Samples, with_mirrored
from pelm.results import Enrolment, Kind
from pelm.settings import Settings
from pelm.store import Change, Store, ingest, requests
from pelm.store.requests import Request
from pelm.store.rows import Entry
from pelm.teaching.staging import Staging

_ROWS_AT_ONCE = 64
_MOST_JUDGED = 512
# A row that clipping has left shorter than this share of its length has lost too much.
_WHOLE_LENGTH = 0.9
_CLIPPED = "Some vectors are so sparse that int8 clips them badly; a store with --dtype float32 would not."


@dataclass(frozen=True)
class Presummed:
    """The sums of all of a lesson's samples, where other machines have added them up."""

    sums: Sums
    numbers: Mapping[str, int]
    """The number under which each label is summed."""


class Lesson:
    """`Learner.lesson` makes one. It holds no lock between calls, and serves one thread at a time."""

    def __init__(
        self,
        store: Store,
        answering: Answering,
        encoder: Encoder,
        settings: Settings,
        mirror: bool = False,
        features: Sequence[str] = (),
    ) -> None:
        """The samples are embedded under `settings`. `features` name the values of a vector, for warnings."""
        self._store = store
        self._answering = answering
        self._encoder = encoder
        self._mirror = mirror
        self._features = features
        self._staging = Staging()
        self._first: list[Entry] = []
        self._warnings: dict[str, None] = {}
        self.settings = settings
        self.labels: set[str] = set()

    @property
    def count(self) -> int:
        return self._staging.count

    def add(self, samples: Iterable[Sample]) -> None:
        """Embed labelled samples, one at a time. If one is bad, none of them is added."""
        stream = Samples(lambda: iter(samples), None)
        stream = with_mirrored(stream) if self._mirror else stream
        self.add_encoded(self._encoder.encode(self.settings, stream, keep_pictures=self.settings.keep_pictures))

    def add_encoded(self, samples: Iterable[Encoded]) -> None:
        labels: dict[str | None, str] = {}
        first, warnings = list(self._first), dict(self._warnings)

        def entries() -> Iterator[Entry]:
            for batch in batched(sound(samples), _ROWS_AT_ONCE):
                vectors = np.array([sample.vector for sample in batch])
                rows = to_rows(self.settings.recipe, vectors)
                warnings.update(dict.fromkeys(self._warnings_about(rows, None if first else vectors)))
                for sample, row in zip(batch, rows, strict=True):
                    if sample.label not in labels:
                        labels[sample.label] = clean_label(sample.label or "")
                    entry = Entry(labels[sample.label], sample.id, row.tobytes(), sample.name, sample.picture)
                    if len(first) < _MOST_JUDGED:
                        first.append(entry._replace(picture=b""))
                    yield entry

        self._staging.add(entries())
        self._first, self._warnings = first, warnings
        self.labels.update(labels.values())

    def _warnings_about(self, rows: Array, first_vectors: Array | None) -> Iterator[str]:
        recipe = self.settings.recipe
        shortest = np.square(rows, dtype=np.float32).sum(axis=1).min() if recipe.exact else np.inf
        if shortest < (_WHOLE_LENGTH * recipe.input_scale) ** 2:
            yield _CLIPPED
        if first_vectors is not None and self.settings.backbone is None and recipe.scale is None:
            yield from filter(None, [swamping_warning(first_vectors, self._features)])

    def commit(
        self,
        *,
        kind: Kind = "thing",
        group: bytes | None = None,
        last: bool = True,
        feedback: bool = False,
        request_id: bytes | None = None,
        presummed: Presummed | None = None,
        is_live: bool = False,
    ) -> Enrolment:
        """Make it durable. Lessons that share a `group` are one enrolment, of which `last` marks the end.

        `feedback` judges this lesson if it has one label, or with a `group` finds the group's suspects.
        `is_live` says that a retry of the request would bring other frames.
        """
        if not self.count and group is None:
            raise InputError("No pictures were given; give at least one.")
        result = Enrolment(0, 0)
        if self.count or request_id is not None or (last and self.settings.keep == 0):
            hashes = b"" if request_id is None or is_live else self._hashes()
            request = Request.of(request_id, "enroll", kind, sorted(self.labels), hashes)
            with self._answering.changing(needs_room=presummed is not None) as change:
                enrol = partial(self._enrol, change, self._staging, kind, group, last, presummed)
                result = to_enrolment(requests.once(change, request, lambda: _to_result(enrol())))
        # The enrolment is done, and must not be reported as failed.
        with suppress(StoreError, MemoryError):
            result = self._with_feedback(result, group if last else None) if feedback else result
        return result

    def commit_in_batches(self, group: bytes, size: int) -> Iterator[Enrolment]:
        for entries in batched(self._staging, size):
            with self._answering.changing() as change:
                result = self._enrol(change, entries, "thing", group, last=False)
            yield result

    def conclude(self, group: bytes, done: Enrolment, suspects: bool = True) -> Enrolment:
        """For an empty lesson: end a group, all of whose commits come to `done`."""
        if not done.added + done.skipped:
            cause = (
                f"No sample could be learned. {done.failed[0]}"
                if done.failed
                else "The data is empty; give some samples."
            )
            raise InputError(cause)
        return done + self.commit(group=group, feedback=suspects and bool(done.added))

    def _hashes(self) -> bytes:
        digest = hashlib.sha256()
        for entry in self._staging:
            digest.update(entry.hash)
        return digest.digest()

    def _enrol(
        self,
        change: Change,
        entries: Iterable[Entry],
        kind: Kind,
        group: bytes | None,
        last: bool,
        presummed: Presummed | None = None,
    ) -> Enrolment:
        if change.settings.fingerprint != self.settings.fingerprint:
            raise StoreError("The store was replaced by another while the samples were being read; try again.")
        sums = change.sums() if presummed else None
        result = ingest.enrol(change, entries, kind=kind, group=group, last=last)
        # If another process taught some of these meanwhile, the sums hold too much, and the log serves instead.
        if presummed and sums and not result.skipped and not change.has_debts:
            sums.absorb(presummed.sums, {presummed.numbers[label]: change.numbers[label] for label in self.labels})
            change.write_checkpoint(sums)
        return replace(result, warnings=(*result.warnings, *self._warnings))

    def _with_feedback(self, result: Enrolment, group: bytes | None) -> Enrolment:
        if group is not None:
            result = replace(result, suspects=tuple(judging.suspects(self._store, group)))
        if len(self.labels) != 1:
            return result
        rows = np.frombuffer(b"".join(entry.x for entry in self._first), self.settings.recipe.row_dtype)
        names = [entry.name for entry in self._first]
        return replace(
            result, feedback=judging.feedback(self._store, min(self.labels), names, rows.reshape(len(names), -1))
        )

    def close(self) -> None:
        self._staging.close()

    def __enter__(self) -> "Lesson":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _to_result(enrolment: Enrolment) -> requests.Result:
    return {key: getattr(enrolment, key) for key in ("added", "skipped", "warnings", "classes")}


def to_enrolment(result: requests.Result) -> Enrolment:
    if "added" not in result:
        raise requests.used_before()
    warnings, classes = tuple(result["warnings"]), result.get("classes", {})
    return Enrolment(result["added"], result["skipped"], warnings=warnings, classes=classes)

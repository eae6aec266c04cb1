"""Samples that are taught together: embedded as they come, and committed whole or not at all.

The slow work comes before the commit, so the write lock is held briefly.
"""

import hashlib
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import cbor2

from pelm import limits
from pelm.batches import batched
from pelm.engine.encoder import Encoder, usable
from pelm.engine.solutions import Solutions
from pelm.errors import InputError, StoreError
from pelm.head.sums import Sums
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import Sample
from pelm.results import Enrolment, Kind
from pelm.settings import Settings
from pelm.store import Change, ingest, requests
from pelm.store.requests import Request
from pelm.store.rows import Entry
from pelm.tasks import task_for
from pelm.tasks.task import Encoded

_MOST_JUDGED = 512
_MOST_CHECKED = 64
_LENGTH = struct.Struct("<I")


@dataclass(frozen=True)
class Presummed:
    """The sums of a lesson's new samples, which other machines have added up."""

    sums: Sums
    numbers: Mapping[str, int]
    """The number under which each label is summed."""


class Lesson:
    """`Engine.lesson` makes one. It holds no lock between calls, and serves one thread at a time."""

    def __init__(self, solutions: Solutions, encoder: Encoder, settings: Settings) -> None:
        self._solutions = solutions
        self._encoder = encoder
        self._task = task_for(settings)
        # Past a few megabytes, the entries wait for their commit in a temporary file.
        self._file = tempfile.SpooledTemporaryFile(limits.STAGED_IN_MEMORY_BYTES)  # noqa: SIM115
        self._end = 0
        self._has_unmarked = False
        self._first: list[Encoded] = []
        self._warnings: dict[str, None] = {}
        self.settings = settings
        self.labels: set[str] = set()
        self.count = 0
        self.known = 0
        """Pictures that were not embedded, because their class holds them already."""

    def add(self, samples: Iterable[Sample], mirror: bool = False) -> None:
        """Embed labelled samples. If one is bad, none of them is added."""
        self.add_encoded(self._encoder.encode(self.settings, samples, teaching=True, mirror=mirror))

    def add_encoded(self, samples: Iterable[Encoded]) -> None:
        count, labels, warnings, cleaned = self.count, set(), dict(self._warnings), cache(clean_label)
        self._file.seek(self._end)
        for batch in batched((copy for sample in usable(samples) for copy in sample.copies), self._task.batch_size):
            new, records = [sample for sample in batch if sample.vector is not None], []
            if self.settings.intake.directions:
                self._first += new[: _MOST_CHECKED - len(self._first)]
            self._has_unmarked |= any(sample.marks is None for sample in new)
            self.known += len(batch) - len(new)
            for entry in self._task.entries(new, warnings.setdefault) if new else ():
                labels.add(label := cleaned(entry.label))
                # A file's name need not be UTF-8.
                record = cbor2.dumps(entry._replace(label=label, name=entry.name.encode(errors="replace").decode()))
                records.append(_LENGTH.pack(len(record)) + record)
            try:
                self._file.writelines(records)
                self._file.flush()
            except OSError as error:
                raise StoreError(f"The temporary folder failed ({error}); set TMPDIR to one with room.") from error
            count += len(records)
        self.count, self._end, self._warnings = count, self._file.tell(), warnings
        self.labels |= labels

    def truncate(self, count: int) -> None:
        """Keep only the first `count` entries."""
        self._file.seek(0)
        kept = list(islice((entry.label for entry in self), count))
        self.count, self.labels, self._end = len(kept), set(kept), self._file.tell()

    def __iter__(self) -> Iterator[Entry]:
        self._file.seek(0)
        for _ in range(self.count):
            (length,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
            yield Entry(*cbor2.loads(self._file.read(length)))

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
        """Make the samples durable. Lessons that share a `group` are one enrolment, whose end `last` marks.

        `feedback` judges this lesson if it has one label, and with a `group` it finds the group's suspects.
        `is_live` says that a retry of the request would bring other frames.
        """
        if not self.count and group is None:
            raise InputError("No pictures were given; give at least one.")
        result = Enrolment(0, 0)
        if self.count or request_id is not None or (last and self.settings.keep == 0):
            hashes = b"" if request_id is None or is_live else hashlib.sha256(b"".join(e.hash for e in self)).digest()
            request = Request.of(request_id, "enroll", kind, sorted(self.labels), hashes)
            with self._solutions.changing(needs_room=presummed is not None) as change:

                def enrol() -> requests.Result:
                    done = self._enrol(change, self, kind, group, last, presummed)
                    return {key: getattr(done, key) for key in ("added", "skipped", "warnings", "classes")}

                result = to_enrolment(requests.once(change, request, enrol))
        is_judged = feedback or (self.settings.intake.is_grid and group is None)
        # The enrolment is durable by now, so it must not be reported as failed.
        with suppress(StoreError, MemoryError):
            result = self._judged(result, group if last else None) if is_judged else result
        return result

    def commit_in_batches(self, group: bytes) -> Enrolment:
        """Commit as a part of `group`, in transactions that are short enough to let other processes in."""
        done = Enrolment(0, 0)
        for entries in ingest.batches(self, limits.BATCH_ROWS):
            with self._solutions.changing() as change:
                done += self._enrol(change, entries, "thing", group, last=False)
        return done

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
        if self.settings.intake.marks and self._has_unmarked and kind != "background":
            raise InputError("This store finds things, so it learns from marks; `learn` pictures that have boxes.")
        if group is None or change.batch_enrolment(group) is None:
            self._task.admit(change, self._first)
        sums = change.sums() if presummed else None
        result = ingest.enrol(change, entries, kind=kind, group=group, last=last)
        # If another process taught some of these meanwhile, the sums hold too much, and the log serves instead.
        if presummed and sums and result.added == sum(presummed.sums.classes.n.values()) and not change.has_debts:
            sums.absorb(presummed.sums, {presummed.numbers[label]: change.numbers[label] for label in self.labels})
            change.write_checkpoint(sums)
        return replace(result, warnings=(*result.warnings, *self._warnings))

    def _judged(self, result: Enrolment, group: bytes | None) -> Enrolment:
        with self._solutions.store.read() as store:
            if group is not None and (enrolment := store.batch_enrolment(group)):
                result = replace(result, suspects=tuple(self._task.review(store, enrolment.number)))
            if len(self.labels) == 1:
                first = next(ingest.batches((entry._replace(picture=b"") for entry in self), _MOST_JUDGED))
                result = replace(result, feedback=self._task.feedback(store, first))
        if group is not None or self.settings.intake.is_grid:
            warnings = self._task.warnings(self._solutions.store, self._solutions.workspace)
            result = replace(result, warnings=(*result.warnings, *warnings))
        if result.added and result.feedback and result.feedback.whole:
            rival = f", and more like {result.feedback.confused_with!r}" if result.feedback.confused_with else ""
            warning = (
                f"These samples are unlike what {min(self.labels)!r} was taught before{rival}; if they are of another "
                "thing, take them back with `pelm undo`."
            )
            result = replace(result, warnings=(*result.warnings, warning))
        return result

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def __enter__(self) -> "Lesson":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def to_enrolment(result: requests.Result) -> Enrolment:
    if "added" not in result:
        raise requests.used_before()
    warnings, classes = tuple(result["warnings"]), result.get("classes", {})
    return Enrolment(result["added"], result["skipped"], warnings=warnings, classes=classes)

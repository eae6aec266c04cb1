"""Work on the store, done in order on one thread, so that the line is answered meanwhile."""

import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pelm.errors import PelmError
from pelm_bridge.wire.errors import to_refusal
from pelm_bridge.wire.messages import Map, encode_map
from pelm_bridge.wire.numbers import Rc, Refusal

MAX_WAITING = 4
_REMEMBERED, _REMEMBERED_BYTES = 16, 2**20
log = logging.getLogger("pelm.serve")


@dataclass
class Job:
    key: bytes | None
    """The same for a request and its retries."""
    number: int = field(default_factory=lambda: 1 + secrets.randbelow(2**31 - 1))
    """Random, so that one from before a restart names nothing."""
    done: int = 0
    total: int = 0
    outcome: bytes | Refusal | None = None
    """The reply's map, encoded."""
    finished: threading.Event = field(default_factory=threading.Event)
    cancelled: threading.Event = field(default_factory=threading.Event)

    def sleep(self, seconds: float = 0) -> None:
        """The only place where a job can be cancelled, and it never comes within a change."""
        if self.cancelled.wait(seconds):
            raise Refusal(Rc.CANCELLED, "The request was cancelled, and changed nothing; send it again if need be.")


Work = Callable[[Job], Map]


def explain(error: Exception) -> Refusal:
    if not isinstance(error, Refusal | PelmError | MemoryError):
        log.error("A request failed unexpectedly.", exc_info=error)
    return to_refusal(error)


class Jobs:
    """Only the line's thread adds jobs."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="pelm-job")

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self._jobs if not job.finished.is_set()]

    def start(self, key: bytes | None, work: Work) -> Job:
        """A retry gets the job of the first try."""
        if key is not None and (earlier := next((job for job in self._jobs if job.key == key), None)):
            return earlier
        if len(self.unfinished) >= MAX_WAITING:
            raise Refusal(Rc.BUSY, "The device is busy with earlier requests; try again when they are done.")
        job = self._add(Job(key))
        self._worker.submit(_run, job, work)
        return job

    def hold(self, reply: Map) -> Job:
        """Keep a reply that must be fetched in pages."""
        job = Job(None, outcome=encode_map(reply))
        job.finished.set()
        return self._add(job)

    def find(self, number: int) -> Job:
        for job in self._jobs:
            if job.number == number:
                return job
        raise Refusal(Rc.NO_JOB, "The device has restarted or forgotten that job; send its request again.")

    def cancel_all(self) -> None:
        for job in self._jobs:
            job.cancelled.set()

    def close(self) -> None:
        self.cancel_all()
        self._worker.shutdown()

    def _add(self, new: Job) -> Job:
        kept, size = [new], 0
        for job in self._jobs:
            size += len(job.outcome) if isinstance(job.outcome, bytes) else 0
            if not job.finished.is_set() or (len(kept) < _REMEMBERED and size < _REMEMBERED_BYTES):
                kept.append(job)
        self._jobs = kept
        return new


def _run(job: Job, work: Work) -> None:
    try:
        job.sleep()
        job.outcome = encode_map(work(job))
    except Exception as error:
        job.outcome = explain(error)
    job.finished.set()

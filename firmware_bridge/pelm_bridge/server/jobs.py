"""Work on the store, done in order on a thread of its own, so that the line is answered meanwhile."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pelm.errors import PelmError
from pelm_bridge.server import heap
from pelm_bridge.wire.errors import to_refusal
from pelm_bridge.wire.messages import Map, encode_map
from pelm_bridge.wire.numbers import Rc, Refusal

MAX_WAITING = 4
_REMEMBERED, _REMEMBERED_BYTES = 16, 2**20
_NAP_S = 0.25
_WORTH_TRIMMING_S = 0.05
log = logging.getLogger("pelm.serve")


@dataclass
class Job:
    identity: bytes | None
    """A hash that a request shares with its retries."""
    guarded: bool = False
    """Whether only a signed message may ask after it, or cancel it."""
    number: int = field(default_factory=lambda: 1 + secrets.randbelow(2**31 - 1))
    """It is random, so that a number from before a restart names no job."""
    done: int = 0
    total: int = 0
    outcome: bytes | Refusal | None = None
    """The reply's map, encoded."""
    asked_at: float = field(default_factory=time.monotonic)
    lease_s: float = math.inf
    """How long it goes on when nobody asks after it."""
    finished: threading.Event = field(default_factory=threading.Event)
    cancelled: threading.Event = field(default_factory=threading.Event)
    enough: threading.Event = field(default_factory=threading.Event)
    """Ends its filming early, and keeps the frames so far."""

    def sleep(self, seconds: float = 0) -> None:
        """Wait, or raise if the job was cancelled. It is never called while a change is being written."""
        until = time.monotonic() + seconds
        # Short naps also show the watchdog that the thread is alive.
        while not self.cancelled.wait(min(until - time.monotonic(), _NAP_S)):
            if time.monotonic() - self.asked_at > self.lease_s:
                log.info("Dropped an enrolment whose host has gone.")
                raise Refusal(Rc.NO_BATCH, "The device dropped this enrolment when its host fell silent; start again.")
            if time.monotonic() >= until or self.enough.is_set():
                return
        raise Refusal(Rc.CANCELLED, "The request was cancelled, and changed nothing; send it again if need be.")

    def report(self, done: int, total: int | None) -> None:
        """Serves as the learner's `progress`."""
        self.done, self.total = done, total or 0
        self.sleep()


Work = Callable[[Job], Map]


def explain(error: Exception) -> Refusal:
    if not isinstance(error, Refusal | PelmError | MemoryError):
        log.error("A request failed unexpectedly.", exc_info=error)
    return to_refusal(error)


class Jobs:
    """One queue of work, and its latest outcomes. One thread at a time may add jobs."""

    def __init__(self, name: str) -> None:
        self._jobs: list[Job] = []
        self._worker = ThreadPoolExecutor(1, thread_name_prefix=name)
        self.thread = self._worker.submit(threading.current_thread).result()

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self._jobs if not job.finished.is_set()]

    def start(self, job: Job, work: Work) -> Job:
        """A retry gets the job of the first try."""
        for earlier in self._jobs:
            if job.identity is not None and earlier.identity == job.identity:
                return earlier
        if len(self.unfinished) >= MAX_WAITING:
            raise Refusal(Rc.BUSY, "The device is busy with earlier requests; try again when they are done.")
        self._worker.submit(_run, self._add(job), work)
        return job

    def hold(self, reply: Map) -> Job:
        """Keep a reply that must be fetched in pages."""
        job = Job(None, outcome=encode_map(reply))
        job.finished.set()
        return self._add(job)

    def find(self, number: int) -> Job | None:
        return next((job for job in self._jobs if job.number == number), None)

    def close(self) -> None:
        for job in self._jobs:
            job.cancelled.set()
        self._worker.shutdown()

    def _add(self, new: Job) -> Job:
        kept, size = [new], 0
        for job in sorted(self._jobs, key=lambda job: job.asked_at, reverse=True):
            size += len(job.outcome) if isinstance(job.outcome, bytes) else 0
            if not job.finished.is_set() or (len(kept) < _REMEMBERED and size < _REMEMBERED_BYTES):
                kept.append(job)
        self._jobs = kept
        return new


def _run(job: Job, work: Work) -> None:
    started_s = time.process_time()
    try:
        job.sleep()
        job.outcome = encode_map(work(job))
    except Exception as error:
        job.outcome = explain(error)
    job.finished.set()
    # After a quick answer there is little to give back, and the next would only have to fetch it again.
    if time.process_time() - started_s > _WORTH_TRIMMING_S:
        heap.trim()

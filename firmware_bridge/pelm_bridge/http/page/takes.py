"""A take is one act of teaching, from a press to its release or from a drop to its last file: one enrolment.

The target's call starts at the press and is fed each picture as it arrives, so little is left to do at the
release. A take that is never finished, because its tab was closed or reloaded, is cancelled.
"""

import queue
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from pelm import CancelledError, DeviceCamera, Enrolment, InputError
from pelm.inputs.pictures.framing import Crop, Framing
from pelm.inputs.samples import Sample, load
from pelm.target import Target
from pelm_bridge.http.page.frame_filter import FrameFilter, FrameVerdict
from pelm_bridge.http.page.session import Activity, Session, scratch_folder

ABANDONED_AFTER_S = 30.0
MAX_TAKES = 8
MAX_FILMED_FRAMES = 60
_FILM_INTERVAL_S = 0.25
_WAITING_PICTURES = 4
"""An upload waits while this many are queued, which bounds the memory that a large drop takes."""
_POLL_S = 0.05


@dataclass(frozen=True)
class Subject:
    """What a take teaches."""

    label: str | None
    """None where each picture brings its own, as from class folders."""
    kind: str = "thing"
    filter: bool = False
    camera: int | None = None
    """The device's camera, if that takes the frames in place of the browser."""
    crop: Crop | None = None


class Take:
    def __init__(self, session: Session, subject: Subject) -> None:
        summary = session.summary()
        if summary.input_size is None:
            raise InputError("This store takes vectors, not pictures; teach it with `pelm learn`.")
        self.id = secrets.token_hex(8)
        self._subject = subject
        self._framing = Framing(*summary.input_size, summary.fit)
        self._frame_filter = FrameFilter(empty_scene=subject.kind == "background")
        self._pictures: queue.Queue[Sample] = queue.Queue(_WAITING_PICTURES)
        self._count = 0
        self._heard_at = time.monotonic()
        self._finished = threading.Event()
        self._cancelled = threading.Event()
        self._outcome: Future[Enrolment] = Future()
        self._activity = Activity(f"Teaching “{subject.label}”" if subject.label else "Teaching", take=self.id)
        threading.Thread(target=self._teach, args=(session,), name="pelm-take", daemon=True).start()

    @property
    def is_abandoned(self) -> bool:
        return not self._finished.is_set() and time.monotonic() - self._heard_at > ABANDONED_AFTER_S

    def add(self, name: str, picture: bytes, label: str | None = None) -> FrameVerdict:
        """Queue a picture. A bad one is refused by name, and the take goes on."""
        self._hear()
        sample = Sample(name, picture, label)
        pixels = load(sample).pixels(self._framing)
        verdict = self._frame_filter.judge(pixels) if self._subject.filter else "kept"
        while verdict == "kept":
            try:
                self._pictures.put(sample, timeout=_POLL_S)
            except queue.Full:
                self._hear()
            else:
                self._count += 1
                break
        return verdict

    def finish(self) -> Enrolment:
        self._activity.total = self._count or None
        self._finished.set()
        return self._outcome.result()

    def cancel(self) -> None:
        self._cancelled.set()

    def _hear(self) -> None:
        self._heard_at = time.monotonic()
        if self._outcome.done():
            raise CancelledError("This teaching has ended, so the picture was not added; start it again.")

    def _teach(self, session: Session) -> None:
        try:
            self._outcome.set_result(session.change(self._activity, self._call))
        except Exception as error:
            self._outcome.set_exception(error)

    def _call(self, target: Target) -> Enrolment:
        subject = self._subject
        if subject.label is None:
            return target.learn(self._arrivals(), cancel=self._cancelled, progress=self._activity.progress)
        return target.enroll(
            subject.label,
            self._arrivals() if subject.camera is None else self._film(subject.camera),
            background=subject.kind == "background",
            not_this=subject.kind == "not_this",
            crop=subject.crop,
            cancel=self._cancelled,
            progress=self._activity.progress if subject.camera is None else self._count_filmed,
        )

    def _film(self, camera: int) -> DeviceCamera:
        return DeviceCamera(camera, MAX_FILMED_FRAMES, _FILM_INTERVAL_S, until=self._finished)

    def _count_filmed(self, done: int, _most: int | None) -> None:
        self._activity.progress(done, None)
        if self.is_abandoned:
            self.cancel()

    def _arrivals(self) -> Iterator[Sample]:
        while not (self._finished.is_set() and self._pictures.empty()):
            if self._cancelled.is_set() or self.is_abandoned:
                raise CancelledError("The teaching was stopped before its end; start it again.")
            try:
                yield self._pictures.get(timeout=_POLL_S)
            except queue.Empty:
                continue


class Takes:
    """The takes that have begun and have not been finished or cancelled."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[str, Take] = {}
        self._lock = threading.Lock()

    def begin(self, subject: Subject) -> str:
        with self._lock:
            for take in [take for take in self._open.values() if take.is_abandoned]:
                self._open.pop(take.id).cancel()
            if len(self._open) >= MAX_TAKES:
                raise InputError(f"{MAX_TAKES} teachings are under way already; let one of them end.")
            take = Take(self._session, subject)
            self._open[take.id] = take
            return take.id

    def find(self, take_id: str) -> Take:
        try:
            return self._open[take_id]
        except KeyError:
            raise CancelledError("This teaching was stopped before its end; start it again.") from None

    def finish(self, take: str) -> Enrolment:
        try:
            return self.find(take).finish()
        finally:
            self.cancel(take)

    def cancel(self, take: str) -> None:
        if found := self._open.pop(take, None):
            found.cancel()

    def close(self) -> None:
        for take_id in list(self._open):
            self.cancel(take_id)


def learn_archive(session: Session, name: str, content: bytes) -> Enrolment:
    """A zip of class folders, or a Teachable Machine project. Its `name` is only shown, and is never a path."""
    activity = Activity(f"Teaching {name}")
    with scratch_folder() as scratch:
        file = Path(scratch, "upload.tm" if name.lower().endswith(".tm") else "upload.zip")
        file.write_bytes(content)
        return session.change(activity, lambda target: target.learn(file, progress=activity.progress))

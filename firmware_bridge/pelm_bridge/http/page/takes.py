"""A take is the pictures of one act on the page: the frames of a held button, or the files of a drop.

Its pictures arrive one request at a time. Nothing is learned until the browser asks for that, and a take whose tab has
gone silent is cancelled.
"""

import os
import queue
import secrets
import shutil
import threading
import time
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pelm import CancelledError, DeviceCamera, Enrolment, InputError, StoreError, Tuning
from pelm.arrays import Array
from pelm.disk import scratch_folder
from pelm.engine.preview import DataPreview, preview_data
from pelm.inputs.files import ARCHIVE_ENDINGS
from pelm.inputs.intake import Intake
from pelm.inputs.samples import Sample, Samples, load
from pelm.inputs.sources import find_data, find_images
from pelm.results import Kind
from pelm.target import Pictures, Target
from pelm_bridge.http.page.frame_filter import FrameFilter, FrameVerdict
from pelm_bridge.http.page.session import Activity, Session

ABANDONED_AFTER_S = 30.0
DECISION_S = 600.0
"""How long files that have been read wait for the person to agree to them."""
MAX_TAKES = 8
_FILM_INTERVAL_S = 0.25
_QUEUED_FRAMES = 4
_POLL_S = 0.05


class Take(ABC):
    def __init__(self, session: Session, what: str) -> None:
        self._session = session
        self._intake = session.call(lambda target: target.intake())
        if self._intake.framing is None:
            raise InputError("This store takes vectors, not pictures; teach it with `pelm learn`.")
        self.id = secrets.token_hex(8)
        self.activity = Activity(what, self.id)
        self._deadline = time.monotonic() + ABANDONED_AFTER_S
        self.is_in_use = False

    @property
    def is_over(self) -> bool:
        """Whether it was cancelled or abandoned."""
        is_abandoned = not self.is_in_use and time.monotonic() > self._deadline
        return is_abandoned or self.activity.cancelled.is_set()

    @abstractmethod
    def add(self, name: str, content: bytes) -> FrameVerdict: ...

    def close(self) -> None:
        self.activity.cancelled.set()

    def _renew(self) -> None:
        if self.is_over:
            raise _stopped()
        self._deadline = time.monotonic() + ABANDONED_AFTER_S

    def _enroll(self, label: str, kind: Kind, pictures: Pictures) -> Enrolment:
        def enroll(target: Target) -> Enrolment:
            return target.enroll(
                label,
                pictures,
                background=kind == "background",
                not_this=kind == "not_this",
                cancel=self.activity.cancelled,
                progress=self._progress,
            )

        return self._session.call(enroll, is_listed=False)

    def _progress(self, done: int, total: int | None) -> None:
        self.activity.progress(done, total)
        if self.is_over:
            self.activity.cancelled.set()


class Hold(Take):
    """The frames of a held button. The enrolment starts at the press, so little is left to do at the release.

    With a `camera`, the device takes the frames itself.
    """

    def __init__(self, session: Session, label: str, kind: Kind, filter: bool, camera: int | None) -> None:
        super().__init__(session, f"Teaching “{label}”")
        self._filter = FrameFilter(empty_scene=kind == "background") if filter else None
        self._frames: queue.Queue[Sample] = queue.Queue(_QUEUED_FRAMES)
        self._is_filmed = camera is not None
        self._released = threading.Event()
        self._outcome: Future[Enrolment] = Future()
        # The browser or the deadline ends a filming long before this count would.
        count = round(2 * ABANDONED_AFTER_S / _FILM_INTERVAL_S)
        source = (
            self._arrivals() if camera is None else DeviceCamera(camera, count, _FILM_INTERVAL_S, until=self._released)
        )
        session.activities.append(self.activity)
        threading.Thread(target=self._teach, args=(label, kind, source), name="pelm-hold", daemon=True).start()

    def add(self, name: str, content: bytes) -> FrameVerdict:
        """Queue a frame, unless the filter passes it over. This waits while the target is behind."""
        frame = Sample(name, content, burst=self.id)
        verdict = self._filter.judge(_pixels(frame, self._intake)) if self._filter else "kept"
        while True:
            if self._outcome.done():
                raise self._outcome.exception() or _stopped()
            self._renew()
            with suppress(queue.Full):
                if verdict == "kept":
                    self._frames.put(frame, timeout=_POLL_S)
                return verdict

    def finish(self) -> Enrolment | None:
        """Learn the frames. Returns None if the device was to film, and had not begun."""
        if self._is_filmed and not self.activity.done and not self._outcome.done():
            self.close()
            return None
        self.is_in_use = True
        self._released.set()
        try:
            return self._outcome.result()
        finally:
            self.is_in_use = False

    def _teach(self, label: str, kind: Kind, source: Pictures) -> None:
        try:
            self._outcome.set_result(self._enroll(label, kind, source))
        except Exception as error:
            self._outcome.set_exception(error)
        finally:
            self._session.activities.remove(self.activity)

    def _arrivals(self) -> Iterator[Sample]:
        while not (self._released.is_set() and self._frames.empty()):
            if self.is_over:
                raise _stopped()
            with suppress(queue.Empty):
                yield self._frames.get(timeout=_POLL_S)


class Drop(Take):
    """Files that were dropped or chosen.

    They are gathered in a zip, so that no name from a browser becomes a path, and a list among them can name only
    its fellows. An archive that is dropped alone takes that zip's place.
    """

    def __init__(self, session: Session, count: int) -> None:
        super().__init__(session, "Sending the files")
        self.activity.total = count
        self._is_one_file = count == 1
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._resources.enter_context(session.busy(self.activity))
        self._path = self._resources.enter_context(scratch_folder()) / "files.zip"
        self._zip = self._resources.enter_context(zipfile.ZipFile(self._path, "w"))
        self._shown_as = ""
        self._room_bytes = shutil.disk_usage(self._path.parent).free // 2

    def add(self, name: str, content: bytes) -> FrameVerdict:
        with self._lock:
            self._renew()
            self._room_bytes -= len(content)
            if self._room_bytes < 0:
                raise StoreError("There is no room to hold so many files; drop fewer, or use `pelm learn`.")
            if self._is_one_file and name.lower().endswith(ARCHIVE_ENDINGS):
                self._zip.close()
                self._path = self._path.with_suffix(Path(name).suffix)
                self._path.write_bytes(content)
                self._shown_as = name
            else:
                # A phone gives every photo that it takes the same name.
                stem, ending = os.path.splitext(name)
                is_taken = name in self._zip.NameToInfo
                self._zip.writestr(f"{stem} ({self.activity.done + 1}){ending}" if is_taken else name, content)
            self.activity.done += 1
        return "kept"

    def read(self) -> DataPreview:
        """Tell what `learn` would make of the files."""
        with self._in_use("Reading the files", DECISION_S):
            return preview_data(self._labelled(), self._intake, False, None, self._progress_or_stop)

    def learn(self) -> Enrolment:
        with self._in_use("Teaching the files"):
            samples, cancel = self._labelled(), self.activity.cancelled
            return self._session.call(lambda target: target.learn(samples, cancel=cancel, progress=self._progress))

    def enroll(self, label: str, kind: Kind) -> Enrolment:
        """Teach every picture as one class, in one commit. Those that cannot be read are named and left out."""
        with self._in_use(f"Teaching “{label}”"):
            good, failed = [], []
            found = self._named(find_images(self._path, self._intake))
            for sample in found:
                self._renew()
                try:
                    _pixels(sample, self._intake)
                    good.append(sample)
                except InputError as error:
                    failed.append(str(error))
            if not good:
                return Enrolment(0, 0, tuple(failed))
            result = self._enroll(label, kind, good)
            return replace(result, failed=tuple(failed), warnings=found.warnings + result.warnings)

    def tune(self, share: float | None) -> Tuning:
        """Measure the strictness with these pictures as strangers, and with a `share` set it."""
        with self._in_use("Measuring the strangers"):
            found = self._named(find_images(self._path, self._intake))
            # The id is a label that no class has.
            strangers = [replace(sample, label=self.id) for sample in found]
            return self._session.call(
                lambda target: target.tune(strangers, strangers=share, progress=self._progress_or_stop)
            )

    def close(self) -> None:
        super().close()
        with self._lock:
            self._resources.close()

    @contextmanager
    def _in_use(self, what: str, patience_s: float = ABANDONED_AFTER_S) -> Iterator[None]:
        with self._lock:
            self._renew()
            self._zip.close()
            self.activity.what, self.activity.done, self.activity.total = what, 0, None
            self.is_in_use = True
            try:
                yield
            except InputError as error:
                raise InputError(
                    *(self._plain(part) if isinstance(part, str) else part for part in error.args)
                ) from error
            finally:
                self.is_in_use = False
                self._deadline = time.monotonic() + patience_s

    def _progress_or_stop(self, done: int, total: int | None) -> None:
        self._progress(done, total)
        self._renew()

    def _labelled(self) -> Samples:
        return self._named(find_data(self._path, marks=self._intake.marks))

    def _named(self, samples: Samples) -> Samples:
        return replace(
            samples,
            walk=lambda: (replace(sample, name=self._plain(sample.name)) for sample in samples),
            warnings=tuple(map(self._plain, samples.warnings)),
        )

    def _plain(self, text: str) -> str:
        """Name the files as the person knows them, and not by where they are kept."""
        inside = f"{self._shown_as}/" if self._shown_as else ""
        text = text.replace(f"{self._path}{os.sep}", inside).replace(f"{self._path}/", inside)
        return text.replace(str(self._path), self._shown_as or "The folder")


SomeTake = TypeVar("SomeTake", bound=Take)


class Takes:
    """The takes that have begun and have not been closed."""

    def __init__(self) -> None:
        self._open: dict[str, Take] = {}

    def keep(self, take: Take) -> str:
        if len(self._open) >= MAX_TAKES:
            take.close()
            raise InputError(f"{MAX_TAKES} teachings are under way already; let one of them end.")
        self._open[take.id] = take
        threading.Thread(target=self._close_when_over, args=(take,), name="pelm-take", daemon=True).start()
        return take.id

    def __getitem__(self, id: str) -> Take:
        if (take := self._open.get(id)) is None:
            raise _stopped()
        return take

    def find(self, id: str, sort: type[SomeTake]) -> SomeTake:
        if not isinstance(take := self[id], sort):
            raise InputError(f"The take {id} is not a {sort.__name__.lower()}; reload the page.")
        return take

    def cancel(self, id: str) -> None:
        if take := self._open.get(id):
            take.activity.cancelled.set()

    def close(self) -> None:
        for take in list(self._open.values()):
            take.close()

    def _close_when_over(self, take: Take) -> None:
        """Wait until it is cancelled or abandoned, and the target has let go of it."""
        while not take.is_over or take.is_in_use:
            time.sleep(_POLL_S)
        del self._open[take.id]
        take.close()


def _pixels(sample: Sample, intake: Intake) -> Array:
    assert intake.framing is not None
    return load(sample).pixels(intake.framing)


def _stopped() -> CancelledError:
    return CancelledError("It was stopped before its end.")

"""The one target that every tab shares: making it, opening it again after a failure, and what it is busy with."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from pelm import Learner, PelmError, Setup, StoreError, Summary
from pelm.target import Target
from pelm_bridge import LineError, OlderDeviceError
from pelm_bridge.ports import is_port
from pelm_export import DEFAULT_BACKBONE, backbone_file, preset
from pelm_host.page.failures import Failure, failure_of

Result = TypeVar("Result")
Phase: TypeAlias = Literal["opening", "absent", "making", "ready", "lost"]

_FRESH_WITHIN_S = 0.4
"""How long `look` waits for a new summary before it gives the last one. A line may be busy for minutes."""


@dataclass(frozen=True)
class Sight:
    """What was last seen of the target."""

    phase: Phase
    summary: Summary | None = None
    failure: Failure | None = None


@dataclass(eq=False)
class Activity:
    """Something that the target is busy with, for every tab to show."""

    what: str
    done: int = 0
    total: int | None = None
    take: str | None = None
    """The id by which it can be cancelled, if it is teaching."""
    started: float = field(default_factory=time.monotonic)

    def progress(self, done: int, total: int | None) -> None:
        self.done = done
        self.total = total or self.total


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="pelm-page-", ignore_cleanup_errors=True)


class Desk:
    """`name` is a folder or a port, and `opener` opens it. Any thread may call any method."""

    def __init__(self, name: str, opener: Callable[[], AbstractContextManager[Target]]) -> None:
        self.name = name
        self.is_port = is_port(name)
        self._opener = opener
        self._opened = ExitStack()
        self._target: Target | None = None
        self._sight = Sight("opening")
        self._activities: list[Activity] = []
        # One thread does all the looking, so an older summary never replaces a newer one.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="pelm-desk")
        self._lock = threading.Lock()
        self._looking: Future[None] = self._worker.submit(self._look)

    def look(self) -> Sight:
        """Never slow. A change that another program made shows here too."""
        with self._lock:
            if self._looking.done():
                self._looking = self._worker.submit(self._look)
            looking = self._looking
        wait([looking], _FRESH_WITHIN_S)
        return self._sight

    def activities(self) -> list[Activity]:
        """Oldest first."""
        return list(self._activities)

    def summary(self) -> Summary:
        """The last one, without waiting."""
        sight = self._sight
        if sight.summary is None:
            raise self._not_open()
        return sight.summary

    def ask(self, what: str | Activity, call: Callable[[Target], Result]) -> Result:
        target = self._target
        if target is None:
            raise self._not_open()
        try:
            with self._busy(Activity(what) if isinstance(what, str) else what):
                return call(target)
        except LineError as error:
            if not isinstance(error, OlderDeviceError):
                self._lose(target, error)
            raise

    def change(self, what: str | Activity, call: Callable[[Target], Result]) -> Result:
        """`ask`, after which `look` shows the change at once."""
        try:
            return self.ask(what, call)
        finally:
            if self._target is not None:
                self._worker.submit(self._look).result()

    def make(self, preset_name: str | None) -> None:
        """Start making the store. It keeps pictures, since the page is where people look through them."""
        setup = Setup(backbone=DEFAULT_BACKBONE) if preset_name is None else preset(preset_name)
        self._worker.submit(self._claim).result()
        # A daemon, so that Ctrl-C need not wait for a download.
        threading.Thread(target=self._make, args=(replace(setup, keep_pictures=True),), daemon=True).start()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        self._drop()

    @contextmanager
    def _busy(self, activity: Activity) -> Iterator[None]:
        activity.started = time.monotonic()
        self._activities.append(activity)
        try:
            yield
        finally:
            self._activities.remove(activity)

    def _look(self) -> None:
        if self._sight.phase == "making":
            return
        target = self._target
        try:
            if self._is_absent():
                self._drop()
                if self._sight.phase != "absent":
                    self._sight = Sight("absent")
                return
            with self._busy(Activity("Checking for changes" if target else "Connecting")):
                if target is None:
                    target = self._target = self._opened.enter_context(self._opener())
                self._sight = Sight("ready", target.summary())
        except Exception as error:
            self._lose(target, error)

    def _claim(self) -> None:
        if self._sight.phase != "absent":
            raise StoreError(f"There is a store at {self.name} already, or another tab is making one; use that.")
        self._sight = Sight("making")

    def _make(self, setup: Setup) -> None:
        assert setup.backbone is not None
        try:
            with self._busy(Activity("Getting the backbone")):
                backbone = backbone_file(setup.backbone)
            with self._busy(Activity("Making the store")):
                Learner.create(self.name, backbone, setup=setup).close()
            self._sight = Sight("opening")
        except Exception as error:
            self._sight = Sight("absent", failure=failure_of(error))

    def _is_absent(self) -> bool:
        folder = Path(self.name).expanduser()
        if self.is_port or folder.is_file():
            return False
        return not folder.exists() or all(entry.name.startswith(".") for entry in folder.iterdir())

    def _lose(self, target: Target | None, error: Exception) -> None:
        """The next look opens a port afresh, since what is plugged in next may be another device."""
        if target is not self._target:
            # Another call lost it first, and gave the true cause. This one only found it closed.
            return
        self._sight = Sight("lost", self._sight.summary, failure_of(error))
        if self.is_port:
            self._drop()

    def _drop(self) -> None:
        self._target = None
        with suppress(PelmError, OSError):
            self._opened.close()

    def _not_open(self) -> PelmError:
        failure = self._sight.failure
        message = failure.message if failure else f"{self.name} is not open yet; wait for the page to show its classes."
        return LineError(message) if self.is_port else StoreError(message)

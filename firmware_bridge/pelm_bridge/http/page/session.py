"""The one target that all tabs share. It is opened again after a failure, and its work in progress is listed."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from pelm import PelmError, Setup, StoreError, Summary
from pelm.errors import Argument
from pelm.target import Target
from pelm_bridge import LineError
from pelm_bridge.ports import is_port

Result = TypeVar("Result")
Phase: TypeAlias = Literal["opening", "absent", "making", "ready", "lost"]

_FRESH_WITHIN_S = 0.4
"""How long `look` waits for a new summary before it gives the last one. A line may be busy for minutes."""


@dataclass(frozen=True)
class Failure:
    """An exception as the page shows it. `kind` is the name of its class."""

    kind: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if not isinstance(error, PelmError | OSError | MemoryError):
            logging.getLogger(__name__).error("The page met a bug in pelm.", exc_info=error)
        return cls(type(error).__name__, error.spelled(_as_flag) if isinstance(error, PelmError) else str(error))


def _as_flag(argument: Argument) -> str:
    """Spell an argument as its flag, since the page has no control for most of them."""
    command = "pelm init " if argument.name in (field.name for field in fields(Setup)) else ""
    value = "" if argument.value is None or argument.value is True else f" {argument.value}"
    return f"`{command}--{argument.name.replace('_', '-')}{value}`"


@dataclass(frozen=True)
class Status:
    """The result of the last attempt to reach the target."""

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


class Session:
    """`name` is a folder or a port, and `opener` opens it. Any thread may call any method."""

    def __init__(self, name: str, opener: Callable[[], AbstractContextManager[Target]]) -> None:
        self.name = name
        self.is_port = is_port(name)
        self._opener = opener
        self._opened = ExitStack()
        self._target: Target | None = None
        self._status = Status("opening")
        self._activities: list[Activity] = []
        # One thread does all the looking, so an older summary never replaces a newer one.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="pelm-session")
        self._lock = threading.Lock()
        self._looking: Future[None] = self._worker.submit(self._look)

    def look(self) -> Status:
        """Return the current status, or the last one if the target is too busy to answer at once."""
        with self._lock:
            if self._looking.done():
                self._looking = self._worker.submit(self._look)
            looking = self._looking
        wait([looking], _FRESH_WITHIN_S)
        return self._status

    def activities(self) -> list[Activity]:
        """List the work in progress, oldest first."""
        return list(self._activities)

    def summary(self) -> Summary:
        """Return the last summary, without waiting."""
        status = self._status
        if status.summary is None:
            raise self._not_open()
        return status.summary

    def ask(self, what: str | Activity, call: Callable[[Target], Result]) -> Result:
        target = self._target
        if target is None:
            raise self._not_open()
        try:
            with self._busy(Activity(what) if isinstance(what, str) else what):
                return call(target)
        except LineError as error:
            self._lose(target, error)
            raise

    def change(self, what: str | Activity, call: Callable[[Target], Result]) -> Result:
        """Like `ask`, but the next `look` is sure to show the change."""
        try:
            return self.ask(what, call)
        finally:
            if self._target is not None:
                self._worker.submit(self._look).result()

    def make(self, create: Callable[[], None]) -> None:
        """Start `create`, which makes the store, on a daemon thread so that Ctrl-C need not wait for a download."""
        self._worker.submit(self._claim).result()
        threading.Thread(target=self._make, args=(create,), daemon=True).start()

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
        if self._status.phase == "making":
            return
        target = self._target
        try:
            if self._is_absent():
                self._drop()
                if self._status.phase != "absent":
                    self._status = Status("absent")
                return
            with self._busy(Activity("Checking for changes" if target else "Connecting")):
                if target is None:
                    target = self._target = self._opened.enter_context(self._opener())
                self._status = Status("ready", target.summary())
        except Exception as error:
            self._lose(target, error)

    def _claim(self) -> None:
        if self._status.phase != "absent":
            raise StoreError(f"There is a store at {self.name} already, or another tab is making one; use that.")
        self._status = Status("making")

    def _make(self, create: Callable[[], None]) -> None:
        try:
            with self._busy(Activity("Making the store")):
                create()
            self._status = Status("opening")
        except Exception as error:
            self._status = Status("absent", failure=Failure.of(error))

    def _is_absent(self) -> bool:
        folder = Path(self.name).expanduser()
        if self.is_port or folder.is_file():
            return False
        return not folder.exists() or all(entry.name.startswith(".") for entry in folder.iterdir())

    def _lose(self, target: Target | None, error: Exception) -> None:
        """Record a failure. A port is closed, since the next device on it may be another one."""
        if target is not self._target:
            # Another call lost it first, and gave the true cause. This one only found it closed.
            return
        self._status = Status("lost", self._status.summary, Failure.of(error))
        if self.is_port:
            self._drop()

    def _drop(self) -> None:
        self._target = None
        with suppress(PelmError, OSError):
            self._opened.close()

    def _not_open(self) -> PelmError:
        failure = self._status.failure
        message = failure.message if failure else f"{self.name} is not open yet; wait for the page to show its classes."
        return LineError(message) if self.is_port else StoreError(message)

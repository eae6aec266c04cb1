"""The one target that all tabs share. It is opened again after a failure, and its work in progress is listed."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Literal, TypeAlias, TypeVar

from pelm import PelmError, StoreError, Summary
from pelm.errors import NoStoreError
from pelm.operations import Permission
from pelm.target import Target
from pelm_bridge import LineError

Result = TypeVar("Result")
Phase: TypeAlias = Literal["opening", "absent", "making", "ready", "lost"]
Link: TypeAlias = Literal["folder", "serial", "network"]
"""How the target is reached."""

_ABILITIES = {"change": Permission.CHANGE, "share": Permission.SHARE, "snapshot": Permission.CAMERA}
_FRESH_WITHIN_S = 0.4
"""How long `look` waits for a new summary before it gives the last one. A line may be busy for minutes."""


@dataclass(frozen=True)
class Status:
    """The result of the last attempt to reach the target."""

    phase: Phase
    summary: Summary | None = None
    error: Exception | None = None
    allowed: Permission = ~Permission.ASK
    """What the target itself allows."""


@dataclass(eq=False)
class Activity:
    """Something that the target is busy with, for every tab to show."""

    what: str
    id: str | None = None
    """Set if it can be cancelled."""
    done: int = 0
    total: int | None = None
    started: float = field(default_factory=time.monotonic)
    cancelled: threading.Event = field(default_factory=threading.Event)

    def progress(self, done: int, total: int | None) -> None:
        self.done = done
        self.total = total or self.total


class Session:
    """`opener` opens the target called `name`. Any thread may call any method."""

    def __init__(self, name: str, opener: Callable[[], AbstractContextManager[Target]], link: Link = "folder") -> None:
        self.name = name
        self.link = link
        self.activities: list[Activity] = []
        """Oldest first."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when a look finds that the store has changed."""
        self._opener = opener
        self._opened = ExitStack()
        self._target: Target | None = None
        self._status = Status("opening")
        # One thread does all the looking, so an older summary never replaces a newer one.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="pelm-session")
        self._lock = threading.Lock()
        self._latest_look: Future[None] = self._worker.submit(self._look)

    def look(self, fresh: bool = False) -> Status:
        """Return the current status. Unless it must be `fresh`, a busy target's last one will do."""
        with self._lock:
            if self._latest_look.done() or (fresh and self._latest_look.running()):
                self._latest_look = self._worker.submit(self._look)
            latest = self._latest_look
        wait([latest], None if fresh else _FRESH_WITHIN_S)
        return self._status

    def call(self, use: Callable[[Target], Result], /, is_listed: bool = True) -> Result:
        """Use the target, and notice if the way to it is lost. Work that has an activity of its own is not listed."""
        target = self._target
        if target is None:
            raise self._not_open()
        try:
            with self.busy(Activity("Working")) if is_listed else nullcontext():
                return use(target)
        except LineError as error:
            self._lose(target, error)
            # If another call lost it first, this one's error says only that it was closed.
            raise self._not_open() from error

    @contextmanager
    def busy(self, activity: Activity) -> Iterator[Activity]:
        self.activities.append(activity)
        try:
            yield activity
        finally:
            self.activities.remove(activity)

    def cancel(self, id: str) -> None:
        for activity in list(self.activities):
            if activity.id == id:
                activity.cancelled.set()

    def make(self, create: Callable[[], None]) -> None:
        """Start `create`, which makes the store, on a daemon thread so that Ctrl-C need not wait for a download."""
        if self._worker.submit(self._claim).result():
            threading.Thread(target=self._make, args=(create,), daemon=True).start()

    def close(self) -> None:
        for activity in list(self.activities):
            activity.cancelled.set()
        self._worker.shutdown(cancel_futures=True)
        self._drop()

    def _look(self) -> None:
        if self._status.phase == "making":
            return
        target = self._target
        try:
            if target is None:
                target = self._target = self._opened.enter_context(self._opener())
            last, summary = self._status.summary, target.summary()
            if last is not None and last.revision != summary.revision:
                self.on_change()
            self._status = Status("ready", summary, allowed=_allowed_by(target))
        except NoStoreError as error:
            if self.link != "folder":
                return self._lose(target, error)
            self._drop()
            if self._status.phase != "absent":
                self._status = Status("absent")
        except Exception as error:
            self._lose(target, error)

    def _claim(self) -> bool:
        """Whether the store is for this caller to make. A second click, or another tab, finds it under way."""
        is_absent = self._status.phase == "absent"
        if is_absent:
            self._status = Status("making")
        return is_absent

    def _make(self, create: Callable[[], None]) -> None:
        try:
            with self.busy(Activity("Making the store")):
                create()
            self._status = Status("opening")
        except Exception as error:
            self._status = Status("absent", error=error)

    def _lose(self, target: Target | None, error: Exception) -> None:
        """Record a failure. A device is closed, since the next one to answer may be another."""
        if target is self._target:
            self._status = replace(self._status, phase="lost", error=error)
            if self.link != "folder":
                self._drop()

    def _drop(self) -> None:
        self._target = None
        with suppress(PelmError, OSError):
            self._opened.close()

    def _not_open(self) -> PelmError:
        error = self._status.error
        parts = error.args if isinstance(error, PelmError) else (f"{self.name} is not open yet; try again shortly.",)
        return StoreError(*parts) if self.link == "folder" else LineError(*parts)


def _allowed_by(target: Target) -> Permission:
    """A `Client` has its device's abilities. A local store allows everything."""
    abilities = getattr(target, "device", {"abilities": _ABILITIES})["abilities"]
    return reduce(or_, (_ABILITIES[name] for name in abilities if name in _ABILITIES), Permission.PRIVATE)

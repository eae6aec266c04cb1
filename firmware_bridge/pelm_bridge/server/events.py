"""The server's watches, and the `events` command by which a peer follows one.

`serve --watch` runs one for good. For any other camera, a peer's first poll starts one, which ends once the polls
have. Each keeps its latest events under their numbers, so that a poll can be repeated and loses nothing.
"""

import itertools
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import cbor2

from pelm import InputError, Learner
from pelm.cameras import Camera
from pelm.inputs.pictures.framing import parse_crop
from pelm.watching import Event, Watcher, WatchOptions
from pelm.watching.faults import FaultLog, log
from pelm_bridge.server.requests import Events
from pelm_bridge.server.samples import find_camera
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import Rc, Refusal

KEPT_EVENTS = 1000
UNPOLLED_S = 60.0
_KEPT_BEGINNINGS = 100
_LONGEST_HOLD_S = 0.25
"""The line is silent while a poll is held, and other requests wait."""
_PAGE_OVERHEAD_BYTES = 80
_EVENT_KEYS = ("number", "time", "state", "label", "score")
_MORE_KEYS = ("region", "counts", "direction")


@dataclass(frozen=True)
class Polled:
    watch: int
    events: list[Event]
    next: int
    """The `since` of the next poll."""
    has_ended: bool


class _Log:
    """One camera's latest events, numbered from 1."""

    def __init__(self) -> None:
        self.id = _new_id()
        self.events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self.latest: dict[str | None, Event] = {}
        """The last event of each region, however old."""
        self._beginnings: dict[int, list[Event]] = {}
        """For each recent newcomer to several regions, by the id that it was given: the states that it found."""

    @property
    def last_number(self) -> int:
        return self.events[-1].number if self.events else 0

    def add(self, event: Event) -> None:
        self.latest[event.region] = event = replace(event, number=self.last_number + 1)
        self.events.append(event)

    def begin(self, regions: Collection[str | None]) -> tuple[int, int]:
        """Return the `watch` and the `since` with which a newcomer gets the states of these regions, and no past."""
        found = [event for region, event in self.latest.items() if region in regions and not event.direction]
        since = self.last_number - len(found)
        if all(event.number > since for event in found):
            return self.id, since
        # They are renumbered to stand in place of the last events.
        self._beginnings[id := _new_id()] = [replace(event, number=at) for at, event in enumerate(found, since + 1)]
        self._beginnings = dict(list(self._beginnings.items())[-_KEPT_BEGINNINGS:])
        return id, since

    def knows(self, id: int) -> bool:
        return id == self.id or id in self._beginnings

    def after(self, id: int, number: int) -> list[Event]:
        found = [event for event in self._beginnings.get(id, ()) if event.number > number]
        return found + [event for event in self.events if event.number > (found[-1].number if found else number)]


def _new_id() -> int:
    return 1 + secrets.randbelow(2**32 - 1)


class _Watch:
    """Runs a watcher on a thread, and keeps its events by acting as one of its outputs."""

    def __init__(self, learner: Learner, options: WatchOptions, is_standing: bool) -> None:
        self.options, self.is_standing = options, is_standing
        self.logs = {camera: _Log() for camera in options.cameras}
        self.changed = threading.Condition()
        self.polled_at = time.monotonic()
        self.is_stopped = False
        self.ended = threading.Event()
        self.error: Exception | None = None
        self.watcher = Watcher(learner, options, outputs=[self], patient=True)
        threading.Thread(target=self._run, name="pelm-watcher").start()
        if not is_standing:
            threading.Thread(target=self._stop_once_unpolled, name="pelm-watch-timer").start()

    def send(self, event: Event) -> None:
        with self.changed:
            self.logs[self.options.cameras[0] if event.camera is None else event.camera].add(
                replace(event, camera=None)
            )
            self.changed.notify_all()
        if self.is_standing:
            log.info("Event %d: %s.", event.number, event.state)

    def pause(self) -> None:
        pass

    def close(self) -> None:
        pass

    def stop(self) -> None:
        self.is_stopped = True
        self.watcher.stop()

    def _run(self) -> None:
        try:
            self.watcher.run()
        except Exception as error:
            self.error = error
            FaultLog("The watch").failed(error)
        finally:
            self.ended.set()

    def _stop_once_unpolled(self) -> None:
        while not self.ended.wait(max(self.polled_at + UNPOLLED_S - time.monotonic(), 0.1)):
            if time.monotonic() - self.polled_at >= UNPOLLED_S:
                self.stop()


class Watches:
    """`standing` is the watch of `serve --watch`, which starts at once. Threads may share it."""

    def __init__(self, learner: Learner, cameras: Mapping[int, Camera], standing: WatchOptions | None = None) -> None:
        self._learner, self._cameras = learner, cameras
        self._watches: dict[int, _Watch] = {}
        self._lock = threading.Lock()
        self._replaced: list[_Watch] = []
        if standing is not None:
            for number in set(standing.cameras) - cameras.keys():
                raise InputError(f"There is no camera:{number} to watch; add --camera {number}=SOURCE.")
            self._watches = dict.fromkeys(standing.cameras, _Watch(learner, standing, is_standing=True))

    @property
    def stalled_s(self) -> float:
        """For how long the standing watch has done nothing. One that has died counts as stalled for ever."""
        standing = [watch for watch in list(self._watches.values()) if watch.is_standing]
        return max((math.inf if watch.error else watch.watcher.stalled_s for watch in standing), default=0.0)

    def close(self) -> None:
        watches = [*self._watches.values(), *self._replaced]
        for watch in watches:
            watch.stop()
        for watch in watches:
            watch.ended.wait()

    def answer(self, request: Events, wait_s: float, page: int) -> Map:
        """Reply to the line's `events`, with as many as fit the page."""
        polled = self.poll(request, wait_s)
        sent = _within([_entry(event, request) for event in polled.events[: request.most]], page)
        is_all = len(sent) == len(polled.events)
        return {
            "watch": polled.watch,
            "events": sent,
            "next": polled.next if is_all else sent[-1]["number"],
            "video": self._cameras[request.camera].kind == "file",
            "ended": polled.has_ended and is_all,
        }

    def poll(self, request: Events, wait_s: float) -> Polled:
        is_video = find_camera(self._cameras, request.camera).kind == "file"
        crop, since = parse_crop(request.crop), request.since
        wanted = WatchOptions(
            request.camera,
            crop=None if crop is None else ",".join(map(str, crop)),
            settle_s=None if request.settle_ms is None else request.settle_ms / 1000,
            views=request.views,
            line=None if request.line is None else ",".join(map(str, request.line)),
        )
        with self._lock:
            watch = self._find_or_start(wanted, is_newcomer=since is None)
        watch.polled_at = time.monotonic()
        kept, id, failure = watch.logs[request.camera], request.watch, watch.watcher.failure(request.camera)
        with watch.changed:
            if since is None and not is_video:
                id, since = kept.begin([event.region for event in watch.watcher.standing(request.camera)])
            elif since is None or not kept.knows(id or kept.id) or since > kept.last_number:
                id, since = kept.id, 0
            id = id or kept.id
            if not watch.ended.is_set():
                watch.changed.wait_for(lambda: kept.last_number > since, min(wait_s, _LONGEST_HOLD_S))
            has_ended, events = watch.ended.is_set(), kept.after(id, since)
        is_live_newcomer = request.since is None and not is_video
        if (error := watch.error or failure) and (is_live_newcomer or not events):
            raise error.with_traceback(None)
        wanted_events = [event for event in events if request.region in (None, event.region)]
        return Polled(id, wanted_events, events[-1].number if events else since, has_ended and not watch.error)

    def _find_or_start(self, wanted: WatchOptions, is_newcomer: bool) -> _Watch:
        (camera,) = wanted.cameras
        watch = self._watches.get(camera)
        if watch is not None and watch.is_standing:
            if wanted != WatchOptions(camera):
                raise InputError(
                    f"The device watches camera:{camera} in its own way; leave out the crop, the line, the time to "
                    "settle and the views, or give them to its `pelm serve`."
                )
            return watch
        if watch is None or watch.is_stopped or (is_newcomer and (watch.ended.is_set() or watch.options != wanted)):
            if watch is not None:
                watch.stop()
                self._replaced = [old for old in (*self._replaced, watch) if not old.ended.is_set()]
            watch = self._watches[camera] = _Watch(self._learner, wanted, is_standing=False)
        return watch


def _entry(event: Event, request: Events) -> Map:
    """Any key beyond the first five is sent only on request."""
    entry = {key: getattr(event, key) for key in _EVENT_KEYS}
    if request.whole:
        entry |= {key: value for key in _MORE_KEYS if (value := getattr(event, key)) is not None}
    if request.count is not None:
        counts = event.counts or {}
        count = counts.get(request.count, 0) if request.count else sum(counts.values())
        entry |= {"count": count, "direction": event.direction}
    return entry


def _within(entries: list[Map], page: int) -> list[Map]:
    sizes = itertools.accumulate(len(cbor2.dumps(entry)) for entry in entries)
    fitting = [entry for entry, size in zip(entries, sizes, strict=True) if size <= page - _PAGE_OVERHEAD_BYTES]
    if entries and not fitting:
        raise Refusal(Rc.TOO_LARGE, "The next event does not fit `page`; ask with a larger one.")
    return fitting

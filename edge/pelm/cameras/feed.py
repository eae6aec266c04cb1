"""A live camera, kept running by a thread of its own and shared by any number of others.

Drivers queue frames, so a plain read may show what stood there a minute ago. The thread takes every frame as it
comes, and converts only those that somebody is waiting for.
"""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from pelm.arrays import Array
from pelm.errors import PelmError

OPEN_TIMEOUT_S = 10.0
FRAME_TIMEOUT_S = 5.0
_GRACE_S = 1.0
"""A driver that times out by itself knows the cause best, so it is given this much longer."""
_PAUSE_S = 0.1
STALE_FRAMES = 2
"""When a frame is asked for, the next is on its way already, and the sensor may be exposing the one after it."""


class CameraError(PelmError):
    """A camera cannot be opened, or gives no frame."""


class Driver(Protocol):
    """An open camera, used by one thread. Its errors are clauses, which the caller puts after a name."""

    @property
    def stale_frames(self) -> int:
        """How many of the next frames may have been taken before now."""

    def grab(self) -> bool:
        """Wait for the next frame. Returns False while the camera is still finding its exposure or focus."""

    def retrieve(self) -> Array:
        """Return the frame last grabbed, as (height, width, 3) uint8 RGB."""

    def close(self) -> None: ...


@dataclass(eq=False)
class _FrameRequest:
    fresh: bool
    skipped: int = 0
    frame: Array | None = None


class Feed:
    """Reads a driver without a pause. `silence` is the error's clause if the driver hangs."""

    def __init__(self, open_driver: Callable[[], Driver], silence: str) -> None:
        self._silence = silence
        self._changed = threading.Condition()
        self._requests: list[_FrameRequest] = []
        self._deadline = time.monotonic() + OPEN_TIMEOUT_S + FRAME_TIMEOUT_S + _GRACE_S
        self._failure = ""
        self._thread = threading.Thread(target=self._drain, args=(open_driver,), name="pelm-camera", daemon=True)
        self._thread.start()

    @property
    def has_failed(self) -> bool:
        return bool(self._failure)

    def frame(self, fresh: bool, pause: Callable[[], object]) -> Array:
        """Wait for the next frame, or if `fresh` for one that is taken after this call.

        `pause` is called ten times a second meanwhile, and may raise to give up.
        """
        request = _FrameRequest(fresh)
        with self._changed:
            self._requests.append(request)
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: request.frame is not None or self._failure, _PAUSE_S)
                if request.frame is not None:
                    return request.frame
                if time.monotonic() > self._deadline:
                    self._fail(self._silence)
                if self._failure:
                    raise CameraError(self._failure)
                pause()
        finally:
            with self._changed:
                self._requests.remove(request)

    def close(self) -> None:
        self._fail("it was closed meanwhile; try again")
        self._thread.join(_GRACE_S)

    def _fail(self, clause: str) -> None:
        with self._changed:
            self._failure = self._failure or clause
            self._changed.notify_all()

    def _drain(self, open_driver: Callable[[], Driver]) -> None:
        try:
            with closing(open_driver()) as driver:
                while not self._failure:
                    is_ready = driver.grab()
                    self._deadline = time.monotonic() + FRAME_TIMEOUT_S + _GRACE_S
                    if is_ready:
                        self._deliver(driver)
        except CameraError as error:
            self._fail(str(error))
        except Exception as error:
            self._fail(f"its driver failed ({type(error).__name__}: {error}); check the camera with another program")

    def _deliver(self, driver: Driver) -> None:
        with self._changed:
            waiting = [request for request in self._requests if request.frame is None]
        due = [request for request in waiting if not request.fresh or request.skipped >= driver.stale_frames]
        for request in waiting:
            request.skipped += 1
        if due:
            frame = driver.retrieve()
            with self._changed:
                for request in due:
                    request.frame = frame if request is due[0] else frame.copy()
                self._changed.notify_all()

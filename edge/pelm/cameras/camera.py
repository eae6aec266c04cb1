"""`camera:N`, and the source that it stands for."""

import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pelm.arrays import Array
from pelm.cameras import opencv, picamera
from pelm.cameras.feed import CameraError, Feed
from pelm.errors import InputError
from pelm.inputs.framing import parse_crop

_RIBBON = re.compile(r"picamera2?(?::([0-9]))?")
_KINDS = {
    "picamera": _RIBBON,
    "device": re.compile(r"[0-9]{1,3}|/dev/(?!shm/).+"),
    "stream": re.compile(r"\w+://.+"),
    "gstreamer": re.compile(r".+!.+"),
}
_CROPPED = re.compile(r"(.+)@([-0-9. ]*,[-0-9., ]*)")


def camera_number(name: object) -> int | None:
    """The N of `camera:N`, or None for anything else."""
    if not isinstance(name, str) or not name.startswith("camera:") or os.path.lexists(name):
        return None
    if not re.fullmatch(r"camera:[0-9]{1,3}", name):
        raise InputError(f"{name!r} is no camera's name; give its number, as in camera:0.")
    return int(name.partition(":")[2])


def parse_cameras(assignments: Iterable[str]) -> "dict[int, Camera]":
    """From the values of `--camera N=SOURCE`."""
    cameras: dict[int, Camera] = {}
    for assignment in assignments:
        if not (match := re.fullmatch(r"([0-9]{1,3})=(.+)", assignment)):
            raise InputError(f"--camera takes N=SOURCE, such as 0=/dev/video0 or 0=picamera, not {assignment!r}.")
        if (number := int(match[1])) in cameras:
            raise InputError(f"--camera {number} is given twice; give each camera its own number.")
        cameras[number] = Camera(match[2], f"camera:{number}")
    return cameras


class Camera:
    """Opens at the first frame, and again after a failure or `close`.

    `source` is an OpenCV index, a device, `picamera[:N]`, a video file, a URL or a GStreamer pipeline, and may end
    in `@X,Y,W,H` to crop it. Messages use `name`, since a URL may hold a password.
    """

    def __init__(self, source: str, name: str = "the camera") -> None:
        cropped = None if os.path.exists(source) else _CROPPED.fullmatch(source)
        self.name, self.source = name, cropped[1] if cropped else source
        self.crop = parse_crop(cropped[2]) if cropped else None
        self._feed: Feed | None = None
        self._used_at = 0.0
        self._lock = threading.RLock()

    @property
    def kind(self) -> str:
        """picamera, device, stream, gstreamer or file. All but the first go through OpenCV."""
        kind = next((kind for kind, form in _KINDS.items() if form.fullmatch(self.source)), "file")
        return "file" if kind != "picamera" and not self.source.isdecimal() and os.path.isfile(self.source) else kind

    def check(self) -> None:
        """Refuse what can never work. A device may be absent, since it can be plugged in later."""
        if self.kind == "picamera":
            picamera.import_picamera2()
        elif self.kind == "file" and not os.path.isfile(self.source):
            raise InputError(
                f"There is no video file {self.source} for {self.name}; give one, or a number, a device, "
                "`picamera`, a URL or a GStreamer pipeline."
            )
        else:
            opencv.import_opencv(gstreamer=self.kind == "gstreamer")

    def _open(self) -> Feed:
        self.check()
        if ribbon := _RIBBON.fullmatch(self.source):
            return picamera.RibbonCamera(int(ribbon[1] or 0))
        return opencv.VideoFile(self.source) if self.kind == "file" else opencv.LiveCamera(self.source)

    def frame(self) -> Array:
        """(height, width, 3) uint8 RGB, taken after this call began."""
        with self._lock:
            try:
                self._feed = self._feed or self._open()
                frame = self._feed.frame()
            except CameraError as error:
                self.close()
                raise CameraError(f"Cannot use {self.name}: {error}.") from error
            self._used_at = time.monotonic()
        x, y, w, h = self.crop or (0, 0, 1, 1)
        return np.ascontiguousarray(frame[_span(y, h, frame.shape[0]), _span(x, w, frame.shape[1])])

    def frames(
        self, count: int | None, interval_s: float = 0.0, sleep: Callable[[float], object] = time.sleep
    ) -> Iterator[Array]:
        """At least `interval_s` apart. With no `count` they never end."""
        due = 0.0
        for _ in itertools.count() if count is None else range(count):
            sleep(max(due - time.monotonic(), 0))
            asked_at, was_open = time.monotonic(), self._feed is not None
            frame = self.frame()
            due = (asked_at if was_open else time.monotonic()) + interval_s
            yield frame

    def rest(self, after_s: float) -> None:
        """Let go of a live camera that has not been used for this long."""
        if self._lock.acquire(blocking=False):
            try:
                if time.monotonic() - self._used_at > after_s and not isinstance(self._feed, opencv.VideoFile):
                    self.close()
            finally:
                self._lock.release()

    def close(self) -> None:
        with self._lock:
            feed, self._feed = self._feed, None
            if feed is not None:
                feed.close()

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _span(start: float, length: float, pixels: int) -> slice:
    first = min(round(start * pixels), pixels - 1)
    return slice(first, max(round((start + length) * pixels), first + 1))

"""`camera:N`, and the source that it stands for."""

import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pelm.arrays import Array
from pelm.cameras import opencv, picamera
from pelm.cameras.feed import CameraError, Feed
from pelm.cameras.stream import StreamDriver
from pelm.cameras.video import Clip, Frame, Playback, spread_over
from pelm.errors import InputError
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.redaction import mask_passwords

_RIBBON = re.compile(r"picamera2?(?::([0-9]))?")
_KINDS = {
    "picamera": _RIBBON,
    "device": re.compile(r"[0-9]{1,3}|/dev/(?!shm/).+"),
    "stream": re.compile(r"\w+://.+"),
    "gstreamer": re.compile(r".+!.+"),
}
_ASSIGNMENT = re.compile(r"([0-9]{1,3}) *= *(.+)")
_CROPPED = re.compile(r"(.+)@([-0-9. ]*,[-0-9., ]*)")


def camera_number(name: object) -> int | None:
    """Return the N of `camera:N`, or None for anything else."""
    if not isinstance(name, str) or not name.startswith("camera:") or os.path.lexists(name):
        return None
    if not re.fullmatch(r"camera:[0-9]{1,3}", name):
        raise InputError(f"{mask_passwords(name)!r} is no camera's name; give its number, as in camera:0.")
    return int(name.partition(":")[2])


def parse_cameras(assignments: Iterable[str]) -> "dict[int, Camera]":
    """Make the cameras that the values of `--camera N=SOURCE` name."""
    cameras: dict[int, Camera] = {}
    for assignment in assignments:
        if not (match := _ASSIGNMENT.fullmatch(assignment)):
            given = mask_passwords(assignment)
            raise InputError(f"--camera takes N=SOURCE, such as 0=/dev/video0 or 0=picamera, not {given!r}.")
        if (number := int(match[1])) in cameras:
            raise InputError(f"--camera {number} is given twice; give each camera its own number.")
        cameras[number] = Camera(match[2], f"camera:{number}")
    return cameras


def read_camera_file(path: str | os.PathLike[str]) -> list[str]:
    """Return the N=SOURCE lines of a file, which keeps their passwords out of the list of processes."""
    try:
        lines = [line.strip() for line in Path(path).expanduser().read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise InputError(
            f"Cannot read the cameras in {mask_passwords(str(path))} ({cause}); check the file."
        ) from error
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#") and not _ASSIGNMENT.fullmatch(line):
            raise InputError(f"Line {number} of {path} names no camera; write N=SOURCE, such as 0=rtsp://door/1.")
    return [line for line in lines if _ASSIGNMENT.fullmatch(line)]


class Camera:
    """A camera, which opens at the first frame and again after a failure or `close`. Threads may share it.

    `source` is an OpenCV index, a device, `picamera[:N]`, a video file, a URL or a GStreamer pipeline, and may end
    in `@X,Y,W,H` to crop it. Messages use `name`, since a URL may hold a password.
    """

    def __init__(self, source: str, name: str = "the camera") -> None:
        cropped = None if os.path.exists(source) else _CROPPED.fullmatch(source)
        self.name, self.source = name, cropped[1] if cropped else source
        self.crop = parse_crop(cropped[2]) if cropped else None
        ribbon = _RIBBON.fullmatch(self.source)
        self._ribbon = picamera.Ribbon(int(ribbon[1] or 0)) if ribbon else None
        self._feed: Feed | None = None
        self._playback: Playback | None = None
        self._used_at = 0.0
        self._lock = threading.RLock()

    @property
    def kind(self) -> str:
        """One of picamera, device, stream, gstreamer and file. All but the first go through OpenCV."""
        kind = next((kind for kind, form in _KINDS.items() if form.fullmatch(self.source)), "file")
        return "file" if kind != "picamera" and not self.source.isdecimal() and os.path.isfile(self.source) else kind

    def check(self) -> None:
        """Refuse what can never work. A device may be absent, since it can be plugged in later."""
        if self.kind == "picamera":
            picamera.import_picamera2()
        elif self.kind == "file" and not os.path.isfile(self.source):
            raise InputError(
                f"There is no video file {mask_passwords(self.source)} for {self.name}; give one, or a number, "
                "a device, `picamera`, a URL or a GStreamer pipeline."
            )
        else:
            opencv.import_opencv(gstreamer=self.kind == "gstreamer")

    def frame(self) -> Array:
        """Return a (height, width, 3) uint8 RGB frame that was taken after this call began."""
        return next(self.frames(1))

    def frames(
        self,
        count: int | None,
        interval_s: float = 0.0,
        sleep: Callable[[float], object] = time.sleep,
        spread: bool = False,
    ) -> Iterator[Array]:
        """Yield frames at least `interval_s` apart, in a video's own time. With no `count` they never end.

        `spread` takes a video's frames evenly from the whole of it instead. `sleep` does the waiting, is called
        often, and may raise to give up.
        """
        frames: Iterator[Array]
        turns = itertools.count() if count is None else range(count)
        with self._naming():
            if self.kind != "file":
                frames = (self._fresh_frame(sleep) for _ in self._paced(turns, lambda: interval_s, sleep))
            elif spread and count is not None and count > 1:
                self.check()
                frames = spread_over(self.source, count)
            else:
                frames = (self._opened_playback().frame(interval_s) for _ in turns)
            yield from map(self._cropped, frames)

    def stream(self, interval_s: Callable[[], float], sleep: Callable[[float], object] = time.sleep) -> Iterator[Frame]:
        """Yield what the camera sees, asking `interval_s` after each frame how long to wait. A video plays once."""
        with self._naming():
            if self.kind == "file":
                self.check()
                with Clip(self.source) as clip:
                    for frame in clip.sampled(interval_s):
                        sleep(0)
                        yield replace(frame, pixels=self._cropped(frame.pixels))
            else:
                # No second try here: whoever watches must hear at once that the camera has gone.
                feed = self._opened_feed()
                for index in self._paced(itertools.count(), interval_s, sleep):
                    yield Frame(self._cropped(self._take(feed, sleep, fresh=False)), time.monotonic(), index)

    def rest(self, after_s: float) -> None:
        """Close a live camera that has not been used for this long."""
        with self._lock:
            if self._feed is not None and time.monotonic() - self._used_at > after_s:
                self.close()

    def close(self) -> None:
        with self._lock:
            for opened in (self._feed, self._playback):
                if opened is not None:
                    opened.close()
            self._feed = self._playback = None

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except CameraError as error:
            raise CameraError(f"Cannot use {self.name}: {error}.") from error

    def _paced(
        self, turns: Iterable[int], interval_s: Callable[[], float], sleep: Callable[[float], object]
    ) -> Iterator[int]:
        due = 0.0
        for turn in turns:
            sleep(max(due - time.monotonic(), 0))
            asked_at, was_open = time.monotonic(), self._feed is not None
            yield turn
            # Opening takes a while, which must not count as part of the first interval.
            due = (asked_at if was_open else self._used_at) + interval_s()

    def _fresh_frame(self, sleep: Callable[[float], object]) -> Array:
        if self.kind == "stream" and self._feed is not None and not self._feed.has_failed:
            # The connection may have died unnoticed, and the sender be back.
            with suppress(CameraError):
                return self._take(self._opened_feed(), sleep, fresh=True)
        return self._take(self._opened_feed(), sleep, fresh=True)

    def _take(self, feed: Feed, sleep: Callable[[float], object], fresh: bool) -> Array:
        frame = feed.frame(fresh, partial(sleep, 0))
        self._used_at = time.monotonic()
        return frame

    def _opened_feed(self) -> Feed:
        with self._lock:
            if self._feed is None or self._feed.has_failed:
                self.close()
                self._feed = self._open_feed()
            self._used_at = time.monotonic()
            return self._feed

    def _open_feed(self) -> Feed:
        self.check()
        if self._ribbon is not None:
            return Feed(self._ribbon.open, picamera.SILENCE)
        if self.kind == "stream":
            return Feed(partial(StreamDriver, self.source), opencv.SILENCE["stream"])
        return Feed(partial(opencv.OpenCVDriver, self.source, self.kind), opencv.SILENCE[self.kind])

    def _opened_playback(self) -> Playback:
        with self._lock:
            if self._playback is None:
                self.check()
                self._playback = Playback(self.source)
            return self._playback

    def _cropped(self, frame: Array) -> Array:
        return np.ascontiguousarray(cut_out(frame, self.crop))

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def cut_out(frame: Array, box: Crop | None) -> Array:
    """Return a view of the part of a (height, width, ...) frame that lies in a box. It has at least one pixel."""
    x, y, w, h = box or (0, 0, 1, 1)
    return frame[_span(y, h, frame.shape[0]), _span(x, w, frame.shape[1])]


def _span(start: float, length: float, pixels: int) -> slice:
    first = min(round(start * pixels), pixels - 1)
    return slice(first, max(round((start + length) * pixels), first + 1))

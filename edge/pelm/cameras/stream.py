"""Cameras on the network: video streams, and URLs that give one still picture.

A stream that is not read as fast as it arrives queues up in the network's buffers, and its frames grow old. So
JPEG frames are decoded only when they are wanted. Other formats need every frame decoded, which starts on one thread,
since each further thread holds back a frame, and moves to more threads if that falls behind.
"""

import math
import os
import time
from typing import Any

from pelm.arrays import Array
from pelm.cameras import feed, opencv
from pelm.cameras.feed import CameraError

_MOST_THREADS = 4
_MOST_LAG_S = 0.4
_CLOCK_DRIFT = 0.01
"""The share by which a camera's clock may run slow without its frames counting as late."""
_BUSY_SHARE = 0.15
"""A thread that decodes for less of its time than this is not the cause of any lag."""
_IDLE_S = 0.01


class StreamDriver:
    def __init__(self, url: str) -> None:
        self._url, self._cv2 = url, opencv.import_opencv()
        self._is_still = False
        self._threads = 1
        self._capture: Any = None
        self._connect()

    @property
    def stale_frames(self) -> int:
        return 0 if self._is_still else feed.STALE_FRAMES + self._threads - 1

    def grab(self) -> bool:
        if self._is_still:
            time.sleep(_IDLE_S)
            return True
        if not self._capture.grab():
            # A URL that ends after one frame is a still picture, which `retrieve` fetches anew each time.
            self._is_still = self._frames == 1 and self._url.lower().startswith("http")
            if not self._is_still:
                raise CameraError(opencv.SILENCE["stream"])
            return True
        self._frames += 1
        if time.monotonic() < self._warm_at or self._frames == 1:
            return False
        if not self._is_jpeg and self._has_fallen_behind():
            # Connecting anew also drops the frames that have queued up.
            self._threads = min(os.cpu_count() or 1, _MOST_THREADS)
            self._connect()
            return False
        return True

    def retrieve(self) -> Array:
        if self._is_still:
            self._connect()
            if not self._capture.grab():
                raise CameraError("its address gives no picture; open it in a browser to check it")
        return opencv.retrieve_rgb(self._capture, self._is_jpeg)

    def close(self) -> None:
        if self._capture is not None:
            self._capture.release()

    def _connect(self) -> None:
        self.close()
        cv2 = self._cv2
        wanted = {
            # Left alone, FFmpeg waits 30 s for a stalled stream.
            "CAP_PROP_OPEN_TIMEOUT_MSEC": round(feed.OPEN_TIMEOUT_S * 1000),
            "CAP_PROP_READ_TIMEOUT_MSEC": round(feed.FRAME_TIMEOUT_S * 1000),
            "CAP_PROP_N_THREADS": self._threads,
        }
        # A system's own OpenCV may be older than these settings, or lack FFmpeg.
        settings = [n for name, value in wanted.items() if hasattr(cv2, name) for n in (getattr(cv2, name), value)]
        has_ffmpeg = cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG)
        self._capture = cv2.VideoCapture(self._url, *([cv2.CAP_FFMPEG, settings] if has_ffmpeg else []))
        if not self._capture.isOpened():
            raise CameraError(
                "its stream does not open; check the address, any name and password in it, and the network"
            )
        self._is_jpeg = opencv.postpone_decoding(self._capture)
        self._frames, self._warm_at = 0, time.monotonic() + opencv.WARM_UP_S
        self._least_delay_s, self._on_time_at = math.inf, (time.monotonic(), time.thread_time())

    def _has_fallen_behind(self) -> bool:
        """Whether frames now come out later, by their own time stamps, than they did at best."""
        now, (then, cpu_then) = time.monotonic(), self._on_time_at
        delay_s = now * (1 - _CLOCK_DRIFT) - self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
        if delay_s <= self._least_delay_s:
            self._least_delay_s, self._on_time_at = delay_s, (now, time.thread_time())
        # A bare stream's time stamps are made up, so a lag counts only where decoding can have caused it.
        is_busy = self._threads > 1 or time.thread_time() - cpu_then > _BUSY_SHARE * (now - then)
        return is_busy and bool(delay_s - self._least_delay_s > _MOST_LAG_S)

"""USB cameras, streams, GStreamer pipelines and video files."""

import os
import threading
import time
from types import ModuleType
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.cameras.feed import FRAME_TIMEOUT_S, CameraError
from pelm.errors import MissingExtraError
from pelm.extras import require

WARM_UP_S = 0.7
"""A camera's first frames are dark, until it has found its exposure."""


def import_opencv(gstreamer: bool = False) -> ModuleType:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2 = require("cv2", "camera", "A camera")
    if gstreamer and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise MissingExtraError(
            "A GStreamer pipeline needs an OpenCV that was built with it, and pip's was not; use the system's "
            "(`sudo apt install python3-opencv`), in an environment made with --system-site-packages."
        )
    return cv2


def _rgb(frame: Array) -> Array:
    return np.dstack([frame] * 3) if frame.ndim == 2 else frame[..., 2::-1]


class VideoFile:
    """Gives its frames in turn, and starts again after the last."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._capture = import_opencv().VideoCapture(self._path)

    def frame(self) -> Array:
        found, frame = self._capture.read()
        if not found:
            self._capture.open(self._path)
            found, frame = self._capture.read()
        if not found:
            raise CameraError("it is not a video that OpenCV reads; convert it, to MP4 for instance")
        return _rgb(frame)

    def close(self) -> None:
        self._capture.release()


class LiveCamera:
    """Drivers queue frames, so a plain read may show what stood there a minute ago. A thread keeps the queue empty."""

    def __init__(self, source: str) -> None:
        self._capture: Any = import_opencv().VideoCapture(int(source) if source.isdecimal() else source)
        if not self._capture.isOpened():
            raise CameraError(
                "it does not open; check that it is plugged in and free, that you are in the `video` group, "
                "and that a Pi's ribbon camera is named `picamera`"
            )
        self._changed = threading.Condition()
        self._to_grab, self._running = 0, True
        self._frame: Array | None = None
        self._thread = threading.Thread(target=self._drain, name="pelm-camera", daemon=True)
        self._thread.start()

    def _drain(self) -> None:
        warm_at = time.monotonic() + WARM_UP_S
        try:
            while self._running and self._capture.grab():
                with self._changed:
                    if self._to_grab > 1:
                        self._to_grab -= 1
                    elif self._to_grab and time.monotonic() >= warm_at:
                        found, frame = self._capture.retrieve()
                        self._frame, self._to_grab = frame if found else None, 0
                        self._changed.notify_all()
        finally:
            self._capture.release()
            with self._changed:
                self._running = False
                self._changed.notify_all()

    def frame(self) -> Array:
        with self._changed:
            # The next frame is on its way already, and the sensor may be exposing the one after it.
            self._frame, self._to_grab = None, 3
            self._changed.wait_for(lambda: not self._to_grab or not self._running, FRAME_TIMEOUT_S)
            frame, self._frame = self._frame, None
        if frame is None:
            raise CameraError("it gives no frames; check its cable, and that no other program has it")
        return _rgb(frame)

    def close(self) -> None:
        self._running = False
        self._thread.join(1)

"""USB cameras, streams and GStreamer pipelines."""

import os
import sys
import time
from types import ModuleType
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.cameras import feed
from pelm.cameras.feed import CameraError
from pelm.errors import MissingExtraError, require

WARM_UP_S = 0.7
"""A camera's first frames are dark, until it has found its exposure."""
SILENCE = {
    "device": "it gives no frames; check its cable, and that no other program has it",
    "stream": "its stream has stopped; check the network, and that the sender is running",
    "gstreamer": "its pipeline gives no frames; try it with gst-launch-1.0",
}


def import_opencv(gstreamer: bool = False) -> ModuleType:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2 = require("cv2", "camera", "A camera or a video")
    if gstreamer and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise MissingExtraError(
            "A GStreamer pipeline needs an OpenCV that was built with it, and pip's was not; use the system's "
            "(`sudo apt install python3-opencv`), in an environment made with --system-site-packages."
        )
    return cv2


def retrieve_rgb(capture: Any) -> Array:
    """Return the frame that a VideoCapture last grabbed, as (height, width, 3) uint8 RGB."""
    found, frame = capture.retrieve()
    if not found:
        raise CameraError("one of its frames cannot be decoded; choose another format for it")
    cv2 = import_opencv()
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB if frame.ndim == 2 else cv2.COLOR_BGR2RGB))


class OpenCVDriver:
    """`kind` is device, stream or gstreamer."""

    def __init__(self, source: str, kind: str) -> None:
        self._kind, cv2 = kind, import_opencv()
        if kind == "stream" and cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG):
            self._capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, _stream_parameters(cv2))
        else:
            self._capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
        if not self._capture.isOpened():
            raise CameraError(_why_closed(kind))
        self._warm_at = time.monotonic() + WARM_UP_S

    def grab(self) -> bool:
        if not self._capture.grab():
            raise CameraError(SILENCE[self._kind])
        return time.monotonic() >= self._warm_at

    def retrieve(self) -> Array:
        return retrieve_rgb(self._capture)

    def close(self) -> None:
        self._capture.release()


def _stream_parameters(cv2: ModuleType) -> list[int]:
    """Left alone, FFmpeg waits 30 s for a stalled stream, and holds back a frame for each decoding thread."""
    wanted = {
        "CAP_PROP_OPEN_TIMEOUT_MSEC": round(feed.OPEN_TIMEOUT_S * 1000),
        "CAP_PROP_READ_TIMEOUT_MSEC": round(feed.FRAME_TIMEOUT_S * 1000),
        "CAP_PROP_N_THREADS": 1,
    }
    # A system's own OpenCV may be older than these.
    return [number for name, value in wanted.items() if hasattr(cv2, name) for number in (getattr(cv2, name), value)]


def _why_closed(kind: str) -> str:
    if kind == "stream":
        return "its stream does not open; check the address, any name and password in it, and the network"
    if kind == "gstreamer":
        return "its pipeline does not start; try it with gst-launch-1.0, and end it in `appsink`"
    if sys.platform != "linux":
        return "it does not open; check that it is plugged in and free, and that this program may use cameras"
    return (
        "it does not open; check that it is plugged in and free, that you are in the `video` group, "
        "and that a Pi's ribbon camera is named `picamera`"
    )

"""USB cameras and GStreamer pipelines, and what all sources that go through OpenCV share."""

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
_MOST_STRETCH = 4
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


def postpone_decoding(capture: Any) -> bool:
    """If a newly opened capture's frames are JPEGs, have it decode only those that are retrieved, and return True."""
    cv2 = import_opencv()
    is_mjpeg = capture.get(cv2.CAP_PROP_FOURCC) == int.from_bytes(b"MJPG", "little")
    is_plain = is_mjpeg and capture.getBackendName() == "FFMPEG" and not capture.get(cv2.CAP_PROP_ORIENTATION_META)
    return bool(is_plain and capture.set(cv2.CAP_PROP_FORMAT, -1))


def retrieve_rgb(capture: Any, is_jpeg: bool = False) -> Array:
    """Return the frame that a VideoCapture last grabbed, as (height, width, 3) uint8 RGB with square pixels.

    `is_jpeg` is what `postpone_decoding` returned for it.
    """
    cv2 = import_opencv()
    found, frame = capture.retrieve()
    if found and is_jpeg:
        frame = cv2.imdecode(frame, cv2.IMREAD_COLOR)
    if not found or frame is None:
        raise CameraError("one of its frames cannot be decoded; choose another format for it")
    wide, tall = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if wide != tall and min(wide, tall) > 0 and 1 / _MOST_STRETCH <= wide / tall <= _MOST_STRETCH:
        # OpenCV has turned a phone's video upright, but gives the shape of its pixels as they are stored.
        is_turned = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        frame = cv2.resize(frame, None, fx=1 if is_turned else wide / tall, fy=wide / tall if is_turned else 1)
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB if frame.ndim == 2 else cv2.COLOR_BGR2RGB))


class OpenCVDriver:
    """`kind` is device or gstreamer."""

    stale_frames = feed.STALE_FRAMES

    def __init__(self, source: str, kind: str) -> None:
        self._kind, cv2 = kind, import_opencv()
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


def _why_closed(kind: str) -> str:
    if kind == "gstreamer":
        return "its pipeline does not start; try it with gst-launch-1.0, and end it in `appsink`"
    if sys.platform != "linux":
        return "it does not open; check that it is plugged in and free, and that this program may use cameras"
    return (
        "it does not open; check that it is plugged in and free, that you are in the `video` group, "
        "and that a Pi's ribbon camera is named `picamera`"
    )

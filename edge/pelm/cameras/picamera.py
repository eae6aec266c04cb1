"""A Raspberry Pi's ribbon cameras."""

import concurrent.futures
import importlib
import time
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.cameras import feed
from pelm.cameras.feed import CameraError
from pelm.errors import MissingExtraError

WARM_UP_S = 1.0
FOCUS_TIMEOUT_S = 3.0
SILENCE = "it gives no frames; check that its ribbon cable is seated at both ends"
_LONGEST_RETRY_S = 3600
_FORMAT = "RGB888"
_LONG_SIDE = 1024
_FRAME_DURATIONS_US = 33_333, 83_333
"""30 frames a second at most, and in poor light as few as 12, which is Picamera2's own limit."""


def import_picamera2() -> ModuleType:
    try:
        return importlib.import_module("picamera2")
    except ImportError as error:
        # Its libcamera bindings must match the system's, so pip cannot install it.
        raise MissingExtraError(
            f"A ribbon camera needs picamera2, which did not load ({error}); run `sudo apt install "
            "python3-picamera2`, and make pelm's environment with --system-site-packages."
        ) from error


class Ribbon:
    """Opens one ribbon camera, and waits longer after each failure, since a `Picamera2()` that fails leaks a pipe."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._failures = 0
        self._retry_at = 0.0
        self._cause = ""

    def open(self) -> "RibbonDriver":
        picamera2 = import_picamera2().Picamera2
        # Picamera2 counts USB cameras too, after the ribbon ones.
        if self._index >= sum("/usb" not in camera["Id"] for camera in picamera2.global_camera_info()):
            raise CameraError(
                f"no ribbon camera {self._index} is attached; check with `rpicam-hello --list-cameras`, and give "
                "a USB camera as /dev/video0"
            )
        if time.monotonic() >= self._retry_at:
            try:
                driver = RibbonDriver(picamera2(self._index))
            except Exception as error:
                self._cause = str(error)
                self._retry_at = time.monotonic() + min(2**self._failures, _LONGEST_RETRY_S)
                self._failures += 1
            else:
                self._failures = 0
                return driver
        raise CameraError(f"it does not open ({self._cause}); check with `rpicam-hello` that no other program has it")


class RibbonDriver:
    stale_frames = feed.STALE_FRAMES

    def __init__(self, camera: Any) -> None:
        self._camera = camera
        self._request: Any = None
        try:
            self._controls = importlib.import_module("libcamera").controls
            camera.configure(self._configuration())
            # libcamera may put another format in place of the one that was asked for.
            if (given := camera.camera_configuration()["main"]["format"]) != _FORMAT:
                raise CameraError(f"it gives {given} in place of {_FORMAT}")
            camera.start()
        except Exception:
            self.close()
            raise
        self._started_at = time.monotonic()
        self._is_focusing = "AfMode" in self._camera.camera_controls

    def _configuration(self) -> Any:
        width, height = self._camera.sensor_resolution
        size = _LONG_SIDE, _LONG_SIDE * height // width // 2 * 2
        # Picamera2 takes the sensor's mode that is nearest to the raw stream's size. Small modes are cropped, but
        # that of half the size bins the whole sensor.
        raw = {"size": (width // 4 * 2, height // 4 * 2)}
        wanted = {"FrameDurationLimits": _FRAME_DURATIONS_US, "AfMode": self._controls.AfModeEnum.Continuous}
        controls = {name: value for name, value in wanted.items() if name in self._camera.camera_controls}
        # With no queue, a capture waits for a new frame.
        main = {"size": size, "format": _FORMAT}
        return self._camera.create_preview_configuration(main, raw=raw, controls=controls, queue=False)

    def grab(self) -> bool:
        self._release_request()
        try:
            self._request = self._camera.wait(self._camera.capture_request(wait=False), feed.FRAME_TIMEOUT_S)
        except (TimeoutError, concurrent.futures.TimeoutError) as error:
            raise CameraError(SILENCE) from error
        running_s = time.monotonic() - self._started_at
        if self._is_focusing:
            # On a blank scene the lens finds nothing to focus on, so the wait is bounded.
            state = self._request.get_metadata().get("AfState")
            self._is_focusing = state != self._controls.AfStateEnum.Focused and running_s < FOCUS_TIMEOUT_S
        return running_s >= WARM_UP_S and not self._is_focusing

    def retrieve(self) -> Array:
        # What Picamera2 calls RGB888 lies in memory as blue, green, red.
        return np.asarray(self._request.make_array("main"))[..., 2::-1]

    def close(self) -> None:
        with suppress(Exception):
            self._release_request()
            # Stopping is queued like a capture, and would wait for ever behind one that timed out.
            self._camera.cancel_all_and_flush()
        with suppress(Exception):
            self._camera.close()

    def _release_request(self) -> None:
        request, self._request = self._request, None
        if request is not None:
            request.release()

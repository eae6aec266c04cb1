"""A Raspberry Pi's ribbon cameras."""

import importlib
import time
from contextlib import suppress
from types import ModuleType

import numpy as np

from pelm.arrays import Array
from pelm.cameras.feed import FRAME_TIMEOUT_S, CameraError
from pelm.errors import MissingExtraError

WARM_UP_S = 1.0
_LONG_SIDE = 1024


def import_picamera2() -> ModuleType:
    try:
        return importlib.import_module("picamera2")
    except ImportError as error:
        # Its libcamera bindings must match the system's, so pip cannot install it.
        raise MissingExtraError(
            f"A ribbon camera needs picamera2, which did not load ({error}); run `sudo apt install "
            "python3-picamera2`, and make pelm's environment with --system-site-packages."
        ) from error


class RibbonCamera:
    def __init__(self, index: int) -> None:
        picamera2, self._camera = import_picamera2(), None
        try:
            self._camera = camera = picamera2.Picamera2(index)
            width, height = camera.sensor_resolution
            size = _LONG_SIDE, _LONG_SIDE * height // width // 2 * 2
            # With no queue, a capture waits for a new frame.
            camera.configure(camera.create_preview_configuration({"size": size, "format": "RGB888"}, queue=False))
            camera.start()
        except Exception as error:
            self.close()
            raise CameraError(f"it does not open ({error}); check it with `rpicam-hello --list-cameras`") from error
        time.sleep(WARM_UP_S)

    def frame(self) -> Array:
        assert self._camera is not None
        try:
            # The first was being exposed when this call began.
            for _ in range(2):
                frame = self._camera.wait(self._camera.capture_array("main", wait=False), FRAME_TIMEOUT_S)
        except Exception as error:
            raise CameraError(f"it gives no frames ({error or 'timed out'}); check its ribbon cable") from error
        # What Picamera2 calls RGB888 lies in memory as blue, green, red.
        return np.asarray(frame)[..., 2::-1]

    def close(self) -> None:
        if self._camera is not None:
            with suppress(Exception):
                self._camera.close()

"""A target's cameras, and requests for their frames that stand in for pictures."""

import io
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from PIL import Image

from pelm.arrays import Array
from pelm.cameras.camera import Camera, camera_number
from pelm.errors import Argument, InputError, check_cancelled
from pelm.redaction import mask_passwords


@dataclass(frozen=True)
class DeviceCamera:
    """Frames from one of the target's own cameras, in place of a picture. `"camera:0"` is short for one frame."""

    number: int
    count: int | None = 1
    """The number of frames. With None, they go on for as long as the answers are read."""
    interval_s: float = 0.0
    spread: bool = False
    """If the camera is a video file, take the frames evenly from the whole of it."""
    until: threading.Event | None = field(default=None, compare=False)
    """Once this is set, filming ends early. The frames so far are used."""

    def __post_init__(self) -> None:
        if self.number < 0 or (self.count is not None and self.count < 1) or not 0 <= self.interval_s <= 3600:
            raise InputError("A camera needs a number from 0, a count from 1 and an interval of 0 to 3600 s.")

    @property
    def name(self) -> str:
        return f"camera:{self.number}"


def as_camera(image: object) -> DeviceCamera | None:
    """Return the frames that an image asks for, if it is a `DeviceCamera` or `camera:N`."""
    if isinstance(image, DeviceCamera):
        return image
    number = camera_number(image)
    return None if number is None else DeviceCamera(number)


def camera_of(camera: str | DeviceCamera) -> int:
    """Return the number of a camera that must be one."""
    if (shot := as_camera(camera)) is None:
        raise InputError(f"{mask_passwords(str(camera))!r} is no camera's name; give its number, as in camera:0.")
    return shot.number


class Cameras:
    """The cameras that a learner was given. Any other number stands for OpenCV's camera of that number."""

    def __init__(self, given: Mapping[int, Camera] | None) -> None:
        self._cameras = dict(given or {})
        self.numbers = tuple(sorted(self._cameras))
        self.only_given = False
        """A server sets this, so that its peers can open no other camera."""

    def __getitem__(self, number: int) -> Camera:
        if self.only_given and number not in self.numbers:
            raise InputError(f"The device has no camera:{number}; give `pelm serve` --camera {number}=SOURCE.")
        return self._cameras.setdefault(number, Camera(str(number), f"camera:{number}"))

    def film(self, shot: DeviceCamera, teaching: bool, cancel: threading.Event | None) -> Iterator[tuple[str, Array]]:
        """Yield each frame with its name. Frames to teach are numbered, so that feedback can tell them apart."""
        if teaching and shot.count is None:
            raise InputError("A camera that teaches needs a count; say how many frames to take.")

        def sleep(seconds: float) -> None:
            (shot.until or cancel or threading.Event()).wait(seconds)
            check_cancelled(cancel)

        for index, frame in enumerate(self[shot.number].frames(shot.count, shot.interval_s, sleep, spread=shot.spread)):
            if index and shot.until is not None and shot.until.is_set():
                return
            yield f"{shot.name}[{index}]" if teaching else shot.name, frame

    def preview(self, number: int, side: int, quality: int) -> bytes:
        """Return a JPEG of the whole frame, at most `side` pixels each way."""
        if not 16 <= side <= 4096:
            raise InputError(Argument("side"), f" must be from 16 to 4,096 pixels, not {side}.")
        if not 1 <= quality <= 100:
            raise InputError(Argument("quality"), f" must be from 1 to 100, not {quality}.")
        picture = Image.fromarray(self[number].frame())
        picture.thumbnail((side, side))
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=quality)
        return file.getvalue()

    def close(self) -> None:
        for camera in list(self._cameras.values()):
            camera.close()

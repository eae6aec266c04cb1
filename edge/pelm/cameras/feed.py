"""What a camera's driver offers."""

from typing import Protocol

from pelm.arrays import Array
from pelm.errors import PelmError

FRAME_TIMEOUT_S = 10.0


class CameraError(PelmError):
    """A camera cannot be opened, or gives no frame."""


class Feed(Protocol):
    """An open camera. A CameraError's message is a clause, for the caller to put a name before."""

    def frame(self) -> Array:
        """(height, width, 3) uint8 RGB."""

    def close(self) -> None: ...

"""Video files, which are read in their own time and never by the clock."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from pelm.arrays import Array
from pelm.cameras.feed import CameraError
from pelm.cameras.opencv import import_opencv, postpone_decoding, retrieve_rgb

_NO_VIDEO = "it is not a video that OpenCV reads; convert it, to MP4 for instance"
_USUAL_RATE = 30.0
_SEEK_FROM = 250
"""A seek decodes from the last key frame, so over fewer frames than this it is no quicker than reading on."""
_ROUNDING_S = 1e-3


@dataclass(frozen=True)
class Frame:
    pixels: Array
    """(height, width, 3) uint8 RGB."""
    time_s: float
    """Seconds since the start of a video, or by the monotonic clock for a live camera."""
    index: int


class Clip:
    """An open video, for one thread. Its errors are clauses, which the caller puts after a name."""

    def __init__(self, path: "str | os.PathLike[str]") -> None:
        self._cv2, self._path = import_opencv(), os.path.abspath(path)
        self._capture = self._cv2.VideoCapture()
        self.rewind()
        rate = self._capture.get(self._cv2.CAP_PROP_FPS)
        self.period_s = 1 / float(rate if 0 < rate < 1000 else _USUAL_RATE)

    def rewind(self) -> None:
        if not self._capture.open(self._path):
            raise CameraError(_NO_VIDEO)
        self._is_jpeg = False
        self.index = -1
        self.time_s = 0.0

    def advance(self) -> bool:
        """Go on to the next frame, without converting its pixels. Returns False after the last."""
        if not self._capture.grab():
            if self.index < 0:
                raise CameraError(_NO_VIDEO)
            return False
        self.index += 1
        # A phone's frames come at no fixed rate, and a bare stream's carry no time at all.
        stamp_s = self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
        if self.index:
            self.time_s = stamp_s if stamp_s > self.time_s else self.time_s + self.period_s
        return True

    def current(self) -> Frame:
        return Frame(retrieve_rgb(self._capture, self._is_jpeg), self.time_s, self.index)

    @cached_property
    def count(self) -> int:
        """The number of frames. The header's count is believed only if the video does end there."""
        claimed = int(self._capture.get(self._cv2.CAP_PROP_FRAME_COUNT))
        with Clip(self._path) as probe:
            if not (claimed > _SEEK_FROM and probe._move_to(claimed - 1)):
                probe.rewind()
            while probe.advance():
                pass
            return probe.index + 1

    def spread(self, count: int) -> Iterator[Frame]:
        """Yield the middle frame of each of `count` equal parts, or every frame of a video that has fewer."""
        parts = min(count, self.count)
        self.rewind()
        for part in range(parts):
            if self._move_to((2 * part + 1) * self.count // (2 * parts)):
                yield self.current()

    def sampled(self, interval_s: Callable[[], float]) -> Iterator[Frame]:
        """Yield the frames of a video that was just opened, asking `interval_s` after each how much time to skip."""
        due_s, self._is_jpeg = 0.0, postpone_decoding(self._capture)
        while self.advance():
            # The frame nearest to the time that is due, so that 29.97 frames a second count as 30.
            if self.time_s + self.period_s / 2 > due_s:
                yield self.current()
                due_s = self.time_s + interval_s()

    def _move_to(self, index: int) -> bool:
        if index - self.index > _SEEK_FROM and self._capture.set(self._cv2.CAP_PROP_POS_FRAMES, index):
            self.index = index - 1
        return all(self.advance() for _ in range(index - self.index))

    def close(self) -> None:
        self._capture.release()

    def __enter__(self) -> "Clip":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Playback:
    """A video that stands in for a camera. Each request gets the next frame, and the end wraps round."""

    def __init__(self, path: str) -> None:
        self._clip = Clip(path)
        self._due_s = 0.0
        self._lock = threading.Lock()

    def frame(self, then_skip_s: float) -> Array:
        with self._lock:
            while not (found := self._clip.advance()) or self._clip.time_s + _ROUNDING_S < self._due_s:
                if not found:
                    length_s = self._clip.time_s + self._clip.period_s
                    self._due_s = (self._due_s + _ROUNDING_S) % length_s - _ROUNDING_S if self._due_s >= length_s else 0
                    self._clip.rewind()
            # Counted from when this frame was due, so that rounding to whole frames does not add up.
            self._due_s = (self._due_s or self._clip.time_s) + then_skip_s if then_skip_s else 0.0
            return self._clip.current().pixels

    def close(self) -> None:
        with self._lock:
            self._clip.close()


def spread_over(path: str, count: int) -> Iterator[Array]:
    """Yield `count` frames from the whole of a video. A shorter video repeats its frames."""
    with Clip(path) as clip:
        rounds = (clip.spread(count) for _ in range(count))
        for frame in itertools.islice(itertools.chain.from_iterable(rounds), count):
            yield frame.pixels

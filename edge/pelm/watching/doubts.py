"""Choose the frames that are worth a place in the inbox: those that the store was unsure of, without near repeats."""

from collections import deque

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.results import Prediction
from pelm.watching.hysteresis import RIVAL_MARGIN
from pelm.watching.scene_change import BLACK_LEVEL, LIGHT_FACTOR

_SIDE = 8
_ALIKE_SHARE = 0.15
"""In a near repeat, no cell differs by more than this share of the picture's mean level."""
_REMEMBERED = 1000
_BURST, _REFILL_S = 60, 60.0
"""After a burst of this many, one frame is taken in each such time, which spares a busy scene's flash."""


def is_doubtful(answer: Prediction) -> bool:
    """Whether an answer names no thing, or has a close rival. Frames that are less doubtful teach little."""
    if answer.label is None:
        return answer.state != "empty"
    return any(score * RIVAL_MARGIN > answer.score for _, score in answer.top[1:])


class RepeatFilter:
    """Remembers the frames that were offered, so that one that was dismissed does not come straight back."""

    def __init__(self) -> None:
        self._offered: deque[tuple[str | None, Array]] = deque(maxlen=_REMEMBERED)
        self._spare, self._spare_at_s = float(_BURST), 0.0

    def remember(self, region: str | None, picture: Array) -> None:
        self._offered.append((region, _signature(picture)))

    def admits(self, time_s: float, region: str | None, picture: Array) -> bool:
        """Return whether to offer this (height, width, 3) picture, and remember it if so."""
        self._spare = min(self._spare + max(time_s - self._spare_at_s, 0) / _REFILL_S, _BURST)
        self._spare_at_s = time_s
        earlier = [cells for name, cells in self._offered if name == region]
        if self._spare < 1 or (earlier and _repeats(_signature(picture), np.array(earlier))):
            return False
        self._spare -= 1
        self.remember(region, picture)
        return True


def _signature(picture: Array) -> Array:
    """Return (cells, 3) float32."""
    small = Image.fromarray(picture).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32).reshape(-1, 3) + BLACK_LEVEL


def _repeats(cells: Array, earlier: Array) -> bool:
    light = cells.mean(axis=0) / earlier.mean(axis=1, keepdims=True)
    is_lit_alike = (np.abs(np.log(light)) < np.log(LIGHT_FACTOR)).all(axis=(1, 2))
    differences = np.abs(earlier * light - cells).mean(axis=2).max(axis=1)
    return bool((is_lit_alike & (differences < _ALIKE_SHARE * cells.mean())).any())

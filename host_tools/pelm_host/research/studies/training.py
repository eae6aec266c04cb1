"""How the methods that train the CNN do so. This much can be read without torch."""

import math
from dataclasses import dataclass

from pelm import InputError
from pelm.errors import Argument

CNN_METHODS = ("ar1", "naive-cnn", "cumulative-cnn")


@dataclass(frozen=True)
class Training:
    """The rates were chosen by benchmarks/ar1_rates.py, on held-out training photos."""

    epochs: int = 4
    rate: float = 0.001
    """The CNN's."""
    later_rate: float = 0.00001
    """AR1's in its place, after the first batch."""
    head_rate: float = 0.03
    importance: float = 0.0015
    """AR1's c, the weight of each batch in the importance sum."""
    device: str = "cpu"
    bfloat16: bool = False
    """For the convolutions. The weights stay in float32."""

    def __post_init__(self) -> None:
        for name in ("rate", "later_rate", "head_rate", "importance"):
            value = getattr(self, name)
            if not (math.isfinite(value) and value >= 0):
                raise InputError(Argument(name), f" must be a number from 0 up, not {value!r}.")

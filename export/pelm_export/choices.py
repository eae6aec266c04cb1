"""Parses and checks what a user may choose about a backbone. None means the model's own value, or the default."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pelm.backbone.description import MAX_SIDE, Triple
from pelm.errors import Argument, InputError

STAGES = "stages"
"""As the only tap, it asks for the ends of the network's last stages."""
MEAN_AND_STD = (Argument("mean"), " and ", Argument("std"))

Numbers = str | float | Sequence[float]


@dataclass(frozen=True)
class Choices:
    size: tuple[int, int] | None = None
    """Height and width."""
    taps: tuple[str, ...] | None = None
    pooling: str | None = None
    mean: Triple | None = None
    std: Triple | None = None
    channels: str | None = None
    layout: str | None = None
    task: str | None = None
    """None is classify. The other tasks need maps, and fix all other choices."""

    def refuse_all_but(self, allowed: Sequence[str], reason: str) -> None:
        for name, value in vars(self).items():
            if value is not None and name not in allowed:
                raise InputError(Argument(name), f" does not apply, since {reason}; leave it out.")


def scaling(mean: object, std: object) -> tuple[Argument, str, Argument]:
    """Return the part of a message that gives a mean and a deviation."""
    return Argument("mean", mean), " ", Argument("std", std)


def one_of(argument: str, value: str | None, allowed: Sequence[str]) -> str | None:
    if value is not None and value not in allowed:
        raise InputError(Argument(argument), f" must be {' or '.join(allowed)}, not {value!r}.")
    return value


def parse_task(task: str | None) -> str | None:
    return None if one_of("task", task, ("classify", "inspect", "find")) == "classify" else task


def parse_size(size: str | int | None, most: int = MAX_SIDE) -> tuple[int, int] | None:
    """Read `224`, or a width and height like `320x240`, and return (height, width)."""
    if size is None:
        return None
    match = re.fullmatch(r"([0-9]{1,5})(?:[x×]([0-9]{1,5}))?", str(size).strip().lower())
    sides = (int(match[2] or match[1]), int(match[1])) if match else (0, 0)
    if not all(0 < side <= most for side in sides):
        raise InputError(
            Argument("size"), f" takes 1 to {most} pixels, like 224 or 320x240 (width first), not {size!r}."
        )
    return sides


def parse_taps(taps: str | Sequence[str] | None) -> tuple[str, ...] | None:
    names = [name.strip() for name in taps.split(",")] if isinstance(taps, str) else taps
    return None if names is None else tuple(names)


def parse_scaling(mean: Numbers | None, std: Numbers | None) -> tuple[Triple | None, Triple | None]:
    if mean is None and std is None:
        return None, None
    if mean is None or std is None:
        raise InputError(*MEAN_AND_STD, " go together; give both.")
    means, deviations = _triple("mean", mean), _triple("std", std)
    if min(deviations) <= 0:
        raise InputError(Argument("std"), f" must be above zero, not {std!r}.")
    if max(deviations) < 1 and max(map(abs, means)) <= 1:
        mean, std = (",".join(f"{255 * value:g}" for value in values) for values in (means, deviations))
        raise InputError(
            *MEAN_AND_STD, " are for pixels in 0..255, and these are for 0..1; use ", *scaling(mean, std), "."
        )
    return means, deviations


def _triple(argument: str, given: Numbers) -> Triple:
    try:
        parts = given.split(",") if isinstance(given, str) else [given] if isinstance(given, int | float) else given
        a, b, c = [float(part) for part in parts] * (3 if len(parts) == 1 else 1)
        if math.isfinite(a + b + c):
            return a, b, c
    except (TypeError, ValueError):
        pass
    raise InputError(Argument(argument), f" takes one number, or three like 123.675,116.28,103.53, not {given!r}.")


def short_name(tensor: str) -> str:
    """Return a tensor's first name. TensorFlow joins the names of all the operations that it fused into one."""
    return tensor.partition(";")[0]

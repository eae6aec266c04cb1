"""GPIO lines, through the kernel's character devices. A chip's number may move between kernels; names do not."""

import errno
import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pelm.errors import PelmError
from pelm.extras import require

CHIPS = "/dev/gpiochip*"
CONSUMER = "pelm"


class PinError(PelmError):
    """A GPIO line cannot be found or used."""


@dataclass(frozen=True)
class Line:
    chip: str
    """The path of its device."""
    offset: int
    consumer: str | None
    """Who holds it now. None if it is free."""


def import_gpiod() -> ModuleType:
    gpiod = require("gpiod", "gpio", "A pin or a button")
    if not hasattr(gpiod, "request_lines"):
        raise PinError('This gpiod is of version 1, and pelm needs 2; run `pip install ".[gpio]"` in pelm\'s folder.')
    return gpiod


def find_line(name: str) -> Line:
    """`name` is a line's own, or CHIP:OFFSET with the chip's label or device."""
    gpiod, place = import_gpiod(), re.fullmatch(r"(.+):([0-9]+)", name)
    # A Pi 5 has /dev/gpiochip4 as a link to gpiochip0.
    paths = sorted(glob.glob(CHIPS))
    found: dict[str, Line] = {}
    closed: list[str] = []
    for path in paths:
        try:
            with gpiod.Chip(path) as chip:
                about = chip.get_info()
                lines = [chip.get_line_info(offset) for offset in range(about.num_lines)]
        except OSError:
            closed.append(path)
            continue
        is_named_chip = place is not None and place[1] in (path, os.path.basename(path), about.label)
        for line in lines:
            if line.name == name or (place and is_named_chip and line.offset == int(place[2])):
                consumer = (line.consumer or "the kernel") if line.used else None
                found[f"{about.name}:{line.offset}"] = Line(path, line.offset, consumer)
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        raise PinError(f"Several GPIO lines are called {name}; give one of {', '.join(found)}.")
    if closed:
        raise PinError(f"You may not use {closed[0]}; join the group that `ls -l {closed[0]}` shows, and log in again.")
    if not paths:
        raise PinError(f"This machine has no GPIO chip, and so no line {name}; use pins and buttons on the board.")
    raise PinError(f"There is no GPIO line {name}; give a name that `gpioinfo` lists, or CHIP:OFFSET.")


def request_line(name: str, settings: Any) -> tuple[Any, int]:
    """gpiod's request for one line, and the line's offset."""
    line = find_line(name)
    with explained(name, line.consumer):
        request = import_gpiod().request_lines(line.chip, {line.offset: settings}, consumer=CONSUMER)
    return request, line.offset


@contextmanager
def explained(name: str, consumer: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EBUSY:
            holder = consumer or "another program"
            raise PinError(f"The GPIO line {name} is held by {holder}; stop that, or choose another line.") from error
        raise PinError(
            f"The GPIO line {name} cannot be used ({error.strerror}); check it with `gpioinfo`, and that Linux is "
            "5.10 or newer."
        ) from error

"""Pins and buttons, through the kernel's GPIO devices. Lines are found by name, since a chip's number can change."""

import errno
import glob
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

from pelm.errors import PelmError, require
from pelm.events import Event
from pelm.watching.faults import FaultLog, log
from pelm.watching.options import Button, Pin, parse_wiring

CHIPS = "/dev/gpiochip*"
CONSUMER = "pelm"
MODULES = "/sys/module"
_GPIOD_ERRORS = (OSError, ValueError, NotImplementedError)
"""gpiod raises the last two for the kernel's EINVAL and EOPNOTSUPP."""
_OLD_KERNEL = "pins need Linux 5.10 or newer, which on a Jetson means JetPack 5 or newer"
_DEBOUNCE = timedelta(milliseconds=20)
_WAKE_S = 0.2
_RETRY_S = 1.0


class PinError(PelmError):
    """A GPIO line cannot be found or used."""


@dataclass(frozen=True)
class GpioLine:
    chip: str
    """The path of the chip's device."""
    offset: int
    consumer: str | None
    """The program that holds the line now, or None if it is free."""
    chip_label: str

    @property
    def caveat(self) -> str | None:
        """What may keep the line from working, though the kernel reports no error."""
        if self.chip_label.startswith("tegra234"):
            return "on JetPack 6 a pin stays still until its pinmux makes it a GPIO output, by a device tree overlay"
        return None


def import_gpiod() -> ModuleType:
    gpiod = require("gpiod", "gpio", "A pin or a button")
    if not hasattr(gpiod, "request_lines"):
        raise PinError('This gpiod is of version 1, and pelm needs 2; run `pip install ".[gpio]"` in pelm\'s folder.')
    return gpiod


def find_line(name: str) -> GpioLine:
    """Find a line by its own name, or by CHIP:OFFSET, where CHIP is a label or a device."""
    gpiod, place = import_gpiod(), re.fullmatch(r"(.+):([0-9]+)", name)
    # A Pi 5 has /dev/gpiochip4 as a link to gpiochip0.
    paths = sorted(glob.glob(CHIPS))
    found: dict[str, GpioLine] = {}
    closed: list[str] = []
    is_jetson = False
    for path in paths:
        try:
            with gpiod.Chip(path) as chip:
                about = chip.get_info()
                lines = [chip.get_line_info(offset) for offset in range(about.num_lines)]
        except OSError:
            closed.append(path)
            continue
        except _GPIOD_ERRORS as error:
            raise PinError(f"The kernel does not list the lines of {path} ({error}); {_OLD_KERNEL}.") from error
        is_jetson |= about.label.startswith("tegra")
        is_named_chip = place is not None and place[1] in (path, os.path.basename(path), about.label)
        for line in lines:
            if line.name == name or (place and is_named_chip and line.offset == int(place[2])):
                consumer = (line.consumer or "the kernel") if line.used else None
                found[f"{about.name}:{line.offset}"] = GpioLine(path, line.offset, consumer, about.label)
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        raise PinError(f"Several GPIO lines are called {name}; give one of {', '.join(found)}.")
    if closed:
        raise PinError(f"You may not use {closed[0]}; join the group that `ls -l {closed[0]}` shows, and log in again.")
    if not paths:
        raise PinError(f"This machine has no GPIO chip, and so no line {name}; use pins and buttons on the board.")
    example = "PR.04 on a Jetson" if is_jetson else "GPIO17"
    raise PinError(
        f"There is no GPIO line {name}; give a name that `gpioinfo` lists, such as {example}, or CHIP:OFFSET."
    )


def keeps_outputs_driven() -> bool:
    """Whether a line keeps its level after its program has died, as on a Pi without `dtparam=strict_gpiod`."""
    return any(
        file.read_text().strip() == "Y" for file in Path(MODULES).glob("pinctrl*/parameters/persist_gpio_outputs")
    )


def make_safe(pins: Iterable[str]) -> None:
    """Drive each of these `--pin`s to its safe level, as after a watch that was killed. All are tried."""
    errors = []
    for pin in parse_wiring(pins, ())[0]:
        try:
            _request_output(pin)[0].release()
        except PinError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _request_output(pin: Pin) -> tuple[Any, int]:
    gpiod = import_gpiod()
    settings = gpiod.LineSettings(
        direction=gpiod.line.Direction.OUTPUT, active_low=pin.active_low, output_value=gpiod.line.Value.INACTIVE
    )
    return _request_line(pin.line, settings)


def _request_line(name: str, settings: Any) -> tuple[Any, int]:
    """Take a line. Returns gpiod's request and the line's offset."""
    line = find_line(name)
    with _explained(name, line.consumer):
        request = import_gpiod().request_lines(line.chip, {line.offset: settings}, consumer=CONSUMER)
    if line.caveat:
        log.info("If %s does nothing: %s.", name, line.caveat)
    return request, line.offset


@contextmanager
def _explained(name: str, consumer: str | None = None) -> Iterator[None]:
    try:
        yield
    except _GPIOD_ERRORS as error:
        if getattr(error, "errno", None) == errno.EBUSY:
            holder = consumer or "another program"
            raise PinError(f"The GPIO line {name} is held by {holder}; stop that, or choose another line.") from error
        cause = getattr(error, "strerror", None) or (error.args or ["refused"])[-1]
        raise PinError(
            f"The GPIO line {name} cannot be used ({cause}); check with `gpioinfo` that its chip offers this, and "
            f"note that {_OLD_KERNEL}."
        ) from error


class PinOutput:
    """Drives one pin, whose safe level is the inactive one. Unless `patient`, it must get its line at once.

    `kinds` gives each region's kind.
    """

    def __init__(self, pin: Pin, patient: bool, kinds: Mapping[str, str]) -> None:
        self._pin, self._kinds, self._gpiod = pin, kinds, import_gpiod()
        self._faults = FaultLog(f"The pin {pin.line}")
        self._changed = threading.Condition()
        self._active_until = -math.inf
        self._latest: dict[str, Event] = {}
        self._is_closed = False
        self._held: tuple[Any, int] | None = None if patient else _request_output(pin)
        threading.Thread(target=self._keep, name="pelm-pin", daemon=True).start()

    def send(self, event: Event) -> None:
        if not self._pin.pulse_s:
            self.restore([*self._latest.values(), event])
        elif self._is_for(event):
            self._activate_until(time.monotonic() + self._pin.pulse_s)

    def restore(self, events: Sequence[Event]) -> None:
        if not self._pin.pulse_s:
            self._latest = {event.view: event for event in events}
            self._activate_until(math.inf if any(map(self._is_for, self._latest.values())) else -math.inf)

    def pause(self) -> None:
        self._latest = {}
        self._activate_until(-math.inf)

    def close(self) -> None:
        with self._changed:
            self.pause()
            self._is_closed = True
            self._release()

    def _is_for(self, event: Event) -> bool:
        return any(condition.holds(event, self._kinds) for condition in self._pin.conditions)

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            with suppress(*_GPIOD_ERRORS):
                held[0].release()

    def _activate_until(self, moment: float) -> None:
        with self._changed:
            if not self._is_closed:
                self._active_until = moment
                self._drive()
                self._changed.notify()

    def _keep(self) -> None:
        """End each pulse, and take the line again after a failure."""
        with self._changed:
            while not self._is_closed:
                self._changed.wait(self._drive())

    def _drive(self) -> float | None:
        """Set the level that is due now. Returns the seconds until that must be done again, if it must."""
        left_s, levels = self._active_until - time.monotonic(), self._gpiod.line.Value
        try:
            request, offset = self._held = self._held or _request_output(self._pin)
            with _explained(self._pin.line):
                request.set_value(offset, levels.ACTIVE if left_s > 0 else levels.INACTIVE)
        except PinError as error:
            self._faults.failed(error)
            self._release()
            return _RETRY_S
        self._faults.works()
        return left_s if 0 < left_s < math.inf else None


class ButtonListener:
    """Calls `teach` for each press, on a thread of its own. Unless `patient`, it must get its line at once."""

    def __init__(self, button: Button, teach: Callable[[Button], None], patient: bool) -> None:
        self._button, self._teach = button, teach
        self._gpiod = import_gpiod()
        self._faults = FaultLog(f"The button on {button.line}")
        self._closing = threading.Event()
        first_request = None if patient else self._request()
        self._thread = threading.Thread(target=self._keep_listening, args=(first_request,), name="pelm-button")
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _request(self) -> Any:
        line, active_high = self._gpiod.line, self._button.active_high
        settings = self._gpiod.LineSettings(
            direction=line.Direction.INPUT,
            # Edges are those of the logical value, so a press rises whichever way the button is wired.
            active_low=not active_high,
            edge_detection=line.Edge.RISING,
            bias=line.Bias.PULL_DOWN if active_high else line.Bias.PULL_UP,
            debounce_period=_DEBOUNCE,
        )
        return _request_line(self._button.line, settings)[0]

    def _keep_listening(self, request: Any) -> None:
        while True:
            try:
                with request or self._request() as held, _explained(self._button.line):
                    self._faults.works()
                    self._listen(held)
            except PinError as error:
                self._faults.failed(error)
            request = None
            if self._closing.wait(_RETRY_S):
                return

    def _listen(self, request: Any) -> None:
        while not self._closing.is_set():
            if request.wait_edge_events(_WAKE_S):
                self._teach(self._button)
                # A press that came during the teaching is dropped, since its thing may have gone by now.
                while request.wait_edge_events(0):
                    request.read_edge_events()

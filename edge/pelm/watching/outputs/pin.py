"""A GPIO line that is active for some labels or states. Inactive is its safe level."""

import math
import threading
import time
from contextlib import suppress
from typing import Any

from pelm.watching import gpio
from pelm.watching.complaints import Complaints
from pelm.watching.events import Event
from pelm.watching.wiring import Pin

_RETRY_S = 1.0


class PinOutput:
    """Unless `patient`, a line that it cannot have at once is an error."""

    def __init__(self, pin: Pin, patient: bool) -> None:
        self._pin, self._gpiod = pin, gpio.import_gpiod()
        self._complaints = Complaints(f"The pin {pin.line}")
        self._changed = threading.Condition()
        self._active_until = -math.inf
        self._is_closed = False
        self._held: tuple[Any, int] | None = None if patient else self._request()
        threading.Thread(target=self._keep, name="pelm-pin", daemon=True).start()

    def send(self, event: Event) -> None:
        if self._pin.is_for(event):
            self._activate_until(time.monotonic() + (self._pin.pulse_s or math.inf))
        elif not self._pin.pulse_s:
            self._activate_until(-math.inf)

    def pause(self) -> None:
        self._activate_until(-math.inf)

    def close(self) -> None:
        with self._changed:
            self.pause()
            self._is_closed = True
            self._release()

    def _request(self) -> tuple[Any, int]:
        line = self._gpiod.line
        settings = self._gpiod.LineSettings(
            direction=line.Direction.OUTPUT, active_low=self._pin.active_low, output_value=line.Value.INACTIVE
        )
        return gpio.request_line(self._pin.line, settings)

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            with suppress(OSError):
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
            request, offset = self._held = self._held or self._request()
            with gpio.explained(self._pin.line):
                request.set_value(offset, levels.ACTIVE if left_s > 0 else levels.INACTIVE)
        except gpio.PinError as error:
            self._complaints.failed(error)
            self._release()
            return _RETRY_S
        self._complaints.works()
        return left_s if 0 < left_s < math.inf else None

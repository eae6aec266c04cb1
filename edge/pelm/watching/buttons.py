"""A button that teaches what the camera sees."""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pelm.watching import gpio
from pelm.watching.complaints import Complaints
from pelm.watching.wiring import Button

_DEBOUNCE = timedelta(milliseconds=20)
_WAKE_S = 0.2
_RETRY_S = 1.0


class ButtonListener:
    """Calls `teach` for each press, on a thread of its own. Unless `patient`, it must get its line at once."""

    def __init__(self, button: Button, teach: Callable[[Button], None], patient: bool) -> None:
        self._button, self._teach = button, teach
        self._gpiod = gpio.import_gpiod()
        self._complaints = Complaints(f"The button on {button.line}")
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
        return gpio.request_line(self._button.line, settings)[0]

    def _keep_listening(self, request: Any) -> None:
        while True:
            try:
                with request or self._request() as held, gpio.explained(self._button.line):
                    self._complaints.works()
                    self._listen(held)
            except gpio.PinError as error:
                self._complaints.failed(error)
            request = None
            if self._closing.wait(_RETRY_S):
                return

    def _listen(self, request: Any) -> None:
        while not self._closing.is_set():
            if request.wait_edge_events(_WAKE_S):
                self._teach(self._button)
                # A press that came during the teaching is dropped with this one: its thing may have gone by now.
                while request.wait_edge_events(0):
                    request.read_edge_events()

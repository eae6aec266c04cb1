"""The port: read requests, write replies, and open it again if it vanishes."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import serial

from pelm_bridge.device.dispatch import Dispatcher
from pelm_bridge.device.idle import run_chores
from pelm_bridge.device.service import Service
from pelm_bridge.errors import LineError
from pelm_bridge.ports import DEFAULT_BAUD, PORT_ERRORS, diagnose, open_port
from pelm_bridge.wire import framing
from pelm_bridge.wire.numbers import MAX_MESSAGE_BYTES
from pelm_bridge.wire.tracing import describe

_QUIET_S = 0.25
_REOPEN_S = 0.5
log = logging.getLogger("pelm.serve")


class Server:
    """The port is open once this is made. `run` answers until another thread or a signal handler calls `stop`."""

    def __init__(
        self, service: Service, port: str, baud: int = DEFAULT_BAUD, trace: Callable[[str], None] | None = None
    ) -> None:
        self._service, self._name, self._baud, self._trace = service, port, baud, trace
        self._port = self._open()
        self._stopping = False
        for problem in diagnose(port):
            log.warning("warning: %s", problem)

    def stop(self) -> None:
        # A plain flag, since a signal handler may not take a lock.
        self._stopping = True

    def run(self) -> None:
        """A change that has begun is finished. Other work is dropped unanswered, for the peer to send again."""
        stopped, dispatcher = threading.Event(), Dispatcher(self._service)
        chores = threading.Thread(target=run_chores, args=(self._service, dispatcher.jobs, stopped), name="pelm-idle")
        chores.start()
        with ExitStack() as stack:
            stack.callback(chores.join)
            stack.callback(dispatcher.close)
            stack.callback(stopped.set)
            while not self._stopping:
                try:
                    with closing(self._port):
                        self._listen(dispatcher)
                except PORT_ERRORS:
                    log.warning("%s has gone; waiting for it to come back.", self._name)
                    self._reopen(stopped)
            self._port.close()

    def _open(self) -> serial.Serial:
        return open_port(self._name, self._baud, _QUIET_S, 2 * MAX_MESSAGE_BYTES)

    def _reopen(self, timer: threading.Event) -> None:
        while not self._stopping and not timer.wait(_REOPEN_S):
            with suppress(LineError):
                self._port = self._open()
                log.info("%s is back.", self._name)
                return

    def _listen(self, dispatcher: Dispatcher) -> None:
        decoder, port = framing.Decoder(), self._port
        while not self._stopping:
            data = port.read(port.in_waiting or 1)
            if not data:
                decoder.pause()
            for request, kind in decoder.feed(data):
                if self._trace:
                    self._trace(f"< {describe(request)}")
                if not self._stopping and (reply := dispatcher.answer(request)) is not None:
                    if self._trace:
                        self._trace(f"> {describe(reply)}")
                    try:
                        port.write(framing.encode(reply, kind))
                    except serial.SerialTimeoutException:
                        # Nobody is reading, as with a USB port that the host has closed.
                        port.reset_output_buffer()

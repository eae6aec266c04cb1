"""The server's main loop. It waits for its port, answers requests, and waits again if the port vanishes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import serial

from pelm_bridge.errors import LineError
from pelm_bridge.ports import DEFAULT_BAUD, PORT_ERRORS, NeverAPortError, diagnose, open_port
from pelm_bridge.server.dispatch import Dispatcher, Peers
from pelm_bridge.server.service import Service
from pelm_bridge.server.watchdog import Watchdog, notify
from pelm_bridge.wire import framing
from pelm_bridge.wire.messages import Message
from pelm_bridge.wire.numbers import MAX_MESSAGE_BYTES

_QUIET_S = 0.25
_REOPEN_S = 0.5
log = logging.getLogger("pelm.serve")


class Server:
    """`run` answers until another thread or a signal handler calls `stop`. It needs no port.

    A port that can be opened is open once this is made, so nothing sent after that is lost.
    """

    def __init__(
        self, service: Service, port: str | None, baud: int = DEFAULT_BAUD, trace: Callable[[str], None] | None = None
    ) -> None:
        self.service = service
        self.peers = Peers(service)
        self._name = port
        self._baud = baud
        self._trace = trace
        self._stopping = False
        self._reason = ""
        """Why the port is not open, as last logged."""
        self._port = self._open(first=True)

    @property
    def has_port(self) -> bool:
        return self._port is not None

    def stop(self) -> None:
        # A plain flag, since a signal handler may not take a lock.
        self._stopping = True

    def run(self) -> None:
        """A change that has begun is finished. Other work is dropped unanswered, for the peer to send again."""
        stopped, dispatcher = threading.Event(), self.peers.line
        chores = threading.Thread(target=self.service.run_chores, args=(self.peers.tidy, stopped), name="pelm-idle")
        chores.start()
        watchdog = Watchdog(self.peers.stalled_s)
        with ExitStack() as stack:
            stack.callback(chores.join)
            stack.callback(self.peers.close)
            stack.callback(stopped.set)
            stack.callback(notify, "STOPPING=1")
            notify("READY=1")
            while not self._stopping:
                if self._port is not None:
                    self._serve(self._port, dispatcher, watchdog)
                else:
                    watchdog.ping()
                    time.sleep(_REOPEN_S)
                    self._port = self._open()
            if self._port is not None:
                self._port.close()

    def _open(self, first: bool = False) -> serial.Serial | None:
        if self._name is None:
            return None
        try:
            port = open_port(self._name, self._baud, _QUIET_S, 2 * MAX_MESSAGE_BYTES)
        except LineError as error:
            if first and isinstance(error, NeverAPortError):
                raise
            if str(error) != self._reason:
                self._reason = str(error)
                log.warning("Waiting for %s: %s", self._name, error)
                notify(f"STATUS=Waiting for {self._name}: {error}")
            return None
        self._reason = ""
        if not first:
            log.info("Serving on %s at %d baud.", self._name, self._baud)
        notify(f"STATUS=Serving on {self._name}")
        for problem in diagnose(self._name):
            log.warning("warning: %s", problem)
        return port

    def _serve(self, port: serial.Serial, dispatcher: Dispatcher, watchdog: Watchdog) -> None:
        decoder = framing.Decoder()
        try:
            with closing(port):
                while not self._stopping:
                    watchdog.ping()
                    if not (data := port.read(port.in_waiting or 1)):
                        decoder.pause()
                    for request, kind in decoder.feed(data):
                        self._answer(port, dispatcher, request, kind)
        except PORT_ERRORS:
            log.warning("%s has gone.", self._name)
        self._port = None

    def _answer(self, port: serial.Serial, dispatcher: Dispatcher, request: Message, kind: framing.Framing) -> None:
        if self._trace:
            self._trace(f"< {request.describe()}")
        if self._stopping or (reply := dispatcher.answer(request)) is None:
            return
        if self._trace:
            self._trace(f"> {reply.describe()}")
        try:
            port.write(framing.encode(reply, kind))
        except serial.SerialTimeoutException:
            # Nobody is reading, as with a USB port that the host has closed.
            port.reset_output_buffer()

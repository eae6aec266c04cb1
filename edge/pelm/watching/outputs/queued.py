"""A queue and a thread in front of each output, so that one that is slow or down holds up nothing else."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from pelm.events import Event, Output
from pelm.watching.faults import FaultLog

BACKLOG = 10_000
_WAKE_S = 0.05


class QueuedOutput:
    """`name` starts a sentence. On closing, one delivery is waited for no longer than `patience_s`.

    An output `is_record` if it must have every event, as a log must.
    """

    def __init__(self, name: str, output: Output, patience_s: float = math.inf, is_record: bool = False) -> None:
        self.is_record = is_record
        self._name, self._output, self._patience_s = name, output, patience_s
        self._faults, self._overflow = FaultLog(name), FaultLog(name)
        self._changed = threading.Condition()
        self._backlog: deque[Callable[[], None]] = deque(maxlen=BACKLOG)
        self._is_busy = self._is_closed = False
        self._busy_since = 0.0
        self._sent = self._delivered = 0
        threading.Thread(target=self._deliver, name="pelm-output", daemon=True).start()

    def send(self, event: Event) -> None:
        self._sent += 1
        self._post(partial(self._send_now, event))

    def restore(self, events: Sequence[Event]) -> None:
        if restore := getattr(self._output, "restore", None):
            self._post(partial(restore, events))

    def pause(self) -> None:
        self._post(self._output.pause)

    def close(self, give_up: Callable[[], bool]) -> None:
        """Deliver the remaining events until `give_up` returns true, and then close the output."""
        with self._changed:
            while (self._backlog or self._is_busy) and not give_up() and not self._is_stuck():
                self._changed.wait(_WAKE_S)
            self._is_closed = True
            self._changed.notify_all()
        try:
            self._output.close()
        except Exception as error:
            self._faults.failed(error)

    @property
    def shortfall(self) -> str | None:
        """A clause that counts the events that the output has not taken, if there are any."""
        lost = self._sent - self._delivered
        return f"{self._name} did not take {lost:,} of {self._sent:,} events" if lost else None

    def _is_stuck(self) -> bool:
        return self._is_busy and time.monotonic() - self._busy_since > self._patience_s

    def _post(self, delivery: Callable[[], None]) -> None:
        with self._changed:
            if len(self._backlog) == self._backlog.maxlen:
                self._overflow.failed(f"{self._name} is {len(self._backlog):,} events behind; the oldest are dropped.")
            elif not self._backlog:
                self._overflow.works()
            self._backlog.append(delivery)
            self._changed.notify_all()

    def _send_now(self, event: Event) -> None:
        self._output.send(event)
        self._delivered += 1
        self._faults.works()

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._is_busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._backlog or self._is_closed)
                if self._is_closed:
                    return
                delivery = self._backlog.popleft()
                self._is_busy, self._busy_since = True, time.monotonic()
            try:
                delivery()
            except Exception as error:
                if not self._is_closed:
                    self._faults.failed(error)

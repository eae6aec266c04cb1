"""Telling systemd that the server is ready, and that it has not hung. See sd_notify(3)."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from pelm_bridge.server.jobs import Jobs

STALL_S = 600.0
"""A thread may wait this long for a card or another process, using no CPU at all, before it counts as hung."""
_PINGS_A_PERIOD = 4


def notify(*assignments: str) -> None:
    """It does nothing unless systemd started this process with `Type=notify` or a watchdog."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            message = "\n".join(assignments).encode(errors="replace")
            manager.sendto(message, "\0" + address[1:] if address.startswith("@") else address)


class Stall:
    """Measures how long a queue's thread has had work but used no CPU. So a long job is not a stall."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._cpu_s = 0.0
        self._moved_at = time.monotonic()

    def seconds(self) -> float:
        cpu_s = time.clock_gettime(time.pthread_getcpuclockid(self._jobs.thread.ident or 0))
        if cpu_s != self._cpu_s or not self._jobs.unfinished:
            self._cpu_s, self._moved_at = cpu_s, time.monotonic()
        return time.monotonic() - self._moved_at


class Watchdog:
    """The line's loop calls `ping` at each turn, so the pings stop when that loop hangs, or a stall is too long."""

    def __init__(self, stalled_s: Callable[[], float]) -> None:
        self._stalled_s = stalled_s
        is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._every_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / _PINGS_A_PERIOD if is_ours else 0
        self._due_at = 0.0

    def ping(self) -> None:
        if self._every_s and time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._every_s
            if self._stalled_s() < STALL_S:
                notify("WATCHDOG=1")

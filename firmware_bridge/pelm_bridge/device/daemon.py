"""A server as a process of its own: its store, cameras, log and signals."""

import ctypes
import logging
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pelm.cameras import parse_cameras
from pelm.store.folder import Store
from pelm_bridge.device.server import Server
from pelm_bridge.device.service import Service


class _Teller(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        # A log that has gone must not fail an enrolment that is done.
        with suppress(OSError):
            for line in self.format(record).splitlines():
                self._say(line)


def _return_freed_memory() -> None:
    """Left alone, glibc keeps a freed M for each thread that has ever held one."""
    trim_threshold, mmap_threshold = -1, -3
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(mmap_threshold, 2**20)
        mallopt(trim_threshold, 2 * 2**20)


@contextmanager
def serving(
    folder: Path,
    port: str,
    baud: int,
    camera_sources: Iterable[str],
    read_only: bool,
    snapshots: bool,
    threads: int | None,
    say: Callable[[str], None],
    trace: bool,
) -> Iterator[Server]:
    """A server that is ready to `run`, and that SIGTERM and SIGINT will stop. For the main thread."""
    _return_freed_memory()
    cameras = parse_cameras(camera_sources)
    for camera in cameras.values():
        camera.check()
    log, teller = logging.getLogger("pelm.serve"), _Teller(say)
    log.setLevel(logging.INFO)
    with ExitStack() as stack:
        log.addHandler(teller)
        stack.callback(log.removeHandler, teller)
        store = stack.enter_context(Store(folder))
        service = Service(store, cameras, read_only=read_only, snapshots=snapshots, threads=threads)
        stack.callback(service.close)
        server = Server(service, port, baud, log.info if trace else None)
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: server.stop()))
        yield server

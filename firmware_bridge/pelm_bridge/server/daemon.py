"""A server as a process of its own: its store, cameras, log and signals."""

import logging
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pelm import Learner
from pelm.cameras import parse_cameras
from pelm.watching import WatchOptions
from pelm_bridge.policy import Policy
from pelm_bridge.server import heap
from pelm_bridge.server.line import Server
from pelm_bridge.server.service import Service


class _LogPrinter(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        # A log that has gone must not fail an enrolment that is done.
        with suppress(OSError):
            for line in self.format(record).splitlines():
                self._say(line)


@contextmanager
def serving(
    folder: Path,
    port: str | None,
    baud: int,
    *,
    camera_sources: Iterable[str],
    policy: Policy,
    watch: WatchOptions | None,
    threads: int | None,
    say: Callable[[str], None],
    trace: bool,
) -> Iterator[Server]:
    """Yield a server that is ready to `run`, and that SIGTERM and SIGINT will stop. Call it on the main thread."""
    heap.keep_small()
    cameras = parse_cameras(camera_sources)
    with ExitStack() as stack:
        for camera in cameras.values():
            stack.enter_context(camera).check()
        printer = _LogPrinter(say)
        for log in map(logging.getLogger, ("pelm.serve", "pelm.watch")):
            log.setLevel(logging.INFO)
            log.addHandler(printer)
            stack.callback(log.removeHandler, printer)
        learner = stack.enter_context(Learner.open(folder, threads=threads, cameras=cameras))
        service = stack.enter_context(closing(Service(learner, cameras, policy, watch)))
        server = Server(service, port, baud, say if trace else None)
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: server.stop()))
        yield server

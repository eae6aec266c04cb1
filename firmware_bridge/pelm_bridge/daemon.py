"""A server as a process of its own: its store, cameras, port, listener, log and signals."""

import hashlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pelm import Learner
from pelm.cameras import parse_cameras
from pelm.errors import Argument, InputError
from pelm.watching import WatchOptions
from pelm_bridge.policy import Policy, as_bearer, state_file
from pelm_bridge.ports import DEFAULT_BAUD
from pelm_bridge.server import heap
from pelm_bridge.server.line import Server
from pelm_bridge.server.service import Service

if TYPE_CHECKING:
    from pelm_bridge.http.app import Site


class _LogPrinter(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        # A log that has gone must not fail an enrolment that is done.
        with suppress(OSError):
            for line in self.format(record).splitlines():
                self._say(line)


@dataclass(frozen=True)
class Ways:
    """How peers reach a server: by a serial port, a network address, both or neither."""

    port: str | None = None
    baud: int = DEFAULT_BAUD
    listen: str | None = None
    certificate: Path | None = None


@contextmanager
def serving(
    folder: Path,
    ways: Ways,
    *,
    camera_sources: Iterable[str],
    policy: Policy,
    watch: WatchOptions | None,
    threads: int | None,
    say: Callable[[str], None],
    trace: bool,
) -> "Iterator[tuple[Server, Site | None]]":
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
        server = Server(service, ways.port, ways.baud, say if trace else None)
        site = None if ways.listen is None else stack.enter_context(listening(server, ways.listen, ways.certificate))
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: server.stop()))
        yield server, site


@contextmanager
def listening(server: Server, listen: str, certificate: Path | None = None) -> "Iterator[Site]":
    """Serve the API and the page on a thread, from the server's own store and cameras."""
    from pelm_bridge.http.app import Site
    from pelm_bridge.http.listener import Listener
    from pelm_bridge.http.page.routes import Page
    from pelm_bridge.http.page.session import Session
    from pelm_bridge.http.tokens import Tokens

    service = server.service
    if (key := service.policy.key) is None:
        raise InputError("On the network every request needs a key; give ", Argument("key_file"), ".")
    as_bearer(key)
    store = hashlib.sha256(os.fsencode(os.path.abspath(service.learner.name))).hexdigest()[:8]
    tokens, listener = Tokens(key, state_file(f"tokens-{store}.json", key)), Listener(listen, key, certificate)
    session = Session(Path(service.learner.name).name, lambda: nullcontext(service.learner))
    page = Page(session)
    site = Site(
        listener, service.policy, tokens, lambda work: work(service.learner), page.endpoints(), (service, server.peers)
    )

    def run() -> None:
        try:
            site.run()
        finally:
            server.stop()

    thread = threading.Thread(target=run, name="pelm-http")
    thread.start()
    try:
        yield site
    finally:
        site.stop()
        page.close()
        thread.join()
        session.close()

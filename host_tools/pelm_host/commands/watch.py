"""`watch`."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.watch_flags import WatchFlags
from pelm_host.output import say
from pelm_host.targets import open_target

if TYPE_CHECKING:
    from pelm.watching import Event

_STOPPING_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")


@expanded
def watch(
    target: options.Target,
    camera: Annotated[str, Argument(metavar="camera:N", help="The camera. On a port, it is the device's.")],
    watching: WatchFlags,
    line: options.Line,
    cameras: options.Cameras = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Report each change of scene once, and act on it.

    When the scene has come to rest, it is a known thing, an unknown one, or empty, which needs a class taught with
    `enroll --background`. The first line tells how it was found. It runs until Ctrl-C or SIGTERM, or to the end of
    a video file.
    """
    from pelm.watching import Watcher
    from pelm.watching.outputs.console import Console

    wanted = watching.for_camera(camera)
    console = Console(_as_json if as_json else _as_text, on_gone=lambda: watcher.stop())
    with (
        _logging_to_stderr(),
        open_target(target, line, threads=threads, cameras=cameras) as learner,
        Watcher(learner, wanted, outputs=[console]) as watcher,
        _stopped_by_signals(watcher.stop),
    ):
        watcher.run()


def _as_json(event: "Event") -> str:
    return event.to_json()


def _as_text(event: "Event") -> str:
    return f"{event.clock}  {event}"


class _Sayer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            say(record.getMessage())
        except OSError:
            self.handleError(record)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    log, sayer = logging.getLogger("pelm.watch"), _Sayer()
    log.setLevel(logging.INFO)
    log.addHandler(sayer)
    try:
        yield
    finally:
        log.removeHandler(sayer)


@contextmanager
def _stopped_by_signals(stop: Callable[[], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in (getattr(signal, name) for name in _STOPPING_SIGNALS if hasattr(signal, name)):
            # Under nohup, a hang-up is ignored, and must stay so.
            if signal.getsignal(number) is not signal.SIG_IGN or number.name != "SIGHUP":
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop()))
        yield


def register(app: typer.Typer) -> None:
    app.command()(watch)

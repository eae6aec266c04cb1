"""`watch`, and the flags that it shares with `serve` and `deploy`."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pelm import InputError
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.options import Crop
from pelm_host.output import say, sentence
from pelm_host.targets import open_target

if TYPE_CHECKING:
    from pelm.watching import Event, WatchOptions

_STOPPING_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")
WatchCamera = Annotated[
    list[str] | None,
    Option("--watch", metavar="camera:N", help="Act on what this camera sees, as `pelm watch` does. May be repeated."),
]


@dataclass(frozen=True)
class WatchFlags:
    crop: Crop = None
    settle_s: Annotated[
        float | None, Option("--settle", metavar="SECONDS", help="How long a scene must be still. Default: 0.4.")
    ] = None
    views: Annotated[int | None, Option(metavar="N", help="Frames to each answer. Default: 3.")] = None
    counting_line: Annotated[
        str | None,
        Option("--line", metavar="X1,Y1,X2,Y2", help="With a find store, count each thing that crosses this line."),
    ] = None
    pins: Annotated[
        list[str] | None,
        Option(
            "--pin",
            metavar="LINE=WHEN",
            help="Set a GPIO line for a label, or for known, unknown, empty or defective: GPIO17=bolt, or for a region "
            "GPIO17=door/open. For a pulse: GPIO17,200ms=bolt. For active low: GPIO17,low=bolt. May be repeated.",
        ),
    ] = None
    buttons: Annotated[
        list[str] | None,
        Option(
            "--button",
            metavar="LINE=LABEL",
            help="A button between this line and ground teaches what is in view. For the empty scene: "
            "GPIO27,background=tray. May be repeated.",
        ),
    ] = None
    mqtt: Annotated[
        str | None, Option(metavar="URL", help="Publish to mqtt://[USER@]HOST[:PORT], or with TLS mqtts://...")
    ] = None
    mqtt_name: Annotated[
        str | None, Option(metavar="NAME", help="The name in topics and in Home Assistant. Default: the host's.")
    ] = None
    mqtt_password_file: Annotated[
        str | None, Option(metavar="FILE", help="A file that holds USER's password. Default: $PELM_MQTT_PASSWORD.")
    ] = None
    mqtt_ca_file: Annotated[
        str | None, Option(metavar="FILE", help="The certificate of the broker's authority, if it is a private one.")
    ] = None
    run: Annotated[
        list[str] | None,
        Option(
            metavar="COMMAND",
            help="Run this for each event, with no shell. It gets PELM_STATE, PELM_LABEL and the JSON on stdin. "
            "May be repeated.",
        ),
    ] = None
    log: Annotated[str | None, Option(metavar="FILE", help="Add each event to this file, as a line of JSON.")] = None
    log_size: Annotated[
        float | None, Option(metavar="MIB", help="The most that FILE and FILE.1 take together. Default: 10.")
    ] = None

    def options(self, cameras: list[str] | None) -> "WatchOptions | None":
        """Return the options, or None if there is no camera to watch."""
        if cameras:
            return self.for_cameras(cameras)
        if self != WatchFlags():
            raise typer.BadParameter("The flags for acting on what is seen need --watch camera:N.")
        return None

    def for_cameras(self, cameras: list[str]) -> "WatchOptions":
        from pelm.cameras import camera_number
        from pelm.watching import WatchOptions

        given = {name: value for name, value in asdict(self).items() if value is not None}
        try:
            numbers = tuple(number for name in cameras if (number := camera_number(name)) is not None)
            if len(numbers) < len(cameras):
                raise InputError("Only a camera can be watched; give camera:0, and name its source with --camera 0=...")
            return WatchOptions(numbers, line=given.pop("counting_line", None), **given)
        except InputError as error:
            raise typer.BadParameter(sentence(error)) from error


@expanded
def watch(
    target: options.Target,
    watched: Annotated[list[str], Argument(metavar="camera:N...", help="The cameras. On a port, the device's.")],
    watching: WatchFlags,
    line: options.Line,
    cameras: options.Cameras = None,
    camera_file: options.CameraFile = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Report each change of scene once, and act on it.

    A thing that comes to rest or passes is known, unknown or defective. The scene is empty once that has been taught
    with `enroll --background`. Each region has its own events, and a find store reports its counts. It runs until
    Ctrl-C or SIGTERM, or to the end of a video file.
    """
    from pelm.watching import Watcher

    wanted, sources = watching.for_cameras(watched), options.with_camera_file(cameras, camera_file)
    console = _Console(as_json, on_gone=lambda: watcher.stop())
    with (
        _logging_to_stderr(),
        open_target(target, line, threads=threads, cameras=sources) as learner,
        Watcher(learner, wanted, outputs=[console]) as watcher,
        _stopped_by_signals(watcher.stop),
    ):
        watcher.run()


def safe_pins(pins: Annotated[list[str], Argument(metavar="PIN...", help="As --pin takes them.")]) -> None:
    """Drive a watch's pins to their safe level, as after it was killed."""
    from pelm.watching.gpio import make_safe

    make_safe(pins)


class _Console:
    """Prints a line for each event. `on_gone` is called when nobody reads any more, as after `| head -1`."""

    def __init__(self, as_json: bool, on_gone: Callable[[], None]) -> None:
        self._as_json, self._on_gone, self._stdout = as_json, on_gone, sys.stdout

    def send(self, event: "Event") -> None:
        line = event.to_json() if self._as_json else f"{event.clock}  {event}"
        try:
            if sys.__stdout__ and self._stdout is sys.__stdout__:
                # Stuck on a full pipe, `print` would hold the lock that Python needs to flush stdout and exit.
                os.write(self._stdout.fileno(), f"{line}\n".encode(self._stdout.encoding, "backslashreplace"))
            else:
                print(line, file=self._stdout, flush=True)
        except BrokenPipeError:
            self._on_gone()

    def pause(self) -> None:
        pass

    def close(self) -> None:
        pass


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            say(record.getMessage())
        except OSError:
            self.handleError(record)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("pelm.watch"), _StderrHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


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
    app.command()(safe_pins)

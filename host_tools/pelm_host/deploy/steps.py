"""`pelm deploy` from end to end."""

import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError
from pelm.cameras import parse_cameras
from pelm_host.boards import Board, System
from pelm_host.budget import check_store
from pelm_host.deploy import bundle, ssh
from pelm_host.deploy.device.manifest import OLDEST_PYTHON, Manifest, Platform, Serving, dotted, undotted

_VERSION = re.compile(r"[0-9]{1,2}\.[0-9]{1,2}(\.[0-9]+)?")


@dataclass(frozen=True)
class Order:
    """The flags of `pelm deploy`."""

    store: Path
    board: Board
    serving: Serving
    """An empty port means the board's own."""
    output: Path | None = None
    destination: str | None = None
    ssh_options: Sequence[str] = ()
    os_name: str | None = None
    python: str | None = None
    ram: str | None = None
    runtime: str | None = None
    own_wheels: Sequence[Path] = ()
    replace_store: bool = False


def deploy(order: Order, tell: Callable[[str], None]) -> Manifest:
    _check_serving(order.serving)
    if order.output:
        bundle.check_bundle_output(order.output, order.store)
    system = order.board.system(order.os_name)
    verdict = check_store(order.store, order.board, ram=order.ram)
    if not verdict.fits:
        raise InputError(verdict.message)
    tell(verdict.message)

    with ExitStack() as stack:
        if order.destination is not None:
            device = stack.enter_context(ssh.connect(order.destination, order.ssh_options))
            named = order.python and _VERSION.fullmatch(order.python)
            platform, python = device.probe(f"python{dotted(undotted(named[0]))}" if named else order.python)
            if order.os_name is None:
                system = next((each for each in order.board.systems if each.glibc == platform.glibc), system)
        else:
            platform = _platform_of(system, order.python)
        serving = replace(order.serving, port=order.serving.port or _uart_of(order.board, system))
        if order.output:
            folder = stack.enter_context(bundle.drafting(order.output))
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pelm-")))
        manifest = bundle.fill_bundle(
            folder, order.store, order.board.name, platform, serving, order.runtime, order.own_wheels, tell
        )
        if order.destination is not None:
            tell(f"Copying {bundle.size_of(folder) / 2**20:,.0f} MiB to {order.destination}.")
            device.install(folder, [f"--python={python}", *(["--replace-store"] * order.replace_store)])
    return manifest


def _check_serving(serving: Serving) -> None:
    """The service has no working folder of the user's, and it would refuse these only on the device."""
    if serving.port and not serving.port.startswith("/"):
        raise InputError(f"--port is the device's own port, such as /dev/serial0 or /dev/ttyGS0, not {serving.port!r}.")
    for camera in parse_cameras(serving.cameras).values():
        if camera.kind == "file" and not camera.source.startswith("/"):
            raise InputError(
                f"{camera.source!r} is no camera of the device's; give --camera a number, a device, `picamera`, a URL, "
                "a GStreamer pipeline, or the whole path of a video file that lies on the device."
            )
    if (serving.threads or 1) > 1024:
        raise InputError(f"--threads must be from 1 to 1024, not {serving.threads}.")


def _platform_of(system: System, python: str | None) -> Platform:
    if python is not None and not _VERSION.fullmatch(python):
        raise InputError(
            f"For a bundle --python is a version such as 3.11, not {python!r}; give the path to install.sh instead."
        )
    version = undotted(python) if python else system.python
    if version < OLDEST_PYTHON:
        whose = f"Python {dotted(version)}" + ("" if python else f", which comes with {system.title},")
        raise InputError(
            f"{whose} is too old; install Python {dotted(OLDEST_PYTHON)} or later on the device, and add its "
            "version, as in --python 3.11."
        )
    return Platform("aarch64", version, system.glibc)


def _uart_of(board: Board, system: System) -> str:
    if system.uart is None:
        raise InputError(f"The profile of {board.title} names no serial port; add --port.")
    return system.uart

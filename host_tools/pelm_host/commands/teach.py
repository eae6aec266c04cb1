"""`teach`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import say, show, warn
from pelm_host.targets import is_device, open_target

DEFAULT_STORE = "my-store"
_SILENCE_S = 6.0
"""After this long the page says that a device has gone. It goes on trying, so there is no need for more patience."""


@expanded
def teach(
    line: options.Line,
    target: Annotated[
        str, Argument(metavar="[TARGET]", help="A store, which the page offers to make, or a serial port.")
    ] = DEFAULT_STORE,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Such as 0.0.0.0:8000, for other machines. Default: this machine only."),
    ] = None,
    certificate: Annotated[
        Path | None,
        Option(metavar="FILE", help="A PEM certificate with its key, for HTTPS. A phone's own camera needs that."),
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    cameras: options.Cameras = None,
    threads: options.Threads = None,
) -> None:
    """Teach, try and correct in a browser, with a live camera.

    It prints the page's address, and runs until Ctrl-C. Whoever has that address can see and change the store.
    """
    from pelm.cameras import parse_cameras
    from pelm_bridge.http.page.routes import Routes
    from pelm_bridge.http.page.server import PageServer, open_browser
    from pelm_bridge.http.page.session import Session
    from pelm_host.exports import Exports

    # The page waits for a target that fails, but waiting would never mend these two mistakes.
    if cameras and is_device(target):
        raise typer.BadParameter("a device's cameras are given to its `pelm serve`.", param_hint="--camera")
    for camera in parse_cameras(cameras or ()).values():
        camera.check()
    session = Session(target, lambda: open_target(target, line, threads=threads, cameras=cameras, timeout_s=_SILENCE_S))
    with closing(session), suppress(KeyboardInterrupt):
        server = PageServer(Routes(session, Exports(session).handlers), listen, certificate)
        show(server.url)
        say(f"The page for {target} is at the address above. Ctrl-C stops it.")
        if not server.is_private and certificate is None:
            warn(["Without --certificate, others on this network can read the address and the pictures."])
        if not no_browser:
            open_browser(server.url)
        server.run()


def register(app: typer.Typer) -> None:
    app.command()(teach)

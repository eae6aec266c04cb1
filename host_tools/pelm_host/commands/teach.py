"""`teach`."""

import os
import sys
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pelm import InputError
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.serial import show_qr_code
from pelm_host.output import say, show
from pelm_host.targets import is_device, open_target

if TYPE_CHECKING:
    from pelm_bridge.http.app import Site

DEFAULT_STORE = "my-store"
SILENCE_S = 6.0
"""After this long the page says that a device has gone. It goes on trying, so there is no need for more patience."""


@expanded
def teach(
    line: options.Line,
    target: Annotated[
        str, Argument(metavar="[TARGET]", help="A store, which the page offers to make, or a device's port or URL.")
    ] = DEFAULT_STORE,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Such as 0.0.0.0:7356, for a phone, over HTTPS. Default: this machine only."),
    ] = None,
    certificate: Annotated[
        Path | None, Option(metavar="FILE", help="A PEM certificate with its key. Default: one that pelm makes.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's link.")] = False,
    cameras: options.Cameras = None,
    camera_file: options.CameraFile = None,
    threads: options.Threads = None,
) -> None:
    """Teach, try and correct in a browser, with a live camera.

    It prints a link to the page, and runs until Ctrl-C. Whoever has that link can see and change the store.
    """
    cameras = options.with_camera_file(cameras, camera_file)
    with suppress(KeyboardInterrupt), teaching_site(target, line, listen, certificate, cameras or (), threads) as site:
        show(link := site.link(once=False))
        if not site.listener.is_private:
            show_qr_code(link)
        say(f"The page for {target} is at the link above. Ctrl-C stops it.")
        if not no_browser:
            # Other users can read a browser's command line, so the link that it is started with works only once.
            _open_browser(site.link(once=True))
        site.run()


@contextmanager
def teaching_site(
    target: str,
    line: options.Line,
    listen: str | None = None,
    certificate: Path | None = None,
    cameras: Sequence[str] = (),
    threads: int | None = None,
) -> "Iterator[Site]":
    """Put together the page for a target, with the routes that only a host has."""
    from pelm.cameras import parse_cameras
    from pelm.disk import scratch_folder
    from pelm_bridge.http.app import Site
    from pelm_bridge.http.page.routes import Page
    from pelm_bridge.http.page.session import Link, Session
    from pelm_bridge.ports import is_url
    from pelm_host.exports import Exports

    link: Link = "network" if is_url(target) else "serial" if is_device(target) else "folder"
    # The page waits for a target that fails, but waiting would never mend these mistakes.
    if cameras and link != "folder":
        raise typer.BadParameter("a device's cameras are given to its `pelm serve`.", param_hint="--camera")
    for camera in parse_cameras(cameras).values():
        camera.check()
    if link == "folder":
        _check_folder(target)
    session = Session(
        target, lambda: open_target(target, line, threads=threads, cameras=cameras, timeout_s=SILENCE_S), link
    )
    with (
        scratch_folder() as scratch,
        closing(session),
        closing(Page(session, Exports(session, scratch).handlers)) as page,
    ):
        yield Site.for_teaching(session.call, page.endpoints(), listen, certificate)


def _check_folder(target: str) -> None:
    """Refuse a folder of other files, in which no store could be made."""
    folder = Path(target).expanduser()
    if folder.is_dir() and not (folder / "store.db").exists() and any(folder.glob("[!.]*")):
        raise InputError(
            f"{target} holds other files, and no store; run `pelm teach` with a new name, and drop them on the page."
        )


def _open_browser(link: str) -> None:
    """With no screen, Python would start a text browser, which takes over the terminal and cannot show the page."""
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()


def register(app: typer.Typer) -> None:
    app.command()(teach)

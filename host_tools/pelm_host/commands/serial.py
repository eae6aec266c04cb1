"""`serve`, `ports` and `snapshot`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.watch import WatchCamera, WatchFlags
from pelm_host.output import say, show, show_json, show_table, warn
from pelm_host.targets import open_target


@expanded
def serve(
    store: options.Store,
    watching: WatchFlags,
    port: Annotated[
        str | None, Option("--port", metavar="PORT", help="The serial port, such as /dev/serial0. It is waited for.")
    ] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    cameras: options.Cameras = None,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    snapshots: Annotated[bool, Option("--snapshots", help="Let the peer see the cameras' pictures.")] = False,
    share: Annotated[
        bool, Option("--share", help="Let embeddings and kept pictures leave: for backup, merge and sync.")
    ] = False,
    key_file: options.KeyFile = None,
    threads: options.Threads = None,
    trace: options.Trace = False,
    as_json: options.Json = False,
    watch: WatchCamera = None,
) -> None:
    """Answer a host or a microcontroller on a serial port.

    It runs until SIGTERM or Ctrl-C. The peer can use only the cameras that are given here. With --watch the device
    also acts on what it sees, and then needs no port.
    """
    from pelm_bridge.policy import Policy, read_key
    from pelm_bridge.server.daemon import serving

    watch_options = watching.options(watch)
    if port is None and watch_options is None:
        raise typer.BadParameter("give one, or --watch camera:N to run without.", param_hint="--port")
    if read_only and watching.buttons:
        raise typer.BadParameter("a button teaches, so it cannot go with --read-only.", param_hint="--button")
    policy = Policy(read_only, snapshots, share, read_key(key_file) if key_file else None)
    with serving(
        store,
        port,
        baud,
        camera_sources=cameras or (),
        policy=policy,
        watch=watch_options,
        threads=threads,
        say=say,
        trace=trace,
    ) as server:
        if as_json:
            show_json({"store": str(store), "port": port, "baud": baud, "read_only": read_only})
        if watch is not None:
            say(f"Watching {watch} with {store}.")
        if server.has_port:
            say(f"Serving {store} on {port} at {baud} baud{', read-only' if read_only else ''}.")
        server.run()
    say("Stopped.")


def ports(as_json: options.Json = False) -> None:
    """List serial ports, and what stands in their way."""
    from pelm_bridge.ports import list_ports

    found = list_ports()
    if as_json:
        for port in found:
            show_json(port)
    elif found:
        rows = [(port.device, port.description, port.stable_name or "") for port in found]
        show_table([("port", "description", "stable name"), *rows])
        warn(problem for port in found for problem in port.problems)
    if not found:
        say("No serial port was found; plug in the adapter, or turn on the board's UART.")


@expanded
def snapshot(
    target: options.Target,
    image: Annotated[str, Argument(metavar="IMAGE", help="camera:N, or a file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to save it, as .png or .jpg.")],
    line: options.Line,
    crop: options.Crop = None,
    cameras: options.Cameras = None,
    as_json: options.Json = False,
) -> None:
    """Save a camera's picture as the backbone sees it.

    A device sends one only if its `serve` has --snapshots.
    """
    from PIL import Image

    from pelm_host.files import check_output, replacing

    kind = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(output.suffix.lower())
    if kind is None:
        raise typer.BadParameter("the name must end in .png or .jpg.", param_hint="--output")
    check_output(output)
    with open_target(target, line, cameras=cameras) as learner:
        picture = Image.fromarray(learner.snapshot(image, crop=crop))
    with replacing(output) as file:
        picture.save(file, kind, quality=95)
    if as_json:
        show_json({"file": str(output), "width": picture.width, "height": picture.height})
    else:
        show(f"Saved {output} ({picture.width} × {picture.height}).")


def register(app: typer.Typer) -> None:
    for command in (serve, ports, snapshot):
        app.command()(command)

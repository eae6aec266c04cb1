"""`serve`, `ports` and `snapshot`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm_host.commands import options
from pelm_host.output import say, show, show_json, show_table, warn
from pelm_host.targets import take_snapshot

CameraFlag = Annotated[
    list[str] | None,
    Option(
        "--camera",
        metavar="N=SOURCE",
        help="What camera:N is: an OpenCV index, /dev/videoN, picamera, a video file, a URL or a GStreamer "
        "pipeline. Add @X,Y,W,H to crop it. May be repeated.",
    ),
]
IntervalFlag = Annotated[float, Option(min=0, max=3600, metavar="SECONDS", help="Time between a camera's frames.")]


def serve(
    store: options.Store,
    port: Annotated[str, Option("--port", metavar="PORT", help="The serial port, such as /dev/serial0.")],
    baud: options.Baud = options.DEFAULT_BAUD,
    cameras: CameraFlag = None,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    snapshots: Annotated[bool, Option("--snapshots", help="Let the peer see the cameras' pictures.")] = False,
    threads: options.Threads = None,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Answer a host or a microcontroller on a serial port.

    It runs until SIGTERM or Ctrl-C. The peer can use only the cameras that are given here.
    """
    from pelm_bridge.device.daemon import serving

    with serving(store, port, baud, cameras or (), read_only, snapshots, threads, say, trace) as server:
        if as_json:
            show_json({"store": str(store), "port": port, "baud": baud, "read_only": read_only})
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


def snapshot(
    target: options.Target,
    image: Annotated[str, Argument(metavar="IMAGE", help="camera:N, or a file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to save it, as .png or .jpg.")],
    crop: options.Crop = None,
    cameras: CameraFlag = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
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
    picture = Image.fromarray(take_snapshot(target, image, cameras, crop, baud, trace))
    with replacing(output) as file:
        picture.save(file, kind, quality=95)
    if as_json:
        show_json({"file": str(output), "width": picture.width, "height": picture.height})
    else:
        show(f"Saved {output} ({picture.width} × {picture.height}).")


def register(app: typer.Typer) -> None:
    for command in (serve, ports, snapshot):
        app.command()(command)

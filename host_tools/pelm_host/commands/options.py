"""Arguments and flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Store = Annotated[Path, Argument(metavar="STORE", help="The store's folder.")]
Target = Annotated[
    str, Argument(metavar="TARGET", help="A store, a serial port such as /dev/ttyUSB0 or COM3, or a device's URL.")
]
TargetOrBackup = Annotated[
    str, Argument(metavar="TARGET", help="A store, a backup, a serial port such as /dev/ttyUSB0, or a device's URL.")
]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder of class folders, another tool's export or zip, a CSV of paths or of measurements with labels, "
        "or an .npz or .npy.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what it would do, and change nothing.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Cores to use. Default: all.")]
Crop = Annotated[
    str | None,
    Option(metavar="X,Y,W,H", help="Look only at this region, in fractions, such as 0.25,0.25,0.5,0.5."),
]
Baud = Annotated[int, Option(min=1, metavar="N", help="The serial port's speed.")]
Trace = Annotated[bool, Option("--trace", help="Show the serial line's traffic.")]
KeyFile = Annotated[
    Path | None, Option("--key-file", metavar="FILE", help="The key that the device needs for changes and sharing.")
]
Cameras = Annotated[
    list[str] | None,
    Option(
        "--camera",
        metavar="N=SOURCE",
        help="What camera:N is: an OpenCV index, /dev/videoN, picamera, a video file, a URL or a GStreamer "
        "pipeline. Add @X,Y,W,H to crop it. May be repeated.",
    ),
]
CameraFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="More cameras, as lines of N=SOURCE. Other users cannot see a password that is there."),
]
Interval = Annotated[float, Option(min=0, max=3600, metavar="SECONDS", help="Time between a camera's frames.")]
DEFAULT_BAUD = 115200


@dataclass(frozen=True)
class Line:
    """The flags for a TARGET that is a serial port."""

    baud: Baud = DEFAULT_BAUD
    key_file: KeyFile = None
    trace: Trace = False


def with_camera_file(cameras: list[str] | None, file: Path | None) -> list[str]:
    """Join the sources of --camera and --camera-file."""
    from pelm.cameras import read_camera_file

    return [*(cameras or ()), *(read_camera_file(file) if file else ())]

"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Store = Annotated[Path, Argument(metavar="STORE", help="The store's folder.")]
Target = Annotated[str, Argument(metavar="TARGET", help="A store, or a serial port such as /dev/ttyUSB0 or COM3.")]
Data = Annotated[
    str,
    Argument(metavar="DATA", help="A folder of class folders, a CSV of path and label, or an .npz with x and y."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Cores to use. Default: all.")]
Crop = Annotated[
    str | None,
    Option(metavar="X,Y,W,H", help="Look only at this region, in fractions, such as 0.25,0.25,0.5,0.5."),
]
Baud = Annotated[int, Option(min=1, metavar="N", help="The serial port's speed.")]
Trace = Annotated[bool, Option("--trace", help="Show the serial line's traffic.")]
DEFAULT_BAUD = 115200

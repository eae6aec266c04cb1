"""Opens a TARGET of the command line as a `Learner` or a `Client`. Only this module tells the two apart."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from pelm import CheckReport, InputError, StoreError
from pelm_host.output import counts, say

if TYPE_CHECKING:
    from pelm import DeviceCamera, Target
    from pelm.cameras import Camera
    from pelm.target import Progress
    from pelm_bridge import Client

Image = TypeVar("Image")


class LineFlags(Protocol):
    """How to talk to a target that is a device."""

    @property
    def baud(self) -> int: ...

    @property
    def key_file(self) -> Path | None: ...

    @property
    def trace(self) -> bool: ...


@contextmanager
def open_target(
    name: str,
    line: LineFlags,
    *,
    threads: int | None = None,
    cameras: "Sequence[str] | Mapping[int, Camera] | None" = None,
    timeout_s: float = 30.0,
) -> "Iterator[Target]":
    """Open a folder, a backup, a port or a URL. `cameras` are this machine's: open ones, or values of `--camera`."""
    target: Target
    if is_device(name):
        if cameras:
            raise InputError("On a device, camera:N is the device's own; give --camera to its `pelm serve` instead.")
        target = connect(name, line, threads, timeout_s)
    else:
        from pelm import Learner

        target = Learner.open(name, threads=threads, cameras=_by_number(cameras))
    with closing(target):
        yield target


@contextmanager
def open_targets(names: Sequence[str], line: LineFlags, threads: int | None = None) -> "Iterator[list[Target]]":
    places = [os.path.realpath(os.path.expanduser(name)) for name in names]
    for number, place in enumerate(places):
        if place in places[:number]:
            raise InputError(f"{names[number]} is {names[places.index(place)]} again; name each store or device once.")
    with ExitStack() as stack:
        yield [stack.enter_context(open_target(name, line, threads=threads)) for name in names]


@contextmanager
def restored(name: str, backup: Path, line: LineFlags, progress: "Progress") -> "Iterator[Target]":
    """Restore a backup, and yield the target. A folder is not opened first, since it may be absent or damaged."""
    if is_device(name):
        with connect(name, line) as client:
            client.restore(backup, force=True, progress=progress)
            yield client
    else:
        from pelm import Learner

        with Learner.restore(name, backup, force=True) as learner:
            yield learner


def examine(name: str, line: LineFlags, repair: bool, backbone: Path | None) -> CheckReport:
    """Check a target, which may be a folder that is too damaged to open."""
    if os.path.isdir(os.path.expanduser(name)):
        from pelm import Learner

        return Learner.examine(name, repair=repair, backbone=backbone)
    with open_target(name, line) as learner:
        return learner.check(repair=repair)


def holdings(name: str, line: LineFlags) -> str | None:
    """Describe what a restore would replace. Returns None if there is nothing."""
    folder = Path(name).expanduser()
    if not is_device(name) and not (folder.is_dir() and any(folder.iterdir())):
        return None
    try:
        with open_target(name, line) as learner:
            summary = learner.summary()
    except StoreError:
        return "files that do not open as a store"
    return counts({**summary.classes, **summary.background, **summary.not_this})


def is_device(name: str) -> bool:
    """Tell whether a TARGET is a serial port or a URL."""
    # Most targets are folders, and those need not load the serial line's library.
    if os.name != "nt" and os.path.isdir(name):
        return False
    from pelm_bridge import ports

    return ports.is_url(name) or ports.is_port(name)


def connect(port: str, line: LineFlags, threads: int | None = None, timeout_s: float = 30.0) -> "Client":
    from pelm_bridge import Client

    trace = say if line.trace else None
    return Client(port, line.baud, key_file=line.key_file, timeout_s=timeout_s, threads=threads, trace=trace)


def _by_number(cameras: "Sequence[str] | Mapping[int, Camera] | None") -> "Mapping[int, Camera] | None":
    if not cameras:
        return None
    from pelm.cameras import parse_cameras

    return cameras if isinstance(cameras, Mapping) else parse_cameras(cameras)


def camera_frames(
    images: Sequence[Image], count: int | None = 1, interval_s: float = 0.0, spread: bool = False
) -> "list[Image | DeviceCamera]":
    """Replace each `camera:N` with `count` frames, or with endless frames if that is None."""
    from pelm.cameras import as_camera

    return [
        replace(camera, count=count, interval_s=interval_s, spread=spread) if (camera := as_camera(image)) else image
        for image in images
    ]


def names_camera(images: Sequence[str]) -> bool:
    from pelm.cameras import as_camera

    return any(map(as_camera, images))

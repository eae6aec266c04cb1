"""TARGET on the command line → something with `Learner`'s methods, and `camera:N` → its frames."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pelm import CheckReport, InputError, StoreError
from pelm_host.commands.options import Line
from pelm_host.output import counts, say

if TYPE_CHECKING:
    from pelm import DeviceCamera, Target
    from pelm.arrays import Array
    from pelm.cameras import Camera
    from pelm.target import Progress
    from pelm_bridge import Client

Image = TypeVar("Image")
_PLAIN_LINE = Line()


@contextmanager
def open_target(
    name: str,
    line: Line | int = _PLAIN_LINE,
    trace: bool = False,
    threads: int | None = None,
    *,
    cameras: "Sequence[str] | Mapping[int, Camera] | None" = None,
    timeout_s: float = 30.0,
) -> "Iterator[Target]":
    """A store's folder, a backup or a port. `cameras` are this machine's, opened or as `--camera` gives them."""
    line = Line(line, trace=trace) if isinstance(line, int) else line
    target: Target
    if is_port(name):
        if cameras:
            raise InputError("On a port, camera:N is the device's own; give --camera to its `pelm serve` instead.")
        target = connect(name, line, threads, timeout_s)
    else:
        from pelm import Learner

        target = Learner.open(name, threads=threads, cameras=_by_number(cameras))
    with closing(target):
        yield target


@contextmanager
def open_targets(names: Sequence[str], line: Line, threads: int | None = None) -> "Iterator[list[Target]]":
    places = [os.path.realpath(os.path.expanduser(name)) for name in names]
    for number, place in enumerate(places):
        if place in places[:number]:
            raise InputError(f"{names[number]} is {names[places.index(place)]} again; name each store or port once.")
    with ExitStack() as stack:
        yield [stack.enter_context(open_target(name, line, threads=threads)) for name in names]


@contextmanager
def restored(name: str, backup: Path, line: Line, progress: "Progress") -> "Iterator[Target]":
    """The target, once it holds the backup. A folder is not opened first, since it may be absent or damaged."""
    if is_port(name):
        with connect(name, line) as client:
            client.restore(backup, progress=progress)
            yield client
    else:
        from pelm import Learner

        with Learner.restore(name, backup) as learner:
            yield learner


def examine(name: str, line: Line, repair: bool, backbone: Path | None) -> CheckReport:
    """`Target.check`, but also for a folder that is too damaged to open."""
    if os.path.isdir(os.path.expanduser(name)):
        from pelm import Learner

        return Learner.examine(name, repair=repair, backbone=backbone)
    with open_target(name, line) as learner:
        return learner.check(repair=repair)


def holdings(name: str, line: Line) -> str | None:
    """What a restore would replace, in words. None if there is nothing."""
    folder = Path(name).expanduser()
    if not is_port(name) and not (folder.is_dir() and any(folder.iterdir())):
        return None
    try:
        with open_target(name, line) as learner:
            summary = learner.summary()
    except StoreError:
        return "whatever is left"
    return counts({**summary.classes, **summary.background, **summary.not_this})


def is_port(name: str) -> bool:
    # Most targets are folders, and those need not load the serial line's library.
    if os.name != "nt" and os.path.isdir(name):
        return False
    from pelm_bridge import ports

    return ports.is_port(name)


def connect(port: str, line: Line, threads: int | None = None, timeout_s: float = 30.0) -> "Client":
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
    """With `count` frames (None: no end) in place of each `camera:N`."""
    from pelm.filming import as_camera

    return [
        replace(camera, count=count, interval_s=interval_s, spread=spread) if (camera := as_camera(image)) else image
        for image in images
    ]


def names_camera(images: Sequence[str]) -> bool:
    from pelm.filming import as_camera

    return any(map(as_camera, images))


@contextmanager
def with_cameras(
    target: str,
    images: Sequence[str],
    sources: Sequence[str] | None,
    count: int | None = 1,
    interval_s: float = 0.0,
    crop: str | None = None,
    numbered: bool = False,
) -> Iterator[Any]:
    """IMAGE arguments for a target, with `count` frames (None: no end) in place of each `camera:N`.

    On a port that is the device's camera. Otherwise it is this machine's: that of `--camera N=SOURCE` in
    `sources`, or else OpenCV's Nth. `numbered` gives each frame a name of its own.
    """
    from pelm.cameras import Camera, camera_number, parse_cameras
    from pelm.inputs.framing import parse_crop
    from pelm.inputs.samples import Sample
    from pelm.inputs.sources import Samples, find_images

    numbers = [camera_number(image) for image in images]
    if is_port(target):
        from pelm_bridge import DeviceCamera

        if sources:
            raise InputError("On a port, camera:N is the device's own; give --camera to its `pelm serve` instead.")
        yield [i if n is None else DeviceCamera(n, count, interval_s) for i, n in zip(images, numbers, strict=True)]
        return
    if all(number is None for number in numbers):
        yield images
        return

    def frames(camera: Camera, region: Any) -> Samples:
        def walk() -> Iterator[Sample]:
            for index, frame in enumerate(camera.frames(count, interval_s)):
                yield Sample(f"{camera.name}[{index}]" if numbered else camera.name, frame, crop=region)

        return Samples(walk, count)

    cameras, parts = parse_cameras(sources or ()), []
    with ExitStack() as stack:
        for image, number in zip(images, numbers, strict=True):
            if number is None:
                parts.append(find_images(image, dim=0, pictures=True, crop=crop))
            else:
                camera = stack.enter_context(cameras.setdefault(number, Camera(str(number), image)))
                parts.append(frames(camera, parse_crop(crop)))
        # With no total, each frame is answered as it comes. An enrolment has one, for its progress bar.
        total = sum(part.total or 0 for part in parts) if numbered else None
        yield Samples(lambda: (sample for part in parts for sample in part), total)


def take_snapshot(
    target: str, image: str, sources: Sequence[str] | None, crop: str | None, baud: int, trace: bool
) -> "Array":
    """(height, width, 3) uint8 RGB: the first picture of IMAGE, as the target's backbone sees it."""
    with open_target(target, Line(baud, trace=trace), cameras=sources) as learner:
        return learner.snapshot(image, crop=crop)

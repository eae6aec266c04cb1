"""TARGET on the command line → something with `Learner`'s methods, and `camera:N` → its frames."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from pelm import InputError
from pelm_host.commands.options import Line
from pelm_host.output import say

if TYPE_CHECKING:
    from pelm.arrays import Array
    from pelm.target import Target

_PLAIN_LINE = Line()


@contextmanager
def open_target(
    name: str,
    line: Line | int = _PLAIN_LINE,
    trace: bool = False,
    threads: int | None = None,
) -> "Iterator[Target]":
    from pelm_bridge.ports import is_port

    line = Line(line, trace=trace) if isinstance(line, int) else line
    target: Target
    if is_port(name):
        from pelm_bridge import Client

        target = Client(name, line.baud, threads=threads, trace=say if line.trace else None)
    else:
        from pelm import Learner

        target = Learner.open(name, threads=threads)
    with closing(target):
        yield target


def names_camera(images: Sequence[str]) -> bool:
    from pelm.cameras import camera_number

    return any(camera_number(image) is not None for image in images)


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
    from pelm_bridge.ports import is_port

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
    from pathlib import Path

    from pelm.inputs.samples import load
    from pelm.inputs.sources import find_images
    from pelm.store.folder import Store
    from pelm_bridge import Client
    from pelm_bridge.ports import is_port

    with with_cameras(target, [image], sources, crop=crop) as images:
        if is_port(target):
            with Client(target, baud, trace=say if trace else None) as client:
                return client.snapshot(images, crop=crop)
        with Store(Path(target)) as store:
            framing = store.state().settings.framing
        if framing is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        return load(next(iter(find_images(images, dim=0, pictures=True, crop=crop)))).pixels(framing)

"""`enroll`."""

import glob
import os
from typing import Annotated

import typer
from typer import Argument, Option

from pelm import Enrolment
from pelm_host.commands import options
from pelm_host.commands.serial import CameraFlag, IntervalFlag
from pelm_host.output import percent, plural, progress_bar, say, show, show_json, warn
from pelm_host.targets import names_camera, open_target, with_cameras

_BACKGROUND_LABEL = "background"
_FRAMES = 20


def enroll(
    target: options.Target,
    label: Annotated[str, Argument(metavar="LABEL", help="The class's name.")],
    images: Annotated[
        list[str] | None, Argument(metavar="IMAGE...", help="Files, folders, globs, .npz files or camera:N.")
    ] = None,
    background: Annotated[
        bool,
        Option("--background", help='Teach "nothing there", which is answered as unknown. LABEL is optional.'),
    ] = False,
    crop: options.Crop = None,
    count: Annotated[
        int | None, Option(min=1, metavar="N", help=f"Frames to take from a camera. Default: {_FRAMES}.")
    ] = None,
    interval: IntervalFlag = 0.2,
    cameras: CameraFlag = None,
    threads: options.Threads = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Teach a new class, or more examples of one.

    If one picture is bad, none is learned. Pictures that the class holds already are skipped.
    """
    images = images or []
    if background and (not images or os.path.isfile(label) or (_looks_like_path(label) and glob.glob(label))):
        label, images = _BACKGROUND_LABEL, [label, *images]
    if not images:
        raise typer.BadParameter("give a label, and then at least one picture.", param_hint="IMAGE")
    if os.path.isfile(label) and os.path.splitext(label)[1] == os.path.splitext(images[0])[1] != "":
        raise typer.BadParameter(f"{label!r} is a file; put the label before the pictures.", param_hint="LABEL")
    if (count or cameras) and not names_camera(images):
        raise typer.BadParameter("--count and --camera need a camera:N among the pictures.")
    with (
        with_cameras(target, images, cameras, count or _FRAMES, interval, crop, numbered=True) as sources,
        open_target(target, baud, trace, threads) as learner,
        progress_bar("Enrolling") as progress,
    ):
        result = learner.enroll(label, sources, background=background, crop=crop, feedback=True, progress=progress)
    report_enrolment(result, f"Enrolled {plural(result.added, 'sample')} as {label!r}", as_json)


def _looks_like_path(text: str) -> bool:
    return any(mark in text for mark in ("/", os.sep, "*"))


def report_enrolment(result: Enrolment, headline: str, as_json: bool) -> None:
    for failure in result.failed:
        say(f"skipped: {failure}")
    warn(result.warnings)
    if as_json:
        show_json(result)
        return
    repeats = f"; skipped {result.skipped:,} known already" if result.skipped else ""
    failures = f"; skipped {len(result.failed):,} that could not be read" if result.failed else ""
    show(f"{headline}{repeats}{failures}.")
    if feedback := result.feedback:
        if feedback.separation is not None:
            show(f"{percent(feedback.separation)} of them lie nearer this class than any other.")
        if feedback.confused_with is not None:
            show(f"It is most easily confused with {feedback.confused_with!r}.")
        for name, reason in feedback.suspects:
            show(f"Check {name}: it {reason}.")


def register(app: typer.Typer) -> None:
    app.command()(enroll)

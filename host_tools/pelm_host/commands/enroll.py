"""`enroll` and `learn`, which teach a store."""

import glob
import os
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from pelm import Enrolment
from pelm.engine.preview import DataPreview, preview_data
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded, given
from pelm_host.commands.input_flags import IMAGES_HELP, DataFlags, ImageFlags
from pelm_host.output import percent, plural, progress_bar, say, show, show_json, show_table, warn
from pelm_host.targets import camera_frames, is_device, names_camera, open_target

_BACKGROUND_LABEL = "background"
_NOT_THIS_LABEL = "not this"
_FRAMES = 20

Mirror = Annotated[
    bool, Option("--mirror", help="Also teach each picture flipped left to right. Not where the two sides differ.")
]


@expanded
def enroll(
    context: typer.Context,
    target: options.Target,
    label: Annotated[str, Argument(metavar="LABEL", help="The class's name.")],
    reading: ImageFlags,
    line: options.Line,
    images: Annotated[list[str] | None, Argument(metavar="IMAGE...", help=IMAGES_HELP)] = None,
    background: Annotated[
        bool, Option("--background", help='Teach "nothing there", which is answered as empty. LABEL is optional.')
    ] = False,
    not_this: Annotated[
        bool, Option("--not-this", help="Teach a look-alike that must be answered as unknown. LABEL is optional.")
    ] = False,
    region: Annotated[
        str | None, Option(metavar="NAME", help="Teach only this region of each picture. See `pelm region`.")
    ] = None,
    mirror: Mirror = False,
    crop: options.Crop = None,
    count: Annotated[
        int | None, Option(min=1, metavar="N", help=f"Frames to take from a camera. Default: {_FRAMES}.")
    ] = None,
    interval: options.Interval = 0.2,
    cameras: options.Cameras = None,
    camera_file: options.CameraFile = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Teach a new class, or more examples of one.

    If one picture is bad, none is learned. Pictures that the class holds already are skipped.
    """
    cameras = options.with_camera_file(cameras, camera_file)
    if background and not_this:
        raise typer.BadParameter("--background is for an empty scene and --not-this for a thing; give only one.")
    default_label = _BACKGROUND_LABEL if background else _NOT_THIS_LABEL if not_this else None
    label, images = _label_and_images(label, images or [], default_label)
    if (count or cameras) and not names_camera(images):
        raise typer.BadParameter("--count and --camera need a camera:N among the pictures; a video takes --frames.")
    sources = reading.sources(camera_frames(images, count or _FRAMES, interval, spread=not given(context, "interval")))
    with open_target(target, line, threads=threads, cameras=cameras) as learner, progress_bar("Enrolling") as progress:
        result = learner.enroll(
            label,
            sources,
            background=background,
            not_this=not_this,
            region=region,
            mirror=mirror,
            crop=crop,
            feedback=True,
            progress=progress,
        )
    where = "" if region is None else f" in the region {region!r}"
    report_enrolment(result, f"Enrolled {plural(result.added, 'sample')} as {label!r}{where}", as_json)


def _label_and_images(first: str, rest: list[str], default_label: str | None) -> tuple[str, list[str]]:
    """Where the label is optional, the first argument may be a picture."""
    if default_label and (not rest or os.path.isfile(first) or (_looks_like_path(first) and glob.glob(first))):
        return default_label, [first, *rest]
    if not rest:
        raise typer.BadParameter("give a label, and then at least one picture.", param_hint="IMAGE")
    if os.path.isfile(first) and os.path.splitext(first)[1] == os.path.splitext(rest[0])[1] != "":
        raise typer.BadParameter(f"{first!r} is a file; put the label before the pictures.", param_hint="LABEL")
    return first, rest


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
        for name, reason in () if feedback.whole else feedback.suspects:
            show(f"Check {name}: it {reason}.")


_CLASSES_SHOWN = 100
_SUSPECTS_SHOWN = 10

Workers = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Share the work among N local Dask processes.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Share the work on a running Dask cluster, which you must trust.")
]


def check_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise typer.BadParameter("--workers starts a cluster and --scheduler uses a running one; give only one.")


@expanded
def learn(
    target: options.Target,
    data: options.Data,
    reading: DataFlags,
    line: options.Line,
    strict: Annotated[bool, Option("--strict", help="Learn nothing if any picture is bad.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what is understood of DATA, and learn nothing.")] = False,
    mirror: Mirror = False,
    crop: options.Crop = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Teach many classes at once.

    DATA may also be an export from Roboflow, Edge Impulse or Teachable Machine, zipped or not, of which the
    training part is taken; a table of measurements, or one for each class; or MNIST's IDX files,
    CIFAR's binary files or CORe50's folder.

    Bad pictures are named and passed over. If it is interrupted, run it again: nothing counts twice.
    """
    check_one_cluster(workers, scheduler)
    if dry_run:
        with open_target(target, line) as learner, progress_bar("Reading") as progress:
            preview = preview_data(reading.source(data), learner.intake(), strict, crop, progress)
        return _show_preview(preview, as_json)
    if workers is None and scheduler is None:
        with open_target(target, line, threads=threads) as learner, progress_bar("Learning") as progress:
            result = learner.learn(reading.source(data), crop=crop, strict=strict, mirror=mirror, progress=progress)
    else:
        from pelm import Learner
        from pelm.engine import learn as loop
        from pelm.engine.frontend import TeachOptions
        from pelm_host.cluster.sink import cluster_sink

        if is_device(target):
            raise typer.BadParameter("A cluster teaches a store, not a port; teach one here, then `pelm deploy` it.")
        with Learner.open(target) as local, progress_bar("Learning") as progress:
            sink = partial(cluster_sink, local, workers, scheduler, threads)
            result = loop.learn(sink, local, reading.source(data), TeachOptions(mirror, strict, progress), crop)
    report_enrolment(result, f"Learned {plural(result.added, 'sample')}", as_json)
    if not as_json:
        _show_classes(result)


def _show_preview(preview: DataPreview, as_json: bool) -> None:
    if as_json:
        return show_json(preview)
    show(f"It would learn {plural(preview.samples, 'sample')} in {plural(len(preview.classes), 'class')}:")
    show_table([(f"  {label}", f"{count:,}") for label, count in preview.classes.items()], "<>")
    if preview.columns:
        show(f"Columns: {', '.join(preview.columns)}.")
    for sentence in (*preview.warnings, *preview.failed):
        show(sentence)


def _show_classes(result: Enrolment) -> None:
    """Show what was made of the data, so that a misread shows at once."""
    if result.classes:
        listed = [f"{label!r} ({count:,})" for label, count in sorted(result.classes.items())[:_CLASSES_SHOWN]]
        more = ["and more, which `pelm info` lists"] if len(result.classes) > _CLASSES_SHOWN else []
        show(f"In {plural(len(result.classes), 'class')}: {', '.join(listed + more)}.")
    for suspect in result.suspects[:_SUSPECTS_SHOWN]:
        reason = "is unlike the rest" if suspect.looks_like is None else f"looks like {suspect.looks_like!r}"
        show(f"Check {suspect.name}: it is labelled {suspect.label!r}, but {reason}.")
    if len(result.suspects) > _SUSPECTS_SHOWN:
        show(f"{len(result.suspects) - _SUSPECTS_SHOWN:,} more look wrong; `pelm review` lists them.")


def register(app: typer.Typer) -> None:
    app.command()(enroll)
    app.command()(learn)

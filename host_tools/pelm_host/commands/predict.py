"""`predict`."""

from typing import Annotated

import typer
from typer import Argument, Option

from pelm import Prediction
from pelm_host.commands import options
from pelm_host.commands.serial import CameraFlag, IntervalFlag
from pelm_host.output import say, show, show_json
from pelm_host.targets import names_camera, open_target, with_cameras


def predict(
    target: options.Target,
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="Files, folders, globs, .npz files or camera:N.")],
    top: Annotated[int, Option(min=1, metavar="K", help="Show the K likeliest classes.")] = 1,
    crop: options.Crop = None,
    watch: Annotated[bool, Option("--watch", help="Go on answering from a camera until Ctrl-C.")] = False,
    count: Annotated[int | None, Option(min=1, metavar="N", help="Frames to answer from a camera. Default: 1.")] = None,
    interval: IntervalFlag = 0.0,
    cameras: CameraFlag = None,
    threads: options.Threads = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Recognise pictures, a line each.

    A picture of nothing known is answered as unknown. A bad picture is named, the rest are answered, and the
    exit status is 1.
    """
    if (watch or count or cameras) and not names_camera(images[-1:] if watch else images):
        raise typer.BadParameter("--watch, --count and --camera need a camera:N, and --watch needs it last.")
    failed = []

    def on_error(name: str, error: Exception) -> None:
        failed.append(name)
        say(f"error: {error}")

    with (
        with_cameras(target, images, cameras, count or (None if watch else 1), interval, crop) as sources,
        open_target(target, baud, trace, threads) as learner,
    ):
        for prediction in learner.predict_each(sources, top=top, crop=crop, on_error=on_error):
            show_prediction(prediction, as_json)
    if failed:
        raise typer.Exit(1)


def show_prediction(prediction: Prediction, as_json: bool) -> None:
    if as_json:
        show_json(prediction, top=[{"label": label, "score": score} for label, score in prediction.top])
        return
    ranked = ", ".join(f"{label} {score:.2f}" for label, score in prediction.top)
    show(f"{prediction.image}: {ranked if prediction.label is not None else f'unknown (nearest: {ranked})'}")


def register(app: typer.Typer) -> None:
    app.command()(predict)

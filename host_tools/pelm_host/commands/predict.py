"""`predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm import Prediction
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import IMAGES_HELP, ImageFlags
from pelm_host.output import say, sentence, show, show_json
from pelm_host.targets import camera_frames, names_camera, open_target


@expanded
def predict(
    target: options.Target,
    images: Annotated[list[str], Argument(metavar="IMAGE...", help=IMAGES_HELP)],
    reading: ImageFlags,
    line: options.Line,
    top: Annotated[int, Option(min=1, metavar="K", help="Show the K likeliest classes.")] = 1,
    views: Annotated[
        int, Option(min=1, metavar="N", help="Give one answer for each N pictures or frames in a row, of one thing.")
    ] = 1,
    crop: options.Crop = None,
    region: Annotated[
        list[str] | None, Option(metavar="NAME", help="Answer only this region. Repeat it for several. Default: all.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also save each picture there, with its heat map or its things.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Go on answering from a camera until Ctrl-C.")] = False,
    count: Annotated[int | None, Option(min=1, metavar="N", help="Answers to give from a camera. Default: 1.")] = None,
    interval: options.Interval = 0.0,
    cameras: options.Cameras = None,
    camera_file: options.CameraFile = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Recognise pictures or rows of measurements, a line each.

    A picture of nothing known is answered as unknown, and one of a taught background is also marked as empty.
    A bad picture is named, the rest are answered, and the exit status is 1.
    """
    cameras = options.with_camera_file(cameras, camera_file)
    if (watch or count or cameras) and not names_camera(images[-1:] if watch else images):
        raise typer.BadParameter("--watch, --count and --camera need a camera:N, and --watch needs it last.")
    if draw is not None and names_camera(images):
        raise typer.BadParameter("--draw needs files; save a camera's frame with `pelm snapshot`, or use `pelm teach`.")
    frames = None if watch and count is None else (count or 1) * views
    sources = reading.sources(camera_frames(images, frames, interval))
    failed = []

    def on_error(name: str, error: Exception) -> None:
        failed.append(name)
        say(f"error: {sentence(error)}")

    with open_target(target, line, threads=threads, cameras=cameras) as learner:
        drawn = None
        if draw is not None:
            from pelm_host.evaluation.drawn_files import DrawnFiles

            drawn = DrawnFiles(draw, learner.intake(), crop)
        heat = drawn is not None and learner.intake().task == "inspect"
        for prediction in learner.predict_each(
            drawn.noting(sources) if drawn else sources,
            top=top,
            views=views,
            crop=crop,
            region=region or None,
            heat=heat,
            on_error=on_error,
        ):
            show_prediction(replace(prediction, heat=None), as_json)
            if drawn is not None:
                drawn.add(prediction)
        if drawn is not None:
            drawn.finish()
    if failed:
        raise typer.Exit(1)


def show_prediction(prediction: Prediction, as_json: bool) -> None:
    if as_json:
        show_json(prediction)
    else:
        region = "" if prediction.region is None else f" [{prediction.region}]"
        show(f"{prediction.image}{region}: {_in_words(prediction)}")


def _in_words(prediction: Prediction) -> str:
    if prediction.counts is not None:
        return ", ".join(f"{count} × {label}" for label, count in prediction.counts.items() if count) or "nothing found"
    if prediction.state == "defective":
        places = [f"({spot.x:.2f}, {spot.y:.2f})" for spot in prediction.spots or ()]
        return f"defective {prediction.score:.2f}" + (f", at {', '.join(places)}" if places else "")
    if prediction.spots is not None and prediction.state == "unknown":
        return f"unknown (nearest: {prediction.best}), as too few good parts are taught"
    ranked = ", ".join(f"{label} {score:.2f}" for label, score in prediction.top)
    if prediction.state == "known":
        return ranked
    # Scripts look for "unknown (nearest: ...)" wherever there is no label, so an empty scene only adds to it.
    return f"unknown (nearest: {ranked or 'nothing taught'}){', empty' * (prediction.state == 'empty')}"


def register(app: typer.Typer) -> None:
    app.command()(predict)

"""`tune`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import DataFlags
from pelm_host.output import progress_bar, show_json, warn
from pelm_host.targets import open_target


def _share(text: str) -> float:
    """5%, 2,5 % or 0.05. A bare number from 1 up is a percentage, since all strangers is no share to ask for."""
    try:
        number = float(text.strip().removesuffix("%").replace(",", "."))
    except ValueError:
        number = -1
    share = number / 100 if "%" in text or number >= 1 else number
    if not 0 <= share < 1:
        raise BadParameter(f"give a share below 100%, such as 5% or 0.05, not {text!r}.")
    return share


@expanded
def tune(
    target: options.Target,
    reading: DataFlags,
    line: options.Line,
    data: Annotated[
        str | None,
        Argument(
            metavar="[DATA]",
            help="Labelled samples that were not taught. A label that the store lacks marks strangers.",
        ),
    ] = None,
    strangers: Annotated[
        float | None,
        Option(parser=_share, metavar="SHARE", help="Set the strictness that accepts so many strangers, such as 5%."),
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also draw the trade, as png, svg or pdf.")] = None,
    crop: options.Crop = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Show what each strictness costs, and set it.

    Without DATA it uses the kept embeddings, and leaves out whole classes to stand in for strangers.
    """
    from pelm_host.evaluation.trade import plot_tuning, show_tuning
    from pelm_host.plots import check_plot

    if data is None and (crop is not None or reading != DataFlags()):
        raise BadParameter("--crop and the flags for reading apply to DATA; give it, or leave them out.")
    if plot is not None:
        check_plot(plot)
    with open_target(target, line, threads=threads) as learner, progress_bar("Tuning") as progress:
        tuning = learner.tune(
            reading.source(data) if data is not None else None, crop=crop, strangers=strangers, progress=progress
        )
    warn(tuning.warnings)
    if as_json:
        show_json(tuning)
    else:
        show_tuning(tuning, was_set=strangers is not None, from_kept=data is None)
    if plot is not None:
        plot_tuning(tuning, plot)


def register(app: typer.Typer) -> None:
    app.command()(tune)

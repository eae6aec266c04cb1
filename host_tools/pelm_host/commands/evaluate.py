"""`evaluate`, `tune` and `embed`, which all walk labelled data."""

import importlib
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import DataFlags
from pelm_host.output import plural, progress_bar, say, show, show_json, show_table, warn
from pelm_host.targets import open_target


@expanded
def evaluate(
    target: options.Target,
    data: options.Data,
    reading: DataFlags,
    line: options.Line,
    report: Annotated[
        Path | None,
        Option(
            metavar="FILE.html", help="Also write a page with the strictness's cost, worst mistakes and confusions."
        ),
    ] = None,
    crop: options.Crop = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Score the answers against the labels.

    Samples whose label the store lacks count as unknown ones, which it should reject, or as defects in a store that
    inspects. Of an export, the test part is used.
    """
    from pelm_host.evaluation.report import write_report
    from pelm_host.files import check_output

    if report is not None:
        check_output(report)
    with open_target(target, line, threads=threads) as learner, progress_bar("Evaluating") as progress:
        result = learner.evaluate(reading.source(data), crop=crop, progress=progress)
        store = learner.summary()
    view = importlib.import_module(f"pelm_host.evaluation.{store.task}")
    if report is not None:
        figures = [*view.figures(result), ("strictness", str(store.strictness))]
        write_report(report, f"{target} on {data}", figures, view.sections(result, store))
    for failure in result.failed:
        say(f"skipped: {failure}")
    warn(result.warnings)
    if report is not None:
        say(f"Wrote {report}.")
    if as_json:
        show_json(result)
        return
    if rows := view.table(result):
        show_table(rows, "<" + ">" * len(rows[0]))
        show()
    show_table(view.figures(result))


@expanded
def embed(
    store: options.Store,
    data: options.Data,
    reading: DataFlags,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.npz", help="Where to save x and y.")],
    crop: options.Crop = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Save the embeddings of labelled pictures.

    The file has them as x and the labels as y, in sorted path order, ready for a store with no backbone.
    """
    from pelm import Learner
    from pelm_host.embeddings import save_embeddings

    with Learner.open(store, threads=threads) as learner, progress_bar("Embedding") as progress:
        (count, dim), failed = save_embeddings(learner, reading.source(data), output, crop, progress)
    for failure in failed:
        say(f"skipped: {failure}")
    if as_json:
        show_json({"file": str(output), "samples": count, "dim": dim, "failed": failed})
    else:
        show(f"Saved {plural(count, 'embedding')} of {dim:,} values to {output}.")


def _share(text: str) -> float:
    """Parse 5%, 2,5 % or 0.05. A bare number from 1 up is a percentage, since nobody asks for a share of 1."""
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
    known: Annotated[
        float | None,
        Option(
            parser=_share, metavar="SHARE", help="Set the strictness that accepts so many known things, such as 90%."
        ),
    ] = None,
    false_alarms: Annotated[
        float | None,
        Option(parser=_share, metavar="SHARE", help="Set the strictness that rejects so many good parts, such as 5%."),
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also draw the trade, as png, svg or pdf.")] = None,
    crop: options.Crop = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Show what each strictness costs, and set it.

    Without DATA it shows only how many known things are accepted, judged by the kept samples. How many strangers get
    through can be shown, and set, only with real strangers in DATA.
    """
    from pelm_host.evaluation.trade import plot_tuning, show_tuning
    from pelm_host.plots import check_plot

    if data is None and (crop is not None or reading != DataFlags()):
        raise BadParameter("--crop and the flags for reading apply to DATA; give it, or leave them out.")
    if sum(share is not None for share in (strangers, known, false_alarms)) > 1:
        raise BadParameter("--strangers, --known and --false-alarms each set the strictness; give only one.")
    known = known if false_alarms is None else min(1 - false_alarms, 1 - 1e-9)
    if plot is not None:
        check_plot(plot)
    with open_target(target, line, threads=threads) as learner, progress_bar("Tuning") as progress:
        tuning = learner.tune(
            reading.source(data) if data is not None else None,
            crop=crop,
            strangers=strangers,
            known=known,
            progress=progress,
        )
    warn(tuning.warnings)
    if as_json:
        show_json(tuning)
    else:
        show_tuning(tuning, was_set=(strangers, known) != (None, None))
    if plot is not None:
        plot_tuning(tuning, plot)


def register(app: typer.Typer) -> None:
    app.command()(evaluate)
    app.command()(embed)
    app.command()(tune)

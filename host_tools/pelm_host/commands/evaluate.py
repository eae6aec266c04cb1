"""`evaluate` and `embed`, which both walk labelled data."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import DataFlags
from pelm_host.output import percent, plural, progress_bar, say, show, show_json, show_table, warn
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

    Samples whose label the store lacks count as unknown ones, which it should reject. Of an export, the
    test part is used.
    """
    from pelm_host.evaluation.report import headline, write_report
    from pelm_host.files import check_output

    if report is not None:
        check_output(report)
    with open_target(target, line, threads=threads) as learner, progress_bar("Evaluating") as progress:
        result = learner.evaluate(reading.source(data), crop=crop, progress=progress)
        if report is not None:
            write_report(result, report, f"{target} on {data}", learner.summary())
    for failure in result.failed:
        say(f"skipped: {failure}")
    warn(result.warnings)
    if report is not None:
        say(f"Wrote {report}.")
    if as_json:
        show_json({key: value for key, value in vars(result).items() if key != "tally"})
        return
    if result.per_class:
        rows = [(label, result.tally.totals[label], percent(recall)) for label, recall in result.per_class.items()]
        show_table([("class", "samples", "correct"), *rows], "<>>")
        show()
    show_table(headline(result))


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


def register(app: typer.Typer) -> None:
    app.command()(evaluate)
    app.command()(embed)

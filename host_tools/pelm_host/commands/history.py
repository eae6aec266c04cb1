"""`history`, `review` and `save-pictures`, which show what a store was taught."""

from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm import EnrolmentRecord, Suspect
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import counts, plural, progress_bar, say, show, show_json, show_table
from pelm_host.targets import open_target


@expanded
def history(
    target: options.TargetOrBackup,
    line: options.Line,
    label: Annotated[str | None, Option("--label", metavar="LABEL", help="Only those that taught this class.")] = None,
    samples: Annotated[bool, Option("--samples", help="List each one's samples too.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the enrolments, newest first.

    Their ids, and those of their samples, are for `remove` and `relabel`. An id is the same on every device.
    """
    with open_target(target, line) as learner:
        enrolments = learner.history(label=label, samples=samples)
    if as_json:
        show_json({"enrolments": enrolments})
    elif not enrolments:
        say(f"{target} holds no enrolment.")
    elif samples:
        for enrolment in enrolments:
            show("  ".join(_row(enrolment)))
            for sample in enrolment.samples or ():
                show(f"  {sample.id}  {sample.label}  {sample.name}")
    else:
        show_table([("id", "time", "device", "taught"), *map(_row, enrolments)])


def _row(enrolment: EnrolmentRecord) -> tuple[str, str, str, str]:
    time = "-"
    if enrolment.time is not None:
        # Python 3.10 does not read the Z.
        time = f"{datetime.fromisoformat(enrolment.time.replace('Z', '+00:00')).astimezone():%Y-%m-%d %H:%M}"
    return enrolment.id, time, enrolment.device or "-", counts(enrolment.classes)


@expanded
def review(
    target: options.TargetOrBackup, line: options.Line, threads: options.Threads = None, as_json: options.Json = False
) -> None:
    """List the enrolments and samples that look wrong, worst first.

    It judges by the kept embeddings, and changes nothing.
    """
    with open_target(target, line, threads=threads) as learner:
        suspects = learner.review()
    if as_json:
        show_json({"suspects": suspects})
    elif suspects:
        rows = [
            _suspect_row(list(same))
            for _, same in groupby(suspects, lambda one: one.enrolment if one.whole else one.id)
        ]
        show_table([("id", "label", "looks like", "what"), *rows])
        if suspects[0].marks:
            say("See and accept the proposed marks under Review, in `pelm teach TARGET`.")
        else:
            say("Mend one with `pelm relabel TARGET LABEL ID` or `pelm remove TARGET ID`.")
    else:
        say("No sample looks wrong.")


def _suspect_row(suspects: list[Suspect]) -> tuple[str, str, str, str]:
    """Describe one sample, or all those of an enrolment that is wrong as a whole."""
    first = suspects[0]
    if first.marks:
        return (
            first.id,
            first.label,
            ", ".join(sorted({mark.label for mark in first.marks})),
            f"{first.name}: not marked",
        )
    what = f"a whole enrolment of {plural(len(suspects), 'sample')}: {first.name}, ..." if first.whole else first.name
    return first.enrolment if first.whole else first.id, first.label, first.looks_like or "(nothing taught)", what


@expanded
def save_pictures(
    target: options.TargetOrBackup,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="It gets a folder for each class.")],
    line: options.Line,
    as_json: options.Json = False,
) -> None:
    """Save the kept pictures as class folders, which `learn` reads.

    A store keeps them only after `init --keep-pictures` or `config keep_pictures=true`.
    """
    with open_target(target, line) as learner, progress_bar("Saving") as progress:
        saved = learner.save_pictures(folder, progress=progress)
    if as_json:
        show_json({"folder": str(folder), "saved": saved})
    else:
        show(f"Saved {plural(sum(saved.values()), 'picture')} of {plural(len(saved), 'class')} in {folder}.")


def register(app: typer.Typer) -> None:
    for command in (history, review, save_pictures):
        app.command()(command)

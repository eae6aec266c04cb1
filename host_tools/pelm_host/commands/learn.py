"""`learn`."""

from typing import Annotated

import typer
from typer import Option

from pelm_host.commands import options
from pelm_host.commands.enroll import report_enrolment
from pelm_host.output import plural, progress_bar
from pelm_host.targets import open_target


def learn(
    target: options.Target,
    data: options.Data,
    strict: Annotated[bool, Option("--strict", help="Learn nothing if any picture is bad.")] = False,
    crop: options.Crop = None,
    threads: options.Threads = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Teach many classes at once.

    Bad pictures are named and passed over. If it is interrupted, run it again: nothing counts twice.
    """
    with open_target(target, baud, trace, threads) as learner, progress_bar("Learning") as progress:
        result = learner.learn(data, strict=strict, crop=crop, progress=progress)
    report_enrolment(result, f"Learned {plural(result.added, 'sample')}", as_json)


def register(app: typer.Typer) -> None:
    app.command()(learn)

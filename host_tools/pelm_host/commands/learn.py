"""`learn`, in this process, on a device or on a cluster."""

from functools import partial
from typing import Annotated

import typer
from typer import Option

from pelm import Enrolment
from pelm_host.commands import options
from pelm_host.commands.enroll import Mirror, report_enrolment
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import DataFlags
from pelm_host.output import plural, progress_bar, show
from pelm_host.targets import is_port, open_target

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
    mirror: Mirror = False,
    crop: options.Crop = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Teach many classes at once.

    DATA may also be an export from Roboflow, Edge Impulse or Teachable Machine, zipped or not, of which the
    training part is taken; or MNIST's IDX files, CIFAR's binary files or CORe50's folder.

    Bad pictures are named and passed over. If it is interrupted, run it again: nothing counts twice.
    """
    check_one_cluster(workers, scheduler)
    if workers is None and scheduler is None:
        with open_target(target, line, threads=threads) as learner, progress_bar("Learning") as progress:
            result = learner.learn(reading.source(data), crop=crop, strict=strict, mirror=mirror, progress=progress)
    else:
        from pelm import Learner
        from pelm.engine import learn as loop
        from pelm_host.cluster.sink import cluster_sink

        if is_port(target):
            raise typer.BadParameter("A cluster teaches a store, not a port; teach one here, then `pelm deploy` it.")
        with Learner.open(target) as local, progress_bar("Learning") as progress:
            sink = partial(cluster_sink, local, workers, scheduler, threads)
            result = loop.learn(
                sink, local.intake(), reading.source(data), loop.TeachOptions(mirror, strict, progress), crop
            )
    report_enrolment(result, f"Learned {plural(result.added, 'sample')}", as_json)
    if not as_json:
        _show_classes(result)


def _show_classes(result: Enrolment) -> None:
    """What was made of the data, so that a misread shows at once."""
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
    app.command()(learn)

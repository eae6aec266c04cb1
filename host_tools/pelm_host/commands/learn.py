"""`learn`, in this process, on a device or on a cluster."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pelm_host.commands import options
from pelm_host.commands.enroll import report_enrolment
from pelm_host.output import plural, progress_bar
from pelm_host.targets import open_target

Workers = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Share the work among N local Dask processes.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Share the work on a running Dask cluster, which you must trust.")
]
MinPerClass = Annotated[int, Option(min=1, metavar="N", help="Leave out classes with fewer samples, as for LFW.")]


def check_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise typer.BadParameter("--workers starts a cluster and --scheduler uses a running one; give only one.")


def learn(
    target: options.Target,
    data: options.Data,
    strict: Annotated[bool, Option("--strict", help="Learn nothing if any picture is bad.")] = False,
    min_per_class: MinPerClass = 1,
    crop: options.Crop = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    threads: options.Threads = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Teach many classes at once.

    Bad pictures are named and passed over. If it is interrupted, run it again: nothing counts twice.
    DATA may also be MNIST's IDX files, CIFAR's binary files or CORe50's folder.
    """
    from pelm_host.datasets.finding import find_samples

    check_one_cluster(workers, scheduler)
    if workers is None and scheduler is None:
        with open_target(target, baud, trace, threads) as learner, progress_bar("Learning") as progress:
            samples = find_samples(data, crop=crop, min_per_class=min_per_class)
            result = learner.learn(samples, strict=strict, progress=progress)
    else:
        from pelm.store.folder import Store
        from pelm_host.cluster.connection import open_cluster
        from pelm_host.cluster.learning import learn_on

        if not os.path.isdir(target) and re.match(r"/dev/(tty|serial|pts|cu\.)|COM\d+$", target):
            raise typer.BadParameter("A cluster teaches a store, not a port; teach one here, then `pelm deploy` it.")
        with Store(Path(target)) as store:
            samples = find_samples(data, crop=crop, min_per_class=min_per_class)
            with open_cluster(workers, scheduler, threads) as cluster, progress_bar("Learning") as progress:
                result = learn_on(cluster, store, samples, strict=strict, progress=progress)
    report_enrolment(result, f"Learned {plural(result.added, 'sample')}", as_json)


def register(app: typer.Typer) -> None:
    app.command()(learn)

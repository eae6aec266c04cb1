"""`study`, with `thesis`, `sizing` and `split`."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from pelm.limits import MAX_WIDTH
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.learn import MinPerClass, Scheduler, Workers, check_one_cluster
from pelm_host.commands.reading import DataFlags
from pelm_host.commands.study_continual import continual
from pelm_host.commands.study_flags import Data, Limit, Plot, Seed, Test, halves_of, names_in, numbers_in, title_of
from pelm_host.output import progress_bar, say, show_json


def thesis(
    data: Data,
    reading: DataFlags,
    test: Test = None,
    only: Annotated[
        str, Option(metavar="LIST", help="Of width, filters, batch-size, sequential, one-class and backprop.")
    ] = "all",
    widths: Annotated[str, Option(metavar="LIST", help="For the width experiment.")] = "100,250,500,1000,2000,3000",
    filters: Annotated[str, Option(metavar="LIST", help="Filters in each layer.")] = "5/5,10/10,20/20,20/50,50/50",
    hidden: Annotated[
        int | None,
        Option(min=1, max=MAX_WIDTH, metavar="N", help="Units in the other experiments. Default: the thesis's."),
    ] = None,
    batch_sizes: Annotated[str | None, Option(metavar="LIST", help="For batch-size and sequential.")] = None,
    epochs: Annotated[int, Option(min=1, metavar="N", help="Of backprop.")] = 5,
    centre: Annotated[bool, Option("--centre", help="Take pixels in -1..1 rather than 0..1.")] = False,
    seed: Seed = 0,
    min_per_class: MinPerClass = 1,
    limit: Limit = None,
    plot: Plot = None,
    as_json: options.Json = False,
) -> None:
    """Repeat the P-ELM thesis's experiments on raw pixels.

    All six take about ten minutes on MNIST or CIFAR-10; --only and --limit shorten that.
    """
    from pelm.extras import require

    require("sklearn", "sklearn", "`study thesis`")
    from pelm.threads import blas_threads
    from pelm_host.plots import check_plot
    from pelm_host.research.datasets.arrays import raw_values
    from pelm_host.research.studies import tables, thesis_plot
    from pelm_host.research.studies.thesis import EXPERIMENTS, Plan

    names, units = names_in("--only", only, EXPERIMENTS), numbers_in("--widths", widths, MAX_WIDTH)
    counts = [tuple(numbers_in("--filters", layers, 1024, "/")) for layers in filters.split(",")]
    sizes = None if batch_sizes is None else numbers_in("--batch-sizes", batch_sizes, 10**9)
    if plot is not None:
        check_plot(plot)
    halves = halves_of(data, test, reading, min_per_class, limit)
    if "filters" in names and not halves.are_pictures:
        if only != "all":
            raise typer.BadParameter("random filters need pictures, and DATA holds vectors.", param_hint="--only")
        names.remove("filters")
        halves.warnings.append("DATA holds vectors, not pictures, so random filters are left out.")
    with progress_bar("Reading") as progress:
        arrays = raw_values(halves, progress)
    if centre:
        arrays = arrays.centred()
    tables.show_data(halves, arrays)
    plan, results = Plan(halves, arrays, units, counts, hidden, sizes, epochs, seed), {}
    for name in names:
        with progress_bar(name), blas_threads(1):
            results[name] = EXPERIMENTS[name](plan)
        if not as_json:
            tables.show_rows(results[name].title, results[name].rows)
    if as_json:
        show_json(arrays.summary(), experiments={name: asdict(table) for name, table in results.items()})
    if plot is not None:
        thesis_plot.draw(results, title_of(data), plot)
        say(f"Wrote {plot}.")


def sizing(
    data: Data,
    reading: DataFlags,
    test: Test = None,
    widths: Annotated[str, Option(metavar="LIST", help="The hidden units to try.")] = "250,500,1000,2000,4000",
    seed: Seed = 0,
    min_per_class: MinPerClass = 1,
    limit: Limit = 5000,
    as_json: options.Json = False,
) -> None:
    """Repeat the sizing paper's comparison on raw pixels.

    It searches for a gradient-descent ELM, and sets that beside basic ELM and an SVM.
    """
    from pelm.extras import require

    require("sklearn", "sklearn", "`study sizing`")
    from pelm.threads import blas_threads
    from pelm_host.research.datasets.arrays import raw_values
    from pelm_host.research.studies import tables
    from pelm_host.sizing import paper

    units = sorted(set(numbers_in("--widths", widths, MAX_WIDTH)))
    halves = halves_of(data, test, reading, min_per_class, limit)
    with progress_bar("Reading") as progress:
        arrays = raw_values(halves, progress)
    arrays = arrays.centred() if halves.are_pictures else arrays
    tables.show_data(halves, arrays)
    with progress_bar("Fitting") as progress, blas_threads(1):
        result = paper.compare(arrays, units, seed, progress)
    if as_json:
        show_json(result, **arrays.summary())
    else:
        tables.show_rows("The search, and what each head's slope at epoch 5 foretold", result.search)
        tables.show_rows("On the test set", result.methods)


def split(
    data: Data,
    reading: DataFlags,
    test: Test = None,
    hidden: Annotated[int, Option(min=2, metavar="N", help="Units in the whole layer.")] = 8192,
    workers: Workers = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    min_per_class: MinPerClass = 1,
    limit: Limit = 2000,
    as_json: options.Json = False,
) -> None:
    """Share one wide hidden layer among Dask workers.

    It suits fewer samples than units, and is checked against a single process. By default it starts two workers.
    """
    from pelm_host.cluster.connection import open_cluster
    from pelm_host.research.datasets.arrays import raw_values
    from pelm_host.research.studies import tables
    from pelm_host.research.studies.split import check_shape, study_split

    check_one_cluster(workers, scheduler)
    halves = halves_of(data, test, reading, min_per_class, limit)
    arrays = raw_values(halves)
    check_shape(len(arrays.x), arrays.x.shape[1], hidden)
    tables.show_data(halves, arrays)
    with open_cluster(workers or 2, scheduler) as cluster:
        result = study_split(cluster, arrays, hidden, seed=seed)
    if as_json:
        show_json(result, **arrays.summary())
    else:
        tables.show_split(result)


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run the papers' experiments on any data.")
    for command in (continual, thesis, sizing, split):
        group.command()(expanded(command, without={"part"}))
    app.add_typer(group, name="study")

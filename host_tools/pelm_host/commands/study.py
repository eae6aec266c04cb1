"""`study`, which runs the papers' experiments: `continual`, `thesis`, `sizing` and `split`."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pelm.errors import require
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.limits import MAX_WIDTH
from pelm.threads import blas_threads
from pelm_host.commands import options
from pelm_host.commands.enroll import Scheduler, Workers, check_one_cluster
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import DataFlags
from pelm_host.output import progress_bar, say, show_json
from pelm_host.plots import check_plot
from pelm_host.research import continual as study
from pelm_host.research import report, same_cnn
from pelm_host.research.data import Halves, find_halves, raw_values
from pelm_host.research.methods import CNN_METHODS, DEFAULT_METHODS, METHODS, Setting, Training
from pelm_host.research.scenarios import SCENARIOS

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="Class folders, a CSV or an .npz; a folder with train and test of those; or a folder of MNIST's IDX "
        "files, CIFAR's binary files or CORe50.",
    ),
]
Test = Annotated[
    str | None, Option(metavar="DATA", help="The test set. Default: DATA's own, or else a quarter of each class.")
]
Limit = Annotated[int | None, Option(min=2, metavar="N", help="Draw at most N training and N test samples.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Also draw the results, as .png, .svg or .pdf.")]
Seed = Annotated[int, Option(min=0, max=2**31, metavar="N", help="Seeds the random weights.")]


def halves_of(data: str, test: str | None, reading: DataFlags, limit: int | None, crop: str | None = None) -> Halves:

    tests = None if test is None else replace(reading, min_per_class=1).source(test)
    return find_halves(reading.source(data), tests, crop=crop, limit=limit)


def names_in(flag: str, text: str, choices: Collection[str], others: Collection[str] = ()) -> list[str]:
    """Parse a list of names. `all` stands for the `choices`, while the `others` must be named."""
    words = [word.strip().lower() for word in text.split(",")]
    names = list(dict.fromkeys(name for word in words for name in (choices if word == "all" else [word])))
    for name in names:
        if name not in (*choices, *others):
            raise typer.BadParameter(f"{name!r} is not one of {', '.join([*choices, *others])}.", param_hint=flag)
    return names


def numbers_in(flag: str, text: str, most: int, separator: str = ",") -> list[int]:
    parts = [part.strip() for part in text.split(separator)]
    if not all(re.fullmatch(r"[0-9]{1,12}", part) and 0 < int(part) <= most for part in parts):
        raise typer.BadParameter(f"{text!r} is not a list of numbers from 1 to {most}.", param_hint=flag)
    return [int(part) for part in parts]


def title_of(data: str) -> str:
    return Path(data).resolve().name


TorchDevice = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class TrainingFlags:
    """For the methods that train the CNN."""

    epochs: Annotated[int, Option(min=1, metavar="N", help="The CNN's passes over each batch.")] = Training.epochs
    rate: Annotated[float, Option(metavar="X", help="The CNN's learning rate. 0 freezes it.")] = Training.rate
    later_rate: Annotated[float, Option(metavar="X", help="AR1's rate after the first batch.")] = Training.later_rate
    head_rate: Annotated[float, Option(metavar="X", help="The rate of its output layer.")] = Training.head_rate
    importance: Annotated[float, Option(metavar="C", help="AR1's weight on a batch's importance.")] = (
        Training.importance
    )
    device: Annotated[TorchDevice, Option(help="Where the CNN trains.")] = "cpu"
    bfloat16: Annotated[bool, Option("--bfloat16", help="Faster, where the processor has it.")] = False

    def training(self) -> Training:
        return Training(**vars(self))


def continual(
    data: Data,
    flags: TrainingFlags,
    reading: DataFlags,
    test: Test = None,
    scenario: Annotated[
        str, Option(metavar="LIST", help="ni (new instances), nc (new classes), nic (both, mixed), or all.")
    ] = "all",
    methods: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Default: p-elm, p-elm-ridge, backprop-output, backprop-hidden, slda, cwr, naive, cumulative. "
            "Also imprinting, nearest, or all of these. ar1, naive-cnn and cumulative-cnn train the CNN, with torch.",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="NAME|FILE|none", help="Default: ResNet-18 for picture files, and none for arrays."),
    ] = None,
    size: Annotated[
        int | None, Option(min=16, metavar="N", help="The backbone's input in pixels, for every method.")
    ] = None,
    hidden: Annotated[int, Option(min=0, max=MAX_WIDTH, metavar="N", help="P-ELM's random units.")] = DEFAULT_HIDDEN,
    batches: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Default: 8 for ni, 9 for nc, 20 for nic.")
    ] = None,
    run: Annotated[int, Option(min=0, metavar="N", help="Seeds the order. For CORe50, its official run, 0 to 9.")] = 0,
    elm_share: Annotated[
        int, Option(min=1, max=100, metavar="PERCENT", help="Of each batch, for the ELM in the backprop variants.")
    ] = 50,
    limit: Limit = None,
    crop: options.Crop = None,
    plot: Plot = None,
    as_json: options.Json = False,
) -> None:
    """Compare continual learners on the same backbone.

    For each: accuracy after each batch, forgetting, time and storage.
    """

    scenarios = names_in("--scenario", scenario, SCENARIOS)
    names = DEFAULT_METHODS if methods is None else names_in("--methods", methods, METHODS, CNN_METHODS)
    training, trainable = flags.training(), any(name in CNN_METHODS for name in names)
    if trainable:
        same_cnn.check_trainable(backbone, training)
    if plot is not None:
        check_plot(plot)
    halves = halves_of(data, test, reading, limit, crop)
    study.check_order(halves.is_core50, batches, run)
    with progress_bar("Embedding") as progress:
        material = study.material(halves, backbone, size, trainable, progress)
    arrays = material.vectors
    report.show_data(halves, arrays)
    setting = Setting(arrays.x.shape[1], len(arrays.labels), hidden, elm_share / 100)
    outcomes = {}
    for name in scenarios:
        with progress_bar(SCENARIOS[name]) as progress:
            order = study.plan(name, arrays, halves.is_core50, batches, run)
            outcomes[name] = study.compare(material, order, names, setting, training, progress)
        if not as_json:
            report.show_outcome(name, outcomes[name])
    if as_json:
        results = {name: asdict(outcome) for name, outcome in outcomes.items()}
        show_json(
            arrays.summary(),
            backbone=material.backbone,
            run=run,
            scenarios=results,
            ar1=study.PUBLISHED_AR1,
            training=asdict(training) if trainable else None,
        )
    elif "ar1" not in names:
        report.show_published_ar1(study.PUBLISHED_AR1)
    if plot is not None:
        report.plot_continual(outcomes, title_of(data), plot)
        say(f"Wrote {plot}.")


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
    limit: Limit = None,
    plot: Plot = None,
    as_json: options.Json = False,
) -> None:
    """Repeat the P-ELM thesis's experiments on raw pixels.

    All six take about ten minutes on MNIST or CIFAR-10; --only and --limit shorten that.
    """

    require("sklearn", "sklearn", "`study thesis`")
    from pelm_host.research.thesis import EXPERIMENTS, Experiment

    names, units = names_in("--only", only, EXPERIMENTS), numbers_in("--widths", widths, MAX_WIDTH)
    counts = [tuple(numbers_in("--filters", layers, 1024, "/")) for layers in filters.split(",")]
    sizes = None if batch_sizes is None else numbers_in("--batch-sizes", batch_sizes, 10**9)
    if plot is not None:
        check_plot(plot)
    halves = halves_of(data, test, reading, limit)
    if "filters" in names and not halves.are_pictures:
        if only != "all":
            raise typer.BadParameter("random filters need pictures, and DATA holds vectors.", param_hint="--only")
        names.remove("filters")
        halves.warnings.append("DATA holds vectors, not pictures, so random filters are left out.")
    with progress_bar("Reading") as progress:
        arrays = raw_values(halves, progress)
    if centre:
        arrays = arrays.centred()
    report.show_data(halves, arrays)
    plan, results = Experiment(halves, arrays, units, counts, hidden, sizes, epochs, seed), {}
    for name in names:
        with progress_bar(name), blas_threads(1):
            results[name] = EXPERIMENTS[name](plan)
        if not as_json:
            report.show_rows(results[name].title, results[name].rows)
    if as_json:
        show_json(arrays.summary(), experiments={name: asdict(table) for name, table in results.items()})
    if plot is not None:
        report.plot_thesis(results, title_of(data), plot)
        say(f"Wrote {plot}.")


def sizing(
    data: Data,
    reading: DataFlags,
    test: Test = None,
    widths: Annotated[str, Option(metavar="LIST", help="The hidden units to try.")] = "250,500,1000,2000,4000",
    seed: Seed = 0,
    limit: Limit = 5000,
    as_json: options.Json = False,
) -> None:
    """Repeat the sizing paper's comparison on raw pixels.

    It searches for a gradient-descent ELM, and sets that beside basic ELM and an SVM.
    """

    require("sklearn", "sklearn", "`study sizing`")
    from pelm_host.research import report, sizing_paper

    units = sorted(set(numbers_in("--widths", widths, MAX_WIDTH)))
    halves = halves_of(data, test, reading, limit)
    with progress_bar("Reading") as progress:
        arrays = raw_values(halves, progress)
    arrays = arrays.centred() if halves.are_pictures else arrays
    report.show_data(halves, arrays)
    with progress_bar("Fitting") as progress, blas_threads(1):
        result = sizing_paper.compare(arrays, units, seed, progress)
    if as_json:
        show_json(result, **arrays.summary())
    else:
        report.show_rows("The search, and what each head's slope at epoch 5 foretold", result.search)
        report.show_rows("On the test set", result.methods)


def split(
    data: Data,
    reading: DataFlags,
    test: Test = None,
    hidden: Annotated[int, Option(min=2, metavar="N", help="Units in the whole layer.")] = 8192,
    workers: Workers = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    limit: Limit = 2000,
    as_json: options.Json = False,
) -> None:
    """Share one wide hidden layer among Dask workers.

    It suits fewer samples than units, and is checked against a single process. By default it starts two workers.
    """
    from pelm_host.cluster.connection import open_cluster
    from pelm_host.research.split import check_shape, study_split

    check_one_cluster(workers, scheduler)
    halves = halves_of(data, test, reading, limit)
    arrays = raw_values(halves)
    check_shape(len(arrays.x), arrays.x.shape[1], hidden)
    report.show_data(halves, arrays)
    with open_cluster(workers or 2, scheduler) as cluster:
        result = study_split(cluster, arrays, hidden, seed=seed)
    if as_json:
        show_json(result, **arrays.summary())
    else:
        report.show_split(result)


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run the papers' experiments on any data.")
    for command in (continual, thesis, sizing, split):
        group.command()(expanded(command, without={"part"}))
    app.add_typer(group, name="study")

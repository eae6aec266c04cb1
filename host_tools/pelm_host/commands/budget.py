"""`budget`, and the flags for a device's limits, which `size` shares."""

from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from pelm import InputError
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.limits import DEFAULT_KEEP
from pelm_export import DEFAULT_BACKBONE
from pelm_host.commands import init, options
from pelm_host.output import show_json, warn


class Runtime(str, Enum):
    onnx = "onnx"
    tflite = "tflite"


BoardFlag = Annotated[str | None, Option(metavar="NAME|FILE", help="A board of `budget --boards`, or your own JSON.")]
RamFlag = Annotated[str | None, Option(metavar="SIZE", help="The device's RAM, such as 512M or 1.5GB.")]
FlashFlag = Annotated[str | None, Option(metavar="SIZE", help="The device's card or partition.")]
RamReserveFlag = Annotated[
    str | None, Option(metavar="SIZE", help="RAM for the OS. Default: the board's, or a quarter up to 512M.")
]
FlashReserveFlag = Annotated[
    str | None, Option(metavar="SIZE", help="Flash for the OS. Default: the board's, or a tenth.")
]
PlotFlag = Annotated[Path | None, Option(metavar="FILE", help="Draw a .png, .svg or .pdf.")]

_FIXED_BY_A_STORE = (
    "backbone", "backbone_params", "backbone_dtype", "runtime", "dim", "hidden", "dtype", "readout", "seed", "keep",
    "fit", "depth", "activation", "weights", "direct_link", "raw", "divide_by", "c",
)  # fmt: skip


def given(context: typer.Context, name: str) -> bool:
    """Whether the user typed this flag."""
    return getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"


def head_flags(context: typer.Context) -> dict[str, Any]:
    """`make_recipe`'s arguments, but for `dim` and `hidden`, from those of `init`'s flags that a command has."""
    names = ("depth", "activation", "weights", "direct_link", "raw", "divide_by", "dtype", "readout", "c", "seed")
    return {name: getattr(value, "value", value) for name, value in context.params.items() if name in names}


def budget(
    context: typer.Context,
    store: Annotated[Path | None, Option(metavar="FOLDER", help="A store, in place of init's flags.")] = None,
    board: BoardFlag = None,
    ram: RamFlag = None,
    flash: FlashFlag = None,
    ram_reserve: RamReserveFlag = None,
    flash_reserve: FlashReserveFlag = None,
    classes: Annotated[int | None, Option(metavar="N", help="Classes to be learned. Default: 10.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Samples of all classes. Default: 100 each.")] = None,
    backbone: init.BackboneFlag = DEFAULT_BACKBONE,
    backbone_params: Annotated[
        int | None, Option(metavar="N", help="Parameters of a backbone that is not at hand; give its --dim too.")
    ] = None,
    backbone_dtype: Annotated[init.Dtype | None, Option(help="A named backbone's precision once exported.")] = None,
    runtime: Annotated[Runtime | None, Option(help="A named backbone's format once exported.")] = None,
    dim: init.DimFlag = None,
    hidden: init.HiddenFlag = DEFAULT_HIDDEN,
    ar1_hidden: Annotated[
        int | None, Option(metavar="N", help="AR1's hn in Eq. 3.2. Default: the embedding's width.")
    ] = None,
    dtype: init.DtypeFlag = None,
    readout: init.ReadoutFlag = init.Readout.cosine,
    seed: init.SeedFlag = 0,
    keep: init.KeepFlag = str(DEFAULT_KEEP),
    fit: init.FitFlag = init.Fit.crop,
    depth: init.DepthFlag = 1,
    activation: init.ActivationFlag = init.Activation.relu,
    weights: init.WeightsFlag = init.Weights.sign,
    direct_link: init.DirectLinkFlag = True,
    raw: init.RawFlag = False,
    divide_by: init.DivideByFlag = 1.0,
    c: init.CFlag = None,
    threads: Annotated[int | None, Option(metavar="N", help="Default: the board's cores, or this machine's.")] = None,
    per_day: Annotated[float, Option("--per-day", "--rate", metavar="N", help="Samples enrolled a day.")] = 100,
    batch: Annotated[int, Option(metavar="N", help="Samples in each enrolment, and the thesis's bs.")] = 10,
    endurance: Annotated[str, Option(metavar="SIZE", help="What can be written before the card wears out.")] = "1TB",
    baud: options.Baud = options.DEFAULT_BAUD,
    plot: PlotFlag = None,
    boards: Annotated[bool, Option("--boards", help="List the built-in boards.")] = False,
    as_json: options.Json = False,
) -> None:
    """Work out flash, RAM and card wear, and whether they fit.

    It needs no model, network or device. With --board, --ram or --flash it exits 1 if the model does not fit,
    and without --hidden it finds the largest that does.
    """
    from pelm_host.boards import built_in_boards, find_board, parse_size
    from pelm_host.budget import calculator, plan, table
    from pelm_host.budget.backbones import find_backbone
    from pelm_host.budget.figures import Use
    from pelm_host.budget.fit import find_device
    from pelm_host.budget.plot import plot_budget
    from pelm_host.plots import check_plot

    if boards:
        return show_json({"boards": list(map(asdict, built_in_boards()))}) if as_json else table.show_boards()
    if plot is not None:
        check_plot(plot)
    profile = None if board is None else find_board(board)
    device, threads = find_device(profile, ram, flash, ram_reserve, flash_reserve), plan.thread_count(threads, profile)
    use = Use(per_day, batch, parse_size(endurance, "--endurance"), baud)
    if store is not None:
        for name in filter(lambda name: given(context, name), _FIXED_BY_A_STORE):
            raise InputError(f"--store fixes --{name.replace('_', '-')}; leave out one of the two.")
        result = calculator.budget_for_store(store, classes, samples, threads, ar1_hidden, use, device)
    else:
        found = find_backbone(
            backbone if given(context, "backbone") else None, backbone_params, dim,
            runtime.value if runtime else None, backbone_dtype.value if backbone_dtype else None,
        )  # fmt: skip
        head = {**head_flags(context), "dim": found.dim if found else dim}
        planner = plan.planner_for(head, found, *plan.counts(classes, samples), plan.keep_flag(keep), threads)
        width = hidden if given(context, "hidden") else None
        result = calculator.budget_for_flags(planner, width, ar1_hidden, use, device)
    (show_json if as_json else table.show_budget)(result.figures)
    if result.figures["plan"] is None:
        warn([result.figures["verdict"]])
    if plot is not None:
        plot_budget(result, plot)
    if result.figures["fits"] is False:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(budget)

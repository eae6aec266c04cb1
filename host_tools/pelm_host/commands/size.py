"""`size`."""

from dataclasses import replace
from enum import Enum
from typing import Annotated

import typer
from typer import Option

from pelm import InputError
from pelm.limits import DEFAULT_KEEP, MAX_DEPTH
from pelm_export import DEFAULT_BACKBONE
from pelm_host.commands import budget, init, options
from pelm_host.commands.budget import given
from pelm_host.output import progress_bar, say, show_json, warn


class Method(str, Enum):
    exact = "exact"
    slope = "slope"


def size(
    context: typer.Context,
    data: options.Data,
    method: Annotated[
        Method, Option(help="exact: P-ELM at every width in one pass. slope: also depth and activation.")
    ] = Method.exact,
    target: Annotated[str | None, Option(metavar="ACCURACY", help="What is enough, such as 0.9 or 90%.")] = None,
    tolerance: Annotated[
        float, Option(metavar="POINTS", help="Without --target, how far below the best is enough.")
    ] = 1.0,
    validation: Annotated[float, Option(metavar="SHARE", help="The end of each class that is held out.")] = 0.2,
    widths: Annotated[str | None, Option(metavar="N,N,...", help="The hidden units to try.")] = None,
    step: Annotated[int | None, Option(metavar="N", help="Try every multiple of N. Default for slope: 256.")] = None,
    max_hidden: Annotated[int | None, Option(metavar="N", help="The most units to try. Default: 4096.")] = None,
    epochs: Annotated[int, Option(metavar="N", help="For slope: passes of gradient descent.")] = 20,
    order: Annotated[int, Option(metavar="N", help="For slope: the polynomial's order, 4 to 6.")] = 6,
    rate: Annotated[float | None, Option(metavar="X", help="For slope: the relative learning rate.")] = None,
    board: budget.BoardFlag = None,
    ram: budget.RamFlag = None,
    flash: budget.FlashFlag = None,
    ram_reserve: budget.RamReserveFlag = None,
    flash_reserve: budget.FlashReserveFlag = None,
    classes: Annotated[int | None, Option(metavar="N", help="Classes to budget for. Default: DATA's.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Samples to budget for. Default: DATA's.")] = None,
    backbone: init.BackboneFlag = DEFAULT_BACKBONE,
    dim: init.DimFlag = None,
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
    crop: options.Crop = None,
    threads: options.Threads = None,
    plot: budget.PlotFlag = None,
    as_json: options.Json = False,
) -> None:
    """Find the smallest head that is accurate enough.

    It scores heads on a part of DATA that it holds out, tries only those that fit the device, and prints the
    `pelm init` line to use. It exits 1 if none reaches --target.
    """
    from pelm.threads import blas_threads
    from pelm_host.boards import find_board
    from pelm_host.budget import plan
    from pelm_host.budget.fit import find_device
    from pelm_host.gradient_elm import DEFAULT_RATE
    from pelm_host.plots import check_plot
    from pelm_host.sizing import advice, report, split
    from pelm_host.sizing.slope import Descent
    from pelm_host.sizing.trials import Goal

    descent = None
    if method is Method.slope:
        descent = Descent(epochs, order, DEFAULT_RATE if rate is None else rate)
        step = advice.DEFAULT_STEP if step is None and widths is None else step
    elif 1 < depth <= MAX_DEPTH:
        raise InputError("--method exact needs one hidden layer; leave out --depth, or add --method slope.")
    for name in ("epochs", "order", "rate"):
        if descent is None and given(context, name):
            raise InputError(f"--{name} is for gradient descent; add --method slope, or leave it out.")
    goal, profile = Goal.parse(target, tolerance), None if board is None else find_board(board)
    split.check_share(validation)
    if plot is not None:
        check_plot(plot)
    source = split.find_source(data, backbone if given(context, "backbone") else None, dim)
    candidates = advice.Candidates(
        {**budget.head_flags(context), "dim": source.dim}, source.backbone, *plan.counts(classes, samples),
        plan.keep_flag(keep), plan.thread_count(None, profile),
        find_device(profile, ram, flash, ram_reserve, flash_reserve),
    )  # fmt: skip
    # With the least that DATA could hold, so that a hopeless question is refused before the slow work.
    replace(candidates, classes=1, samples=1).widths(widths, step, max_hidden)

    with progress_bar("Reading") as progress:
        x, labels, warnings = split.embed(data, source, raw, fit.value, crop, threads, progress)
    warn(warnings)
    parts = split.split(x, labels, validation)
    del x
    candidates = candidates.for_data(parts, classes, samples)
    tried, ruled_out = candidates.widths(widths, step, max_hidden)
    if ruled_out:
        say(f"Not tried, as they do not fit: --hidden {', '.join(map(str, ruled_out))}.")
    flags = source.flags + ["--keep", keep] * given(context, "keep") + ["--fit", fit.value] * given(context, "fit")
    with progress_bar("Trying heads") as progress, blas_threads(threads):
        if descent is None:
            trials = advice.exact_trials(candidates, tried, parts, progress)
        else:
            activations = [activation.value] if given(context, "activation") else [a.value for a in init.Activation]
            depths = [depth] if given(context, "depth") else range(1, MAX_DEPTH + 1)
            trials = advice.slope_trials(candidates, tried, activations, depths, parts, goal, descent, progress)
        figures = advice.advise(candidates, trials, parts, goal, descent, flags)
    (show_json if as_json else report.show_advice)(figures)
    if plot is not None:
        report.plot_advice(figures, plot)
    if not figures["reached"]:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(size)

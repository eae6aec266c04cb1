"""`size`."""

import os
from dataclasses import fields, replace
from typing import Annotated, Literal

import typer
from typer import Option

from pelm import InputError
from pelm.head.recipe import ACTIVATIONS
from pelm.inputs.sources import find_data
from pelm.limits import MAX_DEPTH
from pelm.threads import blas_threads
from pelm_host.budget import plan
from pelm_host.commands import budget, options
from pelm_host.commands.flag_sets import expanded, given
from pelm_host.commands.init import SetupFlags
from pelm_host.commands.input_flags import DataFlags, TableFlags
from pelm_host.output import progress_bar, say, show_json, warn
from pelm_host.plots import check_plot
from pelm_host.sizing import advice, report
from pelm_host.sizing.data import check_share, find_source, holds_vectors
from pelm_host.sizing.slope import Descent
from pelm_host.sizing.trials import Goal
from pelm_host.solvers import DEFAULT_RATE

SizingMethod = Literal["exact", "slope"]


def size(
    context: typer.Context,
    data: options.Data,
    flags: SetupFlags,
    reading: DataFlags,
    limits: budget.DeviceFlags,
    method: Annotated[
        SizingMethod, Option(help="exact: P-ELM at every width in one pass. slope: also depth and activation.")
    ] = "exact",
    target: Annotated[str | None, Option(metavar="ACCURACY", help="What is enough, such as 0.9 or 90%.")] = None,
    tolerance: Annotated[
        float, Option(metavar="POINTS", help="Without --target, how far below the best is enough.")
    ] = 1.0,
    validation: Annotated[float, Option(metavar="SHARE", help="The end of each class that is held out.")] = 0.2,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Score on this, and hold nothing out. Default: an export's test part.")
    ] = None,
    widths: Annotated[str | None, Option(metavar="N,N,...", help="The hidden units to try.")] = None,
    step: Annotated[int | None, Option(metavar="N", help="Try every multiple of N. Default for slope: 256.")] = None,
    max_hidden: Annotated[int | None, Option(metavar="N", help="The most units to try. Default: 4096.")] = None,
    epochs: Annotated[int, Option(metavar="N", help="For slope: passes of gradient descent.")] = 20,
    order: Annotated[int, Option(metavar="N", help="For slope: the polynomial's order, 4 to 6.")] = 6,
    rate: Annotated[float | None, Option(metavar="X", help="For slope: the relative learning rate.")] = None,
    classes: Annotated[int | None, Option(metavar="N", help="Classes to budget for. Default: DATA's.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Samples to budget for. Default: DATA's.")] = None,
    crop: options.Crop = None,
    threads: options.Threads = None,
    plot: budget.PlotFlag = None,
    as_json: options.Json = False,
) -> None:
    """Find the smallest head that is accurate enough.

    It scores heads on a part of DATA that it holds out, tries only those that fit the device, and prints the
    `pelm init` line to use, unless the samples are too few to tell. It exits 1 if none reaches --target.
    """
    descent = None
    if method == "slope":
        descent = Descent(epochs, order, DEFAULT_RATE if rate is None else rate)
        step = advice.DEFAULT_STEP if step is None and widths is None else step
    elif 1 < flags.depth <= MAX_DEPTH:
        raise InputError("--method exact needs one hidden layer; leave out --depth, or add --method slope.")
    for name in ("epochs", "order", "rate"):
        if descent is None and given(context, name):
            raise InputError(f"--{name} is for gradient descent; add --method slope, or leave it out.")
    if test is not None and given(context, "validation"):
        raise InputError("With --test nothing is held out; leave out --validation.")
    goal = Goal.parse(target, tolerance)
    device = limits.device()
    check_share(validation)
    if plot is not None:
        check_plot(plot)
    taught = find_data(reading.source(data), crop=crop)
    if test is None and "test" in taught.parts and not (reading.part or given(context, "validation")):
        test = data
    asked = None if test is None else find_data(replace(reading, part=None).source(test), crop=crop, part="test")
    if holds_vectors(taught) and not flags.given & {"backbone", "preset"}:
        flags = _for_vectors(flags, data, taught.shape)
    source = find_source(taught, flags.setup(reading=reading))
    candidates = advice.Candidates(
        source, *plan.counts(classes, samples), plan.thread_count(None, device.cores if device else None), device
    )
    # With the least that DATA could hold, so that a hopeless question is refused before the slow work.
    replace(candidates, classes=1, samples=1).widths(widths, step, max_hidden)

    with progress_bar("Reading") as progress:
        parts, warnings = source.read(taught, asked, validation, threads, progress)
    warn(warnings)
    candidates = candidates.for_data(parts, classes, samples)
    tried, ruled_out = candidates.widths(widths, step, max_hidden)
    if ruled_out:
        say(f"Not tried, as they do not fit: --hidden {', '.join(map(str, ruled_out))}.")
    with progress_bar("Trying heads") as progress, blas_threads(threads):
        if descent is None:
            trials = advice.exact_trials(candidates, tried, parts, progress)
        else:
            activations = [flags.activation] if "activation" in flags.given else list(ACTIVATIONS)
            depths = [flags.depth] if "depth" in flags.given else range(1, MAX_DEPTH + 1)
            trials = advice.slope_trials(candidates, tried, activations, depths, parts, goal, descent, progress)
        figures = advice.advise(candidates, trials, parts, goal, descent, _init_flags(flags, reading, source.dim))
    warn(figures["warnings"])
    (show_json if as_json else report.show_advice)(figures)
    if plot is not None:
        report.plot_advice(figures, plot)
    if not figures["reached"]:
        raise typer.Exit(1)


def _for_vectors(flags: SetupFlags, data: str, shape: tuple[int, ...] | None) -> SetupFlags:
    """Vectors need no backbone. A table's columns have their own units, so they are scaled unless a flag says how."""
    is_table = len(shape or ()) == 1 and os.path.splitext(data)[1].lower() not in (".npz", ".npy")
    if is_table and not flags.given & {"scale_from", "raw", "divide_by", "dtype"}:
        return replace(flags, scale_from=data, given=flags.given | {"scale_from"})
    return replace(flags, backbone="none", given=flags.given | {"backbone"})


def _init_flags(flags: SetupFlags, reading: TableFlags, dim: int) -> list[str]:
    """Return the flags that `init` needs to make the same store, but for the head's shape."""
    typed = flags.given - {"depth", "activation"}
    if flags.backbone == "none" and flags.scale_from is None:
        flags, typed = replace(flags, dim=dim), typed | {"dim"}
    values = {field.name: getattr(flags, field.name) for field in fields(flags) if field.name in typed}
    if flags.scale_from is not None:
        values |= {field.name: getattr(reading, field.name) for field in fields(TableFlags)}
    words = []
    for name, value in values.items():
        flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
        if isinstance(value, bool):
            words.append(flag)
        elif value is not None:
            words += [flag, str(value)]
    return words


def register(app: typer.Typer) -> None:
    app.command()(expanded(size, without={"hidden", "task"}))

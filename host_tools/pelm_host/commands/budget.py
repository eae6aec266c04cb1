"""`budget`, and the flags for a device's limits, which `size` shares."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from pelm import InputError, StoreError
from pelm_host.boards import built_in_boards, find_board, parse_size
from pelm_host.budget import figures, plan, report
from pelm_host.budget.backbones import find_backbone
from pelm_host.budget.fit import Device, find_device
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.init import Dtype, SetupFlags
from pelm_host.commands.input_flags import TableFlags
from pelm_host.output import show_json, warn
from pelm_host.plots import check_plot

Runtime = Literal["onnx", "tflite"]
_FEW_UNITS = 64
"""A number of hidden units that every task takes."""


@dataclass(frozen=True)
class DeviceFlags:
    board: Annotated[str | None, Option(metavar="NAME|FILE", help="A board of `budget --boards`, or your JSON.")] = None
    ram: Annotated[str | None, Option(metavar="SIZE", help="The device's RAM, such as 512M or 1.5GB.")] = None
    flash: Annotated[str | None, Option(metavar="SIZE", help="The device's card or partition.")] = None
    ram_reserve: Annotated[str | None, Option(metavar="SIZE", help="RAM for the OS, in place of the board's.")] = None
    flash_reserve: Annotated[str | None, Option(metavar="SIZE", help="Flash for the OS, likewise.")] = None

    def device(self) -> Device | None:
        board = None if self.board is None else find_board(self.board)
        return find_device(board, self.ram, self.flash, self.ram_reserve, self.flash_reserve)


PlotFlag = Annotated[Path | None, Option(metavar="FILE", help="Draw a .png, .svg or .pdf.")]


@expanded
def budget(
    flags: SetupFlags,
    reading: TableFlags,
    limits: DeviceFlags,
    store: Annotated[Path | None, Option(metavar="FOLDER", help="A store, in place of init's flags.")] = None,
    classes: Annotated[int | None, Option(metavar="N", help="Classes to be learned. Default: 10.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Samples of all classes. Default: 100 each.")] = None,
    removed: Annotated[int, Option(metavar="N", help="Samples removed over the years, each leaving a tombstone.")] = 0,
    marks: Annotated[
        float, Option(min=0, max=10_000, metavar="N", help="For find: marks in a picture.")
    ] = plan.MARKS_A_PICTURE,
    listen: Annotated[bool, Option("--listen", help="Count the memory of a server on the network.")] = False,
    backbone_params: Annotated[
        int | None, Option(metavar="N", help="Parameters of a backbone that is not at hand; give its --dim too.")
    ] = None,
    backbone_dtype: Annotated[Dtype | None, Option(help="A named backbone's precision once exported.")] = None,
    runtime: Annotated[Runtime | None, Option(help="A named backbone's format once exported.")] = None,
    ar1_hidden: Annotated[
        int | None, Option(metavar="N", help="AR1's hn in Eq. 3.2. Default: the embedding's width.")
    ] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Default: the board's cores, or this machine's.")] = None,
    per_day: Annotated[float, Option(metavar="N", help="Samples enrolled a day.")] = 100,
    batch: Annotated[int, Option(metavar="N", help="Samples in each enrolment, and the thesis's bs.")] = 10,
    endurance: Annotated[str, Option(metavar="SIZE", help="What can be written before the card wears out.")] = "1TB",
    baud: options.Baud = options.DEFAULT_BAUD,
    thesis: Annotated[bool, Option("--thesis", help="Show the thesis's other tables after Eq. 3.2.")] = False,
    plot: PlotFlag = None,
    boards: Annotated[bool, Option("--boards", help="List the built-in boards.")] = False,
    as_json: options.Json = False,
) -> None:
    """Work out flash, RAM, card wear and speed, and whether they fit.

    It needs no model, network or device. With --board, --ram or --flash it says whether the head that `init`
    would make fits, and the largest that does. It exits 1 if none does, or if that of --hidden does not.
    """
    if boards:
        return show_json({"boards": list(map(asdict, built_in_boards()))}) if as_json else report.show_boards()
    if plot is not None:
        check_plot(plot)
    device = limits.device()
    threads = plan.thread_count(threads, device.cores if device else None)
    use = plan.Use(per_day, batch, parse_size(endurance, "--endurance"), baud)
    plan.whole("--removed", removed, 0, plan.MAX_SAMPLES)
    if store is not None:
        unseen = {"backbone_params": backbone_params, "backbone_dtype": backbone_dtype, "runtime": runtime}
        for name in sorted(flags.given | {name for name, value in unseen.items() if value is not None}):
            raise InputError(f"--store fixes --{name.replace('_', '-')}; leave out one of the two.")
        try:
            own = replace(plan.plan_of_store(store, threads), removed=removed, listens=listen)
        except StoreError as error:
            raise InputError(f"--store: {error}") from error
        result = figures.budget_for_store(store, own, classes, samples, ar1_hidden, use, device)
    else:
        setup = flags.setup(reading=reading)
        is_named = flags.given & {"backbone", "preset", "scale_from"}
        named = ("none" if setup.backbone is None else str(setup.backbone)) if is_named else None
        found = find_backbone(named, backbone_params, setup.dim, runtime, backbone_dtype, setup.task)
        # A fault that no width could mend is reported now, and not taken for a head that is too wide.
        narrow = plan.settings_for(replace(setup, hidden=_FEW_UNITS), found)
        like = plan.Plan(narrow, found, *plan.counts(classes, samples, setup.task), threads, marks, removed, listen)
        result = figures.budget_for_flags(setup, like, ar1_hidden, use, device)
    if as_json:
        show_json(result.figures)
    else:
        report.show_budget(result.figures, thesis)
    if result.figures["plan"] is None:
        warn([result.figures["verdict"]])
    if plot is not None:
        report.plot_budget(result, plot)
    is_chosen = store is not None or flags.given & {"hidden", "preset"}
    if result.figures["fits"] is False and (is_chosen or result.figures["largest_hidden"] is None):
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(budget)

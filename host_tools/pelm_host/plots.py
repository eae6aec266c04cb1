"""Plots for commands: one look, no display, and users' text drawn as it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pelm import InputError
from pelm.errors import require
from pelm_host.files import check_output, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
# Okabe and Ito's palette, which stays apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "font.size": 10,
    "legend.fontsize": 9,
    "svg.hashsalt": "pelm",
}


def check_plot(path: Path, flag: str = "--plot") -> None:
    """Refuse a bad name or a missing matplotlib before the slow work, not after it."""
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"{flag} must name a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} file, not {path}.")
    try:
        check_output(path)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
    require("matplotlib", "plot", flag)


@contextmanager
def figure(path: Path, size: tuple[float, float] = (7.5, 4.5)) -> Iterator["Figure"]:
    """A figure, `size` inches large, that is saved to `path` if the block ends well.

    A `$` in a label is not read as mathematics, so logarithmic axes need `log_axis`.
    """
    check_plot(path)
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {**_STYLE, "axes.prop_cycle": f"cycler(color={list(COLOURS)})"}
    with matplotlib.rc_context(style):
        drawing = Figure(figsize=size, layout="constrained")
        yield drawing
        with replacing(path) as file:
            drawing.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def log_axis(axes: Any, which: str, base: int = 10, label: Any = "{:,.10g}".format) -> None:
    """Make the `x` or `y` axis logarithmic, with `label(value)` at each tick."""
    from matplotlib.ticker import FuncFormatter, NullFormatter

    getattr(axes, f"set_{which}scale")("log", base=base)
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(value)))
    axis.set_minor_formatter(NullFormatter())

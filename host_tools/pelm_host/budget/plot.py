"""Storage and RAM against width, with a device's limits."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pelm import InputError
from pelm.limits import MAX_WIDTH
from pelm_host.boards import format_size
from pelm_host.budget import thesis
from pelm_host.budget.calculator import Budget
from pelm_host.budget.fit import RAM_MARGIN, Limit, flash_needed, ram_needed
from pelm_host.budget.flash import predict_flash
from pelm_host.budget.ram import predict_ram
from pelm_host.plots import COLOURS, GREY, figure, log_axis


def plot_budget(budget: Budget, path: Path) -> None:
    equation, device = budget.figures["as_init"]["eq_3_2"], budget.device
    widths = np.unique(np.geomspace(32, max(MAX_WIDTH, equation["hn"]), 200).round().astype(int)).tolist()
    plans = []
    for hidden in widths:
        with suppress(InputError):
            plans.append(budget.planner(hidden))
    made = [plan.recipe.hidden for plan in plans]
    with figure(path, (10, 5.6)) as drawing:
        flash, ram = drawing.subplots(1, 2, sharex=True)
        flash.plot(made, [flash_needed(plan) for plan in plans], label="pelm, with room for a checkpoint")
        flash.plot(made, [predict_flash(plan).total for plan in plans], label="pelm, at rest")
        elements = [thesis.pelm_elements(equation["wb"], hidden, equation["c"]) for hidden in widths]
        flash.plot(widths, thesis.ELEMENT_BYTES * np.array(elements), "--", label="Eq. 3.2, P-ELM in float32")
        if equation["ar1"] is not None:
            flash.axhline(equation["ar1_bytes"], ls="--", color=COLOURS[3], label="Eq. 3.2, AR1 in float32")
        ram.plot(made, [ram_needed(plan) for plan in plans], label=f"needed, with a margin of {RAM_MARGIN:.0%}")
        ram.plot(made, [predict_ram(plan).serve for plan in plans], color=COLOURS[2], label="serve")
        ram.plot(made, [predict_ram(plan).peak for plan in plans], label="learn, solve or predict")
        _finish(flash, "Flash (pelm's is estimated)", device.flash if device else None, equation["hn"])
        _finish(ram, "Peak RAM (estimated)", device.ram if device else None, equation["hn"])


def _finish(axes: Any, title: str, limit: Limit | None, hidden: int) -> None:
    if limit is not None:
        axes.axhline(limit.available_bytes, color="black", lw=2, label=f"limit: {limit}")
    if hidden:
        axes.axvline(hidden, color=GREY, ls=":", label=f"--hidden {hidden}")
    log_axis(axes, "x", 2)
    log_axis(axes, "y", 2, format_size)
    axes.set(title=title, xlabel="hidden units")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False)

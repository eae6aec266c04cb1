"""Everything that `pelm budget` reports, as one JSON object."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pelm import InputError, Setup
from pelm_export import PRESETS, preset
from pelm_host.budget import thesis
from pelm_host.budget.backbones import find_backbone
from pelm_host.budget.fit import Device, Limit, flash_needed, judge, largest_hidden
from pelm_host.budget.flash import Flash, inbox_bytes, measure_flash, predict_flash, room_bytes, written_bytes_a_sample
from pelm_host.budget.plan import Plan, Planner, Use, counts, planner_like, settings_for, whole
from pelm_host.budget.ram import predict_ram
from pelm_host.budget.times import (
    sample_bytes,
    seconds_on_the_line,
    speeds,
    sync_bytes,
    synced_sample_bytes,
    whole_sync_bytes,
)

MAX_HN = 10**6
_YEARS = 1, 3, 10
_EXAMPLE_KEEP = 20_000
Figures = dict[str, Any]


def thesis_figures(plan: Plan, hidden: int, ar1_hidden: int | None, batch: int) -> Figures:
    """Return the thesis's figures for `hidden` units. AR1's output layer sits on the embedding by default."""
    backbone, dim, classes = plan.backbone, plan.recipe.dim, plan.classes
    wb, hn = backbone.parameters if backbone else 0, whole("--hidden", hidden, 0, MAX_HN)
    ar1_hn = dim if ar1_hidden is None else whole("--ar1-hidden", ar1_hidden, 1, MAX_HN)
    pelm, ar1 = thesis.pelm_elements(wb, hn, classes), thesis.ar1_elements(wb, ar1_hn, classes)
    if ar1 is None and ar1_hidden is not None:
        raise InputError(
            f"--ar1-hidden {ar1_hn:,} with {classes:,} classes is more output weights than the backbone's {wb:,} "
            "parameters; lower it, or give --backbone-params."
        )
    values = 3 * backbone.height * backbone.width if backbone else dim
    return {
        "eq_3_2": {
            "wb": wb,
            "hn": hn,
            "ar1_hn": ar1_hn,
            "c": classes,
            "pelm": pelm,
            "ar1": ar1,
            "pelm_bytes": pelm * thesis.ELEMENT_BYTES,
            "ar1_bytes": None if ar1 is None else ar1 * thesis.ELEMENT_BYTES,
            "crossing_hidden": None if ar1 is None else thesis.crossing(wb, ar1, classes),
        },
        "section_3_1_3": {
            "bs": batch,
            "permanent": thesis.permanent_elements(wb, hn, classes, dim),
            "temporary": thesis.temporary_elements(hn, classes, batch, values),
        },
        "table_3_5": thesis.operations(hn, classes, batch),
    }


def product_figures(plan: Plan, use: Use, measured: Flash | None = None) -> Figures:
    """Return what pelm itself needs. `measured` is a real store's flash, and `estimates` lists what was predicted."""
    recipe, flash, ram = plan.recipe, measured or predict_flash(plan), predict_ram(plan)
    daily = math.ceil(use.per_day * written_bytes_a_sample(plan, use.batch))
    estimates = ["checkpoint_room_bytes", "growth", "peak_ram_bytes", "ram", "wear", "serial", "sync", "speed"]
    return {
        "plan": {
            "backbone": plan.backbone and asdict(plan.backbone),
            "task": plan.settings.task,
            "dim": recipe.dim,
            "hidden": recipe.hidden,
            "depth": len(recipe.layers),
            "width": recipe.width,
            "dtype": recipe.dtype,
            "classes": plan.classes,
            "samples": plan.samples,
            "keep": "all" if plan.keep is None else plan.keep,
            "threads": plan.threads,
            "checkpoint_every": plan.interval,
            "picture_room": plan.picture_room,
            "removed": plan.removed,
            "listens": plan.listens,
        },
        "flash_bytes": flash.total,
        "flash": _in_bytes(asdict(flash)),
        "checkpoint_room_bytes": room_bytes(plan),
        "inbox_room_bytes": inbox_bytes(plan),
        "growth": _growth(plan, use),
        "peak_ram_bytes": ram.peak,
        "ram": _in_bytes(asdict(ram)),
        "wear": {
            "samples_a_day": use.per_day,
            "batch": use.batch,
            "written_bytes_a_day": daily,
            "endurance_bytes": use.endurance_bytes,
            "card_life_years": use.endurance_bytes / daily / 365.25,
        },
        "serial": {
            "baud": use.baud,
            "sample_bytes": sample_bytes(plan),
            "sample_s": seconds_on_the_line(sample_bytes(plan), use.baud),
        },
        "sync": {
            "sample_bytes": synced_sample_bytes(plan),
            "day_s": seconds_on_the_line(sync_bytes(plan, use.per_day), use.baud),
            "whole_s": seconds_on_the_line(whole_sync_bytes(plan), use.baud),
        },
        "speed": speeds(plan),
        "estimates": estimates if measured else ["flash_bytes", "flash", *estimates],
    }


def _growth(plan: Plan, use: Use) -> list[Figures]:
    """Return the flash over the years, with every embedding kept and with a limit. A grid must keep them all."""
    limits = [None] if plan.recipe.grid else [None, _EXAMPLE_KEEP if plan.keep is None else plan.keep]
    counts = {years: plan.samples + round(use.per_day * 365.25 * years) for years in _YEARS}
    return [
        {
            "keep": "all" if keep is None else keep,
            "years": years,
            "samples": samples,
            "flash_bytes": predict_flash(replace(plan.keeping(keep), samples=samples)).total,
        }
        for keep in limits
        for years, samples in counts.items()
    ]


def fit_figures(plan: Plan | None, device: Device | None, refusal: str | None, measured: Flash | None) -> Figures:
    """Return the check against the device. `fits` is None if no limit was given."""
    if device is None or plan is None:
        return {"fits": None if device is None else False, "verdict": refusal, "limits": None}
    verdict = judge(plan, device, measured)

    def side(limit: Limit | None, needed: int) -> Figures | None:
        if limit is None:
            return None
        return {**asdict(limit), "available_bytes": limit.available_bytes, "needed_bytes": needed}

    limits = {
        "ram": side(device.ram, verdict.ram_needed_bytes),
        "flash": side(device.flash, flash_needed(plan, measured)),
    }
    return {"fits": verdict.fits, "verdict": verdict.message, "limits": limits}


def _in_bytes(items: dict[str, int]) -> dict[str, int]:
    return {f"{name}_bytes": size for name, size in items.items()}


@dataclass(frozen=True)
class Budget:
    figures: Figures
    planner: Planner
    device: Device | None


def budget_for_flags(setup: Setup, like: Plan, ar1_hidden: int | None, use: Use, device: Device | None) -> Budget:
    """Work out the budget of the head that `init` would make. If it would refuse, only the thesis's figures remain.

    `like` is the plan for some head that it would make, and gives all but the settings.
    """

    def planner(hidden: int | None) -> Plan:
        return replace(like, settings=settings_for(replace(setup, hidden=hidden), like.backbone))

    hidden, plan, refusal = planner(None).recipe.hidden if setup.hidden is None else setup.hidden, None, None
    theirs = thesis_figures(like, hidden, ar1_hidden, use.batch)
    try:
        plan = planner(hidden)
    except InputError as error:
        if not hidden:
            raise
        cause = error.spelled(lambda argument: "--" + argument.name.replace("_", "-"))
        refusal = f"Only the thesis's figures are given, as `init` would refuse this head. {cause}"
    ours = product_figures(plan or like, use)
    if plan is None:
        ours = dict.fromkeys(ours) | {"estimates": []}
    others = _alternatives(planner, like, use, device)
    return Budget(theirs | ours | fit_figures(plan, device, refusal, None) | others, planner, device)


def budget_for_store(
    folder: Path,
    plan: Plan,
    classes: int | None,
    samples: int | None,
    ar1_hidden: int | None,
    use: Use,
    device: Device | None,
) -> Budget:
    """Work out the budget of a store as `plan` describes it, or as it will be when it has `classes` and `samples`."""
    measured: Flash | None = measure_flash(folder, plan)
    if classes is not None or samples is not None:
        classes = plan.classes if classes is None else classes
        grown = max(plan.samples * classes // plan.classes, classes) if samples is None else samples
        classes, samples = counts(classes, grown, plan.settings.task)
        plan, measured = replace(plan, classes=classes, samples=samples), None
    planner = planner_like(plan)
    figures = thesis_figures(plan, plan.recipe.hidden, ar1_hidden, use.batch)
    figures |= product_figures(plan, use, measured) | fit_figures(plan, device, None, measured)
    return Budget(figures | _alternatives(planner, plan, use, device), planner, device)


def _alternatives(planner: Planner, plan: Plan, use: Use, device: Device | None) -> Figures:
    """Return the widest head that fits, and the main figures of each preset for the same classes and samples."""
    presets = {}
    for name in PRESETS if plan.backbone else ():
        setup = Setup(task=plan.settings.task).with_preset(preset(name))
        backbone = find_backbone(str(setup.backbone), None, None, task=setup.task)
        settings = settings_for(setup, backbone).changed(plan.settings.changeable())
        if grid := plan.recipe.grid:
            settings = settings.with_side(grid.side)
        theirs = replace(plan, settings=settings, backbone=backbone)
        figures = {**product_figures(theirs, use), **fit_figures(theirs, device, None, None)}
        presets[name] = {key: figures[key] for key in ("fits", "flash_bytes", "peak_ram_bytes", "ram", "speed")}
    return {"largest_hidden": largest_hidden(planner, device) if device else None, "presets": presets}

"""Everything that `pelm budget` reports, as one JSON object."""

import math
from dataclasses import asdict
from typing import Any

from pelm import InputError
from pelm_host.budget import thesis
from pelm_host.budget.fit import Device, Limit, judge
from pelm_host.budget.flash import Flash, predict_flash, room_bytes, written_bytes_a_sample
from pelm_host.budget.plan import Plan, Use, whole
from pelm_host.budget.ram import predict_ram
from pelm_host.budget.serial_time import (
    sample_bytes,
    seconds_on_the_line,
    sync_bytes,
    synced_sample_bytes,
    whole_sync_bytes,
)
from pelm_host.budget.speed import speeds

MAX_HN = 10**6
Figures = dict[str, Any]


def thesis_figures(plan: Plan, hidden: int, ar1_hidden: int | None, batch: int) -> Figures:
    """For the plan with `hidden` units. AR1's output layer sits on the embedding, unless `ar1_hidden` is given."""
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
    """`measured` is a real store's flash. Every key that `estimates` lists is worked out, not measured."""
    recipe, flash, ram = plan.recipe, measured or predict_flash(plan), predict_ram(plan)
    daily = math.ceil(use.per_day * written_bytes_a_sample(plan, use.batch))
    estimates = ["checkpoint_room_bytes", "peak_ram_bytes", "ram", "wear", "serial", "sync", "speed"]
    return {
        "plan": {
            "backbone": plan.backbone and asdict(plan.backbone),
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
        },
        "flash_bytes": flash.total,
        "flash": _in_bytes(asdict(flash)),
        "checkpoint_room_bytes": room_bytes(plan),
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
        "speed": {board: asdict(speed) for board, speed in speeds(plan.backbone).items()},
        "estimates": estimates if measured else ["flash_bytes", "flash", *estimates],
    }


def refused_figures() -> Figures:
    """The keys of `product_figures`, for a head that `init` would not make."""
    keys = ("plan", "flash_bytes", "flash", "checkpoint_room_bytes", "peak_ram_bytes", "ram", "wear", "serial")
    return {**dict.fromkeys((*keys, "sync", "speed")), "estimates": []}


def fit_figures(plan: Plan | None, device: Device | None, refusal: str | None, measured: Flash | None) -> Figures:
    """`fits` is null where no limit was given."""
    if device is None or plan is None:
        return {"fits": None if device is None else False, "verdict": refusal, "limits": None}
    verdict = judge(plan, device, measured)

    def side(limit: Limit | None, needed: int) -> Figures | None:
        if limit is None:
            return None
        return {**asdict(limit), "available_bytes": limit.available_bytes, "needed_bytes": needed}

    return {
        "fits": verdict.fits,
        "verdict": verdict.message,
        "limits": {
            "ram": side(device.ram, verdict.ram_needed_bytes),
            "flash": side(device.flash, verdict.flash_needed_bytes),
        },
    }


def _in_bytes(items: dict[str, int]) -> dict[str, int]:
    return {f"{name}_bytes": size for name, size in items.items()}

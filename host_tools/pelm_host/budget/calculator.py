"""From a question to its figures: which width is meant, and what to say where `init` would refuse it."""

from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError, StoreError
from pelm.errors import Argument
from pelm_export import PRESETS, preset
from pelm_host.budget.backbones import find_backbone
from pelm_host.budget.figures import Figures, fit_figures, product_figures, refused_figures, thesis_figures
from pelm_host.budget.fit import Device, largest_hidden
from pelm_host.budget.flash import Flash, measure_flash
from pelm_host.budget.plan import Plan, Planner, Use, counts, plan_of_store, planner_like


@dataclass(frozen=True)
class Budget:
    figures: Figures
    planner: Planner
    device: Device | None


def budget_for_flags(
    planner: Planner, hidden: int, is_chosen: bool, ar1_hidden: int | None, use: Use, device: Device | None
) -> Budget:
    """`hidden` is what `init` would take. Unless the user has chosen it, the figures with a device are for the widest
    head that fits, or else the narrowest of all, and those for `init`'s head stand under `as_init`.
    """
    narrowest = _narrowest(planner)
    largest = largest_hidden(planner, device) if device else None

    def figures_for(hidden: int) -> Figures:
        plan, refusal = None, None
        theirs = thesis_figures(narrowest, hidden, ar1_hidden, use.batch)
        try:
            plan = planner(hidden)
        except InputError as error:
            if not hidden:
                raise
            refusal = (
                f"Only the thesis's figures are given, as `init` would refuse this head. {error.spelled(_as_flag)}"
            )
        ours = refused_figures() if plan is None else product_figures(plan, use)
        return {**theirs, **ours, **fit_figures(plan, device, refusal, None)}

    as_init = figures_for(hidden)
    figures = (
        as_init if is_chosen or device is None else figures_for(narrowest.recipe.hidden if largest is None else largest)
    )
    return Budget({**figures, **_alternatives(as_init, largest, narrowest, use, device)}, planner, device)


def budget_for_store(
    folder: Path,
    classes: int | None,
    samples: int | None,
    threads: int,
    ar1_hidden: int | None,
    use: Use,
    device: Device | None,
) -> Budget:
    """The store as it is, or with `classes` or `samples` as it will be when it has grown."""
    try:
        plan = replace(plan_of_store(folder, threads), removed=use.removed)
    except StoreError as error:
        raise InputError(f"--store: {error}") from error
    measured: Flash | None = measure_flash(folder, plan)
    if classes is not None or samples is not None:
        classes = plan.classes if classes is None else classes
        each = max(plan.samples // plan.classes, 1)
        plan, measured = plan.learned(*counts(classes, max(classes * each, 1) if samples is None else samples)), None
    planner = planner_like(plan)
    figures = {
        **thesis_figures(plan, plan.recipe.hidden, ar1_hidden, use.batch),
        **product_figures(plan, use, measured),
        **fit_figures(plan, device, None, measured),
    }
    largest = largest_hidden(planner, device) if device else None
    return Budget({**figures, **_alternatives(figures, largest, plan, use, device)}, planner, device)


def _alternatives(as_init: Figures, largest: int | None, plan: Plan, use: Use, device: Device | None) -> Figures:
    """The presets are for the same classes and samples. A store of vectors has none."""
    presets = {}
    for name in PRESETS if plan.backbone else ():
        setup = preset(name)
        backbone = find_backbone(str(setup.backbone), None, None)
        assert backbone is not None
        theirs = replace(plan, recipe=setup.recipe(backbone.dim), backbone=backbone, stored_interval=None)
        figures = {**product_figures(theirs, use), **fit_figures(theirs, device, None, None)}
        presets[name] = {key: figures[key] for key in ("fits", "flash_bytes", "peak_ram_bytes", "ram", "speed")}
    return {"largest_hidden": largest, "as_init": as_init, "presets": presets}


def _as_flag(argument: Argument) -> str:
    return f"--{argument.name.replace('_', '-')}" + ("" if argument.value is None else f" {argument.value}")


def _narrowest(planner: Planner) -> Plan:
    try:
        return planner(0)
    except InputError:
        return planner(1)

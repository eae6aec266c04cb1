"""From a question to its figures: which width is meant, and what to say where `init` would refuse it."""

from dataclasses import dataclass
from pathlib import Path

from pelm import InputError, StoreError
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm_host.budget.figures import Figures, Use, fit_figures, product_figures, refused_figures, thesis_figures
from pelm_host.budget.fit import Device, largest_hidden
from pelm_host.budget.flash import Flash, measure_flash
from pelm_host.budget.plan import Plan, Planner, counts, plan_of_store, planner_like


@dataclass(frozen=True)
class Budget:
    figures: Figures
    planner: Planner
    device: Device | None


def budget_for_flags(
    planner: Planner, hidden: int | None, ar1_hidden: int | None, use: Use, device: Device | None
) -> Budget:
    """With a device and no `hidden`, it is for the widest head that fits, or else the narrowest of all."""
    narrowest = _narrowest(planner)
    largest = largest_hidden(planner, device) if device else None
    if hidden is None:
        hidden = DEFAULT_HIDDEN if device is None else narrowest.recipe.hidden if largest is None else largest
    plan, refusal = None, None
    theirs = thesis_figures(narrowest.backbone, narrowest.recipe.dim, hidden, ar1_hidden, narrowest.classes, use.batch)
    try:
        plan = planner(hidden)
    except InputError as error:
        if not hidden:
            raise
        refusal = f"Only the thesis's figures are given, as `init` would refuse this head. {error}"
    ours = refused_figures() if plan is None else product_figures(plan, use)
    figures = {**theirs, **ours, **fit_figures(plan, device, refusal, None), "largest_hidden": largest}
    return Budget(figures, planner, device)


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
        plan = plan_of_store(folder, threads)
    except StoreError as error:
        raise InputError(f"--store: {error}") from error
    measured: Flash | None = measure_flash(folder, plan)
    if classes is not None or samples is not None:
        classes = plan.classes if classes is None else classes
        each = max(plan.samples // plan.classes, 1)
        plan, measured = plan.learned(*counts(classes, max(classes * each, 1) if samples is None else samples)), None
    planner = planner_like(plan)
    figures = {
        **thesis_figures(plan.backbone, plan.recipe.dim, plan.recipe.hidden, ar1_hidden, plan.classes, use.batch),
        **product_figures(plan, use, measured),
        **fit_figures(plan, device, None, measured),
        "largest_hidden": largest_hidden(planner, device) if device else None,
    }
    return Budget(figures, planner, device)


def _narrowest(planner: Planner) -> Plan:
    try:
        return planner(0)
    except InputError:
        return planner(1)

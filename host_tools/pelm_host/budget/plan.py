"""What is being budgeted: a head, its backbone, and how much it has learned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pelm import InputError, Learner, limits
from pelm.backbone.embedder import available_threads
from pelm.head.recipe import Recipe, make_recipe
from pelm.settings import checkpoint_interval, parse_keep
from pelm_host.boards import Board
from pelm_host.budget.backbones import Backbone, stored_backbone

DEFAULT_CLASSES = 10
SAMPLES_A_CLASS = 100
MAX_SAMPLES = 10**10


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    backbone: Backbone | None
    classes: int
    samples: int
    keep: int | None
    threads: int
    stored_interval: int | None = None

    @property
    def interval(self) -> int:
        """Samples between checkpoints."""
        return self.stored_interval or checkpoint_interval(self.recipe)

    def learned(self, classes: int, samples: int) -> "Plan":
        return replace(self, classes=classes, samples=samples)


Planner = Callable[[int], Plan]
"""The plan for a given `--hidden`. It raises InputError where `init` would."""


def whole(flag: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise InputError(f"{flag} must be a whole number from {least} to {most:,}, not {value}.")
    return value


def counts(classes: int | None, samples: int | None) -> tuple[int, int]:
    """Checked, with a default for either that suits the other."""
    if samples is not None:
        whole("--samples", samples, 1, MAX_SAMPLES)
    if classes is None:
        classes = min(DEFAULT_CLASSES, samples or DEFAULT_CLASSES)
    whole("--classes", classes, 1, limits.MAX_CLASSES)
    if samples is not None and samples < classes:
        raise InputError(f"--samples counts those of all classes, so {samples:,} is too few for --classes {classes:,}.")
    return classes, samples or classes * SAMPLES_A_CLASS


def keep_flag(text: str) -> int | None:
    try:
        return parse_keep(text)
    except InputError:
        raise


def thread_count(given: int | None, board: Board | None) -> int:
    return whole("--threads", given, 1, 1024) if given is not None else board.cores if board else available_threads()


def planner_for(
    head: Mapping[str, Any], backbone: Backbone | None, classes: int, samples: int, keep: int | None, threads: int
) -> Planner:
    """`head` is `make_recipe`'s arguments, but for `hidden`."""
    if backbone is not None and head.get("raw"):
        raise InputError("--raw is for vectors; add `--backbone none`, or leave it out.")
    # A fault that no width could mend is reported now, and not taken for a head that is too wide.
    make_recipe(**{**head, "direct_link": False}, hidden=1)
    return lambda hidden: Plan(make_recipe(**head, hidden=hidden), backbone, classes, samples, keep, threads)


def planner_like(plan: Plan) -> Planner:
    """For heads that differ from this one in width, and in nothing else that takes room."""
    recipe = plan.recipe
    head = {key: getattr(recipe, key) for key in ("dim", "direct_link", "raw", "dtype", "readout", "c")}
    head["depth"] = max(len(recipe.layers), 1)
    return planner_for(head, plan.backbone, plan.classes, plan.samples, plan.keep, plan.threads)


def plan_of_store(folder: Path, threads: int) -> Plan:
    """An empty store counts as one class of one sample."""
    with Learner.open(folder) as learner:
        settings, summary = learner.settings(), learner.summary()
    counts = summary.classes | summary.background | summary.not_this
    return Plan(
        recipe=settings.recipe,
        backbone=stored_backbone(folder, settings),
        classes=max(len(counts), 1),
        samples=max(sum(counts.values()), 1),
        keep=settings.keep,
        threads=threads,
        stored_interval=settings.checkpoint_rows,
    )

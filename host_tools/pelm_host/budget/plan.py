"""What is being budgeted: a head, its backbone, and how much it has learned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError, Learner, Setup, limits
from pelm.backbone.embedder import available_threads
from pelm.head.recipe import Recipe, make_recipe
from pelm.settings import checkpoint_interval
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
    picture_room: int = 0
    """The room for kept pictures, or 0 if none are kept."""
    removed: int = 0
    """Samples that were removed, each of which leaves a mark."""

    @property
    def interval(self) -> int:
        """Samples between checkpoints."""
        return self.stored_interval or checkpoint_interval(self.recipe)


@dataclass(frozen=True)
class Use:
    """How the device is used from day to day."""

    per_day: float
    batch: int
    endurance_bytes: int
    baud: int
    removed: int = 0

    def __post_init__(self) -> None:
        if not 1e-6 <= self.per_day <= 1e9:
            raise InputError(f"--per-day must be above 0 and at most 1,000,000,000, not {self.per_day}.")
        whole("--batch", self.batch, 1, 10**7)
        whole("--baud", self.baud, 50, 10**9)
        whole("--removed", self.removed, 0, MAX_SAMPLES)


Planner = Callable[[int], Plan]
"""A function that gives the plan for a number of hidden units. It raises InputError where `init` would."""


def whole(flag: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise InputError(f"{flag} must be a whole number from {least} to {most:,}, not {value}.")
    return value


def counts(classes: int | None, samples: int | None) -> tuple[int, int]:
    """Check the numbers of classes and samples, and give either a default that suits the other."""
    if samples is not None:
        whole("--samples", samples, 1, MAX_SAMPLES)
    if classes is None:
        classes = min(DEFAULT_CLASSES, samples or DEFAULT_CLASSES)
    whole("--classes", classes, 1, limits.MAX_CLASSES)
    if samples is not None and samples < classes:
        raise InputError(f"--samples counts those of all classes, so {samples:,} is too few for --classes {classes:,}.")
    return classes, samples or classes * SAMPLES_A_CLASS


def thread_count(given: int | None, cores: int | None) -> int:
    return whole("--threads", given, 1, 1024) if given is not None else cores or available_threads()


def planner_for(
    setup: Setup, backbone: Backbone | None, classes: int, samples: int, threads: int, removed: int
) -> Planner:
    """Return a planner for heads that are as `setup` says, but for their hidden units."""
    if backbone is not None and setup.raw:
        raise InputError("--raw is for vectors; add `--backbone none`, or leave it out.")
    if backbone is None and setup.keep_pictures:
        raise InputError("--keep-pictures is for a store with a backbone; leave it out.")
    # A fault that no width could mend is reported now, and not taken for a head that is too wide.
    vectors = replace(setup, dim=backbone.dim if backbone else setup.dim, keep_pictures=False)
    settings = replace(vectors, direct_link=False, hidden=1).settings(None)
    room = settings.picture_room if setup.keep_pictures else 0
    plan = Plan(settings.recipe, backbone, classes, samples, settings.keep, threads, None, room, removed)
    return lambda hidden: replace(plan, recipe=replace(setup, hidden=hidden).recipe(plan.recipe.dim))


def planner_like(plan: Plan) -> Planner:
    """Return a planner for heads that differ from this one only in width."""
    head = {key: getattr(plan.recipe, key) for key in ("dim", "direct_link", "raw", "dtype", "readout", "c")}
    head["depth"] = max(len(plan.recipe.layers), 1)
    return lambda hidden: replace(plan, recipe=make_recipe(**head, hidden=hidden), stored_interval=None)


def plan_of_store(folder: Path, threads: int) -> Plan:
    """Describe a real store. An empty one counts as one class of one sample."""
    with Learner.open(folder) as learner:
        settings, summary = learner.settings(), learner.summary()
        backbone = stored_backbone(folder.expanduser(), settings)
    taught = summary.classes | summary.background | summary.not_this
    return Plan(
        recipe=settings.recipe,
        backbone=backbone,
        classes=max(len(taught), 1),
        samples=max(sum(taught.values()), 1),
        keep=settings.keep,
        threads=threads,
        stored_interval=settings.checkpoint_rows,
        picture_room=settings.picture_room if settings.keep_pictures else 0,
    )

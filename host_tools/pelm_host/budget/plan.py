"""What is being budgeted: a head, its backbone, and how much it has learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError, Learner, Setup, limits
from pelm.backbone.description import MAPS_STEP
from pelm.backbone.embedder import available_threads
from pelm.footprint import grid_tail_bytes, marked_pictures
from pelm.head.recipe import Recipe, make_recipe
from pelm.settings import Settings, checkpoint_interval
from pelm_host.budget.backbones import Backbone, stored_backbone

DEFAULT_CLASSES = 10
SAMPLES_A_CLASS = 100
MAX_SAMPLES = 10**10
MARKS_A_PICTURE = 10
_SHARE_A_MARK = 0.05
"""A mark keeps the cells beneath it again, which is about this share of its picture's."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    backbone: Backbone | None
    classes: int
    samples: int
    """For the find task, the pictures."""
    threads: int
    marks: float = MARKS_A_PICTURE
    """The things that are marked in each picture, for the find task."""
    removed: int = 0
    """Samples that were removed, each of which leaves a tombstone."""
    listens: bool = False
    """Whether its server listens on the network."""

    @property
    def recipe(self) -> Recipe:
        return self.settings.recipe

    @property
    def keep(self) -> int | None:
        return self.settings.keep

    @property
    def picture_room(self) -> int:
        """The room for kept pictures, or 0 if none are kept."""
        return self.settings.picture_room if self.settings.keep_pictures else 0

    @property
    def pixels(self) -> int:
        """How many the backbone sees of each picture."""
        framing = self.settings.framing
        return framing.width * framing.height if framing else 0

    @property
    def cells(self) -> int:
        """The rows that each picture gives."""
        return self.pixels // MAPS_STEP**2 if self.recipe.grid else 1

    @property
    def rows_a_sample(self) -> float:
        """The rows of the table of samples that each takes. A mark has one of its own."""
        return 1 + self.marks if self.settings.intake.marks else 1

    @property
    def sample_bytes(self) -> int:
        """The bytes of a sample's embedding, or of a picture's cells with its marks."""
        recipe = self.recipe
        if recipe.grid is None:
            return recipe.row_bytes
        # Coarse values are kept for one cell in four. Each cell also has a weight and a target.
        cell = recipe.row_bytes * (1 - 0.75 * recipe.grid.coarse / recipe.dim) + 2
        return round(self.cells * cell * (1 + _SHARE_A_MARK * (self.rows_a_sample - 1)))

    @property
    def interval(self) -> int:
        """Samples between checkpoints."""
        rows = self.settings.checkpoint_rows
        return math.ceil(grid_tail_bytes(self.settings) / self.sample_bytes) if self.recipe.grid else rows

    def keeping(self, keep: int | None) -> "Plan":
        return replace(self, settings=replace(self.settings, keep=keep))


@dataclass(frozen=True)
class Use:
    """How the device is used from day to day."""

    per_day: float
    batch: int
    endurance_bytes: int
    baud: int

    def __post_init__(self) -> None:
        if not 1e-6 <= self.per_day <= 1e9:
            raise InputError(f"--per-day must be above 0 and at most 1,000,000,000, not {self.per_day}.")
        whole("--batch", self.batch, 1, 10**7)
        whole("--baud", self.baud, 50, 10**9)


Planner = Callable[[int], Plan]
"""A function that gives the plan for a number of hidden units. It raises InputError where `init` would."""


def whole(flag: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise InputError(f"{flag} must be a whole number from {least} to {most:,}, not {value}.")
    return value


def counts(classes: int | None, samples: int | None, task: str = "classify") -> tuple[int, int]:
    """Check the numbers of classes and samples, and give either a default that suits the other."""
    if samples is not None:
        whole("--samples", samples, 1, MAX_SAMPLES)
    if classes is None:
        classes = 1 if task == "inspect" else min(DEFAULT_CLASSES, samples or DEFAULT_CLASSES)
    whole("--classes", classes, 1, limits.MAX_CLASSES)
    if task == "find":
        return classes, samples or SAMPLES_A_CLASS
    if samples is not None and samples < classes:
        raise InputError(f"--samples counts those of all classes, so {samples:,} is too few for --classes {classes:,}.")
    return classes, samples or classes * SAMPLES_A_CLASS


def thread_count(given: int | None, cores: int | None) -> int:
    return whole("--threads", given, 1, 1024) if given is not None else cores or available_threads()


def settings_for(setup: Setup, backbone: Backbone | None) -> Settings:
    """Return the settings that `init` would give a store. Raises InputError where it would."""
    return setup.settings(backbone.description() if backbone else None)


def planner_like(plan: Plan) -> Planner:
    """Return a planner for heads that differ from this one only in width."""
    recipe = plan.recipe
    head = {key: getattr(recipe, key) for key in ("dim", "direct_link", "raw", "dtype", "readout", "c")}

    def planner(hidden: int) -> Plan:
        if recipe.grid and not hidden:
            raise InputError("A grid needs hidden units.")
        other = replace(make_recipe(**head, depth=max(len(recipe.layers), 1), hidden=hidden), grid=recipe.grid)
        return replace(plan, settings=replace(plan.settings, recipe=other, checkpoint_rows=checkpoint_interval(other)))

    return planner


def plan_of_store(folder: Path, threads: int) -> Plan:
    """Describe a real store. An empty one counts as one class of one sample."""
    with Learner.open(folder) as learner:
        settings, summary = learner.settings(), learner.summary()
        backbone = stored_backbone(folder.expanduser(), settings)
    taught = summary.classes | summary.background | summary.not_this
    plan = Plan(settings, backbone, max(len(taught), 1), max(sum(taught.values()), 1), threads)
    if settings.intake.marks and (pictures := marked_pictures(folder.expanduser())):
        return replace(plan, samples=pictures, marks=sum(summary.classes.values()) / pictures)
    return plan

"""Which heads to try within a device's budget, and the figures of the one that is recommended."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pelm import InputError, Setup
from pelm.limits import MAX_WIDTH
from pelm.quality.tune import interval
from pelm.target import Progress
from pelm_host.budget.fit import Device, judge, largest_hidden, ram_needed
from pelm_host.budget.flash import checkpoint_bytes, predict_flash, solution_bytes
from pelm_host.budget.plan import Plan, counts, settings_for, whole
from pelm_host.budget.ram import predict_ram
from pelm_host.sizing.data import Source, Split
from pelm_host.sizing.exact import exact_answers
from pelm_host.sizing.slope import Descent, search, slope_quality, tangent
from pelm_host.sizing.trials import FEW_SAMPLES, Goal, Shape, Trial, doubts, standard_error

DEFAULT_MAX_HIDDEN = 4096
DEFAULT_STEP = 256
MAX_WIDTHS = 256
_USUAL_WIDTHS = (32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288)


@dataclass(frozen=True)
class Candidates:
    """Everything about a head but its shape."""

    source: Source
    classes: int
    samples: int
    threads: int
    device: Device | None

    def for_data(self, data: Split, classes: int | None, samples: int | None) -> "Candidates":
        """Budget for a store of all the data, unless `--classes` or `--samples` say otherwise."""
        classes = len(data.labels) if classes is None else classes
        held = (len(data.train_y) + len(data.validation_y)) * classes // len(data.labels)
        classes, samples = counts(classes, held if samples is None else samples)
        return replace(self, classes=classes, samples=samples)

    def shape(self, hidden: int) -> Shape:
        return Shape(hidden, self.source.setup.depth if hidden else 1, self.source.setup.activation)

    def plan(self, shape: Shape) -> Plan:
        setup, backbone = replace(self.source.setup, dim=self.source.dim, **shape._asdict()), self.source.backbone
        return Plan(settings_for(setup, backbone), backbone, self.classes, self.samples, self.threads)

    def allows(self, shape: Shape) -> bool:
        """Whether `init` takes it, and it fits."""
        try:
            plan = self.plan(shape)
        except InputError:
            return False
        return self.device is None or judge(plan, self.device).fits

    def widths(self, listed: str | None, step: int | None, most: int | None) -> tuple[list[int], list[int]]:
        """Return the widths to try, and those that the device rules out."""
        if listed is not None:
            if step is not None or most is not None:
                raise InputError("--widths lists every width to try; leave out --step and --max-hidden.")
            asked = self._listed(listed)
        else:
            asked = self._spaced(step, most)
        fitting = [hidden for hidden in asked if self.allows(self.shape(hidden))]
        if self.device is not None and listed is None and len(fitting) < len(asked):
            largest = largest_hidden(lambda hidden: self.plan(self.shape(hidden)), self.device)
            fitting = sorted({*fitting, largest}) if largest is not None and largest < asked[-1] else fitting
        if self.device is not None and not fitting:
            verdict = judge(self.plan(self.shape(asked[0])), self.device)
            raise InputError(f"Even --hidden {asked[0]} is too large. {verdict.message}")
        return fitting, [hidden for hidden in asked if hidden not in fitting]

    def _listed(self, text: str) -> list[int]:
        parts = [part.strip() for part in text.split(",")]
        if len(parts) > MAX_WIDTHS or not all(part.isascii() and part.isdigit() and len(part) < 10 for part in parts):
            raise InputError(f"--widths must be up to {MAX_WIDTHS} whole numbers, such as 0,256,1024, not {text!r}.")
        # A flag that no width could mend is named by itself.
        self.plan(self.shape(1))
        for hidden in map(int, parts):
            try:
                self.plan(self.shape(hidden))
            except InputError as error:
                raise InputError(f"--widths cannot have {hidden}: ", *error.args) from error
        return sorted(set(map(int, parts)))

    def _spaced(self, step: int | None, most: int | None) -> list[int]:
        linked = self.plan(self.shape(1)).recipe.linked
        room = MAX_WIDTH - linked
        most = min(DEFAULT_MAX_HIDDEN, room) if most is None else whole("--max-hidden", most, 1, room)
        steps = _USUAL_WIDTHS if step is None else range(whole("--step", step, 1, MAX_WIDTH), most, step)
        if len(steps) > MAX_WIDTHS:
            raise InputError(f"--step {step} makes over {MAX_WIDTHS} widths; raise it, or lower --max-hidden.")
        return [0] * bool(linked) + [hidden for hidden in steps if hidden < most] + [most]


def exact_trials(candidates: Candidates, widths: Sequence[int], data: Split, progress: Progress) -> list[Trial]:
    shapes = [candidates.shape(hidden) for hidden in widths]
    answers = exact_answers([candidates.plan(shape).recipe for shape in shapes], data, progress)
    accuracies = (answers == data.validation_y).mean(axis=1).tolist()
    return list(map(Trial, shapes, accuracies))


def slope_trials(
    candidates: Candidates,
    widths: Sequence[int],
    activations: Sequence[str],
    depths: Sequence[int],
    data: Split,
    goal: Goal,
    descent: Descent,
    progress: Progress,
) -> list[Trial]:
    done = 0

    def train(shape: Shape) -> tuple[float, ...] | None:
        nonlocal done
        progress(done := done + 1, None)
        return descent.accuracies(candidates.plan(shape).recipe, data) if candidates.allows(shape) else None

    return search(train, widths, activations, depths, goal)


def advise(
    candidates: Candidates, trials: Sequence[Trial], data: Split, goal: Goal, descent: Descent | None, flags: list[str]
) -> dict[str, Any]:
    """Return what `pelm size` reports. `flags` are those of `init`, but for the head's shape.

    A lead of one sample never decides, and nothing is recommended from too few samples.
    """
    point, held_out = partial(_point, candidates, descent), len(data.validation_y)
    goal = replace(goal, tolerance=max(goal.tolerance, 1 / held_out))
    chosen, warnings = goal.pick(trials), doubts(trials, held_out)
    store_accuracy, bounds = chosen.accuracy, interval(chosen.accuracy, held_out)
    # Too few samples cannot rank heads, but they may still prove that one reaches a target.
    is_shown = held_out >= FEW_SAMPLES or (goal.target is not None and bounds[0] >= goal.target)
    default_fits = candidates.allows(
        candidates.shape(
            candidates.source.setup.hidden_for(candidates.source.dim if candidates.source.backbone else None)
        )
    )
    init = ["pelm", "init", "STORE", *flags, *(_shape_flags(chosen.shape) if is_shown else [])]
    if descent is not None and is_shown:
        # A store solves for its readout, so it does not score just what gradient descent did.
        answers = exact_answers([candidates.plan(chosen.shape).recipe], data)
        store_accuracy = float((answers == data.validation_y).mean())
    ram = candidates.device and candidates.device.ram
    return {
        "method": "exact" if descent is None else "slope",
        "classes": len(data.labels),
        "train_samples": len(data.train_y),
        "validation_samples": held_out,
        "standard_error": standard_error(chosen.accuracy, held_out),
        "interval": bounds,
        "warnings": warnings,
        "curve": list(map(point, trials)),
        "accurate_enough": goal.threshold(trials),
        "reached": goal.is_met(chosen, trials),
        "recommended": {**point(chosen), "store_accuracy": store_accuracy} if is_shown else None,
        "init": shlex.join(init) if is_shown or default_fits else None,
        "ram_available_bytes": ram.available_bytes if ram else None,
        "slope": descent and slope_quality(trials, descent.order),
    }


def _point(candidates: Candidates, descent: Descent | None, trial: Trial) -> dict[str, Any]:
    plan = candidates.plan(trial.shape)
    point = {
        **trial.shape._asdict(),
        "width": plan.recipe.width,
        "accuracy": trial.accuracy,
        "head_bytes": sum(checkpoint_bytes(plan)) + solution_bytes(plan),
        "flash_bytes": predict_flash(plan).total,
        "peak_ram_bytes": predict_ram(plan).peak,
        "ram_needed_bytes": ram_needed(plan),
    }
    if descent is not None:
        slope, foretold = tangent(trial.epochs, descent.order)
        point |= {"slope": slope, "predicted_accuracy": foretold, "epochs": trial.epochs}
    return point


def _shape_flags(shape: Shape) -> list[str]:
    """Return --hidden, and whatever else of the shape differs from `init`'s defaults."""
    flags = ["--hidden", str(shape.hidden)]
    if shape.depth != Setup.depth:
        flags += ["--depth", str(shape.depth)]
    if shape.activation != Setup.activation:
        flags += ["--activation", shape.activation]
    return flags

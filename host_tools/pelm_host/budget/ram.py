"""Peak resident memory: the head's arrays, counted from its code, on top of measured constants."""

from dataclasses import dataclass
from itertools import pairwise

from pelm.enrolling import BATCH_ROWS
from pelm.head import packed
from pelm.head.hidden import BLOCK_ROWS
from pelm.head.solution import span
from pelm.head.solver import MAX_UPDATE_ROWS
from pelm_host.budget.flash import checkpoint_bytes, rows_between_checkpoints, solution_bytes
from pelm_host.budget.plan import Plan

MIB = 2**20


@dataclass(frozen=True)
class Runtime:
    library: float
    """MiB for importing it and running any model."""
    copies: dict[str, float]
    """Times the file's size that a loaded model holds, by precision."""
    activations: dict[str, float]
    """Bytes for each input pixel and thread, by precision."""


# Measured on x86-64 Linux. `python -m benchmarks.budget_predictions --constants` measures them again.
PROCESS_MIB = 50.0
SCIPY_MIB = 29.0
SERVER_MIB = 6.0
RUNTIMES = {
    "onnx": Runtime(30.0, {"int8": 2.4, "float32": 2.4}, {"int8": 100.0, "float32": 160.0}),
    "tflite": Runtime(12.0, {"int8": 2.0, "float32": 2.0}, {"int8": 100.0, "float32": 160.0}),
}

_STAGED_BYTES = 8 * MIB
_VECTORS_AT_ONCE, _PICTURES_AT_ONCE = 512, 16
_FEW_ROWS = 96
_SOLVE_COPIES_OF_P = 7


@dataclass(frozen=True)
class Ram:
    """The peak of each command's process, in bytes."""

    enrol: int
    solve: int
    predict: int
    """From the kept solution."""
    solve_and_predict: int
    serve: int
    """One process that does all of them for good, however many samples it comes to hold."""

    @property
    def peak(self) -> int:
        return max(self.enrol, self.solve, self.predict, self.solve_and_predict)


def predict_ram(plan: Plan) -> Ram:
    recipe, process, scipy = plan.recipe, PROCESS_MIB * MIB, SCIPY_MIB * MIB
    backbone, factor = backbone_bytes(plan), 8 * packed.size(recipe.width)
    has_checkpoint, every = plan.samples >= plan.interval, rows_between_checkpoints(plan)

    staged = min(plan.samples, BATCH_ROWS) * recipe.dim * 4 if plan.backbone else 0
    staged += min(plan.samples * recipe.row_bytes, _STAGED_BYTES if not plan.backbone else 0)
    learning = process + backbone + staged + 2 * min(plan.samples, BATCH_ROWS) * recipe.row_bytes
    checkpointing = scipy + _adding_up(plan, every) + 2 * BLOCK_ROWS * recipe.row_bytes

    tail = min(plan.samples, every)
    if plan.samples <= MAX_UPDATE_ROWS and recipe.c is None:
        # The dual form. Its rows, in float32 and twice in float64, stay beside their two working copies.
        held = (scipy if recipe.layers and plan.samples >= _FEW_ROWS else 0) + 16 * plan.samples * recipe.width
        solving = held + _weights(plan) + 20 * plan.samples * recipe.width + _class_work(plan)
    else:
        held = scipy + factor
        solving = scipy + max(_adding_up(plan, tail) + tail * recipe.row_bytes, _factoring(plan))

    answering = process + backbone + _answering(plan)
    return Ram(
        enrol=round(learning + checkpointing * has_checkpoint),
        solve=round(process + solving),
        predict=round(answering),
        solve_and_predict=round(max(process + solving, answering + held)),
        serve=round(
            answering
            + SERVER_MIB * MIB
            + _STAGED_BYTES
            + scipy
            + 16 * MAX_UPDATE_ROWS * recipe.width
            + max(factor + _adding_up(plan, every) + every * recipe.row_bytes, _factoring(plan))
            - _weights(plan)
        ),
    )


def backbone_bytes(plan: Plan) -> float:
    if (backbone := plan.backbone) is None:
        return 0
    runtime = RUNTIMES[backbone.format]
    # onnxruntime works on a picture in each thread. TFLite's threads share one.
    pixels = backbone.height * backbone.width * (plan.threads if backbone.format == "onnx" else 1)
    return (
        runtime.library * MIB
        + runtime.copies[backbone.precision] * backbone.file_bytes
        + runtime.activations[backbone.precision] * pixels
    )


def _weights(plan: Plan) -> int:
    fans = (plan.recipe.dim, *(layer.units for layer in plan.recipe.layers))
    return sum(4 * fan_in * units for fan_in, units in pairwise(fans))


def _hidden_rows(plan: Plan, rows: int) -> int:
    """Float32 hidden rows, with the inputs and inner layers that are alive beside them."""
    recipe = plan.recipe
    inner = min(max(len(recipe.layers) - 1, 0), 2) * recipe.hidden
    return 4 * rows * (recipe.width + recipe.dim - recipe.linked + inner)


def _adding_up(plan: Plan, rows: int) -> int:
    """M and P in float64, and a block of rows with its float32 product. The mapped checkpoint is gone by then."""
    entries, block = packed.size(plan.recipe.width), min(rows, BLOCK_ROWS)
    product = 4 * entries if block >= _FEW_ROWS else 0
    adding = _weights(plan) + _hidden_rows(plan, block) + product
    return 8 * (entries + plan.classes * plan.recipe.width) + max(adding, sum(checkpoint_bytes(plan)))


def _factoring(plan: Plan) -> int:
    """With --c, a spare copy of M is kept in case λ is too small to factor."""
    copies = 1 if plan.recipe.c is None else 2
    return 8 * copies * packed.size(plan.recipe.width) + _weights(plan) + _class_work(plan)


def _class_work(plan: Plan) -> int:
    return _SOLVE_COPIES_OF_P * 8 * plan.classes * plan.recipe.width


def _answering(plan: Plan) -> int:
    """W, the solution as it is kept and in float64, and a batch on its way through."""
    recipe, rows = plan.recipe, _PICTURES_AT_ONCE if plan.backbone else _VECTORS_AT_ONCE
    batch = _hidden_rows(plan, rows) + 8 * rows * (recipe.width + 2 * span(recipe) + recipe.dim + 4 * plan.classes)
    return _weights(plan) + solution_bytes(plan) + 8 * plan.classes * recipe.width + batch

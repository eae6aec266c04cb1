"""Peak resident memory: the head's arrays, counted from its code, on top of measured constants."""

from dataclasses import dataclass
from itertools import pairwise

from pelm.head import packed
from pelm.head.hidden import BLOCK_ROWS, BULK_ROWS
from pelm.head.scoring import span
from pelm.head.solver import MAX_UPDATE_ROWS
from pelm.head.sums import _FEW_ROWS
from pelm.limits import BATCH_ROWS
from pelm.limits import STAGED_IN_MEMORY_BYTES as _STAGED_BYTES
from pelm_host.budget.flash import checkpoint_bytes, rows_between_checkpoints, solution_bytes
from pelm_host.budget.plan import Plan

MIB = 2**20


@dataclass(frozen=True)
class Runtime:
    library_mib: float
    loading_copies: float
    """Times the file's size that it takes while it loads a model."""
    held_copies: float
    pixel_bytes: float
    """Activations, for each input pixel of each picture in progress."""


# Measured with ResNet-18 on x86-64 Linux: `python -m benchmarks.budget_predictions --constants`.
PROCESS_MIB = 50.0
SCIPY_MIB = 29.0
RUNTIMES = {
    ("onnx", "int8"): Runtime(32, 2.9, 2.0, 180),
    ("onnx", "float32"): Runtime(32, 4.0, 2.4, 200),
    ("tflite", "int8"): Runtime(14, 2.0, 2.0, 230),
    ("tflite", "float32"): Runtime(14, 2.0, 2.0, 330),
}
SERVER_MIB = 8.0
"""An allowance for the server's threads and messages."""

_VECTORS_AT_ONCE, _PICTURES_AT_ONCE = 512, 16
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
    recipe, scipy, every = plan.recipe, SCIPY_MIB * MIB, rows_between_checkpoints(plan)
    loading, backbone = _backbone(plan)

    # Pictures are committed every few seconds. Vectors are all checked first, and wait in a spooled file.
    learning: float = 0 if plan.backbone else min(plan.samples * recipe.row_bytes, _STAGED_BYTES)
    learning += 2 * min(plan.samples, BATCH_ROWS) * recipe.row_bytes
    if plan.samples >= plan.interval:
        learning += scipy + _adding_up(plan, every) + 2 * BLOCK_ROWS * recipe.row_bytes

    if plan.samples <= MAX_UPDATE_ROWS and recipe.c is None:
        library = scipy if recipe.layers and plan.samples >= BULK_ROWS else 0
        solver, solving = _spare_rows(plan, plan.samples), _updating(plan, plan.samples)
    else:
        library, solver, solving = scipy, 8 * packed.size(recipe.width), _solving(plan, min(plan.samples, every))

    answering = max(loading, backbone + _answering(plan))
    # A command lets go of the solver before it loads a backbone.
    after_solving = max(loading + _weights(plan), answering) if plan.backbone else answering + solver

    # A server may load its backbone again while it holds a factor, and never holds two factors.
    idle = 8 * packed.size(recipe.width) + _spare_rows(plan, MAX_UPDATE_ROWS)
    updating = 8 * packed.size(recipe.width) + _updating(plan, MAX_UPDATE_ROWS)
    serving = max(idle + answering + _weights(plan), backbone + max(updating, _solving(plan, every)))
    peaks = (
        max(loading, backbone + learning),
        library + solving,
        answering,
        library + max(solving, after_solving),
        scipy + SERVER_MIB * MIB + _STAGED_BYTES + serving,
    )
    return Ram(*(round(PROCESS_MIB * MIB + peak) for peak in peaks))


def _backbone(plan: Plan) -> tuple[float, float]:
    """While it loads, and while it runs."""
    if (backbone := plan.backbone) is None:
        return 0, 0
    runtime = RUNTIMES[backbone.format, backbone.precision]
    # onnxruntime works on a picture in each thread. TFLite's threads share one.
    pixels = backbone.height * backbone.width * (plan.threads if backbone.format == "onnx" else 1)
    library, size = runtime.library_mib * MIB, backbone.file_bytes
    return library + runtime.loading_copies * size, library + runtime.held_copies * size + runtime.pixel_bytes * pixels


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


def _solving(plan: Plan, tail: int) -> int:
    """With --c, a spare copy of M is kept in case λ is too small to factor."""
    copies = 1 if plan.recipe.c is None else 2
    factoring = 8 * copies * packed.size(plan.recipe.width) + _weights(plan) + _class_work(plan)
    return max(_adding_up(plan, tail) + tail * plan.recipe.row_bytes, factoring)


def _spare_rows(plan: Plan, rows: int) -> int:
    """U and A⁻¹U in float64: the dual form, or the samples since the last factor."""
    return 2 * 8 * rows * plan.recipe.width


def _updating(plan: Plan, rows: int) -> int:
    """Those rows are first made in working copies."""
    return _weights(plan) + _hidden_rows(plan, rows) + 2 * _spare_rows(plan, rows) + _class_work(plan)


def _class_work(plan: Plan) -> int:
    return _SOLVE_COPIES_OF_P * 8 * plan.classes * plan.recipe.width


def _answering(plan: Plan) -> int:
    """W, the solution as it is kept and in float64, and a batch on its way through."""
    recipe, rows = plan.recipe, _PICTURES_AT_ONCE if plan.backbone else _VECTORS_AT_ONCE
    batch = _hidden_rows(plan, rows) + 8 * rows * (recipe.width + 2 * span(recipe) + recipe.dim + 4 * plan.classes)
    return _weights(plan) + solution_bytes(plan) + 8 * plan.classes * recipe.width + batch

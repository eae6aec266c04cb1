"""Peak resident memory: the head's arrays, counted from its code, on top of measured constants."""

from dataclasses import dataclass, replace
from itertools import pairwise

from pelm.head import packed
from pelm.head.classifier import SCORES_AT_ONCE
from pelm.head.hidden import BLOCK_ROWS, BULK_ROWS, WIDENED_UNITS_IN_BULK, block_height
from pelm.head.readout import WIDENED_ROWS, Readout
from pelm.head.solution import span
from pelm.head.solver import MAX_ROWS_ON_A_FACTOR, MAX_UPDATE_ROWS
from pelm.limits import BACKBONE_GIVES_WAY_BYTES, BATCH_ROWS, PICTURES_AT_ONCE, STAGED_IN_MEMORY_BYTES, VECTORS_AT_ONCE
from pelm_host.budget.flash import checkpoint_bytes, picture_bytes, rows_between_checkpoints, solution_bytes
from pelm_host.budget.plan import Plan

MIB = 2**20


@dataclass(frozen=True)
class RuntimeFootprint:
    library_mib: float
    """The runtime's library, with Pillow's."""
    loading_copies: float
    """How many times the file's size it takes at its first start, when it optimises the graph."""
    held_copies: float
    shared_pixel_bytes: float
    """What it takes for each input pixel, however many pictures are in progress."""
    own_pixel_bytes: float
    """What it takes for each input pixel of each picture in progress."""


# Measured with ResNet-18 and MobileNetV3 on x86-64 Linux. `python -m benchmarks.budget_predictions` checks them.
RUNTIMES = {
    ("onnx", "int8"): RuntimeFootprint(25, 2.6, 1.0, 0, 165),
    ("onnx", "float"): RuntimeFootprint(25, 2.7, 1.9, 0, 165),
    ("tflite", "int8"): RuntimeFootprint(11, 2.0, 2.0, 40, 45),
    ("tflite", "float"): RuntimeFootprint(11, 2.0, 2.0, 135, 45),
}
_PROCESS_BYTES = 45 * MIB
_TEACHING_BYTES = 4 * MIB
"""The readers of data, and the pages of a change."""
_SCIPY_BYTES = 10 * MIB
"""SciPy's BLAS, with the buffers that a product touches."""
_SERVER_BYTES = 19 * MIB
"""The server's threads and messages, a sync's catalogue, and the largest picture that the line takes."""
_LISTENING_BYTES = 13 * MIB
"""The HTTP server, TLS and the page."""
_CLASS_BYTES = 1500
"""A class's label, ids and counts, as Python's objects."""
_GRID_COPIES = 2
"""Of a picture's hidden rows, while it is scored."""
_PICTURES_A_COMMIT = 256
"""About what the fastest boards embed between two commits of `learn`."""


@dataclass(frozen=True)
class Ram:
    """The peak of each command's process, in bytes."""

    enrol: int
    solve: int
    predict: int
    """An answer from the kept solution."""
    solve_and_predict: int
    serve: int
    """One process that does all of them for good, however many samples it comes to hold."""

    @property
    def peak(self) -> int:
        return max(self.enrol, self.solve, self.predict, self.solve_and_predict)


@dataclass(frozen=True)
class _Embedding:
    """What a backbone takes, in bytes."""

    library: float = 0
    first_start: float = 0
    lone: float = 0
    """With all the cores at work on one picture, as in a server."""
    stream: float = 0
    """With a picture on each core."""


def predict_ram(plan: Plan) -> Ram:
    backbone, process = _embedding(plan), _PROCESS_BYTES + plan.classes * _CLASS_BYTES
    server = _SERVER_BYTES + (_LISTENING_BYTES if plan.listens else 0)
    if plan.recipe.grid is not None:
        return _grid_ram(plan, backbone, process, server)
    answering = backbone.library + backbone.stream + _answering(plan)
    if plan.samples <= MAX_UPDATE_ROWS and plan.recipe.c is None:
        scipy = _SCIPY_BYTES if plan.recipe.layers and plan.samples >= BULK_ROWS else 0
        solver, solving = _solver(plan, plan.samples), _updating(plan, plan.samples)
    else:
        scipy, solver = _SCIPY_BYTES, _m(plan) + _solver(plan, 0)
        solving = _factoring(plan, _tail(plan), plan.samples)
    # A command lets go of the solver before it loads a backbone, but the heap keeps about half of what that held.
    after_solving = answering + (solver // 2 if plan.backbone else solver)
    return Ram(
        enrol=round(process + _TEACHING_BYTES + _learning(plan, backbone)),
        solve=round(process + scipy + solving),
        predict=round(process + answering),
        solve_and_predict=round(process + scipy + max(solving, after_solving)),
        serve=round(process + server + _SCIPY_BYTES + _serving(plan, backbone)),
    )


def _grid_ram(plan: Plan, backbone: _Embedding, process: int, server: int) -> Ram:
    """A grid is read a picture at a time, so nothing here grows with the number of pictures."""
    recipe, process = plan.recipe, process + _SCIPY_BYTES
    picture = 4 * plan.cells * (recipe.dim + _GRID_COPIES * recipe.width)
    weights = 4 * recipe.dim * recipe.hidden
    # M and its float32 product, beside a block of rows and one picture's cells.
    adding_up = 1.5 * _m(plan) + _p(plan) + weights + 3 * 4 * BLOCK_ROWS * recipe.width + 4 * plan.cells * recipe.dim
    # Each fold is solved from a copy of the sums.
    solving = _m(plan) + _p(plan) + 2 * solution_bytes(plan) + max(adding_up, _m(plan) + picture)
    answering = solution_bytes(plan) + weights + picture
    embedding, beside_m = backbone.library + backbone.stream, _backbone_beside_m(plan, backbone)
    return Ram(
        enrol=round(process + _TEACHING_BYTES + embedding + adding_up),
        solve=round(process + solving),
        predict=round(process + embedding + answering),
        solve_and_predict=round(process + max(solving, embedding + answering + solving / 3)),
        serve=round(process + server + backbone.library + max(beside_m + solving, backbone.lone + answering)),
    )


def _backbone_beside_m(plan: Plan, backbone: _Embedding) -> float:
    """A server unloads its backbone while it holds a large M."""
    return 0 if _m(plan) > BACKBONE_GIVES_WAY_BYTES else backbone.lone


def _embedding(plan: Plan) -> _Embedding:
    if (backbone := plan.backbone) is None:
        return _Embedding()
    runtime = RUNTIMES[backbone.format, "int8" if backbone.precision == "int8" else "float"]
    if backbone.format == "onnx" and (measured := backbone.facts.get("pixel_bytes")):
        runtime = replace(runtime, own_pixel_bytes=measured)
    # A CPU widens float16 weights to float32.
    size = backbone.file_bytes * (2 if backbone.precision == "float16" else 1)
    pixels = plan.pixels
    held, picture = runtime.held_copies * size + runtime.shared_pixel_bytes * pixels, runtime.own_pixel_bytes * pixels
    return _Embedding(
        runtime.library_mib * MIB, runtime.loading_copies * size, held + picture, held + picture * plan.threads
    )


def _learning(plan: Plan, backbone: _Embedding) -> float:
    recipe, batch = plan.recipe, min(plan.samples, BATCH_ROWS)
    if plan.backbone is None:
        # Vectors are all checked first, and wait in a spooled file.
        waiting = min(plan.samples * recipe.row_bytes, STAGED_IN_MEMORY_BYTES) + 2 * batch * recipe.row_bytes
    else:
        # Pictures are committed every few seconds, while the backbone stays at work.
        kept = picture_bytes(plan) if plan.picture_room else 0
        waiting = min(batch, _PICTURES_A_COMMIT) * (4 * recipe.dim + 2 * recipe.row_bytes + kept)
    # Suspects are judged by the class means, which are made from a copy of P's leading columns.
    work = 2 * 8 * plan.classes * span(recipe)
    if plan.samples >= plan.interval:
        adding_up = _adding_up(plan, rows_between_checkpoints(plan)) + 2 * BLOCK_ROWS * recipe.row_bytes
        work = _SCIPY_BYTES + max(work + _weights(plan), adding_up)
    return backbone.library + max(backbone.first_start, backbone.stream + waiting + work)


def _serving(plan: Plan, backbone: _Embedding) -> float:
    """Return a server's peak. It passes through every number of samples, and keeps its factor between enrolments."""
    factor = _m(plan) + _solver(plan, MAX_ROWS_ON_A_FACTOR)
    updating = max(_updating(plan, MAX_UPDATE_ROWS), _m(plan) + _updating(plan, MAX_ROWS_ON_A_FACTOR))
    tail = rows_between_checkpoints(plan)
    factoring = _factoring(plan, tail, plan.classes + tail)
    states = (
        backbone.first_start + _weights(plan) + solution_bytes(plan),
        backbone.lone + factor + _answering(plan),
        backbone.lone + updating,
        _backbone_beside_m(plan, backbone) + factoring,
    )
    return backbone.library + max(states)


def _tail(plan: Plan) -> int:
    """Return the most samples that may lie after the checkpoint."""
    return min(plan.samples, rows_between_checkpoints(plan))


def _m(plan: Plan) -> int:
    """Return the bytes of M in float64, which its factor takes too."""
    return 8 * packed.size(plan.recipe.width)


def _p(plan: Plan) -> int:
    return 8 * plan.classes * plan.recipe.width


def _weights(plan: Plan) -> int:
    fans = (plan.recipe.dim, *(layer.units for layer in plan.recipe.layers))
    return sum((1 if plan.recipe.exact else 4) * fan_in * units for fan_in, units in pairwise(fans))


def _hidden_rows(plan: Plan, rows: int) -> int:
    """Count float32 hidden rows, with the inputs, inner layers and widened weights that are alive beside them."""
    recipe = plan.recipe
    inner = min(max(len(recipe.layers) - 1, 0), 2) * recipe.hidden
    widened = 4 * min(_weights(plan), WIDENED_UNITS_IN_BULK * recipe.dim) if recipe.exact and rows >= BULK_ROWS else 0
    return 4 * rows * (recipe.width + recipe.dim - recipe.linked + inner) + widened


def _widened(plan: Plan) -> int:
    """Count a block of β in float64."""
    return 8 * min(plan.classes, WIDENED_ROWS) * plan.recipe.width


def _adding_up(plan: Plan, rows: int) -> int:
    """Count M and P, beside first the mapped checkpoint, and then a block of rows with its float32 product."""
    adding = _hidden_rows(plan, min(rows, block_height(plan.recipe))) + _m(plan) // 2
    return _m(plan) + _p(plan) + _weights(plan) + max(adding, sum(checkpoint_bytes(plan)))


def _solver(plan: Plan, rows: int) -> int:
    """Count P and A⁻¹P, and U and A⁻¹U, which are the dual form or the samples since the last factor."""
    return 2 * (_p(plan) + 8 * rows * plan.recipe.width)


def _fitting(plan: Plan, factor_copy: int = 0) -> int:
    """What fitting a solution needs beside the solver: β or the means, and one working copy or another."""
    recipe = plan.recipe
    embedding_means = 8 * plan.classes * span(recipe)
    working = max(_p(plan) + 2 * _widened(plan), 2 * embedding_means, factor_copy)
    return _p(plan) + Readout.stored_bytes(recipe, plan.classes) + working


def _factoring(plan: Plan, tail: int, samples: int) -> int:
    """Count a solve from the sums, with `tail` of the samples in the log."""
    recipe, freedom = plan.recipe, samples - plan.classes
    # Fitting inverts a float32 copy of the factor, unless the samples are few.
    is_copied = recipe.readout == "cosine" and freedom > MAX_UPDATE_ROWS
    inverse = _m(plan) // 2 if is_copied else 0
    # With --c, a spare M is kept in case λ is too small to factor.
    spare = 0 if recipe.c is None else _m(plan)
    fitting = _m(plan) + _weights(plan) + _solver(plan, 0) + max(spare, _fitting(plan, inverse))
    return max(_adding_up(plan, tail) + tail * recipe.row_bytes, fitting)


def _updating(plan: Plan, rows: int) -> int:
    """Count a solve that takes these rows as U."""
    return _weights(plan) + _hidden_rows(plan, rows) + _solver(plan, rows) + _fitting(plan)


def _answering(plan: Plan) -> int:
    """Count W, the solution, and a batch on its way through."""
    recipe, batch = plan.recipe, PICTURES_AT_ONCE if plan.backbone else VECTORS_AT_ONCE
    rows = min(batch, BULK_ROWS - 1, SCORES_AT_ONCE // plan.classes)
    block = _hidden_rows(plan, rows) + 8 * rows * (recipe.width + 2 * span(recipe) + 4 * plan.classes)
    working = _weights(plan) + _widened(plan) + 8 * batch * recipe.dim + block
    # While the solution is read, its file is mapped beside it.
    return solution_bytes(plan) + max(solution_bytes(plan), working)

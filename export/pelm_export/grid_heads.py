"""The pieces that follow a backbone's maps in an exported model of an inspect or a find store.

They follow `pelm.tasks.inspect` and `pelm.tasks.find` step by step. A grid is a matrix with a row for each cell.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.backbone.description import MAPS_STEP, Description, Part
from pelm.head.cells import PHASES, projection
from pelm.head.recipe import Recipe
from pelm.head.solution import float_matrix
from pelm.tasks.find import StrictDetector
from pelm.tasks.find.detector import FURTHEST_SIZE, LEAST_LEVEL, NOISE, STEEPNESS, TAKEN_BACK
from pelm.tasks.grid import logit, on_grid
from pelm.tasks.inspect import OWN_WEIGHT
from pelm.tasks.inspect.fit import HIGHEST_CELLS, LIMITS
from pelm.tasks.inspect.inspector import EMPTY_RATIO, Inspector
from pelm_export.graph import Graph, Shape, longs
from pelm_export.head import SCORES, STATE, add_state, sigmoid

# Further than any two rows of unit length can be.
_FAR = 10.0


class _GridGraph(Graph):
    def __init__(self, description: Description, recipe: Recipe) -> None:
        super().__init__("pelm/head/")
        self.recipe, self.parts = recipe, description.parts
        self.size = description.height, description.width
        self.rows, self.columns = (side // MAPS_STEP for side in self.size)
        self._outputs: dict[str, Shape] = {}

    def cells_of(self, part: Part) -> str:
        """Return a part's maps at their own resolution."""
        return self("Reshape", f"pelm/head/{part.output}", longs(-1, part.width))

    def on_grid(self, x: str, part: Part) -> str:
        """Bring a part's cells to the grid, by the matrices that `on_grid` amounts to along each axis."""

        def along(side: int) -> Array:
            lines = np.eye(-(-side // part.stride))[:, None].repeat(max(MAPS_STEP // part.stride, 1), axis=1)
            return on_grid(lines, part.stride, (side // MAPS_STEP, 1))[:, 0]

        return x if part.stride == MAPS_STEP else self.mixed(x, part, along)

    def mixed(self, x: str, part: Part, matrix_for: Callable[[int], Array]) -> str:
        """Mix the rows, and then the columns, by a (new, old) matrix that depends on the picture's side."""
        down, across = map(matrix_for, self.size)
        x = self("Transpose", self("Reshape", x, longs(down.shape[1], across.shape[1], -1)), perm=(2, 1, 0))
        x = self("MatMul", self("Transpose", self("MatMul", x, down.T), perm=(0, 2, 1)), across.T)
        return self("Transpose", self("Reshape", x, longs(part.width, -1)), perm=(1, 0))

    def logged(self, x: str) -> str:
        x = self("Mul", self.unit(x), self.recipe.input_scale / math.sqrt(len(self.parts)))
        return self("Round", self("Clip", x, -127.0, 127.0)) if self.recipe.exact else x

    def reaches(self, x: str, level: str | float) -> str:
        """Return 1 where x is at least the level, and 0 where it is less."""
        return self("Clip", self("Add", self("Mul", self("Sub", x, level), 1e12), 1.0), 0.0, 1.0)

    def output(self, name: str, x: str, *shape: int) -> None:
        self._outputs[name] = 1, *shape
        self.add("Reshape", [x, self.constant(f"pelm/head/{name}.shape", longs(1, *shape))], name)

    def finish(self) -> onnx.ModelProto:
        inputs = {
            f"pelm/head/{part.output}": [1, *(-(-side // part.stride) for side in self.size), part.width]
            for part in self.parts
        }
        outputs = {SCORES: self._outputs[SCORES], STATE: (1,), **self._outputs}
        return self.to_model(inputs, outputs, {STATE: np.int32})


def inspect_piece(description: Description, inspector: Inspector) -> tuple[onnx.ModelProto, list[str]]:
    """Build the piece that gives each product's score, the state and the heat map. Also return the labels."""
    g, classes = _GridGraph(description, inspector.recipe), inspector.classes
    products = sorted((i for i, entry in enumerate(classes) if entry.kind == "thing"), key=lambda i: classes[i].label)
    hidden = _fourier_rows(g)
    novelty = g.squared_length(g("Gemm", hidden, inspector.whitening, transB=1))
    mean_row = g.unit(g("ReduceMean", hidden, axes=[0]))
    distances = g("Reshape", g("Sqrt", g.squared_length(g("Sub", inspector.means, mean_row))), longs(1, -1))
    is_product = np.isin(range(len(classes)), products).astype(float)
    closeness, to_background = (g("Sub", -_FAR * (1 - kind), distances) for kind in (is_product, 1 - is_product))
    nearest = g("ArgMax", closeness, axis=1, keepdims=0)
    distance, to_background = (g("Mul", g("ReduceMax", x), -1.0) for x in (closeness, to_background))

    def deviations(measure: int, values: str) -> str:
        """Return by how many deviations the values are within the nearest product's limit."""
        centres, spreads = (g("Gather", norm[:, [measure]], nearest) for norm in norms)
        return g("Sub", LIMITS[measure], g("Div", g("Sub", g("Log", g("Add", values, 1e-6)), centres), spreads))

    norms = np.nan_to_num(inspector.norms, nan=1.0).swapaxes(0, 1)
    has_limit = g("Gather", np.isfinite(inspector.norms[:, 0, :1]).astype(float), nearest)
    margin = g("Min", deviations(0, _mean_of_highest(g, novelty)), deviations(1, distance))
    passes = g("Mul", has_limit, g.reaches(margin, logit(inspector.strictness)))
    emptiness = g("Sub", g("Mul", distance, g("Max", passes, EMPTY_RATIO)), to_background)
    is_judged = g("Mul", has_limit, g("Sub", 1.0, g.reaches(emptiness, 0.0)))
    score = g("Mul", sigmoid(g, margin), is_judged)
    g.output(SCORES, g("Mul", g("Gather", np.eye(len(classes))[:, products], nearest), score), len(products))
    excess = g("Sub", logit(inspector.strictness), deviations(0, novelty))
    g.output("heat", g("Mul", sigmoid(g, excess), is_judged), g.rows, g.columns)
    states = {"empty": emptiness, "known": g("Sub", passes, 1.0), "defective": g("Sub", has_limit, 1.0)}
    add_state(g, states, otherwise="unknown")
    return g.finish(), [classes[index].label for index in products]


def _fourier_rows(g: _GridGraph) -> str:
    def three_neighbours(side: int) -> Array:
        edged = np.pad(np.eye(side // MAPS_STEP), ((1, 1), (0, 0)), mode="edge")
        return np.asarray(edged[:-2] + edged[1:-1] + edged[2:])

    recipe, parts = g.recipe, []
    for part in g.parts:
        x = g.on_grid(g.cells_of(part), part)
        parts.append(g.logged(g("Add", g.mixed(x, part, three_neighbours), g("Mul", x, OWN_WEIGHT))))
    angles = g("Gemm", g("Concat", *parts, axis=1), float_matrix(g, projection(recipe).astype(np.int8)), transB=1)
    angles, step = g("Mul", angles, recipe.layers[0].fan_scale / recipe.input_scale), 2 * math.pi / PHASES
    angles = g("Mul", g("Round", g("Div", angles, step)), step) if recipe.exact else angles
    waves = (g("Reshape", g(wave, angles), longs(g.rows * g.columns, -1, 1)) for wave in ("Cos", "Sin"))
    hidden = g("Reshape", g("Concat", *waves, axis=2), longs(-1, recipe.width))
    return g("Round", g("Mul", hidden, 127.0)) if recipe.exact else hidden


def _mean_of_highest(g: _GridGraph, novelty: str) -> str:
    """Take the highest of the (cells, 1) values and set it to zero, several times over. Return their mean."""
    places, highest = np.arange(g.rows * g.columns, dtype=float)[:, None], []
    for _ in range(HIGHEST_CELLS):
        highest.append(g("ReduceMax", novelty))
        place = g("Cast", g("ArgMax", novelty, axis=0), to=onnx.TensorProto.FLOAT)
        novelty = g("Mul", novelty, g("Min", g("Abs", g("Sub", places, place)), 1.0))
    return g("Mean", *highest)


def find_piece(description: Description, predictor: StrictDetector) -> tuple[onnx.ModelProto, list[str]]:
    """Build the piece that gives each class's best score, the state, and maps of scores and sizes, with the labels."""
    detector = predictor.detector
    g, recipe, order = _GridGraph(description, detector.recipe), detector.recipe, np.argsort(detector.labels)
    fine = [g.logged(g.on_grid(g.cells_of(part), part)) for part in g.parts if part.stride <= MAPS_STEP]
    coarse = [g.on_grid(g.logged(g.cells_of(part)), part) for part in g.parts if part.stride > MAPS_STEP]
    x, (projected, direct, sizing) = (
        g("Concat", *fine, *coarse, axis=1),
        np.split(detector.weights, [recipe.hidden, -2]),
    )
    active = g("Relu", g("Gemm", x, projected, transB=1))
    heights = g(
        "Gemm", g("Concat", x, active, axis=1), np.hstack([direct, detector.beta[:, recipe.dim :]])[order], transB=1
    )
    clear = g("Relu", g("Sub", heights, NOISE))
    others = g("Min", g("Sub", g("ReduceSum", clear, longs(1)), clear), g("Mul", clear, 2.0))
    wins = g.reaches(heights, g("ReduceMax", heights, axes=[1]))
    heights = g("Add", heights, g("Mul", g("Mul", wins, others), TAKEN_BACK))
    scores = sigmoid(g, g("Mul", g("Sub", heights, detector.thresholds[order]), STEEPNESS))
    shape = g.rows, g.columns, len(order)
    g.output(SCORES, g("ReduceMax", scores, axes=[0]), len(order))
    g.output("maps", g("Mul", scores, g.reaches(heights, LEAST_LEVEL)), *shape)
    for axis, name in ((1, "widths"), (0, "heights")):
        change = g("Clip", g("Gemm", x, sizing[[axis]], transB=1), -FURTHEST_SIZE, FURTHEST_SIZE)
        cells = g("Exp", g("Add", change, detector.sizes[order, axis]))
        g.output(name, g("Min", g("Div", cells, float(shape[axis])), 1.0), *shape)
    levels = np.maximum(detector.thresholds[order] + logit(predictor.strictness) / STEEPNESS, LEAST_LEVEL)
    add_state(g, {"known": g("ReduceMax", g("Sub", heights, levels))}, otherwise="empty")
    return g.finish(), [detector.labels[index] for index in order]

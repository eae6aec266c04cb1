"""The pieces that make a backbone into a whole model: preprocessing before it, and the solved head after.

They follow `pelm.backbone.embedder` and `pelm.head` step by step, in float32.
"""

from typing import Any

import numpy as np
import onnx

from pelm.answering import Head
from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.head.hidden import activate, random_weights
from pelm.head.recipe import Recipe, index_scale, output_scale
from pelm.head.solution import ALIGNMENT_CEILING, BACKGROUND_CONFIDENCE, FLOOR
from pelm_export.graph import INPUT, TO_NCHW, Graph

SCORES = "scores"
_COLUMNS = np.array([1], np.int64)


def preprocessing_piece(description: Description) -> onnx.ModelProto:
    """uint8 RGB (1, height, width, 3) → the backbone's input."""
    graph, shape = Graph("pelm/pixels/"), [1, description.height, description.width, 3]
    x = graph("Cast", INPUT, to=onnx.TensorProto.FLOAT)
    if description.channels == "bgr":
        x = graph("Gather", x, np.array([2, 1, 0], np.int64), axis=3)
    x = graph("Div", graph("Sub", x, np.array(description.mean, float)), np.array(description.std, float))
    if description.layout == "nhwc":
        return graph.to_model({INPUT: shape}, {x: shape}, {INPUT: np.uint8})
    x = graph("Transpose", x, perm=TO_NCHW)
    return graph.to_model({INPUT: shape}, {x: [shape[axis] for axis in TO_NCHW]}, {INPUT: np.uint8})


def head_piece(description: Description, head: Head) -> tuple[onnx.ModelProto, list[str]]:
    """The backbone's outputs → (1, classes) scores, with the labels in their order. Background classes get none."""
    graph, recipe, labels = Graph("pelm/head/"), head.state.settings.recipe, head.labels
    inputs = {f"pelm/head/part{number}": [1, part.width] for number, part in enumerate(description.parts)}
    parts = [_unit(graph, name) for name in inputs]
    x = graph("Mul", _unit(graph, _joined(graph, parts)), float(recipe.input_scale))
    if recipe.exact:
        x = graph("Round", graph("Clip", x, -127.0, 127.0))
    units = _hidden_units(graph, recipe, x)
    hidden = _joined(graph, [x] * recipe.direct_link + [units] * bool(recipe.layers))
    scores = _scores(graph, head, hidden, x if recipe.direct_link else hidden)
    order = sorted(np.flatnonzero(~head.background).tolist(), key=labels.__getitem__)
    graph.add("Gather", [scores, graph.constant("pelm/head/order", np.array(order, np.int64))], SCORES, axis=1)
    return graph.to_model(inputs, {SCORES: [1, len(order)]}), [labels[index] for index in order]


def _joined(graph: Graph, names: list[str]) -> str:
    return graph("Concat", *names, axis=1) if len(names) > 1 else names[0]


def _squared_length(graph: Graph, x: str) -> str:
    return graph("ReduceSum", graph("Mul", x, x), _COLUMNS)


def _unit(graph: Graph, x: str) -> str:
    return graph("Div", x, graph("Sqrt", graph("Max", _squared_length(graph, x), 1e-30)))


def _matrix(graph: Graph, values: Array) -> Any:
    """int8 stays so in the file, at a quarter of the size."""
    return graph("Cast", values, to=onnx.TensorProto.FLOAT) if values.dtype == np.int8 else values


def _hidden_units(graph: Graph, recipe: Recipe, x: str) -> str:
    fan_in, scale = recipe.dim, recipe.input_scale
    for number, layer in enumerate(recipe.layers):
        weights, biases = random_weights(recipe.seed, number, layer, fan_in)
        matrix = _matrix(graph, weights.astype(np.int8) if layer.weights == "sign" else weights)
        z = graph(
            "Mul", graph("Gemm", x, matrix, transB=1), 2.0**-layer.shift if recipe.exact else float(layer.fan_scale)
        )
        if not recipe.exact:
            x = graph(layer.activation.title(), graph("Add", z, biases) if biases.any() else z)
        elif layer.activation == "relu":
            x = graph("Round", graph("Clip", z, 0.0, 127.0))
        else:
            table = np.rint(127 * activate(layer.activation, np.arange(-127, 128) / index_scale(layer, scale)))
            position = graph("Add", graph("Round", graph("Clip", z, -127.0, 127.0)), 127.0)
            x = graph("Gather", table, graph("Cast", position, to=onnx.TensorProto.INT32))
        fan_in, scale = layer.units, output_scale(layer, scale)
    return x


def _scores(graph: Graph, head: Head, hidden: str, x: str) -> str:
    """`Solution.scores`. `x` is the part of the hidden row over which distances are taken."""
    solution, background = head.solution, head.background.astype(float)
    centre_scale, from_mean, from_centre, misaligned, falloff = solution.weights
    beta = solution.readout.beta
    raw = graph("Mul", graph("Gemm", hidden, _matrix(graph, beta.values), transB=1), beta.scale)
    raw = graph("Add", raw, solution.readout.offset)
    best, top = graph("ArgMax", raw, axis=1, keepdims=0), graph("ReduceMax", raw)

    def of_best(values: Array) -> str:
        return graph("Gather", values[:, None], best)

    def penalty(point: Any, scale: Any, weight: float) -> str:
        distance = graph("Mul", _squared_length(graph, graph("Sub", x, point)), scale)
        return graph("Mul", graph("Log", graph("Add", distance, FLOOR)), weight)

    mean = graph("Mul", graph("Gather", _matrix(graph, solution.means.values), best), of_best(solution.means.scale))
    logit = graph("Add", of_best(solution.bias), graph("Mul", of_best(solution.slope), top))
    logit = graph("Sub", logit, penalty(mean, of_best(solution.mean_scale), from_mean))
    logit = graph("Sub", logit, penalty(solution.centre, centre_scale, from_centre))
    length = graph("Add", _squared_length(graph, graph("MatMul", raw, solution.whitening)), 1e-12)
    alignment = graph("Clip", graph("Div", top, graph("Sqrt", length)), -1.0, 1.0)
    logit = graph("Sub", logit, graph("Mul", graph("Log", graph("Sub", ALIGNMENT_CEILING, alignment)), misaligned))
    # Runtimes' own sigmoids round a small result to zero, which would lose the ranking of an unknown thing.
    odds = graph("Exp", graph("Mul", graph("Clip", logit, -30.0, 30.0), -1.0))
    confidence = graph("Div", of_best(1 - background), graph("Add", odds, 1.0))
    confidence = graph("Add", confidence, of_best(BACKGROUND_CONFIDENCE * background))
    return graph("Mul", confidence, graph("Exp", graph("Mul", graph("Sub", raw, top), falloff)))

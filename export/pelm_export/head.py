"""The pieces that make a backbone into a whole model: preprocessing before it, and the solved head after.

They follow `pelm.backbone.embedder` and `pelm.head` step by step, in float32.
"""

from collections.abc import Mapping

import numpy as np
import onnx

from pelm.backbone.description import Description
from pelm.head.classifier import DECLINED_CONFIDENCE, Classifier
from pelm.head.hidden import activate, random_weights
from pelm.head.recipe import Recipe, index_scale, output_scale
from pelm.head.solution import LOGIT_LIMIT, Formula, float_matrix
from pelm_export.graph import INPUT, TO_NCHW, Graph, longs

SCORES, STATE = "scores", "state"
STATES = ("unknown", "known", "empty", "defective")
"""By their numbers, which are also the C client's."""


def preprocessing_piece(description: Description) -> onnx.ModelProto:
    """Build the piece that turns (1, height, width, 3) uint8 RGB into the backbone's input."""
    graph, shape = Graph("pelm/pixels/"), [1, description.height, description.width, 3]
    x = graph("Cast", INPUT, to=onnx.TensorProto.FLOAT)
    if description.channels == "bgr":
        x = graph("Gather", x, longs(2, 1, 0), axis=3)
    x = graph("Div", graph("Sub", x, np.array(description.mean, float)), np.array(description.std, float))
    if description.layout == "nhwc":
        return graph.to_model({INPUT: shape}, {x: shape}, {INPUT: np.uint8})
    x = graph("Transpose", x, perm=TO_NCHW)
    return graph.to_model({INPUT: shape}, {x: [shape[axis] for axis in TO_NCHW]}, {INPUT: np.uint8})


def head_piece(description: Description, classifier: Classifier) -> tuple[onnx.ModelProto, list[str]]:
    """Build the piece that turns the backbone's outputs into (1, things) scores and a state. Also return the labels."""
    graph = Graph("pelm/head/")
    recipe = classifier.recipe
    inputs = {f"pelm/head/part{number}": [1, part.width] for number, part in enumerate(description.parts)}
    parts = [graph.unit(name) for name in inputs]
    x = graph("Mul", graph.unit(_joined(graph, parts)), float(recipe.input_scale))
    if recipe.exact:
        x = graph("Round", graph("Clip", x, -127.0, 127.0))
    units = _hidden_units(graph, recipe, x)
    hidden = _joined(graph, [x] * recipe.direct_link + [units] * bool(recipe.layers))
    every_score, is_empty = _scores(graph, classifier, hidden, x if recipe.direct_link else hidden)
    scores = graph.add(
        "Gather", [every_score, graph.constant("pelm/head/order", longs(*classifier.things))], SCORES, axis=1
    )
    is_known = graph("Sub", graph("ReduceMax", scores), classifier.strictness)
    add_state(graph, {"known": is_known, "empty": is_empty}, otherwise="unknown")
    model = graph.to_model(inputs, {SCORES: [1, len(classifier.things)], STATE: [1]}, {STATE: np.int32})
    return model, [classifier.labels[index] for index in classifier.things]


def add_state(graph: Graph, margins: Mapping[str, str], otherwise: str) -> None:
    """Add the output `state`: the number of the first state whose (1, 1) margin is not below zero.

    ArgMax takes the first of equal values, and so stands in for comparisons, which the converter to TFLite lacks.
    """
    columns = [graph("Min", margin, 0.0) for margin in margins.values()]
    first = graph("ArgMax", graph("Concat", *columns, np.zeros((1, 1)), axis=1), axis=1, keepdims=0)
    numbers = np.array([STATES.index(state) for state in (*margins, otherwise)], np.int32)
    graph.add("Gather", [graph.constant("pelm/head/states", numbers), first], STATE)


def sigmoid(graph: Graph, x: str) -> str:
    """Runtimes' own sigmoids round a small result to zero, which would lose the ranking of an unknown thing."""
    odds_against = graph("Exp", graph("Mul", graph("Clip", x, -LOGIT_LIMIT, LOGIT_LIMIT), -1.0))
    return graph("Div", 1.0, graph("Add", odds_against, 1.0))


def _joined(graph: Graph, names: list[str]) -> str:
    return graph("Concat", *names, axis=1) if len(names) > 1 else names[0]


def _hidden_units(graph: Graph, recipe: Recipe, x: str) -> str:
    fan_in, scale = recipe.dim, recipe.input_scale
    for number, layer in enumerate(recipe.layers):
        weights, biases = random_weights(recipe.seed, number, layer, fan_in)
        matrix = float_matrix(graph, weights.astype(np.int8) if layer.weights == "sign" else weights)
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


def _scores(graph: Graph, classifier: Classifier, hidden: str, embedding: str) -> tuple[str, str]:
    """Compute every class's score as `Classifier` does, and the margin by which the scene is empty."""
    solution = classifier.solution
    beta = solution.readout.beta
    raw = graph("Mul", graph("Gemm", hidden, float_matrix(graph, beta.values), transB=1), beta.scale)
    f = Formula(graph, graph("Add", raw, solution.readout.offset), embedding)
    confidence = sigmoid(graph, solution.export_logit(f))
    is_thing, is_background = (np.isin(classifier.kinds, kind).astype(float) for kind in ("thing", "background"))
    emptiness = f("Sub", f("Mul", confidence, f.of_best(is_background)), classifier.least_empty_confidence)
    best = f("Add", f("Mul", confidence, f.of_best(is_thing)), f.of_best(DECLINED_CONFIDENCE * (1 - is_thing)))
    return f("Mul", best, f("Exp", f("Mul", f("Sub", f.raw, f.top), solution.falloff))), emptiness

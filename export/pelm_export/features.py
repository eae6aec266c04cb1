"""Finding the pooled features in somebody else's network, and the piece that turns any tap into a vector."""

import difflib
import math
from collections.abc import Sequence

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import InputError
from pelm_export.graph import TO_NCHW, Graph, Shape
from pelm_export.network import Survey, downstream

_WEIGHTED = ("dense", "conv")


def centre_window(rows: int, columns: int) -> Array:
    """(rows, columns) float32 weights with a mean of 1: half a sine wave each way, since people aim at things."""
    window = np.outer(*(np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in (rows, columns)))
    return np.asarray(window / window.mean(), np.float32)


def _is_vector(shape: Shape) -> bool:
    return math.prod(shape) == max(shape, default=1)


def find_features(survey: Survey, pooling: str) -> str:
    """The tensor that a classifier reads, or a feature extractor gives. For `centre`, the maps behind it."""
    shapes = survey.shapes
    steps = [step for step in survey.steps if step.inputs and step.inputs[0] in shapes and step.outputs[0] in shapes]
    for step in reversed(steps):
        if step.kind == "pool" and _is_vector(shapes[step.outputs[0]]) and not _is_vector(shapes[step.inputs[0]]):
            later = downstream(survey.steps, step.outputs)
            # Squeeze-and-excite and layer norm pool too, but what they pool goes back into maps.
            if not all(_is_vector(shapes.get(name, ())) for name in later):
                continue
            kinds = {other.kind for other in steps if other.inputs[0] in later}
            if "softmax" in kinds and not kinds.intersection(_WEIGHTED):
                # Class scores are what is pooled, so the classifier is the convolution before.
                return next((s.inputs[0] for s in reversed(steps) if s.kind == "conv"), step.inputs[0])
            return step.inputs[0] if pooling == "centre" else step.outputs[0]
    outputs = [name for name in survey.outputs if name in shapes]
    if not outputs:
        raise InputError("No output of the model depends on the picture; name a tensor with --taps.")
    vectors = [name for name in outputs if _is_vector(shapes[name])]
    last = next((step for step in reversed(steps) if step.kind in _WEIGHTED), None)
    if vectors and last is not None and _is_vector(shapes[last.inputs[0]]):
        return last.inputs[0]
    return (vectors or outputs)[0]


def check_taps(survey: Survey, taps: Sequence[str]) -> None:
    for tap in taps:
        if tap not in survey.shapes:
            near = difflib.get_close_matches(tap, survey.shapes, 3) or list(survey.shapes)[-6:]
            listed = ", ".join(f"{name} {list(survey.shapes[name])}" for name in near)
            raise InputError(f"The model has no tensor {tap!r}; give --taps one such as {listed}.")
    if len(set(taps)) != len(taps):
        raise InputError("--taps names a tensor twice; name each once.")


def _channels_last(shape: Shape, picture: tuple[int, int], usually: bool) -> bool:
    """Maps keep the picture's proportions, which channels hardly ever happen to."""
    last, first = (abs(math.log(shape[i] / shape[i + 1] * picture[1] / picture[0])) for i in (1, 2))
    return usually if last == first else last < first


def pooling_piece(
    taps: dict[str, Shape], pooling: str, picture: tuple[int, int], usually_nhwc: bool
) -> onnx.ModelProto:
    """An output (1, width) under each tap's name. `picture` is the input's height and width."""
    graph, inputs, outputs = Graph("pelm/pool/"), {}, {}
    for number, (tap, shape) in enumerate(taps.items()):
        x = f"pelm/pool/tap{number}"
        inputs[x], width = shape, math.prod(shape)
        if len(shape) == 4 and not _is_vector(shape):
            if _channels_last(shape, picture, usually_nhwc):
                x, shape = graph("Transpose", x, perm=TO_NCHW), tuple(shape[axis] for axis in TO_NCHW)
            if pooling == "centre":
                x = graph("Mul", x, centre_window(*shape[2:])[None, None])
            x, width = graph("GlobalAveragePool", x), shape[1]
        elif pooling == "centre":
            raise InputError(f"--pooling centre needs maps, and {tap} is {list(shape)}; name some with --taps.")
        elif len(shape) == 3 and not _is_vector(shape):
            # A transformer's tokens.
            x, width = graph("Div", graph("ReduceSum", x, np.array([1], np.int64)), float(shape[1])), shape[2]
        outputs[graph.add("Reshape", [x, graph.constant(f"{x}.shape", np.array([1, width], np.int64))], tap)] = 1, width
    return graph.to_model(inputs, outputs)

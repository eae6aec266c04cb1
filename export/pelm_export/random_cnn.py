"""The CNN-ELM with random filters: a backbone that is generated from a seed, and needs no download."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from pelm import limits
from pelm.arrays import Array
from pelm.backbone.description import MAPS_STEP, USUAL_SIDE, Description, Part
from pelm.errors import Argument, InputError
from pelm.head.hidden import random_weights
from pelm.head.recipe import Layer
from pelm_export.graph import INPUT, TO_NHWC, Graph, Shape

_SIDE = 5
_PICTURE_SIDE = 32
_MAPS_LAYERS = ((16, 2), (24, 2), (32, 2), (48, 2), (48, 1))
"""The filters and stride of each layer."""
_OUTPUT = "maps"
# Layers are numbered past any head's, so that a filter never repeats a hidden unit of the same seed.
_FIRST_LAYER = 1000


def build_random_cnn(
    name: str, filters: Sequence[int], size: tuple[int, int] | None, seed: int
) -> tuple[onnx.ModelProto, Description]:
    """Build a 5 × 5 convolution, ReLU and 2 × 2 max-pool for each count of filters.

    The last maps are flattened and not pooled, since a random filter's average says little.
    """
    if not filters or not all(0 < count <= 1024 for count in filters) or not 0 <= seed < 2**63:
        raise InputError(f"{name} needs 1 to 1,024 filters in each layer, and a seed from 0 up; check them.")
    height, width = size or (_PICTURE_SIDE, _PICTURE_SIDE)
    graph, x, channels, rows, columns = Graph(), INPUT, 3, height, width
    source = hashlib.sha256()
    for number, count in enumerate(filters):
        kernel = _random_kernel(seed, number, (count, channels, _SIDE, _SIDE), source.update)
        x = graph.add("Conv", [x, graph.constant(f"conv{number}.weight", kernel)], f"conv{number}")
        x = graph.add("Relu", [x], f"{x}.relu")
        x = graph.add("MaxPool", [x], f"pool{number}", kernel_shape=[2, 2], strides=[2, 2])
        channels, rows, columns = count, (rows - _SIDE + 1) // 2, (columns - _SIDE + 1) // 2
    dim = channels * rows * columns
    if min(rows, columns) < 1:
        least = _SIDE * 2 ** len(filters) - (_SIDE - 1)
        raise InputError(
            f"{name} leaves nothing of a picture so small; use a ", Argument("size"), f" of {least} or more."
        )
    if dim > limits.MAX_DIM:
        raise InputError(
            f"{name} would give {dim:,} values, over the limit of {limits.MAX_DIM:,}; lower ", Argument("size"), "."
        )
    graph.add("Flatten", [x], _OUTPUT)
    description = _description(name, source.hexdigest(), height, width, (Part(_OUTPUT, dim),))
    return graph.to_model({INPUT: [1, 3, height, width]}, {_OUTPUT: [1, dim]}), description


def build_random_maps(name: str, task: str) -> tuple[onnx.ModelProto, Description]:
    """Build a stack of random 3 × 3 convolutions, whose last three give maps for inspecting or finding."""
    graph, x, channels, cell, parts = Graph("random/"), INPUT, 3, 1, []
    source = hashlib.sha256()
    for number, (count, stride) in enumerate(_MAPS_LAYERS):
        kernel = _random_kernel(0, number, (count, channels, 3, 3), source.update)
        x = graph("Relu", graph("Conv", x, kernel, strides=[stride] * 2, pads=[1] * 4))
        channels, cell = count, cell * stride
        if cell >= 8:
            parts.append(Part(graph.add("Transpose", [x], f"maps{number}", perm=TO_NHWC), count, cell))
    model = graph.to_model({INPUT: [1, 3, 0, 0]}, {part.output: [1, 0, 0, part.width] for part in parts})
    description = _description(name, source.hexdigest(), USUAL_SIDE, USUAL_SIDE, tuple(parts))
    return model, replace(description, step=MAPS_STEP, task=task)


def _random_kernel(seed: int, number: int, shape: Shape, record: Callable[[bytes], None]) -> Array:
    """Return layer `number`'s kernel, scaled to keep its input's variance. `record` gets the bytes of its weights."""
    fan_in = math.prod(shape[1:])
    weights, _ = random_weights(seed, _FIRST_LAYER + number, Layer(shape[0], "relu", "uniform", 1.0, 0), fan_in)
    record(weights.astype("<f4").tobytes())
    return weights.reshape(shape) * np.float32(math.sqrt(6 / fan_in))


def _description(name: str, source: str, height: int, width: int, parts: tuple[Part, ...]) -> Description:
    grey = (127.5, 127.5, 127.5)
    return Description(name, source, "onnx", "float32", height, width, "nchw", "rgb", grey, grey, parts, "none")

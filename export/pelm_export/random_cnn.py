"""The CNN-ELM with random filters: a backbone that is generated from a seed, and needs no download."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import onnx

from pelm import limits
from pelm.backbone.description import Description, Part
from pelm.errors import Argument, InputError
from pelm.head.hidden import random_weights
from pelm.head.recipe import Layer
from pelm_export.graph import INPUT, Graph

_SIDE = 5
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
    height, width = size or (32, 32)
    graph, source = Graph(), hashlib.sha256()
    x, channels, rows, columns = INPUT, 3, height, width
    for number, count in enumerate(filters):
        fan_in = channels * _SIDE**2
        weights, _ = random_weights(seed, _FIRST_LAYER + number, Layer(count, "relu", "uniform", 1.0, 0), fan_in)
        source.update(weights.astype("<f4").tobytes())
        kernel = weights.reshape(count, channels, _SIDE, _SIDE) * np.float32(math.sqrt(6 / fan_in))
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
    description = Description(
        name=name,
        source=source.hexdigest(),
        format="onnx",
        precision="float32",
        height=height,
        width=width,
        layout="nchw",
        channels="rgb",
        mean=(127.5, 127.5, 127.5),
        std=(127.5, 127.5, 127.5),
        parts=(Part(_OUTPUT, dim),),
        pooling="none",
    )
    return graph.to_model({INPUT: [1, 3, height, width]}, {_OUTPUT: [1, dim]}), description

"""Turning a tap's maps or tokens into one vector."""

import math
from dataclasses import dataclass

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export.graph import TO_NCHW, Graph, Shape


def centre_window(rows: int, columns: int) -> Array:
    """(rows, columns) float32 weights with a mean of 1: half a sine wave each way, since people aim at things."""
    window = np.outer(*(np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in (rows, columns)))
    return np.asarray(window / window.mean(), np.float32)


def is_vector(shape: Shape) -> bool:
    return math.prod(shape) == max(shape, default=1)


def is_maps(shape: Shape) -> bool:
    return len(shape) == 4 and not is_vector(shape)


@dataclass(frozen=True)
class Layout:
    """Where maps have their channels, in a network whose picture has this height and width."""

    height: int
    width: int
    usually_channels_last: bool

    def channels_last(self, shape: Shape) -> bool:
        """Maps keep the picture's proportions, which channels hardly ever happen to."""
        last, first = (abs(math.log(shape[i] / shape[i + 1] * self.width / self.height)) for i in (1, 2))
        return self.usually_channels_last if last == first else last < first

    def channels_first(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in TO_NCHW) if self.channels_last(shape) else shape


def pooling_piece(taps: dict[str, Shape], pooling: str, layout: Layout) -> onnx.ModelProto:
    """An output (1, width) under each tap's name."""
    graph, inputs, outputs = Graph("pelm/pool/"), {}, {}
    for number, (tap, shape) in enumerate(taps.items()):
        x = f"pelm/pool/tap{number}"
        inputs[x] = shape
        width = math.prod(shape)
        if is_maps(shape):
            _, width, rows, columns = layout.channels_first(shape)
            if layout.channels_last(shape):
                x = graph("Transpose", x, perm=TO_NCHW)
            if pooling == "centre":
                x = graph("Mul", x, centre_window(rows, columns)[None, None])
            x = graph("GlobalAveragePool", x)
        elif pooling == "centre":
            raise InputError(
                Argument("pooling", "centre"),
                f" needs maps, and {tap} is {list(shape)}; name some with ",
                Argument("taps"),
                ".",
            )
        elif len(shape) == 3 and not is_vector(shape):
            _, tokens, width = shape
            x = graph("Div", graph("ReduceSum", x, np.array([1], np.int64)), float(tokens))
        graph.add("Reshape", [x, graph.constant(f"{x}.shape", np.array([1, width], np.int64))], tap)
        outputs[tap] = 1, width
    return graph.to_model(inputs, outputs)

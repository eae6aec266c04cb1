"""A TFLite model's tensors as an ONNX graph reads them: in NCHW, and with real values."""

import math

import numpy as np

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export.graph import TO_NCHW, TO_NHWC, Graph, Shape, longs
from pelm_export.tflite.values import permuted
from pelm_export.tflite.writer import Writer


def refusal(what: str) -> InputError:
    return InputError(
        f"pelm cannot convert {what} from TFLite; keep the file's own ",
        Argument("format"),
        " and ",
        Argument("dtype"),
        ", or start from an ONNX file of the model.",
    )


class Operands:
    def __init__(self, source: Writer) -> None:
        self.source = source
        self.graph = Graph("pelm/tflite/")
        self.folded: dict[int, Array] = {}
        """The outputs of operators that only dequantise a constant."""

    def shape(self, index: int) -> Shape:
        shape = self.source.shape(index)
        return permuted(shape, TO_NCHW) if len(shape) == 4 else shape

    def grid(self, index: int) -> tuple[float, Array]:
        step, zero = self.source.grid(index) or (1.0, 0)
        if self.source.dtype(index).itemsize > 1:
            raise refusal("16-bit activations")
        return step, np.array(zero + (128 if self.source.dtype(index) == np.int8 else 0), np.uint8)

    def constant(self, index: int) -> Array | None:
        """Its real values."""
        values, stated = self.source.data(index), self.source.graph.tensors[index].quantization
        if values is None:
            return self.folded.get(index)
        if grid := self.source.grid(index):
            shape = [-1 if axis == stated.quantizedDimension or values.ndim == 1 else 1 for axis in range(values.ndim)]
            values = (values.astype(np.float64) - grid[1]) * np.reshape(stated.scale, shape)
        return np.asarray(values, np.float32) if np.asarray(values).dtype.kind == "f" else values

    def fixed(self, index: int) -> Array:
        if (values := self.constant(index)) is None:
            raise refusal(f"weights or axes that are computed, as {self.source.name(index)} is,")
        return values

    def stored(self, index: int) -> Array:
        """A quantised constant's integers."""
        if (values := self.source.data(index)) is None:
            raise refusal(f"quantised weights that are computed, as {self.source.name(index)} is,")
        return values

    def read(self, index: int) -> str:
        name = self.source.name(index)
        return self.graph("DequantizeLinear", name, *self.grid(index)) if self.source.grid(index) else name

    def operand(self, index: int, rank: int) -> str | Array:
        """For broadcasting to a tensor of this rank."""
        values, shape = self.constant(index), self.source.shape(index)
        if values is not None:
            return values[(None,) * (4 - values.ndim)].transpose(TO_NCHW) if rank == 4 else values
        if rank == 4 and len(shape) < 4:
            return self.reshaped(self.read(index), shape, (1,) * (4 - len(shape)) + shape)
        return self.read(index)

    def axis(self, axis: int, index: int) -> int:
        rank = len(self.source.shape(index))
        return TO_NCHW.index(axis % 4) if rank == 4 else int(axis % rank)

    def reshaped(self, x: str, old: Shape, new: Shape) -> str:
        """Both shapes are TFLite's."""
        if math.prod(old) == max(old, default=1) == max(new, default=1):
            return self.graph("Reshape", x, longs(*permuted(new, TO_NCHW) if len(new) == 4 else new))
        x = self.graph("Reshape", self.graph("Transpose", x, perm=TO_NHWC) if len(old) == 4 else x, longs(*new))
        return self.graph("Transpose", x, perm=TO_NCHW) if len(new) == 4 else x

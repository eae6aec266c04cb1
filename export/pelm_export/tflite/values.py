"""ONNX tensors as a TFLite model holds them: maps with their channels last, and integers with their grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm_export.graph import TO_NCHW, TO_NHWC, Shape
from pelm_export.network import Grid
from pelm_export.tflite.writer import Writer


@dataclass(frozen=True)
class Value:
    index: int
    moved: bool = False
    """Whether it is held as NHWC where the ONNX graph means NCHW."""


def permuted(shape: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


class Values(Writer):
    """A writer that changes a value's form only when an operator asks for it, and only once."""

    def __init__(self) -> None:
        super().__init__()
        self._forms: dict[tuple[str, int], int] = {}

    def emit(
        self, kind: str, inputs: Sequence[int], shape: Sequence[int], grid: Grid | None = None, /, **fields: Any
    ) -> int:
        """An operator with a new output: int8 if it has a grid, else float32 or `dtype`."""
        dtype = fields.pop("dtype", np.int8 if grid else np.float32)
        output = self.tensor(f"{kind.lower()}{len(self.graph.tensors)}", shape, dtype, grid)
        return self.operator(kind, inputs, output, **fields)

    def rearrange(self, kind: str, index: int, others: Sequence[int], shape: Sequence[int], **fields: Any) -> int:
        """An operator whose output is of the same type as its input."""
        return self.emit(kind, [index, *others], shape, self.grid(index), dtype=self.dtype(index), **fields)

    def reshape(self, index: int, shape: Sequence[int]) -> int:
        return self.rearrange("RESHAPE", index, [self.integers(shape)], shape)

    def transpose(self, index: int, order: Sequence[int]) -> int:
        shape = self.shape(index)
        long = [axis for axis in order if shape[axis] > 1]
        if long == sorted(long):
            return self.reshape(index, permuted(shape, order))
        return self.rearrange("TRANSPOSE", index, [self.integers(order)], permuted(shape, order))

    def real(self, value: Value) -> Value:
        if self.grid(value.index) is None:
            return value
        if ("real", value.index) not in self._forms:
            self._forms["real", value.index] = self.emit("DEQUANTIZE", [value.index], self.shape(value.index))
        return replace(value, index=self._forms["real", value.index])

    def arranged(self, value: Value | Array, moved: bool) -> int:
        """The tensor for a value or a constant, with its channels last if `moved`, and else as ONNX has it."""
        if isinstance(value, np.ndarray):
            return self.constant(value[(None,) * (4 - value.ndim)].transpose(TO_NHWC) if moved else value)
        if value.moved == moved:
            return value.index
        key, index = (f"moved {moved}", value.index), value.index
        if key not in self._forms:
            if len(shape := self.shape(index)) < 4:
                index = self.reshape(index, (1,) * (4 - len(shape)) + shape)
            self._forms[key] = self.transpose(index, TO_NHWC if moved else TO_NCHW)
        return self._forms[key]

    def pad(self, index: int, before: Sequence[int], after: Sequence[int], fill: float = 0.0) -> int:
        shape = [side + a + b for side, a, b in zip(self.shape(index), before, after, strict=True)]
        others = [self.integers(list(zip(before, after, strict=True)))]
        if not fill:
            return self.rearrange("PAD", index, others, shape)
        if grid := self.grid(index):
            integer = np.clip(np.rint(fill / grid[0]) + grid[1], -128, 127).astype(np.int8)
            others.append(self.constant(np.array([integer]), np.array([grid[0]]), zero=grid[1]))
        else:
            others.append(self.constant(np.array([fill], np.float32)))
        return self.rearrange("PADV2", index, others, shape)

"""Holds an ONNX graph on its way to TFLite: what is known of each tensor, and what has been written so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export import graph as graphs
from pelm_export.graph import TO_NCHW, TO_NHWC, Shape, clip_bounds, permuted
from pelm_export.network import Grid
from pelm_export.tflite.writer import Writer, schema

Node = onnx.NodeProto
ACTIVATIONS = {(0.0, np.inf): "RELU", (0.0, 6.0): "RELU6"}


@dataclass(frozen=True)
class Value:
    index: int
    moved: bool = False
    """Whether it is held as NHWC where the ONNX graph means NCHW."""


class ValueWriter(Writer):
    """A writer that changes a value's form only when an operator asks for it, and only once."""

    def __init__(self) -> None:
        super().__init__()
        self._forms: dict[tuple[str, int], int] = {}

    def emit(
        self, kind: str, inputs: Sequence[int], shape: Sequence[int], grid: Grid | None = None, /, **fields: Any
    ) -> int:
        """Add an operator with a new output, which is int8 if it has a grid, and otherwise float32 or `dtype`."""
        dtype = fields.pop("dtype", np.int8 if grid else np.float32)
        output = self.tensor(f"{kind.lower()}{len(self.graph.tensors)}", shape, dtype, grid)
        return self.operator(kind, inputs, output, **fields)

    def rearrange(self, kind: str, index: int, others: Sequence[int], shape: Sequence[int], **fields: Any) -> int:
        """Add an operator whose output has the type and grid of its input."""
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
        """Return the tensor for a value or constant, with its channels last if `moved`, and else as ONNX has it."""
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


def refusal(what: str) -> InputError:
    return InputError(
        f"pelm cannot convert {what} to TFLite; use ",
        Argument("format", "onnx"),
        ", or start from a TFLite file of the model.",
    )


class Translation:
    def __init__(self, model: onnx.ModelProto, seen: graphs.Seen) -> None:
        self.out = ValueWriter()
        self.seen = seen
        self.has_open_sides = 0 in graphs.shape_of(model.graph.input[0])
        self.constants = graphs.constants_of(model)
        self.readers = graphs.readers_of(model)
        self.makers = {node.output[0]: node for node in model.graph.node}
        self.values: dict[str, Value] = {}
        self.fused: dict[str, str] = {}
        """For an operator with a fused activation, the name of that activation's output."""

    def shape(self, name: str, moved: bool) -> Shape:
        return permuted(self.seen[name][0], TO_NHWC) if moved else self.seen[name][0]

    def value(self, name: str) -> Value:
        return self.values.get(name) or Value(self.out.constant(self.constants[name]))

    def real(self, name: str) -> Value:
        return self.out.real(self.value(name))

    def fixed(self, node: Node, position: int, default: Any = None) -> Any:
        name = node.input[position] if position < len(node.input) else ""
        if name and name not in self.constants:
            raise refusal(f"a {node.op_type} whose input {name} is not constant")
        return self.constants[name] if name else default

    def activation(self, node: Node) -> dict[str, int]:
        """Return the option that fuses a ReLU into this node, if that ReLU is its only reader."""
        after = self.readers.get(node.output[0], [])
        bounds = clip_bounds(after[0], self.constants) if len(after) == 1 else None
        if bounds is None or bounds not in ACTIVATIONS:
            return {}
        self.fused[node.output[0]] = after[0].output[0]
        return {"fusedActivationFunction": getattr(schema.ActivationFunctionType, ACTIVATIONS[bounds])}

    def stated_grid(self, node: Node) -> Grid:
        step, zero = self.fixed(node, 1), self.fixed(node, 2, np.zeros((), np.uint8))
        if step.size > 1 or zero.dtype.name not in ("int8", "uint8"):
            raise refusal("activations that are not quantised to 8 bits with one scale")
        return step.item(), zero.item() - (128 if zero.dtype == np.uint8 else 0)

    def grid(self, node: Node, inputs: Sequence[str]) -> Grid | None:
        """Return the output's grid, if the node can run on integers."""
        after = self.readers.get(self.fused.get(node.output[0], node.output[0]), [])
        integers = all(name in self.values and self.out.grid(self.values[name].index) for name in inputs)
        return self.stated_grid(after[0]) if integers and [n.op_type for n in after] == ["QuantizeLinear"] else None

    def scaled(self, kind: str, x: Value, constant: Any, **fields: Any) -> Value:
        other = self.out.arranged(np.atleast_1d(np.asarray(constant, np.float32)), x.moved)
        options = {} if kind in ("MAXIMUM", "MINIMUM") else {"options": kind.title(), **fields}
        return replace(x, index=self.out.emit(kind, [x.index, other], self.out.shape(x.index), **options))

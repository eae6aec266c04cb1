"""An ONNX graph on its way to TFLite: what is known of each tensor, and what has been written so far."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from pelm.errors import Argument, InputError
from pelm_export import graph as graphs
from pelm_export.graph import TO_NHWC, Shape, clip_bounds
from pelm_export.network import Grid
from pelm_export.tflite.values import Value, Values, permuted
from pelm_export.tflite.writer import schema

Node = onnx.NodeProto
ACTIVATIONS = {(0.0, np.inf): "RELU", (0.0, 6.0): "RELU6"}


def refusal(what: str) -> InputError:
    return InputError(
        f"pelm cannot convert {what} to TFLite; use ",
        Argument("format", "onnx"),
        ", or start from a TFLite file of the model.",
    )


class Translation:
    def __init__(self, model: onnx.ModelProto, seen: graphs.Seen) -> None:
        self.out = Values()
        self.seen = seen
        self.constants = graphs.constants_of(model)
        self.readers = graphs.readers_of(model)
        self.makers = {node.output[0]: node for node in model.graph.node}
        self.values: dict[str, Value] = {}
        self.fused: dict[str, str] = {}
        """An operator's output → that of the activation which it took in."""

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
        """Take in a ReLU that alone reads this node."""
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
        """The output's grid, if the node can run on integers."""
        after = self.readers.get(self.fused.get(node.output[0], node.output[0]), [])
        integers = all(name in self.values and self.out.grid(self.values[name].index) for name in inputs)
        return self.stated_grid(after[0]) if integers and [n.op_type for n in after] == ["QuantizeLinear"] else None

    def scaled(self, kind: str, x: Value, constant: Any, **fields: Any) -> Value:
        other = self.out.arranged(np.atleast_1d(np.asarray(constant, np.float32)), x.moved)
        options = {} if kind in ("MAXIMUM", "MINIMUM") else {"options": kind.title(), **fields}
        return replace(x, index=self.out.emit(kind, [x.index, other], self.out.shape(x.index), **options))

"""Rewrites the ONNX operators that TFLite lacks in terms of ONNX operators that it has."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, reduce

import numpy as np
import onnx

from pelm.arrays import Array
from pelm_export.graph import Graph, Seen, attributes_of, constants_of, longs, trace
from pelm_export.int8 import with_float_inputs

Node = onnx.NodeProto
# onnxruntime's own Gelu, which it runs whatever the model's opset.
_MICROSOFT = "com.microsoft"


def lowered(model: onnx.ModelProto) -> onnx.ModelProto:
    lowering = _Lowering(with_float_inputs(model))
    for node in lowering.model.graph.node:
        lowering.rewrite(node)
    result = lowering.graph.rewriting(lowering.model)
    if _MICROSOFT not in {entry.domain for entry in result.opset_import}:
        result.opset_import.add(domain=_MICROSOFT, version=1)
    return result


class _Lowering:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.graph = graph = Graph("pelm/lowered/")
        self._constants: Mapping[str, Array] = constants_of(model)
        self._makers = {node.output[0]: node for node in model.graph.node}
        # Each gives the tensor that stands for the node's output, or None to leave the node as it is.
        self._rules: dict[str, Callable[[Node], str | None]] = {
            "Sum": lambda node: self._fold("Add", node),
            "Mean": lambda node: graph("Div", self._fold("Add", node), float(len(node.input))),
            "Max": lambda node: self._fold("Max", node) if len(node.input) != 2 else None,
            "Min": lambda node: self._fold("Min", node) if len(node.input) != 2 else None,
            "Neg": lambda node: graph("Mul", node.input[0], -1.0),
            "Reciprocal": lambda node: graph("Div", 1.0, node.input[0]),
            "LeakyRelu": lambda node: self._leaky(node.input[0], attributes_of(node).get("alpha", 0.01)),
            "PRelu": lambda node: self._leaky(node.input[0], node.input[1]),
            "Pow": self._power,
            "LayerNormalization": self._layer_norm,
            "Mul": self._gelu,
        }

    def rewrite(self, node: Node) -> None:
        if node.op_type == "Split":
            self._split(node)
        elif node.op_type in self._rules and (result := self._rules[node.op_type](node)):
            if self.graph.nodes and self.graph.nodes[-1].output[0] == result not in node.input:
                self.graph.nodes[-1].output[0] = node.output[0]
            else:
                self.graph.add("Identity", [result], node.output[0])
        else:
            self.graph.nodes.append(node)

    @cached_property
    def _seen(self) -> Seen:
        return trace(self.model)

    def _is(self, name: str, number: float) -> bool:
        value = self._constants.get(name)
        return value is not None and value.size == 1 and math.isclose(value.item(), number, rel_tol=1e-3)

    def _fold(self, operator: str, node: Node) -> str:
        return str(reduce(lambda total, name: self.graph(operator, total, name), node.input))

    def _leaky(self, x: str, slope: str | float) -> str:
        graph = self.graph
        return graph("Add", graph("Max", x, 0.0), graph("Mul", graph("Min", x, 0.0), slope))

    def _power(self, node: Node) -> str | None:
        x, exponent = node.input
        if self._is(exponent, 2):
            return self.graph("Mul", x, x)
        return self.graph("Sqrt", x) if self._is(exponent, 0.5) else None

    def _layer_norm(self, node: Node) -> str | None:
        graph, stated, (x, scale, *bias) = self.graph, attributes_of(node), node.input
        if scale not in self._constants or self._constants[scale].ndim != 1 or stated.get("axis", -1) != -1:
            return None
        share = 1 / self._constants[scale].size

        def mean(values: str) -> str:
            return graph("Mul", graph("ReduceSum", values, longs(-1)), share)

        centred = graph("Sub", x, mean(x))
        deviation = graph("Sqrt", graph("Add", mean(graph("Mul", centred, centred)), stated.get("epsilon", 1e-5)))
        scaled = graph("Mul", graph("Div", centred, deviation), scale)
        return graph("Add", scaled, bias[0]) if any(bias) else scaled

    def _gelu(self, node: Node) -> str | None:
        """Fuse x · (erf(x / √2) + 1) · 0.5, in the order in which torch and pelm write it. TFLite has no Erf."""
        chain = [node]
        for operator, position in (("Mul", 0), ("Add", 1), ("Erf", 0), ("Div", 0)):
            maker = self._makers.get(chain[-1].input[position])
            if maker is None or maker.op_type != operator:
                return None
            chain.append(maker)
        halving, product, addition, _, division = chain
        x = product.input[0]
        constants = ((halving, 0.5), (addition, 1), (division, math.sqrt(2)))
        if division.input[0] != x or not all(self._is(step.input[1], number) for step, number in constants):
            return None
        return self.graph("Gelu", x, domain=_MICROSOFT)

    def _split(self, node: Node) -> None:
        axis = attributes_of(node).get("axis", 0)
        edges = np.cumsum([0, *(self._seen[name][0][axis] for name in node.output)])
        for name, start, end in zip(node.output, edges, edges[1:], strict=False):
            self.graph("Slice", node.input[0], longs(start), longs(end), longs(axis))
            self.graph.nodes[-1].output[0] = name

"""Builds an ONNX graph one node at a time, and inspects an existing one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pelm.arrays import Array
from pelm.backbone.description import USUAL_SIDE
from pelm.backbone.onnx_session import open_session

INPUT = "picture"
OPSET = 17
IR_VERSION = 8
PRODUCER = "pelm"
_BATCH_NORM_EPSILON = 1e-5

Shape = tuple[int, ...]
Seen = dict[str, tuple[Shape, np.dtype[Any]]]
"""Each tensor's shape and type."""
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class Graph:
    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._prefix = prefix

    def constant(self, name: str, value: Array | np.generic) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], name=output, **attributes))
        return output

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node under a made-up name. An input that is not a name becomes a constant, with floats as float32."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                value = self.constant(f"{self._prefix}constant{len(self.constants)}", array)
            names.append(value)
        return self.add(operator, names, f"{self._prefix}{operator}{len(self.nodes)}", **attributes)

    def squared_length(self, rows: str) -> str:
        return self("ReduceSum", self("Mul", rows, rows), longs(1))

    def unit(self, rows: str) -> str:
        """Scale each row to unit length."""
        return self("Div", rows, self("Sqrt", self("Max", self.squared_length(rows), 1e-30)))

    def to_model(
        self,
        inputs: Mapping[str, Sequence[int]],
        outputs: Mapping[str, Sequence[int]],
        dtypes: Mapping[str, Any] | None = None,
    ) -> onnx.ModelProto:
        """Make a model whose ends have these names and shapes. Ends that are not in `dtypes` are float32."""
        ends = [
            [declare(name, shape, (dtypes or {}).get(name, np.float32)) for name, shape in side.items()]
            for side in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, PRODUCER, ends[0], ends[1], self.constants)
        prune(graph)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, producer_name=PRODUCER
        )

    def rewriting(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Make a model with `model`'s ends and these nodes, which may read its constants. Drop what no output needs."""
        ours = {tensor.name for tensor in self.constants}.union(*(node.output for node in self.nodes))
        constants = self.constants + [tensor for tensor in model.graph.initializer if tensor.name not in ours]
        graph = helper.make_graph(self.nodes, PRODUCER, model.graph.input, model.graph.output, constants)
        prune(graph)
        return helper.make_model(
            graph, opset_imports=model.opset_import, ir_version=model.ir_version, producer_name=PRODUCER
        )


def prune(graph: onnx.GraphProto) -> None:
    """Delete the nodes and constants that no output needs."""
    needed = {end.name for end in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(name for node in within(graph.node[index]) for name in node.input if name)
        else:
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def folded_convolution(weights: Mapping[str, Array], conv: str, norm: str) -> tuple[Array, Array]:
    """Return a convolution's float32 kernel and bias, with the batch norm after it folded in. Raises KeyError."""
    keys = [f"{conv}.weight", *(f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var"))]
    kernel, gamma, beta, mean, variance = (weights[key].astype(np.float64) for key in keys)
    factor = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON)
    return (kernel.T * factor).T.astype(np.float32), (beta - factor * mean).astype(np.float32)


def longs(*values: Any) -> Array:
    """Return (n,) int64, as ONNX takes axes and shapes."""
    return np.array(values, np.int64)


def permuted(shape: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


def within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yield the node and the nodes in its branches, which may read the outer graph's tensors."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from within(inner)


def declare(name: str, shape: Sequence[int], dtype: Any = np.float32) -> onnx.ValueInfoProto:
    """Describe an input or output. A side of 0 is left open."""
    sides = [int(side) or None for side in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sides)


def shape_of(end: onnx.ValueInfoProto) -> Shape:
    """Return an input's or output's shape, with 0 for a side that is left open."""
    return tuple(max(side.dim_value, 0) for side in end.type.tensor_type.shape.dim)


def dtype_of(end: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(end.type.tensor_type.elem_type))


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def constants_of(model: onnx.ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def readers_of(model: onnx.ModelProto) -> dict[str, list[onnx.NodeProto]]:
    """List the nodes that read each tensor. An output of the graph counts as being read by an empty node."""
    readers = {end.name: [onnx.NodeProto()] for end in model.graph.output}
    for node in model.graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    return readers


def clip_bounds(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[float, float] | None:
    """Return the limits of a ReLU, or of a Clip whose limits are constant."""
    if node.op_type == "Relu":
        return 0.0, np.inf
    low, high = [*node.input[1:], "", ""][:2]
    if node.op_type != "Clip" or not all(name in constants for name in (low, high) if name):
        return None
    return constants[low].item() if low else -np.inf, constants[high].item() if high else np.inf


def open_probe(model: onnx.ModelProto, names: Sequence[str]) -> Any:
    """Open a session from which the tensors with these names can be fetched."""
    probe, ends = onnx.ModelProto(), {end.name for end in model.graph.output}
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in ends)
    return open_session(probe.SerializeToString())


def trace(model: onnx.ModelProto) -> Seen:
    """Run the model to find each tensor's shape and type, which ONNX's own inference cannot always do."""
    names = [name for node in model.graph.node for name in node.output if name]
    feed = {
        end.name: np.zeros([side or USUAL_SIDE for side in shape_of(end)], dtype_of(end)) for end in model.graph.input
    }
    values = {**feed, **dict(zip(names, open_probe(model, names).run(names, feed), strict=True))}
    return {name: (value.shape, value.dtype) for name, value in values.items() if isinstance(value, np.ndarray)}

"""Dense layers in int8, each finding the range of its input as it runs. That needs no calibration.

A transformer's activations vary too much from picture to picture for a fixed range. The nodes are those that
onnxruntime's own dynamic quantiser writes, which its sessions fuse into one operator.
"""

from collections.abc import Mapping

import numpy as np
import onnx

from pelm.arrays import Array
from pelm_export.graph import Graph, constants_of


def has_dense_layers(model: onnx.ModelProto) -> bool:
    matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    return any(node.op_type == "MatMul" and node.input[1] in matrices for node in model.graph.node)


def column_steps(matrix: Array) -> Array:
    """(outputs,) the finest step for each column of (inputs, outputs) that no processor saturates on.

    Without VNNI, x86 adds two neighbouring uint8 × int8 products in 16 bits, so those weights may sum to 128 at
    most. Unsigned weights would be safe too, but take 1.7 times as long where there is VNNI.
    """
    pairs = np.abs(matrix[:-1:2] + matrix[1::2]).max(axis=0, initial=0)
    return np.asarray(np.maximum(pairs, np.abs(matrix).max(axis=0)) / 127 + 1e-12, np.float32)


def dense(graph: Graph, x: str, weights: Array, steps: Array) -> str:
    """Float32 `x` times int8 `weights` (inputs, outputs), whose columns have these `steps`."""
    integers = graph("DynamicQuantizeLinear", x)
    step, zero = f"{integers}.step", f"{integers}.zero"
    graph.nodes[-1].output.extend([step, zero])
    sums = graph("MatMulInteger", integers, weights, zero, np.zeros(len(steps), np.int8))
    return graph("Mul", graph("Cast", sums, to=onnx.TensorProto.FLOAT), graph("Mul", step, steps))


def quantise_dense(model: onnx.ModelProto) -> onnx.ModelProto:
    """Every MatMul by a constant matrix."""
    graph, constants = Graph("pelm/dynamic/"), constants_of(model)
    for node in model.graph.node:
        matrix = constants.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix is None or matrix.ndim != 2:
            graph.nodes.append(node)
            continue
        steps = column_steps(matrix)
        dense(graph, node.input[0], np.rint(matrix.astype(np.float64) / steps).astype(np.int8), steps)
        graph.nodes[-1].output[0] = node.output[0]
    return graph.rewriting(model)


def with_float_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each such layer as a MatMul by its dequantised weights: the form that converts to float32 or to TFLite."""
    if not any(node.op_type == "MatMulInteger" for node in model.graph.node):
        return model
    graph, constants = Graph("pelm/undynamic/"), constants_of(model)
    makers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        if not _unpick(graph, node, makers, constants):
            graph.nodes.append(node)
    return graph.rewriting(model)


def _unpick(
    graph: Graph, node: onnx.NodeProto, makers: Mapping[str, onnx.NodeProto], constants: Mapping[str, Array]
) -> bool:
    """Write the MatMul, if this node is the Mul that ends a dynamic layer."""

    def maker(reader: onnx.NodeProto | None, position: int, operator: str) -> onnx.NodeProto | None:
        found = makers.get(reader.input[position]) if reader else None
        return found if found and found.op_type == operator else None

    if node.op_type != "Mul":
        return False
    product, scales = maker(maker(node, 0, "Cast"), 0, "MatMulInteger"), maker(node, 1, "Mul")
    quantiser = maker(product, 0, "DynamicQuantizeLinear")
    if not (product and scales and quantiser and {product.input[1], scales.input[1]} <= constants.keys()):
        return False
    weights = graph("DequantizeLinear", product.input[1], scales.input[1], *product.input[3:], axis=1)
    graph.add("MatMul", [quantiser.input[0], weights], node.output[0])
    return True

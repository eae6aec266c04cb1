"""A float ONNX graph → int8 in the QDQ form, given the range of each activation.

onnxruntime's own quantiser takes no ranges from outside, and a default backbone must not need
calibration pictures. Convolutions, residual sums and max-pooling go to integers; pooling stays float.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from pelm.arrays import Array
from pelm.backbone.onnx_runtime import import_onnxruntime
from pelm_export.graph import Graph

Ranges = Mapping[str, tuple[float, float]]


def weight_steps(kernel: Array) -> Array:
    """(out,) the finest step for each filter of a kernel (out, in, h, w) that no processor saturates on.

    Without VNNI, x86 adds the uint8 × int8 products of neighbouring input channels in 16 bits, so two
    such weights may sum to 128 at most. Keeping to that gives the same embedding there as on ARM.
    """
    taps = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    pairs = np.abs(taps[:, 1:] + taps[:, :-1]).max(axis=1, initial=0)
    return np.asarray(np.maximum(pairs, np.abs(taps).max(axis=1)) / 126)


def round_kernel(kernel: Array) -> Array:
    """Round (out, in, h, w) so that the errors cancel within each window, and then within each filter.

    Activations are positive and smooth, so errors that add up harm far more than ones that cancel.
    """
    rounded = np.rint(kernel)
    for shape in ((-1, kernel[0, 0].size), (len(kernel), -1)):
        values, errors = rounded.reshape(shape), (kernel - rounded).reshape(shape)
        short = np.rint(errors.sum(axis=1, keepdims=True))
        rank = np.argsort(np.argsort(-errors * np.sign(short), axis=1, kind="stable"), axis=1)
        values += np.sign(short) * (rank < np.abs(short))
    return np.asarray(rounded)


def _fused(model: onnx.ModelProto) -> dict[str, str]:
    """Each integer node's output → the tensor that gets a range: itself, or the ReLU that follows it."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in model.graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    ends = {}
    for node in model.graph.node:
        if node.op_type in ("Conv", "Add"):
            after = readers.get(node.output[0], [])
            ends[node.output[0]] = (after[0] if [n.op_type for n in after] == ["Relu"] else node).output[0]
    return ends


def measure_ranges(model: onnx.ModelProto, tensors: Iterable[Array]) -> dict[str, tuple[float, float]]:
    """Each activation's extremes, averaged over the inputs so that one outlier costs no precision, plus a fifth."""
    probe, names, first = onnx.ModelProto(), list(_fused(model).values()), model.graph.input[0].name
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = import_onnxruntime().InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    seen = np.array([[(x.min(), x.max()) for x in (t, *session.run(names, {first: t}))] for t in tensors])
    ranges = 1.2 * seen.mean(axis=0)
    ranges[0] = seen[:, 0].min(), seen[:, 0].max()
    return {
        name: (float(f"{low:.4g}"), float(f"{high:.4g}"))
        for name, (low, high) in zip([first, *names], ranges, strict=True)
    }


def quantise(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    graph, ends = Graph(), _fused(model)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    grids: dict[str, tuple[float, str, str]] = {}

    def to_integers(name: str, like: str | None = None) -> None:
        if like is None:
            low, high = min(ranges[name][0], 0.0), max(ranges[name][1], 1e-6)
            step = (high - low) / 255
            scale = graph.constant(f"{name}.scale", np.float32(step))
            grids[name] = step, scale, graph.constant(f"{name}.zero", np.uint8(round(-low / step)))
        else:
            grids[name] = grids[like]
        graph.add("QuantizeLinear", [name, *grids[name][1:]], f"{name}.uint8")

    def read(name: str, reader: str) -> str:
        if name not in grids:
            return graph.constant(name, constants.pop(name)) if name in constants else name
        return graph.add("DequantizeLinear", [f"{name}.uint8", *grids[name][1:]], f"{name}.for.{reader}")

    def read_constant(name: str, values: Array, steps: Array, dtype: type[np.generic]) -> str:
        scaled = values.astype(np.float64) / steps.reshape(-1, *[1] * (values.ndim - 1))
        integers = graph.constant(f"{name}.int", (round_kernel if values.ndim == 4 else np.rint)(scaled).astype(dtype))
        scale, zero = (
            graph.constant(f"{name}.scale", steps),
            graph.constant(f"{name}.zero", np.zeros(len(steps), dtype)),
        )
        return graph.add("DequantizeLinear", [integers, scale, zero], name, axis=0)

    to_integers(model.graph.input[0].name)
    for node in model.graph.node:
        output = node.output[0]
        if node.op_type == "Relu" and output in ends.values():
            continue  # Its range starts at zero, so quantising does its work.
        if node.op_type == "Conv":
            x, kernel, bias = node.input
            # A dead channel's step must still leave its bias inside int32.
            floor = np.abs(constants[bias]) / grids[x][0] / 2**30 + 1e-12
            steps = np.maximum(weight_steps(constants[kernel]), floor).astype(np.float32)
            inputs = [
                read(x, output),
                read_constant(kernel, constants[kernel], steps, np.int8),
                read_constant(bias, constants[bias], steps * np.float32(grids[x][0]), np.int32),
            ]
        else:
            inputs = [read(name, output) for name in node.input]
        graph.add(node.op_type, inputs, ends.get(output, output))
        graph.nodes[-1].attribute.extend(node.attribute)
        if output in ends or node.op_type == "MaxPool":
            to_integers(ends.get(output, output), like=node.input[0] if node.op_type == "MaxPool" else None)
    shapes = [
        {end.name: [d.dim_value for d in end.type.tensor_type.shape.dim] for end in side}
        for side in (model.graph.input, model.graph.output)
    ]
    return graph.to_model(*shapes)

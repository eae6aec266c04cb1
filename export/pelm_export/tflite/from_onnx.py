"""Converts ONNX to TFLite, for the operators of ResNets, MobileNets, vision transformers and pelm's own head.

An operator between DequantizeLinear and QuantizeLinear becomes one integer operator, where TFLite has one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from pelm_export import graph as graphs
from pelm_export.graph import TO_NCHW, TO_NHWC, attributes_of, clip_bounds, permuted
from pelm_export.int8 import real_values
from pelm_export.tflite import layers
from pelm_export.tflite.rewrites import lowered
from pelm_export.tflite.translation import ACTIVATIONS, Node, Translation, Value, refusal
from pelm_export.tflite.writer import Writer, schema

_UNARY = {
    "HardSwish": "HARD_SWISH",
    "Sigmoid": "LOGISTIC",
    "Tanh": "TANH",
    "Sqrt": "SQRT",
    "Log": "LOG",
    "Exp": "EXP",
    "Round": "ROUND",
    "Abs": "ABS",
    "Sin": "SIN",
    "Cos": "COS",
}
_BINARY = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL", "Div": "DIV", "Max": "MAXIMUM", "Min": "MINIMUM"}
_REDUCING = {
    "GlobalAveragePool": "MEAN",
    "GlobalMaxPool": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceSum": "SUM",
    "ReduceMax": "REDUCE_MAX",
}


def from_onnx(model: onnx.ModelProto, move_input: bool = False) -> Writer:
    """Convert a model, keeping the names and shapes of its ends. With `move_input`, an NCHW input becomes NHWC."""
    model = lowered(model)
    if others := sorted({node.op_type for node in model.graph.node} - _HANDLERS.keys()):
        raise refusal(f"the operator{'s' * (len(others) > 1)} {', '.join(others)}")
    t = Translation(model, graphs.trace(model))
    out = t.out
    for end in model.graph.input:
        index = out.tensor(end.name, t.shape(end.name, move_input), graphs.dtype_of(end))
        t.values[end.name] = Value(index, move_input)
        out.leave_open(index, permuted(graphs.shape_of(end), TO_NHWC) if move_input else graphs.shape_of(end))
        out.graph.inputs.append(index)
    for node in model.graph.node:
        count = len(out.graph.tensors)
        if node.output[0] not in t.values and (value := _HANDLERS[node.op_type](t, node)):
            name = t.fused.get(node.output[0], node.output[0])
            t.values[name] = value
            if value.index >= count:
                out.graph.tensors[value.index].name = name
    for end in model.graph.output:
        index = out.arranged(out.real(t.values[end.name]), False)
        if index in out.graph.inputs + out.graph.outputs:
            index = out.reshape(index, out.shape(index))
        out.graph.tensors[index].name = end.name
        out.leave_open(index, graphs.shape_of(end))
        out.graph.outputs.append(index)
    return out


def _same(t: Translation, node: Node) -> Value:
    return t.value(node.input[0])


def _quantise(t: Translation, node: Node) -> Value:
    x, grid = t.value(node.input[0]), t.stated_grid(node)
    if t.out.grid(x.index) == grid:
        return x
    return replace(x, index=t.out.emit("QUANTIZE", [t.out.real(x).index], t.out.shape(x.index), grid))


def _dequantise(t: Translation, node: Node) -> Value | None:
    if node.input[0] in t.constants:
        t.constants[node.output[0]] = real_values(node, t.constants)
        return None
    x = t.values[node.input[0]]
    if grid := t.out.grid(x.index):
        rescaling = t.fixed(node, 1).item() / grid[0]
        return x if rescaling == 1 else t.scaled("MUL", t.out.real(x), rescaling)
    x = replace(x, index=t.out.emit("CAST", [x.index], t.out.shape(x.index)))
    return t.scaled("MUL", t.scaled("SUB", x, t.fixed(node, 2, 0)), t.fixed(node, 1))


def _cast(t: Translation, node: Node) -> Value:
    source, (shape, dtype) = t.constants.get(node.input[0]), t.seen[node.output[0]]
    if source is not None and source.dtype == np.int8 and dtype == np.float32:
        return Value(t.out.emit("DEQUANTIZE", [t.out.constant(source, np.ones(1))], shape))
    x = t.value(node.input[0])
    if dtype == np.float16 or (t.seen.get(node.input[0], (0, dtype))[1].kind != "f" and t.out.grid(x.index)):
        raise refusal("a cast to float16, or of quantised values,")
    x = t.out.real(x)
    if t.out.dtype(x.index) == dtype:
        return x
    return replace(x, index=t.out.emit("CAST", [x.index], t.out.shape(x.index), dtype=dtype))


def _unary(t: Translation, node: Node) -> Value:
    x = t.real(node.input[0])
    return replace(x, index=t.out.emit(_UNARY[node.op_type], [x.index], t.out.shape(x.index)))


def _clip(t: Translation, node: Node) -> Value:
    x = t.real(node.input[0])
    low, high = clip_bounds(node, t.constants) or (t.fixed(node, 1), t.fixed(node, 2))
    if (low, high) in ACTIVATIONS:
        return replace(x, index=t.out.emit(ACTIVATIONS[low, high], [x.index], t.out.shape(x.index)))
    return t.scaled("MINIMUM", t.scaled("MAXIMUM", x, low), high)


def _binary(t: Translation, node: Node) -> Value:
    kind, fields, grid = _BINARY[node.op_type], dict[str, Any](), None
    if len(node.input) != 2 or t.seen[node.output[0]][1] != np.float32:
        raise refusal(f"a {node.op_type} of anything but two float32 tensors")
    if kind not in ("MAXIMUM", "MINIMUM"):
        fields = {"options": kind.title(), **t.activation(node)}
        grid = t.grid(node, node.input) if kind in ("ADD", "MUL") else None
    moved = len(t.seen[node.output[0]][0]) == 4 and any(t.values[name].moved for name in node.input if name in t.values)
    read = t.value if grid else t.real
    inputs = [t.out.arranged(read(n) if n in t.values else t.constants[n], moved) for n in node.input]
    return Value(t.out.emit(kind, inputs, t.shape(node.output[0], moved), grid, **fields), moved)


def _reduce(t: Translation, node: Node) -> Value:
    x, (shape, _) = t.real(node.input[0]), t.seen[node.output[0]]
    rank = len(t.out.shape(x.index))
    whole = range(2 if node.op_type.startswith("Global") else 0, rank)
    axes = sorted(axis % rank for axis in attributes_of(node).get("axes", t.fixed(node, 1, whole)))
    keep = len(shape) == rank
    moved = x.moved and (keep or axes == [2, 3])
    axes = sorted(TO_NHWC.index(axis) for axis in axes) if moved else axes
    inputs = [t.out.arranged(x, moved), t.out.integers(axes)]
    shape = t.shape(node.output[0], moved and keep)
    index = t.out.emit(_REDUCING[node.op_type], inputs, shape, options="Reducer", keepDims=keep)
    return Value(index, moved and keep)


def _reshape(t: Translation, node: Node) -> Value:
    x = t.value(node.input[0])
    shape = t.out.shape(x.index)
    index = x.index if math.prod(shape) == max(shape, default=1) else t.out.arranged(x, False)
    return Value(t.out.reshape(index, t.shape(node.output[0], False)))


def _transpose(t: Translation, node: Node) -> Value:
    x = t.value(node.input[0])
    order = tuple(attributes_of(node).get("perm", range(len(t.out.shape(x.index)))[::-1]))
    if order == (TO_NHWC if x.moved else TO_NCHW):
        return Value(x.index, not x.moved)
    return Value(t.out.transpose(t.out.arranged(x, False), order))


def _pad(t: Translation, node: Node) -> Value:
    x = t.value(node.input[0])
    if attributes_of(node).get("mode", b"constant") != b"constant" or t.fixed(node, 1).min() < 0:
        raise refusal("a Pad that reflects, wraps or crops")
    pads = np.zeros((2, len(t.out.shape(x.index))), int)
    pads[:, t.fixed(node, 3, slice(None))] = t.fixed(node, 1).reshape(2, -1)
    before, after = pads[:, TO_NHWC] if x.moved else pads
    return replace(x, index=t.out.pad(x.index, before, after, np.asarray(t.fixed(node, 2, 0.0)).item()))


def _concat(t: Translation, node: Node) -> Value:
    values = [t.real(name) for name in node.input]
    moved = any(value.moved for value in values)
    shape = t.shape(node.output[0], moved)
    axis = attributes_of(node)["axis"] % len(shape)
    inputs, axis = [t.out.arranged(value, moved) for value in values], TO_NHWC.index(axis) if moved else axis
    return Value(t.out.emit("CONCATENATION", inputs, shape, options="Concatenation", axis=axis), moved)


def _gather(t: Translation, node: Node) -> Value:
    x, positions = t.out.arranged(t.real(node.input[0]), False), t.value(node.input[1]).index
    axis = attributes_of(node).get("axis", 0) % len(t.out.shape(x))
    if node.input[1] in t.constants:
        positions = t.out.integers(t.constants[node.input[1]] % t.out.shape(x)[axis])
    shape = t.shape(node.output[0], False)
    return Value(t.out.rearrange("GATHER", x, [positions], shape, options="Gather", axis=axis))


def _argmax(t: Translation, node: Node) -> Value:
    x = t.out.arranged(t.real(node.input[0]), False)
    axis, shape = attributes_of(node).get("axis", 0), t.shape(node.output[0], False)
    inputs, fields = [x, t.out.integers([axis])], {"outputType": schema.TensorType.INT64}
    index = t.out.emit(
        "ARG_MAX", inputs, np.delete(t.out.shape(x), axis).tolist(), dtype=np.int64, options="ArgMax", **fields
    )
    return Value(index if t.out.shape(index) == shape else t.out.reshape(index, shape))


def _softmax(t: Translation, node: Node) -> Value:
    x, shape = t.out.arranged(t.real(node.input[0]), False), t.shape(node.output[0], False)
    if attributes_of(node).get("axis", -1) % len(shape) != len(shape) - 1:
        raise refusal("a Softmax over any but the last axis")
    return Value(t.out.emit("SOFTMAX", [x], shape, options="Softmax", beta=1.0))


def _hard_sigmoid(t: Translation, node: Node) -> Value:
    stated, relu6 = attributes_of(node), schema.ActivationFunctionType.RELU6
    x = t.scaled("MUL", t.real(node.input[0]), 6 * stated.get("alpha", 0.2))
    x = t.scaled("ADD", x, 6 * stated.get("beta", 0.5), fusedActivationFunction=relu6)
    return t.scaled("MUL", x, 1 / 6)


def _normalise(t: Translation, node: Node) -> Value:
    shape = (-1, *[1] * (len(t.seen[node.input[0]][0]) - 2))
    gamma, beta, mean, variance = (t.fixed(node, position).reshape(shape) for position in range(1, 5))
    factor = gamma / np.sqrt(variance + attributes_of(node).get("epsilon", 1e-5))
    return t.scaled("ADD", t.scaled("MUL", t.real(node.input[0]), factor), beta - factor * mean)


def _slice(t: Translation, node: Node) -> Value:
    x, sides = t.value(node.input[0]), t.shape(node.input[0], False)
    starts, ends = t.fixed(node, 1), t.fixed(node, 2)
    axes, steps = t.fixed(node, 3, range(len(starts))), t.fixed(node, 4, [1] * len(starts))
    if min(steps) < 0:
        raise refusal("a Slice that runs backwards")
    bounds = [(0, side, 1) for side in sides]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        bounds[axis] = slice(start, end, step).indices(sides[axis])
    columns = [t.out.integers(permuted(column, TO_NHWC) if x.moved else column) for column in zip(*bounds, strict=True)]
    shape = t.shape(node.output[0], x.moved)
    return replace(x, index=t.out.rearrange("STRIDED_SLICE", x.index, columns, shape, options="StridedSlice"))


def _gelu(t: Translation, node: Node) -> Value:
    x, by_tanh = t.real(node.input[0]), attributes_of(node).get("approximate") == b"tanh"
    return replace(x, index=t.out.emit("GELU", [x.index], t.out.shape(x.index), options="Gelu", approximate=by_tanh))


_HANDLERS: dict[str, Callable[[Translation, Node], Value | None]] = {
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCING, _reduce),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Identity", "Dropout"), _same),
    **dict.fromkeys(("Relu", "Clip"), _clip),
    **dict.fromkeys(("MaxPool", "AveragePool"), layers.pool),
    **dict.fromkeys(("Gemm", "MatMul"), layers.dense),
    "Conv": layers.convolve,
    "BatchNormalization": _normalise,
    "HardSigmoid": _hard_sigmoid,
    "Gelu": _gelu,
    "Pad": _pad,
    "Slice": _slice,
    "Transpose": _transpose,
    "Concat": _concat,
    "Cast": _cast,
    "Gather": _gather,
    "ArgMax": _argmax,
    "Softmax": _softmax,
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
}

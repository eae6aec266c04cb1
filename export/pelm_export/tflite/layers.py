"""Converts convolutions, poolings and dense layers from ONNX to TFLite."""

from collections.abc import Sequence

import numpy as np

from pelm.arrays import Array
from pelm_export.graph import TO_NHWC, attributes_of, clip_bounds
from pelm_export.tflite.translation import Node, Translation, Value, refusal
from pelm_export.tflite.writer import schema

_LOWEST = float(np.finfo(np.float32).min)


def convolve(t: Translation, node: Node) -> Value:
    stated, kernel, fields = attributes_of(node), t.fixed(node, 1), t.activation(node)
    bias = t.fixed(node, 2, np.zeros(len(kernel), np.float32))
    integers = _integer_weights(t, node.input[1]) if kernel.ndim == 4 else None
    grid = t.grid(node, node.input[:1]) if integers else None
    x, window = _window(t, node, (t.value if grid else t.real)(node.input[0]), kernel.shape[2:], 0.0)
    groups, (down, across) = stated.get("group", 1), stated.get("dilations", [1, 1])
    kind, options, order = "CONV_2D", "Conv2D", TO_NHWC
    if groups > 1 and kernel.shape[1] == 1:
        kind, options, order = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 3, 0)
        fields["depthMultiplier"] = len(kernel) // groups
    if integers and grid and (input_grid := t.out.grid(x)):
        bias_steps = integers[1] * np.float32(input_grid[0])
        weights = [
            t.out.constant(integers[0].transpose(order), integers[1], order.index(0)),
            t.out.constant(np.rint(bias.astype(np.float64) / bias_steps).astype(np.int32), bias_steps),
        ]
    else:
        weights = [t.out.constant(kernel.transpose(order)), t.out.constant(bias)]
    fields.update(window, dilationHFactor=down, dilationWFactor=across)
    shape = t.shape(node.output[0], True)
    return Value(t.out.emit(kind, [x, *weights], shape, grid, options=options, **fields), True)


def pool(t: Translation, node: Node) -> Value:
    stated, shape = attributes_of(node), t.shape(node.output[0], True)
    if max(stated.get("dilations", [1])) > 1 or len(node.output) > 1:
        raise refusal(f"a {node.op_type} with dilation or indices")
    if node.op_type == "AveragePool":
        kind, x = "AVERAGE_POOL_2D", t.real(node.input[0])
        fill = 0.0 if stated.get("count_include_pad") else None
    else:
        kind, x = "MAX_POOL_2D", t.value(node.input[0])
        # Zeros do for what is never negative, and the fast kernels pad with nothing else.
        grid, maker = t.out.grid(x.index), t.makers.get(node.input[0], Node())
        least = (clip_bounds(maker, t.constants) or [-1])[0]
        fill = 0.0 if (grid and grid[1] == -128) or least >= 0 else _LOWEST
    index, window = _window(t, node, x, stated["kernel_shape"], fill)
    window["filterHeight"], window["filterWidth"] = stated["kernel_shape"]
    return Value(t.out.rearrange(kind, index, [], shape, options="Pool2D", **window), True)


def dense(t: Translation, node: Node) -> Value:
    """Convert a Gemm, or a MatMul by a matrix or between two stacks of matrices."""
    stated, shape = attributes_of(node), t.shape(node.output[0], False)
    if stated.get("transA") or stated.get("alpha", 1) != 1 or stated.get("beta", 1) != 1:
        raise refusal("a Gemm that scales, or transposes its input,")
    x = t.out.arranged(t.real(node.input[0]), False)
    matrix = t.constants.get(node.input[1])
    if stated.get("transB"):
        weights = t.real(node.input[1]).index
    elif matrix is not None and matrix.ndim == 2:
        integers = _integer_weights(t, node.input[1], axis=1)
        weights = t.out.constant(integers[0].T, integers[1]) if integers else t.out.constant(matrix.T)
    elif node.op_type == "MatMul":
        other = t.out.arranged(t.real(node.input[1]), False)
        return Value(t.out.emit("BATCH_MATMUL", [x, other], shape, options="BatchMatMul"))
    else:
        raise refusal("a Gemm whose matrix is not constant")
    bias = t.fixed(node, 2, np.zeros(1, np.float32))
    by_row = bias.size > shape[-1]
    inputs = [x, weights, t.out.constant(np.resize(np.float32(0) if by_row else bias, shape[-1]))]
    # Given int8 weights, TFLite quantises each row of a float input as it runs.
    options = {"keepNumDims": len(shape) != 2, "asymmetricQuantizeInputs": t.out.dtype(weights) == np.int8}
    y = Value(t.out.emit("FULLY_CONNECTED", inputs, shape, options="FullyConnected", **options))
    return t.scaled("ADD", y, bias) if by_row else y


def _window(
    t: Translation, node: Node, x: Value, kernel: Sequence[int], fill: float | None
) -> tuple[int, dict[str, int]]:
    """Return the input as NHWC, padded where SAME would not do, and the options for stride and padding.

    `fill` is the value that SAME's padding amounts to, or None if it amounts to none.
    """
    if len(kernel) != 2:
        raise refusal(f"a {node.op_type} in {len(kernel)} dimensions")
    stated, index = attributes_of(node), t.out.arranged(x, True)
    sides, wanted = np.array(t.seen[node.input[0]][0][2:]), np.array(t.seen[node.output[0]][0][2:])
    strides = np.array(stated.get("strides", [1, 1]))
    reach = (np.array(kernel) - 1) * stated.get("dilations", [1, 1]) + 1
    total = np.maximum((wanted - 1) * strides + reach - sides, 0)
    automatic = {b"SAME_UPPER": total // 2, b"SAME_LOWER": total - total // 2}
    before = automatic.get(stated.get("auto_pad", b""), np.array(stated.get("pads", [0, 0])[:2]))
    after, padding = np.maximum(total - before, 0), schema.Padding.VALID
    if t.has_open_sides and "pads" in stated:
        # The padding must also hold for sides other than those that were traced.
        after = np.array(stated["pads"][2:])
    if (before + after).any():
        counted = stated.get("count_include_pad")
        if not counted and (before == total // 2).all() and (wanted == -(-sides // strides)).all():
            padding = schema.Padding.SAME
        elif fill is None or (counted and stated.get("ceil_mode")):
            raise refusal("an AveragePool with this padding")
        else:
            index = t.out.pad(index, [0, *before, 0], [0, *after, 0], fill)
    return index, {"padding": padding, "strideH": int(strides[0]), "strideW": int(strides[1])}


def _integer_weights(t: Translation, name: str, axis: int = 0) -> tuple[Array, Array] | None:
    """Return int8 weights and the step of each unit along `axis`, if they are quantised as TFLite needs."""
    maker = t.makers.get(name)
    if maker is None or maker.op_type != "DequantizeLinear":
        return None
    weights, steps = t.constants[name], t.constants[maker.input[1]].ravel()
    if len(steps) > 1 and attributes_of(maker).get("axis", 1) != axis:
        return None
    integers = np.rint(weights / steps.reshape([-1 if i == axis else 1 for i in range(weights.ndim)]))
    return (integers.astype(np.int8), np.resize(steps, weights.shape[axis])) if np.abs(integers).max() <= 127 else None

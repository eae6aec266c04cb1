"""ONNX → TFLite, for the operators of ResNets, MobileNets and pelm's own head.

An operator between DequantizeLinear and QuantizeLinear becomes one integer operator, where TFLite has one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import InputError
from pelm_export import graph as graphs
from pelm_export.graph import TO_NCHW, TO_NHWC, Shape, attributes_of, clip_bounds
from pelm_export.network import Grid
from pelm_export.quantise import real_values
from pelm_export.tflite.values import Value, Values, permuted
from pelm_export.tflite.writer import Writer, schema

Node = onnx.NodeProto
_UNARY = {
    "HardSwish": "HARD_SWISH", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "Sqrt": "SQRT", "Log": "LOG", "Exp": "EXP",
    "Round": "ROUND",
}  # fmt: skip
_BINARY = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL", "Div": "DIV", "Max": "MAXIMUM", "Min": "MINIMUM"}
_REDUCING = {
    "GlobalAveragePool": "MEAN", "GlobalMaxPool": "REDUCE_MAX", "ReduceMean": "MEAN", "ReduceSum": "SUM",
    "ReduceMax": "REDUCE_MAX",
}  # fmt: skip
_ACTIVATIONS = {(0.0, np.inf): "RELU", (0.0, 6.0): "RELU6"}
_LOWEST = float(np.finfo(np.float32).min)


def from_onnx(model: onnx.ModelProto, move_input: bool = False) -> Writer:
    """With `move_input`, an NCHW input becomes NHWC. All other ends keep their shapes, and all their names."""
    if others := sorted({node.op_type for node in model.graph.node} - _Converter.handlers().keys()):
        raise _refusal(f"the operator{'s' * (len(others) > 1)} {', '.join(others)}")
    return _Converter(model, move_input).out


def _refusal(what: str) -> InputError:
    return InputError(
        f"pelm cannot convert {what} to TFLite; use --format onnx, or start from a TFLite file of the model."
    )


class _Converter:
    @classmethod
    def handlers(cls) -> dict[str, Callable[["_Converter", Node], Value | None]]:
        return {
            **dict.fromkeys(_UNARY, cls._unary),
            **dict.fromkeys(_BINARY, cls._binary),
            **dict.fromkeys(_REDUCING, cls._reduce),
            **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), cls._reshape),
            **dict.fromkeys(("Identity", "Dropout"), cls._same),
            **dict.fromkeys(("Relu", "Clip"), cls._clip),
            **dict.fromkeys(("MaxPool", "AveragePool"), cls._pool),
            **dict.fromkeys(("Gemm", "MatMul"), cls._dense),
            "Conv": cls._convolve, "BatchNormalization": cls._normalise, "HardSigmoid": cls._hard_sigmoid,
            "Pad": cls._pad, "Transpose": cls._transpose, "Concat": cls._concat, "Cast": cls._cast,
            "Gather": cls._gather, "ArgMax": cls._argmax, "Softmax": cls._softmax,
            "QuantizeLinear": cls._quantise, "DequantizeLinear": cls._dequantise,
        }  # fmt: skip

    def __init__(self, model: onnx.ModelProto, move_input: bool) -> None:
        out = self.out = Values()
        self.constants, self.readers = graphs.constants_of(model), graphs.readers_of(model)
        self.seen = {name: (value.shape, value.dtype) for name, value in graphs.trace(model).items()}
        self.makers = {node.output[0]: node for node in model.graph.node}
        self.values: dict[str, Value] = {}
        self.fused: dict[str, str] = {}
        """An operator's output → that of the activation which it took in."""
        for end in model.graph.input:
            index = out.tensor(end.name, self._shape(end.name, move_input), graphs.dtype_of(end))
            self.values[end.name] = Value(index, move_input)
            out.graph.inputs.append(index)
        handlers = self.handlers()
        for node in model.graph.node:
            count = len(out.graph.tensors)
            if node.output[0] not in self.values and (value := handlers[node.op_type](self, node)):
                name = self.fused.get(node.output[0], node.output[0])
                self.values[name] = value
                if value.index >= count:
                    out.graph.tensors[value.index].name = name
        for end in model.graph.output:
            index = out.arranged(out.real(self.values[end.name]), False)
            if index in out.graph.inputs + out.graph.outputs:
                index = out.reshape(index, out.shape(index))
            out.graph.tensors[index].name = end.name
            out.graph.outputs.append(index)

    def _shape(self, name: str, moved: bool) -> Shape:
        return permuted(self.seen[name][0], TO_NHWC) if moved else self.seen[name][0]

    def _value(self, name: str) -> Value:
        return self.values.get(name) or Value(self.out.constant(self.constants[name]))

    def _real(self, name: str) -> Value:
        return self.out.real(self._value(name))

    def _fixed(self, node: Node, position: int, default: Any = None) -> Any:
        name = node.input[position] if position < len(node.input) else ""
        if name and name not in self.constants:
            raise _refusal(f"a {node.op_type} whose input {name} is not constant")
        return self.constants[name] if name else default

    def _activation(self, node: Node) -> dict[str, int]:
        """Take in a ReLU that alone reads this node."""
        after = self.readers.get(node.output[0], [])
        bounds = clip_bounds(after[0], self.constants) if len(after) == 1 else None
        if bounds is None or bounds not in _ACTIVATIONS:
            return {}
        self.fused[node.output[0]] = after[0].output[0]
        return {"fusedActivationFunction": getattr(schema.ActivationFunctionType, _ACTIVATIONS[bounds])}

    def _stated_grid(self, node: Node) -> Grid:
        step, zero = self._fixed(node, 1), self._fixed(node, 2, np.zeros((), np.uint8))
        if step.size > 1 or zero.dtype.name not in ("int8", "uint8"):
            raise _refusal("activations that are not quantised to 8 bits with one scale")
        return step.item(), zero.item() - (128 if zero.dtype == np.uint8 else 0)

    def _grid(self, node: Node, inputs: Sequence[str]) -> Grid | None:
        """The output's grid, if the node can run on integers."""
        after = self.readers.get(self.fused.get(node.output[0], node.output[0]), [])
        integers = all(name in self.values and self.out.grid(self.values[name].index) for name in inputs)
        return self._stated_grid(after[0]) if integers and [n.op_type for n in after] == ["QuantizeLinear"] else None

    def _same(self, node: Node) -> Value:
        return self._value(node.input[0])

    def _quantise(self, node: Node) -> Value:
        x, grid = self._value(node.input[0]), self._stated_grid(node)
        if self.out.grid(x.index) == grid:
            return x
        return replace(x, index=self.out.emit("QUANTIZE", [self.out.real(x).index], self.out.shape(x.index), grid))

    def _dequantise(self, node: Node) -> Value | None:
        if node.input[0] in self.constants:
            self.constants[node.output[0]] = real_values(node, self.constants)
            return None
        x = self.values[node.input[0]]
        if self.out.grid(x.index):
            return x
        x = replace(x, index=self.out.emit("CAST", [x.index], self.out.shape(x.index)))
        return self._scaled("MUL", self._scaled("SUB", x, self._fixed(node, 2, 0)), self._fixed(node, 1))

    def _cast(self, node: Node) -> Value:
        source, (shape, dtype) = self.constants.get(node.input[0]), self.seen[node.output[0]]
        if source is not None and source.dtype == np.int8 and dtype == np.float32:
            return Value(self.out.emit("DEQUANTIZE", [self.out.constant(source, np.ones(1))], shape))
        x = self._value(node.input[0])
        if dtype == np.float16 or (self.seen.get(node.input[0], (0, dtype))[1].kind != "f" and self.out.grid(x.index)):
            raise _refusal("a cast to float16, or of quantised values,")
        x = self.out.real(x)
        if self.out.dtype(x.index) == dtype:
            return x
        return replace(x, index=self.out.emit("CAST", [x.index], self.out.shape(x.index), dtype=dtype))

    def _scaled(self, kind: str, x: Value, constant: Any, **fields: Any) -> Value:
        other = self.out.arranged(np.atleast_1d(np.asarray(constant, np.float32)), x.moved)
        options = {} if kind in ("MAXIMUM", "MINIMUM") else {"options": kind.title(), **fields}
        return replace(x, index=self.out.emit(kind, [x.index, other], self.out.shape(x.index), **options))

    def _unary(self, node: Node) -> Value:
        x = self._real(node.input[0])
        return replace(x, index=self.out.emit(_UNARY[node.op_type], [x.index], self.out.shape(x.index)))

    def _clip(self, node: Node) -> Value:
        x = self._real(node.input[0])
        low, high = clip_bounds(node, self.constants) or (self._fixed(node, 1), self._fixed(node, 2))
        if (low, high) in _ACTIVATIONS:
            return replace(x, index=self.out.emit(_ACTIVATIONS[low, high], [x.index], self.out.shape(x.index)))
        return self._scaled("MINIMUM", self._scaled("MAXIMUM", x, low), high)

    def _hard_sigmoid(self, node: Node) -> Value:
        stated, relu6 = attributes_of(node), schema.ActivationFunctionType.RELU6
        x = self._scaled("MUL", self._real(node.input[0]), 6 * stated.get("alpha", 0.2))
        x = self._scaled("ADD", x, 6 * stated.get("beta", 0.5), fusedActivationFunction=relu6)
        return self._scaled("MUL", x, 1 / 6)

    def _normalise(self, node: Node) -> Value:
        shape = (-1, *[1] * (len(self.seen[node.input[0]][0]) - 2))
        gamma, beta, mean, variance = (self._fixed(node, position).reshape(shape) for position in range(1, 5))
        factor = gamma / np.sqrt(variance + attributes_of(node).get("epsilon", 1e-5))
        return self._scaled("ADD", self._scaled("MUL", self._real(node.input[0]), factor), beta - factor * mean)

    def _binary(self, node: Node) -> Value:
        kind, fields, grid = _BINARY[node.op_type], dict[str, Any](), None
        if len(node.input) != 2 or self.seen[node.output[0]][1] != np.float32:
            raise _refusal(f"a {node.op_type} of anything but two float32 tensors")
        if kind not in ("MAXIMUM", "MINIMUM"):
            fields = {"options": kind.title(), **self._activation(node)}
            grid = self._grid(node, node.input) if kind in ("ADD", "MUL") else None
        moved = len(self.seen[node.output[0]][0]) == 4 and any(
            self.values[name].moved for name in node.input if name in self.values
        )
        read = self._value if grid else self._real
        inputs = [self.out.arranged(read(n) if n in self.values else self.constants[n], moved) for n in node.input]
        return Value(self.out.emit(kind, inputs, self._shape(node.output[0], moved), grid, **fields), moved)

    def _window(self, node: Node, x: Value, kernel: Sequence[int], fill: float | None) -> tuple[int, dict[str, int]]:
        """The input as NHWC, with any padding that SAME does not give, and the options for stride and padding.

        `fill` is the value that SAME's padding amounts to, or None if it amounts to none.
        """
        if len(kernel) != 2:
            raise _refusal(f"a {node.op_type} in {len(kernel)} dimensions")
        stated, index = attributes_of(node), self.out.arranged(x, True)
        sides, wanted = np.array(self.seen[node.input[0]][0][2:]), np.array(self.seen[node.output[0]][0][2:])
        strides = np.array(stated.get("strides", [1, 1]))
        reach = (np.array(kernel) - 1) * stated.get("dilations", [1, 1]) + 1
        total = np.maximum((wanted - 1) * strides + reach - sides, 0)
        automatic = {b"SAME_UPPER": total // 2, b"SAME_LOWER": total - total // 2}
        before = automatic.get(stated.get("auto_pad", b""), np.array(stated.get("pads", [0, 0])[:2]))
        after, padding = np.maximum(total - before, 0), schema.Padding.VALID
        if (before + after).any():
            counted = stated.get("count_include_pad")
            if not counted and (before == total // 2).all() and (wanted == -(-sides // strides)).all():
                padding = schema.Padding.SAME
            elif fill is None or (counted and stated.get("ceil_mode")):
                raise _refusal("an AveragePool with this padding")
            else:
                index = self.out.pad(index, [0, *before, 0], [0, *after, 0], fill)
        return index, {"padding": padding, "strideH": int(strides[0]), "strideW": int(strides[1])}

    def _integer_kernel(self, name: str) -> tuple[Array, Array] | None:
        """A kernel's int8 values and each filter's step, if it is quantised as TFLite needs."""
        maker = self.makers.get(name)
        if maker is None or maker.op_type != "DequantizeLinear":
            return None
        kernel, steps = self.constants[name], self.constants[maker.input[1]].ravel()
        if len(steps) > 1 and attributes_of(maker).get("axis", 1) != 0:
            return None
        integers = np.rint(kernel / steps[:, None, None, None])
        return (integers.astype(np.int8), np.resize(steps, len(kernel))) if np.abs(integers).max() <= 127 else None

    def _convolve(self, node: Node) -> Value:
        stated, kernel, fields = attributes_of(node), self._fixed(node, 1), self._activation(node)
        bias = self._fixed(node, 2, np.zeros(len(kernel), np.float32))
        integers = self._integer_kernel(node.input[1]) if kernel.ndim == 4 else None
        grid = self._grid(node, node.input[:1]) if integers else None
        x, window = self._window(node, (self._value if grid else self._real)(node.input[0]), kernel.shape[2:], 0.0)
        groups, (down, across) = stated.get("group", 1), stated.get("dilations", [1, 1])
        kind, options, order = "CONV_2D", "Conv2D", TO_NHWC
        if groups > 1 and kernel.shape[1] == 1:
            kind, options, order = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 3, 0)
            fields["depthMultiplier"] = len(kernel) // groups
        if integers and grid and (input_grid := self.out.grid(x)):
            bias_steps = integers[1] * np.float32(input_grid[0])
            weights = [
                self.out.constant(integers[0].transpose(order), integers[1], order.index(0)),
                self.out.constant(np.rint(bias.astype(np.float64) / bias_steps).astype(np.int32), bias_steps),
            ]
        else:
            weights = [self.out.constant(kernel.transpose(order)), self.out.constant(bias)]
        fields.update(window, dilationHFactor=down, dilationWFactor=across)
        shape = self._shape(node.output[0], True)
        return Value(self.out.emit(kind, [x, *weights], shape, grid, options=options, **fields), True)

    def _pool(self, node: Node) -> Value:
        stated, shape = attributes_of(node), self._shape(node.output[0], True)
        if max(stated.get("dilations", [1])) > 1 or len(node.output) > 1:
            raise _refusal(f"a {node.op_type} with dilation or indices")
        if node.op_type == "AveragePool":
            kind, x = "AVERAGE_POOL_2D", self._real(node.input[0])
            fill = 0.0 if stated.get("count_include_pad") else None
        else:
            kind, x = "MAX_POOL_2D", self._value(node.input[0])
            # Zeros do for what is never negative, and the fast kernels pad with nothing else.
            grid, maker = self.out.grid(x.index), self.makers.get(node.input[0], Node())
            least = (clip_bounds(maker, self.constants) or [-1])[0]
            fill = 0.0 if (grid and grid[1] == -128) or least >= 0 else _LOWEST
        index, window = self._window(node, x, stated["kernel_shape"], fill)
        window["filterHeight"], window["filterWidth"] = stated["kernel_shape"]
        return Value(self.out.rearrange(kind, index, [], shape, options="Pool2D", **window), True)

    def _reduce(self, node: Node) -> Value:
        x, (shape, _) = self._real(node.input[0]), self.seen[node.output[0]]
        rank = len(self.out.shape(x.index))
        whole = range(2 if node.op_type.startswith("Global") else 0, rank)
        axes = sorted(axis % rank for axis in attributes_of(node).get("axes", self._fixed(node, 1, whole)))
        keep = len(shape) == rank
        moved = x.moved and (keep or axes == [2, 3])
        axes = sorted(TO_NHWC.index(axis) for axis in axes) if moved else axes
        inputs = [self.out.arranged(x, moved), self.out.integers(axes)]
        shape = self._shape(node.output[0], moved and keep)
        index = self.out.emit(_REDUCING[node.op_type], inputs, shape, options="Reducer", keepDims=keep)
        return Value(index, moved and keep)

    def _reshape(self, node: Node) -> Value:
        x = self._value(node.input[0])
        shape = self.out.shape(x.index)
        index = x.index if math.prod(shape) == max(shape, default=1) else self.out.arranged(x, False)
        return Value(self.out.reshape(index, self._shape(node.output[0], False)))

    def _transpose(self, node: Node) -> Value:
        x = self._value(node.input[0])
        order = tuple(attributes_of(node).get("perm", range(len(self.out.shape(x.index)))[::-1]))
        if order == (TO_NHWC if x.moved else TO_NCHW):
            return Value(x.index, not x.moved)
        return Value(self.out.transpose(self.out.arranged(x, False), order))

    def _pad(self, node: Node) -> Value:
        x = self._value(node.input[0])
        if attributes_of(node).get("mode", b"constant") != b"constant" or self._fixed(node, 1).min() < 0:
            raise _refusal("a Pad that reflects, wraps or crops")
        pads = np.zeros((2, len(self.out.shape(x.index))), int)
        pads[:, self._fixed(node, 3, slice(None))] = self._fixed(node, 1).reshape(2, -1)
        before, after = pads[:, TO_NHWC] if x.moved else pads
        return replace(x, index=self.out.pad(x.index, before, after, np.asarray(self._fixed(node, 2, 0.0)).item()))

    def _concat(self, node: Node) -> Value:
        values = [self._real(name) for name in node.input]
        moved = any(value.moved for value in values)
        shape = self._shape(node.output[0], moved)
        axis = attributes_of(node)["axis"] % len(shape)
        inputs, axis = [self.out.arranged(value, moved) for value in values], TO_NHWC.index(axis) if moved else axis
        return Value(self.out.emit("CONCATENATION", inputs, shape, options="Concatenation", axis=axis), moved)

    def _dense(self, node: Node) -> Value:
        stated, (shape, _) = attributes_of(node), self.seen[node.output[0]]
        if stated.get("transA") or stated.get("alpha", 1) != 1 or stated.get("beta", 1) != 1 or len(shape) != 2:
            raise _refusal(f"a {node.op_type} that is not a plain dense layer")
        as_stored = stated.get("transB")
        weights = self._real(node.input[1]).index if as_stored else self.out.constant(self._fixed(node, 1).T)
        bias = self.out.constant(np.resize(self._fixed(node, 2, 0), shape[1]).astype(np.float32))
        inputs = [self._real(node.input[0]).index, weights, bias]
        return Value(self.out.emit("FULLY_CONNECTED", inputs, shape, options="FullyConnected"))

    def _gather(self, node: Node) -> Value:
        x, positions = self.out.arranged(self._real(node.input[0]), False), self._value(node.input[1]).index
        axis = attributes_of(node).get("axis", 0) % len(self.out.shape(x))
        if node.input[1] in self.constants:
            positions = self.out.integers(self.constants[node.input[1]] % self.out.shape(x)[axis])
        shape = self._shape(node.output[0], False)
        return Value(self.out.rearrange("GATHER", x, [positions], shape, options="Gather", axis=axis))

    def _argmax(self, node: Node) -> Value:
        x = self.out.arranged(self._real(node.input[0]), False)
        axis, shape = attributes_of(node).get("axis", 0), self._shape(node.output[0], False)
        inputs, fields = [x, self.out.integers([axis])], {"outputType": schema.TensorType.INT64}
        index = self.out.emit(
            "ARG_MAX", inputs, np.delete(self.out.shape(x), axis).tolist(), dtype=np.int64, options="ArgMax", **fields
        )
        return Value(index if self.out.shape(index) == shape else self.out.reshape(index, shape))

    def _softmax(self, node: Node) -> Value:
        x, shape = self.out.arranged(self._real(node.input[0]), False), self._shape(node.output[0], False)
        if attributes_of(node).get("axis", -1) % len(shape) != len(shape) - 1:
            raise _refusal("a Softmax over any but the last axis")
        return Value(self.out.emit("SOFTMAX", [x], shape, options="Softmax", beta=1.0))

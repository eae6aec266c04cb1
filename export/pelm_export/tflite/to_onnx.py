"""Converts TFLite to ONNX, for the operators of ResNets, MobileNets and vision transformers.

Every tensor of four axes is NCHW here, the input too. One with a grid passes through QuantizeLinear and
DequantizeLinear, which onnxruntime fuses into integer operators.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export.graph import TO_NCHW, TO_NHWC, Graph, Shape, longs, permuted
from pelm_export.int8 import dynamic_dense
from pelm_export.tflite.writer import Writer, schema

_PLAIN = {
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "DIV": "Div",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "RELU": "Relu",
    "HARD_SWISH": "HardSwish",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
    "ROUND": "Round",
    "DEQUANTIZE": "Identity",
    "ADD_N": "Sum",
    "ABS": "Abs",
    "NEG": "Neg",
    "SQRT": "Sqrt",
    "EXP": "Exp",
    "LOG": "Log",
    "POW": "Pow",
    "PRELU": "PRelu",
}
_BOUNDS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_FUSED = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}


def refusal(what: str) -> InputError:
    return InputError(
        f"pelm cannot convert {what} from TFLite; keep the file's own ",
        Argument("format"),
        " and ",
        Argument("dtype"),
        ", or start from an ONNX file of the model.",
    )


def to_onnx(source: Writer) -> onnx.ModelProto:
    converter = _Converter(source)
    if others := sorted({source.kind(operator) for operator in source.graph.operators} - converter.handlers.keys()):
        raise refusal(f"the operator{'s' * (len(others) > 1)} {', '.join(others)}")
    outputs = {source.name(index): source.signature(index) for index in source.graph.outputs}
    # Maps keep their channels last at the output, so the NCHW tensor before it needs another name.
    maps = {source.name(index): index for index in source.graph.outputs if len(source.shape(index)) == 4}
    for name, index in maps.items():
        source.graph.tensors[index].name = f"{name}.nchw"
    for operator in source.graph.operators:
        converter.convert(operator)
    for name, index in maps.items():
        converter.graph.add("Transpose", [converter.read(index)], name, perm=TO_NHWC)
    inputs = {source.name(index): permuted(source.signature(index), TO_NCHW) for index in source.graph.inputs}
    return converter.graph.to_model(inputs, outputs)


class _Converter:
    def __init__(self, source: Writer) -> None:
        self.source = source
        self.graph = Graph("pelm/tflite/")
        self.folded: dict[int, Array] = {}
        """The outputs of operators that only dequantise a constant."""
        self.handlers: dict[str, Callable[[Any], str]] = {
            **dict.fromkeys(_PLAIN, self._plain),
            **dict.fromkeys(_BOUNDS, lambda op: self._activate(source.kind(op), self.read(op.inputs[0]))),
            **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), self._convolve),
            **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), self._pool),
            **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX"), self._reduce),
            **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), self._reshape),
            **dict.fromkeys(("PAD", "PADV2"), self._pad),
            "TRANSPOSE": self._transpose,
            "CONCATENATION": self._concat,
            "FULLY_CONNECTED": self._dense,
            "ADD": self._add,
            "QUANTIZE": self._quantise,
            "CAST": self._cast,
            "STRIDED_SLICE": self._strided_slice,
            "SLICE": self._slice,
            "SOFTMAX": self._softmax,
            "BATCH_MATMUL": self._multiply_stacks,
            "GELU": self._gelu,
            "LEAKY_RELU": lambda op: self.graph("LeakyRelu", self.read(op.inputs[0]), alpha=op.builtinOptions.alpha),
        }

    def convert(self, operator: Any) -> None:
        source, graph, output = self.source, self.graph, operator.outputs[0]
        if source.kind(operator) == "DEQUANTIZE" and (values := self.constant(operator.inputs[0])) is not None:
            self.folded[output] = values
            return
        x = self.handlers[source.kind(operator)](operator)
        if fused := getattr(operator.builtinOptions, "fusedActivationFunction", 0):
            x = self._activate(_FUSED[fused], x)
        if source.grid(output):
            graph("QuantizeLinear", x, *self.grid(output))
        # Under its own name, so that activation ranges which were measured by name still fit.
        graph.nodes[-1].output[0] = graph.nodes[-1].name = source.name(output)

    def _activate(self, kind: str, x: str) -> str:
        if kind not in _BOUNDS and kind not in _PLAIN:
            raise refusal(f"the activation {kind}")
        return self.graph("Clip", x, *_BOUNDS[kind]) if kind in _BOUNDS else self.graph(_PLAIN[kind], x)

    def _plain(self, op: Any) -> str:
        rank = len(self.source.shape(op.outputs[0]))
        return self.graph(_PLAIN[self.source.kind(op)], *(self.operand(index, rank) for index in op.inputs))

    def _add(self, op: Any) -> str:
        """Add as TFLite's kernel does: with each input's step, as a share of the output's, rounded to 21 bits.

        onnxruntime's fused sum rounds a few values the other way, and the layers after it spread the difference.
        """
        source, graph, output = self.source, self.graph, op.outputs[0]
        alike = all(source.data(index) is None and self.shape(index) == self.shape(output) for index in op.inputs)
        if source.is_pelms or not alike or not all(map(source.grid, [*op.inputs, output])):
            return self._plain(op)
        output_step = np.float32(self.grid(output)[0])
        shares = np.array([self.grid(index)[0] for index in op.inputs], np.float32) / output_step
        unit = 2.0 ** (math.floor(math.log2(shares.max())) - 20)
        operands = (
            graph("DequantizeLinear", source.name(index), np.rint(share / unit) * unit, self.grid(index)[1])
            for index, share in zip(op.inputs, shares, strict=True)
        )
        return graph("Mul", graph("Round", graph("Add", *operands)), output_step)

    def _quantise(self, op: Any) -> str:
        """Quantise as TFLite does: it multiplies by the step's reciprocal, where ONNX divides.

        With a mean of 127.5 every pixel lies half way between two integers, so that decides which it becomes.
        """
        graph, x = self.graph, self.read(op.inputs[0])
        if self.source.grid(op.inputs[0]) or self.source.is_pelms:
            return graph("Identity", x)
        step = np.float32(self.grid(op.outputs[0])[0])
        return graph("Mul", graph("Round", graph("Mul", x, np.float32(1) / step)), step)

    def _cast(self, op: Any) -> str:
        if self.source.grid(op.inputs[0]) or self.source.grid(op.outputs[0]):
            raise refusal("a cast of quantised values")
        wanted = onnx.helper.np_dtype_to_tensor_dtype(self.source.dtype(op.outputs[0]))
        return self.graph("Cast", self.read(op.inputs[0]), to=wanted)

    def _window(self, op: Any, kernel: Sequence[int], dilations: Sequence[int] = (1, 1)) -> dict[str, Any]:
        strides = np.array([op.builtinOptions.strideH, op.builtinOptions.strideW])
        sides, wanted = (np.array(self.shape(index)[2:]) for index in (op.inputs[0], op.outputs[0]))
        total = np.maximum((wanted - 1) * strides + (np.array(kernel) - 1) * dilations + 1 - sides, 0)
        pads = np.concatenate([total // 2, total - total // 2])
        return {"kernel_shape": list(kernel), "strides": strides.tolist(), "pads": pads.tolist()}

    def _convolve(self, op: Any) -> str:
        x, weights, bias_index = [*op.inputs, -1][:3]
        order = TO_NCHW if self.source.kind(op) == "CONV_2D" else (3, 0, 1, 2)
        kernel = self.fixed(weights).transpose(order)
        bias = self.fixed(bias_index) if bias_index >= 0 else np.zeros(len(kernel), np.float32)
        inputs: list[Any] = [self.read(x), kernel, bias]
        if (grid := self.source.grid(x)) and (kernel_grid := self.source.grid(weights)):
            steps = np.resize(self.source.graph.tensors[weights].quantization.scale, len(kernel)).astype(np.float32)
            # A dead filter may have no step, or one too small to multiply by.
            steps = np.maximum(steps, np.float32(1e-30))
            integers = self.stored(weights).transpose(order).astype(int) - kernel_grid[1]
            taps = integers.transpose(TO_NHWC).reshape(len(kernel), -1)
            zero = np.zeros(len(kernel), np.int8)
            # int8 pairs that sum past 128 would saturate on x86, where uint8 weights do not.
            if self.source.dtype(weights) == np.uint8:
                zero = np.full(len(kernel), kernel_grid[1], np.uint8)
            elif np.abs(taps[:, 1:] + taps[:, :-1]).max(initial=0) > 128:
                zero = np.full(len(kernel), 128, np.uint8)
            bias_steps = steps * np.float32(grid[0])
            # TFLite adds the bias's integers as they are, whatever step it states for them.
            bias = np.zeros(len(kernel), np.int32) if bias_index < 0 else self.stored(bias_index).astype(np.int32)
            inputs[1:] = [
                self.graph("DequantizeLinear", (integers + zero[0]).astype(zero.dtype), steps, zero, axis=0),
                self.graph("DequantizeLinear", bias, bias_steps, np.zeros(len(bias), np.int32), axis=0),
            ]
        dilations = [op.builtinOptions.dilationHFactor, op.builtinOptions.dilationWFactor]
        groups = self.shape(x)[1] // kernel.shape[1]
        return self.graph(
            "Conv", *inputs, group=groups, dilations=dilations, **self._window(op, kernel.shape[2:], dilations)
        )

    def _pool(self, op: Any) -> str:
        window = self._window(op, [op.builtinOptions.filterHeight, op.builtinOptions.filterWidth])
        kind = "MaxPool" if self.source.kind(op) == "MAX_POOL_2D" else "AveragePool"
        return self.graph(kind, self.read(op.inputs[0]), **window)

    def _reduce(self, op: Any) -> str:
        x, shape, kind = self.read(op.inputs[0]), self.source.shape(op.inputs[0]), self.source.kind(op)
        given = [int(axis) % len(shape) for axis in self.fixed(op.inputs[1]).ravel()]
        axes = sorted(self.axis(axis, op.inputs[0]) for axis in given)
        if kind == "SUM":
            x = self.graph("ReduceSum", x, longs(*axes))
        else:
            x = self.graph("ReduceMean" if kind == "MEAN" else "ReduceMax", x, axes=axes)
        kept = tuple(1 if axis in given else side for axis, side in enumerate(shape))
        return x if op.builtinOptions.keepDims else self.reshaped(x, kept, self.source.shape(op.outputs[0]))

    def _reshape(self, op: Any) -> str:
        old, new = (self.source.shape(index) for index in (op.inputs[0], op.outputs[0]))
        return self.reshaped(self.read(op.inputs[0]), old, new)

    def _transpose(self, op: Any) -> str:
        order = [self.axis(axis, op.inputs[0]) for axis in self.fixed(op.inputs[1])]
        return self.graph(
            "Transpose", self.read(op.inputs[0]), perm=permuted(order, TO_NCHW) if len(order) == 4 else order
        )

    def _pad(self, op: Any) -> str:
        pads = self.fixed(op.inputs[1])
        pads = pads[list(TO_NCHW)] if len(pads) == 4 else pads
        fill = self.fixed(op.inputs[2]).item() if len(op.inputs) > 2 else 0.0
        return self.graph("Pad", self.read(op.inputs[0]), longs(*pads.T.ravel()), fill)

    def _concat(self, op: Any) -> str:
        inputs = [self.operand(index, len(self.source.shape(index))) for index in op.inputs]
        return self.graph("Concat", *inputs, axis=self.axis(op.builtinOptions.axis, op.outputs[0]))

    def _sliced(self, op: Any, bounds: Sequence[slice]) -> str:
        """Slice the input by `bounds`, which has one slice for each axis in TFLite's order."""
        index = op.inputs[0]
        sides = self.source.shape(index)
        starts, ends, steps = zip(*(one.indices(side) for one, side in zip(bounds, sides, strict=True)), strict=True)
        if min(steps) < 0:
            raise refusal("a slice that runs backwards")
        axes = [self.axis(axis, index) for axis in range(len(sides))]
        x = self.graph("Slice", self.read(index), longs(*starts), longs(*ends), longs(*axes), longs(*steps))
        kept = tuple(len(range(*limits)) for limits in zip(starts, ends, steps, strict=True))
        wanted = self.source.shape(op.outputs[0])
        return x if kept == wanted else self.reshaped(x, kept, wanted)

    def _slice(self, op: Any) -> str:
        starts, sizes = self.fixed(op.inputs[1]), self.source.shape(op.outputs[0])
        return self._sliced(op, [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)])

    def _strided_slice(self, op: Any) -> str:
        stated = op.builtinOptions
        if stated.ellipsisMask or stated.newAxisMask or stated.offset:
            raise refusal("a slice with an ellipsis, a new axis or an offset")
        bounds = [slice(None)] * len(self.source.shape(op.inputs[0]))
        for axis, (start, end, step) in enumerate(zip(*map(self.fixed, op.inputs[1:]), strict=True)):
            bit = 1 << axis
            if stated.shrinkAxisMask & bit:
                bounds[axis] = slice(start, start + 1 or None)
            else:
                bounds[axis] = slice(
                    None if stated.beginMask & bit else start, None if stated.endMask & bit else end, step
                )
        return self._sliced(op, bounds)

    def _softmax(self, op: Any) -> str:
        x = self.graph("Mul", self.read(op.inputs[0]), float(op.builtinOptions.beta))
        return self.graph("Softmax", x, axis=self.axis(-1, op.inputs[0]))

    def _gelu(self, op: Any) -> str:
        """Convert GELU, and also its approximation by tanh, which differs by under 0.001."""
        graph, x = self.graph, self.read(op.inputs[0])
        return graph("Mul", graph("Mul", x, graph("Add", graph("Erf", graph("Div", x, math.sqrt(2))), 1.0)), 0.5)

    def _multiply_stacks(self, op: Any) -> str:
        operands: list[str | Array] = []
        for index, transposed in zip(op.inputs, (op.builtinOptions.adjX, op.builtinOptions.adjY), strict=True):
            rank, values = len(self.source.shape(index)), self.constant(index)
            order = list(TO_NHWC if rank == 4 and values is None else range(rank))
            if transposed:
                order[-2:] = order[-1], order[-2]
            operands.append(self.graph("Transpose", self.read(index) if values is None else values, perm=order))
        y = self.graph("MatMul", *operands)
        return self.graph("Transpose", y, perm=TO_NCHW) if len(self.source.shape(op.outputs[0])) == 4 else y

    def _dense(self, op: Any) -> str:
        x, weights, bias = [*op.inputs, -1][:3]
        matrix, shape = self.fixed(weights), self.source.shape(x)
        rows = math.prod(shape) // matrix.shape[1]
        flat = self.reshaped(self.read(x), shape, (rows, matrix.shape[1]))
        integers = self.source.data(weights)
        # Only pelm's own int8 weights are known not to saturate on x86.
        if integers is not None and integers.dtype == np.int8 and self.source.is_pelms and not self.source.grid(x):
            steps = np.array(self.source.graph.tensors[weights].quantization.scale, np.float32)
            y = self.graph("Add", dynamic_dense(self.graph, flat, integers.T, steps), self.fixed(bias))
        else:
            y = self.graph("Gemm", flat, matrix, *([self.fixed(bias)] if bias >= 0 else []), transB=1)
        return self.reshaped(y, (rows, len(matrix)), self.source.shape(op.outputs[0]))

    def shape(self, index: int) -> Shape:
        shape = self.source.shape(index)
        return permuted(shape, TO_NCHW) if len(shape) == 4 else shape

    def grid(self, index: int) -> tuple[float, Array]:
        step, zero = self.source.grid(index) or (1.0, 0)
        if self.source.dtype(index).itemsize > 1:
            raise refusal("16-bit activations")
        return step, np.array(zero + (128 if self.source.dtype(index) == np.int8 else 0), np.uint8)

    def constant(self, index: int) -> Array | None:
        """Return a tensor's real values, or None if it is not constant."""
        values, stated = self.source.data(index), self.source.graph.tensors[index].quantization
        if values is None:
            return self.folded.get(index)
        if grid := self.source.grid(index):
            shape = [-1 if axis == stated.quantizedDimension or values.ndim == 1 else 1 for axis in range(values.ndim)]
            values = (values.astype(np.float64) - grid[1]) * np.reshape(stated.scale, shape)
        return np.asarray(values, np.float32) if np.asarray(values).dtype.kind == "f" else values

    def fixed(self, index: int) -> Array:
        if (values := self.constant(index)) is None:
            raise refusal(f"weights or axes that are computed, as {self.source.name(index)} is,")
        return values

    def stored(self, index: int) -> Array:
        """Return a quantised constant's integers."""
        if (values := self.source.data(index)) is None:
            raise refusal(f"quantised weights that are computed, as {self.source.name(index)} is,")
        return values

    def read(self, index: int) -> str:
        name = self.source.name(index)
        return self.graph("DequantizeLinear", name, *self.grid(index)) if self.source.grid(index) else name

    def operand(self, index: int, rank: int) -> str | Array:
        """Return a tensor or constant in a shape that broadcasts to a tensor of this rank."""
        values, shape = self.constant(index), self.source.shape(index)
        if values is not None:
            return values[(None,) * (4 - values.ndim)].transpose(TO_NCHW) if rank == 4 else values
        if rank == 4 and len(shape) < 4:
            return self.reshaped(self.read(index), shape, (1,) * (4 - len(shape)) + shape)
        return self.read(index)

    def axis(self, axis: int, index: int) -> int:
        rank = len(self.source.shape(index))
        return TO_NCHW.index(axis % 4) if rank == 4 else int(axis % rank)

    def reshaped(self, x: str, old: Shape, new: Shape) -> str:
        """Reshape `x` from `old` to `new`, which are both TFLite's shapes."""
        if math.prod(old) == max(old, default=1) == max(new, default=1):
            return self.graph("Reshape", x, longs(*permuted(new, TO_NCHW) if len(new) == 4 else new))
        x = self.graph("Reshape", self.graph("Transpose", x, perm=TO_NHWC) if len(old) == 4 else x, longs(*new))
        return self.graph("Transpose", x, perm=TO_NCHW) if len(new) == 4 else x

"""Adds tensors and operators to a TFLite model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.errors import require
from pelm_export.network import Grid

schema = require("ai_edge_litert.schema_py_generated", "tflite", "Reading or writing TFLite")
flatbuffers = require("flatbuffers", "tflite", "Reading or writing TFLite")

_TYPES = {
    np.dtype(name): getattr(schema.TensorType, name.upper())
    for name in ("float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
}
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# The first version of each operator that takes int8.
_INT8_VERSIONS = {
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "ADD": 2,
    "MUL": 2,
    "MAX_POOL_2D": 2,
    "PAD": 2,
    "PADV2": 2,
    "DEQUANTIZE": 2,
    "TRANSPOSE": 2,
    "STRIDED_SLICE": 2,
}
_ALIGNMENT = 16
_PRODUCER = b"pelm"


class _AlignedBuffer:
    """A buffer aligned for use in place in the mapped file. The schema's own packing aligns only to 4 bytes."""

    def __init__(self, data: Array) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return schema.BufferT.Pack(make("Buffer", data=self.data), builder)


def make(kind: str, **fields: Any) -> Any:
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


class Writer:
    """Edits a model's first subgraph, where a tensor is known by its index."""

    def __init__(self, model: Any = None) -> None:
        empty = make("SubGraph", name="main", tensors=[], operators=[], inputs=[], outputs=[])
        self.model = model or make(
            "Model", version=3, description=_PRODUCER, operatorCodes=[], subgraphs=[empty], buffers=[make("Buffer")]
        )
        self.graph = self.model.subgraphs[0]

    @property
    def is_pelms(self) -> bool:
        return bool(self.model.description == _PRODUCER)

    def name(self, index: int) -> str:
        name = self.graph.tensors[index].name or ""
        return str(name.decode(errors="replace") if isinstance(name, bytes) else name)

    def shape(self, index: int) -> tuple[int, ...]:
        shape = self.graph.tensors[index].shape
        return () if shape is None else tuple(map(int, shape))

    def signature(self, index: int) -> tuple[int, ...]:
        """Return a tensor's shape, with 0 for a side that is left open."""
        stated = self.graph.tensors[index].shapeSignature
        return self.shape(index) if stated is None else tuple(max(int(side), 0) for side in stated)

    def leave_open(self, index: int, signature: Sequence[int]) -> None:
        """Let the runtime resize the sides of a tensor that are 0 in `signature`."""
        if 0 in signature:
            self.graph.tensors[index].shapeSignature = [side or -1 for side in signature]

    def dtype(self, index: int) -> np.dtype[Any]:
        """Return a tensor's type, which is `object` for strings and the like."""
        return next((dtype for dtype, code in _TYPES.items() if code == self.graph.tensors[index].type), np.dtype("O"))

    def grid(self, index: int) -> Grid | None:
        stated = self.graph.tensors[index].quantization
        if self.dtype(index).kind not in "iu" or not stated or stated.scale is None or not np.any(stated.scale):
            return None
        return float(stated.scale[0]), 0 if stated.zeroPoint is None else int(stated.zeroPoint[0])

    def data(self, index: int) -> Array | None:
        """Return a tensor's values, or None if it is not constant."""
        data = self.model.buffers[self.graph.tensors[index].buffer].data
        if data is None or not len(data):
            return None
        return np.frombuffer(data, self.dtype(index), math.prod(self.shape(index))).reshape(self.shape(index))

    def kind(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        if code.customCode:
            return str(code.customCode.decode(errors="replace"))
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return str(_OPERATORS.get(number, f"operator {number}"))

    def tensor(self, name: str, shape: Sequence[int], dtype: Any = np.float32, grid: Grid | None = None) -> int:
        tensor = make("Tensor", name=name, shape=list(shape), type=_TYPES[np.dtype(dtype)])
        if grid is not None:
            tensor.quantization = make("QuantizationParameters", scale=[grid[0]], zeroPoint=[grid[1]])
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values: Array, steps: Array | None = None, axis: int = 0, zero: int = 0) -> int:
        """Add a constant. `steps` has one step for the whole, or one for each slice along `axis`."""
        index = self.tensor(f"constant{len(self.graph.tensors)}", values.shape, values.dtype)
        self.graph.tensors[index].buffer = self.buffer(values.tobytes())
        if steps is not None:
            self.graph.tensors[index].quantization = make(
                "QuantizationParameters", scale=steps.tolist(), zeroPoint=[zero] * len(steps), quantizedDimension=axis
            )
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def buffer(self, data: bytes) -> int:
        self.model.buffers.append(make("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def operator(self, kind: str, inputs: Sequence[int], output: int, options: str = "", **fields: Any) -> int:
        """Add an operator. `options` names the table that takes `fields`, such as Conv2D."""
        number = getattr(schema.BuiltinOperator, kind)
        version = _INT8_VERSIONS.get(kind, 1) if self.dtype(inputs[0]) == np.int8 else 1
        code = make("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), version=version)
        operator = make("Operator", opcodeIndex=self.code(code), inputs=list(inputs), outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = make(f"{options}Options", **fields)
        self.graph.operators.append(operator)
        return output

    def code(self, code: Any) -> int:
        known = [vars(other) for other in self.model.operatorCodes]
        if vars(code) not in known:
            self.model.operatorCodes.append(code)
        return [*known, vars(code)].index(vars(code))

    def to_bytes(self, metadata: Mapping[str, str]) -> bytes:
        """Serialise the model with this metadata. Its old metadata and signatures, which name old ends, are dropped."""
        model, ends = make("Model", **vars(self.model)), {}
        used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
        model.buffers = [
            _AlignedBuffer(buffer.data) if index in used and buffer.data is not None else make("Buffer")
            for index, buffer in enumerate(model.buffers)
        ]
        model.metadata, model.metadataBuffer = [], None
        for key, text in metadata.items():
            model.metadata.append(make("Metadata", name=key, buffer=len(model.buffers)))
            model.buffers.append(_AlignedBuffer(np.frombuffer(text.encode(), np.uint8)))
        for side in ("inputs", "outputs"):
            ends[side] = [make("TensorMap", name=self.name(i), tensorIndex=int(i)) for i in getattr(self.graph, side)]
        model.signatureDefs = [make("SignatureDef", signatureKey="serving_default", **ends)]
        builder = flatbuffers.Builder(2**20)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

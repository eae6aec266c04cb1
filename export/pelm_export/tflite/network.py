"""Edits a TFLite model."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.backbone.description import one_line
from pelm.backbone.tflite_runtime import import_interpreter, invoke, open_interpreter
from pelm.errors import Argument, InputError
from pelm_export.graph import Shape
from pelm_export.network import Input, Step, Survey, downstream, unused_name
from pelm_export.tflite.from_onnx import from_onnx
from pelm_export.tflite.writer import Writer, schema

_KINDS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "SUM", "REDUCE_MAX"), "pool"),
    **dict.fromkeys(("FULLY_CONNECTED", "BATCH_MATMUL"), "dense"),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), "softmax"),
    "CONV_2D": "conv",
    "TRANSPOSE": "transpose",
}


class TfliteNetwork:
    format = "tflite"

    def __init__(self, writer: Writer, source: str = "") -> None:
        self.writer, self.graph, self.source = writer, writer.graph, source
        self.metadata: dict[str, str] = {}
        self._name_apart(set())

    @staticmethod
    def read(path: Path) -> "TfliteNetwork":
        data = path.read_bytes()
        try:
            model = schema.ModelT.InitFromObj(schema.Model.GetRootAs(data, 0))
            for buffer in model.buffers:
                # Some converters put the weights after the flatbuffer.
                if buffer.offset > 1:
                    buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            network = TfliteNetwork(Writer(model), hashlib.sha256(data).hexdigest())
            for entry in model.metadata or []:
                if (text := model.buffers[entry.buffer].data) is not None:
                    network.metadata[entry.name.decode()] = text.tobytes().decode(errors="replace")
            inputs = len(network.graph.inputs)
        except Exception as error:
            raise InputError(f"Cannot read {path} as a TFLite model ({one_line(error)}); fetch it again.") from error
        if inputs != 1:
            raise InputError(f"{path} has {inputs} inputs; export it with only the picture.")
        if any(network.writer.kind(operator) == "edgetpu-custom-op" for operator in network.graph.operators or []):
            raise InputError(f"{path} is compiled for an Edge TPU; give the file that it was compiled from.")
        return network

    @property
    def input(self) -> Input:
        index = self.graph.inputs[0]
        return Input(self.writer.signature(index), self.writer.dtype(index), self.writer.grid(index))

    @property
    def precision(self) -> str:
        writer, operators = self.writer, self.graph.operators
        if any(writer.grid(index) for operator in operators for index in operator.outputs):
            return "int8"
        halves = (
            writer.dtype(index) == np.float16 for operator in operators for index in operator.inputs if index >= 0
        )
        return "float16" if any(halves) else "float32"

    def survey(self, shape: Shape) -> Survey:
        writer, first = self.writer, self.graph.inputs[0]
        self.graph.tensors[first].shape = list(shape)
        # A delegate would leave the shapes of the tensors inside it as they were.
        plain = import_interpreter()[0].OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = open_interpreter(model_content=self.to_bytes({}), experimental_op_resolver_type=plain)
        interpreter.set_tensor(first, np.zeros(shape, writer.dtype(first)))
        interpreter.invoke()
        for details in interpreter.get_tensor_details():
            if details["index"] < len(self.graph.tensors):
                tensor = self.graph.tensors[details["index"]]
                tensor.shape, tensor.shapeSignature = details["shape"].tolist(), None
        steps = [
            Step(_KINDS.get(writer.kind(op), "other"), self._names(op.inputs), self._names(op.outputs))
            for op in self.graph.operators
            if writer.kind(op) != "SHAPE"
        ]
        live = downstream(steps, [writer.name(first)])
        made = [index for operator in self.graph.operators for index in operator.outputs]
        shapes = {writer.name(index): writer.shape(index) for index in [first, *made] if writer.name(index) in live}
        return Survey(steps, shapes, list(self._names(self.graph.outputs)))

    def cut(self, names: Sequence[str]) -> None:
        writer, graph = self.writer, self.graph
        indices, graph.outputs = {writer.name(index): index for index in range(len(graph.tensors))}, []
        for name in names:
            index = indices[name]
            if writer.dtype(index) != np.float32:
                if writer.grid(index) is None:
                    raise InputError(
                        f"The tensor {name} holds no real values; name another with ", Argument("taps"), "."
                    )
                index = writer.operator("DEQUANTIZE", [index], writer.tensor(f"{name}.real", writer.shape(index)))
            graph.outputs.append(index)
        needed, kept = {*graph.inputs, *graph.outputs}, []
        for operator in reversed(graph.operators):
            if needed.intersection(operator.outputs):
                needed.update(index for side in _sides(operator) for index in getattr(operator, side))
                kept.append(operator)
        order = sorted(needed - {-1})
        graph.operators, graph.tensors = kept[::-1], [graph.tensors[index] for index in order]
        _renumber(graph, {old: new for new, old in enumerate(order)})

    def prepend(self, piece: onnx.ModelProto) -> None:
        added, first = from_onnx(piece), self.graph.inputs[0]
        if grid := self.writer.grid(first):
            end = added.tensor("quantised", self.writer.shape(first), self.writer.dtype(first), grid)
            added.graph.outputs = [added.operator("QUANTIZE", added.graph.outputs, end)]
        self._absorb(added, {added.graph.outputs[0]: first})
        self.graph.inputs, self.graph.operators = added.graph.inputs, added.graph.operators + self.graph.operators

    def append(self, piece: onnx.ModelProto) -> None:
        added = from_onnx(piece)
        self._absorb(added, dict(zip(added.graph.inputs, self.graph.outputs, strict=True)))
        self.graph.outputs, self.graph.operators = added.graph.outputs, self.graph.operators + added.graph.operators

    def run(self, tensors: Sequence[Array]) -> list[list[Array]]:
        interpreter, results = open_interpreter(model_content=self.to_bytes({})), []
        for tensor in tensors:
            invoke(interpreter, tensor)
            results.append([interpreter.get_tensor(index) for index in self.graph.outputs])
        return results

    def to_bytes(self, metadata: Mapping[str, str]) -> bytes:
        return self.writer.to_bytes(metadata)

    def _names(self, indices: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.writer.name(index) for index in indices if index >= 0)

    def _name_apart(self, ends: set[int]) -> None:
        """Give each tensor a name of its own, which TFLite does not require. `ends` keep theirs."""
        taken: set[str] = set()
        first = ends or set(self.graph.outputs)
        for index in sorted(range(len(self.graph.tensors)), key=lambda index: index not in first):
            self.graph.tensors[index].name = unused_name(self.writer.name(index) or f"tensor{index}", taken)

    def _absorb(self, added: Writer, joints: dict[int, int]) -> None:
        """Take `added`'s tensors, other than its `joints` with ours, and renumber its operators to suit."""
        numbers = dict(joints)
        for index, tensor in enumerate(added.graph.tensors):
            if index not in joints:
                data = added.data(index)
                tensor.buffer = 0 if data is None else self.writer.buffer(data.tobytes())
                numbers[index] = len(self.graph.tensors)
                self.graph.tensors.append(tensor)
        _renumber(added.graph, numbers)
        for operator in added.graph.operators:
            operator.opcodeIndex = self.writer.code(added.model.operatorCodes[operator.opcodeIndex])
        self._name_apart({*added.graph.inputs, *added.graph.outputs} - set(joints.values()))


def _sides(holder: Any) -> list[str]:
    return [side for side in ("inputs", "outputs", "intermediates") if getattr(holder, side, None) is not None]


def _renumber(graph: Any, numbers: Mapping[int, int]) -> None:
    """Renumber a graph's tensors. An index of −1 stands for an input that is left out, and stays."""
    for holder in (graph, *graph.operators):
        for side in _sides(holder):
            setattr(holder, side, [numbers[index] if index >= 0 else -1 for index in getattr(holder, side)])

"""Editing an ONNX model."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import helper, version_converter

from pelm.arrays import Array
from pelm.backbone.description import one_line
from pelm.backbone.onnx_session import import_onnxruntime, open_session
from pelm.errors import InputError
from pelm.store import disk
from pelm_export.graph import IR_VERSION, OPSET, PRODUCER, Graph, Shape, declare, dtype_of, shape_of, trace
from pelm_export.network import Input, Step, Survey, downstream, unused_name

# pelm's pieces use only operators whose form has not changed since this set.
_LEAST_OPSET = 13
_KINDS = {
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool", "ReduceMean"), "pool"),
    **dict.fromkeys(("Gemm", "MatMul", "QGemm", "MatMulInteger"), "dense"),
    **dict.fromkeys(("Conv", "ConvInteger"), "conv"),
    **dict.fromkeys(("Softmax", "LogSoftmax"), "softmax"),
}


class OnnxNetwork:
    format = "onnx"

    def __init__(self, model: onnx.ModelProto, source: str = "") -> None:
        self.model, self.source = model, source
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._seen: dict[str, tuple[Shape, str]] = {}

    @staticmethod
    def read(path: Path) -> "OnnxNetwork":
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
            outside = [tensor for tensor in model.graph.initializer if tensor.data_location == tensor.EXTERNAL]
            onnx.load_external_data_for_model(model, str(path.parent))
            if not model.graph.node:
                raise ValueError("it holds no graph")
        except Exception as error:
            raise InputError(
                f"Cannot read {path} as an ONNX or TFLite model ({one_line(error)}); convert it to one of those."
            ) from error
        source = disk.sha256(path)
        for tensor in outside:
            source = hashlib.sha256(source.encode() + tensor.raw_data).hexdigest()
        # Old exporters list the weights as inputs too.
        weights = {tensor.name for tensor in model.graph.initializer}
        for index in reversed(range(len(model.graph.input))):
            if model.graph.input[index].name in weights:
                del model.graph.input[index]
        if len(model.graph.input) != 1:
            raise InputError(f"{path} has {len(model.graph.input)} inputs; export it with only the picture.")
        model.ir_version = max(model.ir_version, IR_VERSION)
        return OnnxNetwork(model, source)

    @property
    def input(self) -> Input:
        return Input(shape_of(self.model.graph.input[0]), dtype_of(self.model.graph.input[0]))

    @property
    def quantised(self) -> bool:
        return any(
            node.op_type.startswith("QLinear") or "QuantizeLinear" in node.op_type for node in self.model.graph.node
        )

    def survey(self, shape: Shape) -> Survey:
        graph = self.model.graph
        graph.input[0].CopyFrom(declare(graph.input[0].name, shape, self.input.dtype))
        del graph.value_info[:]
        for end in graph.output:
            end.type.tensor_type.ClearField("shape")
        self._raise_opset(_LEAST_OPSET)
        graph = self.model.graph
        self._seen = {name: (value.shape, value.dtype.name) for name, value in trace(self.model).items()}
        steps = [
            Step(_KINDS.get(node.op_type.removeprefix("QLinear"), "other"), tuple(node.input), tuple(node.output))
            for node in graph.node
            if node.op_type not in ("Shape", "Size")
        ]
        live = downstream(steps, [graph.input[0].name])
        shapes = {name: shape for name, (shape, _) in self._seen.items() if name in live}
        return Survey(steps, shapes, [end.name for end in graph.output])

    def cut(self, names: Sequence[str]) -> None:
        graph, tail = self.model.graph, Graph("pelm/cut/")
        makers = {name: node for node in graph.node for name in node.output}
        del graph.output[:]
        for name in names:
            (shape, dtype), maker = self._seen[name], makers.get(name, onnx.NodeProto())
            if dtype in ("float16", "float64"):
                name = tail("Cast", name, to=onnx.TensorProto.FLOAT)
            elif maker.op_type.startswith(("QLinear", "QuantizeLinear")):
                # Each such operator ends its inputs with its output's grid, but for a convolution's bias.
                name = tail("DequantizeLinear", name, *maker.input[1:8][-2:])
            elif dtype != "float32":
                raise InputError(f"The tensor {name} holds {dtype} with no scale; name another with --taps.")
            graph.output.append(declare(name, shape))
        graph.node.extend(tail.nodes)
        needed = {end.name for end in graph.output}
        for index in reversed(range(len(graph.node))):
            if needed.intersection(graph.node[index].output):
                needed.update(name for node in _within(graph.node[index]) for name in node.input if name)
            else:
                del graph.node[index]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in needed:
                del graph.initializer[index]

    def prepend(self, piece: onnx.ModelProto) -> None:
        self._make_room(piece)
        graph = self.model.graph
        self._rename({graph.input[0].name: piece.graph.output[0].name})
        for index, node in enumerate(piece.graph.node):
            graph.node.insert(index, node)
        graph.input[0].CopyFrom(piece.graph.input[0])

    def append(self, piece: onnx.ModelProto) -> None:
        self._make_room(piece)
        graph = self.model.graph
        self._rename({ours.name: theirs.name for ours, theirs in zip(graph.output, piece.graph.input, strict=True)})
        graph.node.extend(piece.graph.node)
        del graph.output[:]
        graph.output.extend(piece.graph.output)

    def run(self, tensors: Sequence[Array]) -> list[list[Array]]:
        session = open_session(self.model.SerializeToString())
        return [session.run(None, {self.model.graph.input[0].name: tensor}) for tensor in tensors]

    def to_bytes(self, metadata: Mapping[str, str]) -> bytes:
        helper.set_model_props(self.model, dict(metadata))
        return bytes(self.model.SerializeToString())

    def tidied(self) -> onnx.ModelProto:
        """With constants folded and batch norm inside its convolution, as the quantiser and the converter expect."""
        if self.model.producer_name == PRODUCER:
            return self.model
        self._raise_opset(OPSET)
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        # This level writes only standard operators.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.log_severity_level = 4
        with tempfile.TemporaryDirectory() as folder:
            options.optimized_model_filepath = str(Path(folder, "tidy.onnx"))
            runtime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])
            model = onnx.load(options.optimized_model_filepath)
        used = {node.domain for node in model.graph.node} | {""}
        for index in reversed(range(len(model.opset_import))):
            if model.opset_import[index].domain not in used:
                del model.opset_import[index]
        del model.graph.value_info[:]
        return model

    def _raise_opset(self, least: int) -> None:
        opset = max((entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        if opset < least:
            try:
                self.model = version_converter.convert_version(self.model, OPSET)
            except Exception as error:
                raise InputError(
                    f"The model's opset {opset} cannot be raised ({one_line(error)}); export it with opset {OPSET}."
                ) from error

    def _make_room(self, piece: onnx.ModelProto) -> None:
        """Give up the names that the piece uses, and take its constants."""
        ours, theirs = _names(self.model.graph), _names(piece.graph)
        taken = ours | theirs
        self._rename({name: unused_name(name, taken) for name in sorted(ours & theirs)})
        del self.model.graph.value_info[:]
        self.model.graph.initializer.extend(piece.graph.initializer)

    def _rename(self, names: Mapping[str, str]) -> None:
        graph = self.model.graph
        for node in (inner for outer in graph.node for inner in _within(outer)):
            node.name = names.get(node.name, node.name)
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for named in (*graph.input, *graph.output, *graph.initializer):
            named.name = names.get(named.name, named.name)


def _within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and those in its branches, which may read the outer graph's tensors."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _within(inner)


def _names(graph: onnx.GraphProto) -> set[str]:
    made = {name for node in graph.node for name in (node.name, *node.output) if name}
    return made | {end.name for end in graph.input} | {tensor.name for tensor in graph.initializer}

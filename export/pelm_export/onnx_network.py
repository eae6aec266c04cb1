"""Edits an ONNX model."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from pelm import disk
from pelm.arrays import Array
from pelm.backbone.description import one_line
from pelm.backbone.model_file import refuse_lookalike
from pelm.backbone.onnx_session import import_onnxruntime, open_session, session_options
from pelm.errors import Argument, InputError
from pelm_export.graph import (
    IR_VERSION,
    OPSET,
    PRODUCER,
    Graph,
    Seen,
    Shape,
    declare,
    dtype_of,
    prune,
    shape_of,
    trace,
    within,
)
from pelm_export.network import Input, Step, Survey, downstream, unused_name

# pelm's pieces use only operators whose form has not changed since this set.
_LEAST_OPSET = 13
_KINDS = {
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool", "ReduceMean"), "pool"),
    **dict.fromkeys(("Gemm", "MatMul", "QGemm", "MatMulInteger"), "dense"),
    **dict.fromkeys(("Conv", "ConvInteger"), "conv"),
    **dict.fromkeys(("Softmax", "LogSoftmax"), "softmax"),
    "Transpose": "transpose",
}


class OnnxNetwork:
    format = "onnx"

    def __init__(self, model: onnx.ModelProto, source: str = "") -> None:
        self.model, self.source = model, source
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._seen: Seen = {}

    @staticmethod
    def read(path: Path) -> "OnnxNetwork":
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
            if not model.graph.node:
                raise ValueError("it holds no graph")
        except Exception as error:
            raise InputError(
                f"Cannot read {path} as an ONNX or TFLite model ({one_line(error)}); "
                "if it is one, it is cut short or damaged, so fetch it again, and else convert it to one of those."
            ) from error
        outside = [tensor for tensor in model.graph.initializer if tensor.data_location == tensor.EXTERNAL]
        _load_outside_weights(model, outside, path)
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
    def precision(self) -> str:
        graph = self.model.graph
        if any(node.op_type.startswith("QLinear") or "QuantizeLinear" in node.op_type for node in graph.node):
            return "int8"
        return "float16" if any(tensor.data_type == tensor.FLOAT16 for tensor in _tensors(graph)) else "float32"

    def survey(self, shape: Shape) -> Survey:
        graph = self.model.graph
        graph.input[0].CopyFrom(declare(graph.input[0].name, shape, self.input.dtype))
        del graph.value_info[:]
        for end in graph.output:
            end.type.tensor_type.ClearField("shape")
        self._raise_opset(_LEAST_OPSET)
        graph = self.model.graph
        self._seen = trace(self.model)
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
            if dtype in (np.float16, np.float64):
                name = tail("Cast", name, to=onnx.TensorProto.FLOAT)
            elif maker.op_type.startswith(("QLinear", "QuantizeLinear")):
                # Each such operator ends its inputs with its output's grid, but for a convolution's bias.
                name = tail("DequantizeLinear", name, *maker.input[1:8][-2:])
            elif dtype != np.float32:
                raise InputError(
                    f"The tensor {name} holds {dtype} with no scale; name another with ", Argument("taps"), "."
                )
            graph.output.append(declare(name, shape))
        graph.node.extend(tail.nodes)
        prune(graph)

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
        """Return the model as the converters need it: no float16, and constants and batch norm folded."""
        if self.model.producer_name == PRODUCER:
            return self.model
        self._raise_opset(OPSET)
        options = session_options(1)
        # This level writes only standard operators.
        options.graph_optimization_level = import_onnxruntime().GraphOptimizationLevel.ORT_ENABLE_BASIC
        with tempfile.TemporaryDirectory() as folder:
            options.optimized_model_filepath = str(Path(folder, "tidy.onnx"))
            open_session(_widened(self.model).SerializeToString(), options)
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
        """Rename our tensors whose names the piece uses, and take in its constants."""
        ours, theirs = _names(self.model.graph), _names(piece.graph)
        taken = ours | theirs
        self._rename({name: unused_name(name, taken) for name in sorted(ours & theirs)})
        del self.model.graph.value_info[:]
        self.model.graph.initializer.extend(piece.graph.initializer)

    def _rename(self, names: Mapping[str, str]) -> None:
        graph = self.model.graph
        for node in (inner for outer in graph.node for inner in within(outer)):
            node.name = names.get(node.name, node.name)
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for named in (*graph.input, *graph.output, *graph.initializer):
            named.name = names.get(named.name, named.name)


def _load_outside_weights(model: onnx.ModelProto, outside: Sequence[onnx.TensorProto], path: Path) -> None:
    files = {entry.value for tensor in outside for entry in tensor.external_data if entry.key == "location"}
    for name in sorted(files):
        if not (path.parent / name).is_file():
            raise InputError(f"{path} keeps its weights in {name!r}, which is missing; copy that file beside it.")
        refuse_lookalike(path.parent / name)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except Exception as error:
        raise InputError(
            f"Cannot read the weights that {path} keeps in other files ({one_line(error)}); "
            "put whole copies of those beside it."
        ) from error


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield the graph's weights, and the constants that its nodes hold."""
    yield from graph.initializer
    yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """Copy the model, with float32 wherever it has float16."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    for tensor in _tensors(wide.graph):
        if tensor.data_type == half:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in (attribute for node in wide.graph.node if node.op_type == "Cast" for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == half:
            attribute.i = single
    del wide.graph.value_info[:]
    return wide


def _names(graph: onnx.GraphProto) -> set[str]:
    made = {name for node in graph.node for name in (node.name, *node.output) if name}
    return made | {end.name for end in graph.input} | {tensor.name for tensor in graph.initializer}

"""What a budget needs to know of a backbone, from its name, its file or a count of parameters. None is run."""

import json
import math
import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module, resources
from pathlib import Path
from typing import Any

from pelm import InputError
from pelm.backbone.description import METADATA_KEY, Description, Part, one_line
from pelm.backbone.model_file import check_file
from pelm.backbone.tflite_metadata import is_tflite, read_metadata
from pelm.errors import MissingExtraError, StoreDamagedError, require
from pelm.limits import MAX_DIM
from pelm.settings import Settings
from pelm_export import DEFAULT_BACKBONE, backbone_file

MAX_PARAMETERS = 10**12
# With the graph, and in int8 the scales and the wider biases.
_BYTES_A_PARAMETER = {"float32": 4.001, "float16": 2.001, "int8": 1.01}


@dataclass(frozen=True)
class Backbone:
    name: str
    parameters: int
    file_bytes: int
    format: str
    precision: str
    dim: int
    height: int
    width: int
    task: str = "classify"
    maps: tuple[tuple[int, int], ...] = ()
    """For a task that works on cells, the channels and the stride of each map."""

    @property
    def facts(self) -> dict[str, Any]:
        """What was measured of a backbone of this name, when cut for this task. Empty if nothing was."""
        return _facts(self.name, self.task) or {}

    def description(self) -> Description:
        """Describe it well enough for a store's settings to be worked out."""
        parts = tuple(Part("", *sizes) for sizes in self.maps or [(self.dim,)])
        shape = self.format, self.precision, self.height, self.width
        return Description(self.name, "", *shape, "nchw", "rgb", (0, 0, 0), (1, 1, 1), parts, task=self.task)


@cache
def known_backbones() -> dict[str, Any]:
    """Return the facts of each backbone that can be budgeted with no download.

    `time` is a network of ncnn's benchmark, and how many times as long this one takes on a PC for as many pixels.
    """
    return dict(json.loads(resources.files("pelm_host.budget").joinpath("backbones.json").read_bytes()))


def _facts(name: str, task: str) -> dict[str, Any] | None:
    facts = known_backbones().get(name)
    if facts is None or task == "classify":
        return facts
    facts = known_backbones()[facts.get("maps_of", name)]
    return (
        facts | facts[task] | {"dim": sum(channels for channels, _ in facts[task]["maps"])} if task in facts else None
    )


def find_backbone(
    name: str | None,
    parameters: int | None,
    dim: int | None,
    runtime: str | None = None,
    precision: str | None = None,
    task: str = "classify",
) -> Backbone | None:
    """Describe the backbone that the flags name. A flag that was not given is None."""
    known = known_backbones()
    if parameters is not None:
        if name is not None or task != "classify":
            raise InputError("--backbone-params stands for a classifier's backbone; leave out --backbone and --task.")
        if not 0 < parameters <= MAX_PARAMETERS:
            raise InputError(f"--backbone-params must be from 1 to {MAX_PARAMETERS:,}, not {parameters}.")
        if dim is not None and not 0 < dim <= MAX_DIM:
            raise InputError(f"--dim must be from 1 to {MAX_DIM:,}, not {dim}.")
        facts = {**known[DEFAULT_BACKBONE], "parameters": parameters, "precision": "float32"}
        return _unseen("a backbone", facts if dim is None else {**facts, "dim": dim}, runtime, precision, task)
    if name == "none":
        if runtime or precision:
            raise InputError(f"{'--runtime' if runtime else '--backbone-dtype'} has no use with --backbone none.")
        if dim is None:
            raise InputError("--backbone none needs --dim, the number of values in each vector.")
        return None
    name = DEFAULT_BACKBONE if name is None else name
    if (named := _facts(name, task)) and not os.path.exists(name):
        backbone = _unseen(name, named, runtime, precision, task)
    elif os.path.exists(name) or name == "random-cnn" or name in known:
        try:
            backbone = read_backbone(backbone_file(name, task))
        except InputError as error:
            raise InputError(f"--backbone: {error}") from error
        for flag, given, own in (("--runtime", runtime, "format"), ("--backbone-dtype", precision, "precision")):
            if given not in (None, getattr(backbone, own)):
                raise InputError(f"{name} is {getattr(backbone, own)}, not {given}; leave out {flag}.")
    else:
        raise InputError(
            f"--backbone {name!r} is no file, nor one of {', '.join(known)}; give its file from `pelm export "
            "backbone`, or --backbone-params and --dim."
        )
    if dim not in (None, backbone.dim):
        raise InputError(f"{name} gives {backbone.dim:,} values, not {dim}; leave out --dim, or add --backbone none.")
    return backbone


def _unseen(name: str, facts: dict[str, Any], runtime: str | None, precision: str | None, task: str) -> Backbone:
    precision, count, side = precision or facts["precision"], facts["parameters"], facts["side"]
    size = round(count * _BYTES_A_PARAMETER[precision])
    if precision == facts["precision"]:
        # One that mixes precisions states its own size.
        size = facts.get("bytes", size)
    maps = tuple(map(tuple, facts.get("maps", ())))
    return Backbone(name, count, size, runtime or "onnx", precision, facts["dim"], side, side, task, maps)


def read_backbone(path: Path, description: Description | None = None) -> Backbone:
    """Describe a backbone's file. If its parser is missing, as on a device, the size gives the parameters."""
    check_file(path)
    tflite, size = is_tflite(path), path.stat().st_size
    parameters: int | None
    try:
        parameters, metadata = (_read_tflite if tflite else _read_onnx)(path)
    except MissingExtraError:
        if description is None:
            raise
        parameters, metadata = None, None
    except Exception as error:
        raise InputError(f"{path} cannot be read ({one_line(error)}); give a whole ONNX or TFLite file.") from error
    about = description or Description.from_metadata(metadata, str(path), "tflite" if tflite else "onnx")
    parameters = parameters or round(size / _BYTES_A_PARAMETER[about.precision])
    maps = tuple((part.width, part.stride) for part in about.parts if part.stride)
    shape = about.format, about.precision, about.dim, about.height, about.width
    return Backbone(about.name, parameters, size, *shape, about.task, maps)


def stored_backbone(folder: Path, settings: Settings) -> Backbone | None:
    if settings.backbone_file is None:
        return None
    try:
        return read_backbone(folder / settings.backbone_file, settings.backbone)
    except InputError as error:
        raise StoreDamagedError(f"The backbone of {folder} is missing or damaged; run `pelm check` on it.") from error


def _read_onnx(path: Path) -> tuple[int, str | None]:
    onnx = require("onnx", None, "Counting a backbone's parameters")
    model = onnx.load_model_from_string(path.read_bytes())
    graph = model.graph
    scales = {name for node in graph.node if node.op_type.endswith("uantizeLinear") for name in node.input[1:]}
    constants = (a.t for node in graph.node if node.op_type == "Constant" for a in node.attribute if a.name == "value")
    tensors = [*(tensor for tensor in graph.initializer if tensor.name not in scales), *constants]
    count = sum(math.prod(tensor.dims) for tensor in tensors if tensor.data_type != onnx.TensorProto.INT64)
    return count, next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None)


def _read_tflite(path: Path) -> tuple[int | None, str | None]:
    metadata = read_metadata(path, METADATA_KEY)
    try:
        schema = import_module("ai_edge_litert.schema_py_generated")
    except ImportError:
        return None, metadata
    model = schema.Model.GetRootAs(path.read_bytes(), 0)
    graph = model.Subgraphs(0)
    tensors = map(graph.Tensors, range(graph.TensorsLength()))
    stored = (tensor for tensor in tensors if model.Buffers(tensor.Buffer()).DataLength())
    return sum(math.prod(map(tensor.Shape, range(tensor.ShapeLength()))) for tensor in stored), metadata

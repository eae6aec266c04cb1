"""`export backbone` and `export model`. Nothing heavy is imported until one is called."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pelm.backbone.description import FORMATS, METADATA_KEY, Description
from pelm.errors import InputError
from pelm.extras import require
from pelm.inputs.sources import PathName
from pelm.store import disk
from pelm_export import backbones
from pelm_export.choices import Choices, Numbers, one_of, parse_scaling, parse_size, parse_taps
from pelm_export.hub import find_weights

if TYPE_CHECKING:
    from pelm_export.convert import Backbone


@dataclass(frozen=True)
class Exported:
    file: str
    bytes: int
    format: str
    dtype: str
    input_size: tuple[int, int]
    """Width and height."""
    cosine_to_float32: float | None
    """Of the embeddings of some calibration pictures, if there were any."""
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ExportedBackbone(Exported):
    name: str
    taps: dict[str, int]
    """Each tap with its width."""
    pooling: str
    layout: str
    channels: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


@dataclass(frozen=True)
class ExportedModel(Exported):
    labels: list[str]
    labels_file: str
    strictness: float
    fit: str


def export_backbone(
    source: PathName,
    output: PathName,
    *,
    format: str | None = None,
    dtype: str | None = None,
    calibrate: PathName | None = None,
    size: int | str | None = None,
    taps: str | Sequence[str] | None = None,
    pooling: str | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    channels: str | None = None,
    layout: str | None = None,
) -> ExportedBackbone:
    """Write a backbone file from a hub name, a folder of weights, or an ONNX or TFLite model.

    The arguments are the flags of `pelm export backbone`.
    """
    path, format = Path(output), _check(output, format, dtype)
    if os.path.exists(source) and path.exists() and path.samefile(source):
        raise InputError(f"{path} is the model itself, which would be lost; name another output.")
    choices = Choices(
        parse_size(size),
        parse_taps(taps),
        one_of("--pooling", pooling, ("centre", "average")),
        *parse_scaling(mean, std),
        one_of("--channels", channels, ("rgb", "bgr")),
        one_of("--layout", layout, ("nchw", "nhwc")),
    )
    from pelm_export.convert import convert

    made = convert(_backbone(os.fspath(source), choices), format, dtype, calibrate)
    it, data = made.description, made.network.to_bytes({METADATA_KEY: made.description.to_metadata()})
    _write(path, data)
    return ExportedBackbone(
        str(path), len(data), format, it.precision, (it.width, it.height), made.cosine, made.warnings,
        it.name, {part.output: part.width for part in it.parts}, it.pooling, it.layout, it.channels, it.mean, it.std,
    )  # fmt: skip


def export_model(
    store: PathName,
    output: PathName,
    *,
    format: str | None = None,
    dtype: str | None = None,
    calibrate: PathName | None = None,
) -> ExportedModel:
    """Write what a store has learned as one model that runs without pelm, and its labels beside it.

    `dtype` is the backbone's, and by default stays as the store has it.
    """
    path, format = Path(output), _check(output, format, dtype)
    from pelm.answering import Answering
    from pelm.encoding import Encoder
    from pelm.store.folder import Store
    from pelm_export.convert import Backbone, convert
    from pelm_export.head import head_piece, preprocessing_piece
    from pelm_export.network import read_network

    with Store(Path(store)) as opened:
        if path.parent.samefile(opened.folder):
            raise InputError(f"{path} is inside the store; name a file outside it.")
        if opened.state().settings.backbone is None:
            raise InputError(
                f"{os.fspath(store)} takes vectors, so there is no picture model to export; "
                "teach a store that has a backbone, or use this one through pelm."
            )
        head = Answering(opened).head()
        settings = head.state.settings
        embedder = Encoder(opened, 1).embedder(settings)
        assert embedder is not None
        source = Backbone(read_network(embedder.path), embedder.description)
    made = convert(source, format, dtype, calibrate, settings.fit)
    it, (piece, labels) = made.description, head_piece(made.description, head)
    made.network.prepend(preprocessing_piece(it))
    made.network.append(piece)
    # A file that its own runtime cannot run is never written.
    made.network.run([np.zeros((1, it.height, it.width, 3), np.uint8)])
    metadata = {"labels": json.dumps(labels), "strictness": repr(settings.strictness), "fit": settings.fit}
    data, labels_file = made.network.to_bytes(metadata), Path(f"{path}.labels.txt")
    _write(labels_file, "".join(f"{label}\n" for label in labels).encode())
    _write(path, data)
    return ExportedModel(
        str(path), len(data), format, it.precision, (it.width, it.height), made.cosine, made.warnings,
        labels, str(labels_file), settings.strictness, settings.fit,
    )  # fmt: skip


def _check(output: PathName, format: str | None, dtype: str | None) -> str:
    """Refuse before the slow work, and return the format, which the file's ending can tell."""
    path = Path(output)
    ending = path.suffix.lower()[1:]
    one_of("--dtype", dtype, ("float32", "int8"))
    format = one_of("--format", format, FORMATS) or ending
    if format not in FORMATS:
        raise InputError(f"{path} does not end in .onnx or .tflite; give --format.")
    if ending in FORMATS and ending != format:
        raise InputError(f"{path} would hold {format}; end its name in .{format}, or change --format.")
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"Cannot write {path}; name a file in a folder that exists.")
    require("onnx", None, "Exporting")
    return format


def _backbone(name: str, choices: Choices) -> "Backbone":
    from pelm_export.adopt import adopt
    from pelm_export.convert import Backbone
    from pelm_export.network import read_network
    from pelm_export.onnx_network import OnnxNetwork

    if backbones.is_model_file(name):
        network = read_network(Path(name))
        if METADATA_KEY not in network.metadata:
            return Backbone(network, adopt(network, Path(name), choices))
        choices.refuse_all_but([], f"{name} is a backbone already, and only its --format and --dtype can change")
        return Backbone(network, Description.from_metadata(network.metadata[METADATA_KEY], name))
    if name == backbones.RANDOM_CNN:
        choices.refuse_all_but(["size"], f"{name} has only a --size")
        model, description = backbones.convert_random_cnn(size=choices.size)
    else:
        choices.refuse_all_but(["size", "taps", "pooling", "mean", "std"], "a ResNet's weights take RGB in any layout")
        model, description = backbones.convert_resnet(
            find_weights(name), size=choices.size, taps=choices.taps, pooling=choices.pooling
        )
    if choices.mean and choices.std:
        description = replace(description, mean=choices.mean, std=choices.std)
    return Backbone(OnnxNetwork(model), description)


def _write(path: Path, data: bytes) -> None:
    try:
        disk.replace(path, [data])
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}; choose another place.") from error

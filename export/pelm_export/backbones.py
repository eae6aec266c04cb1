"""A name, a folder of weights or a model file → a backbone file that describes itself."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from pelm.backbone.cache import cache_folder
from pelm.backbone.description import METADATA_KEY, Description, Part, one_line
from pelm.errors import InputError
from pelm.extras import require
from pelm.store import disk
from pelm_export.choices import parse_size
from pelm_export.hub import Weights, find_weights

if TYPE_CHECKING:
    import onnx

    from pelm_export.quantise import Ranges

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
DEFAULT_SIZE = 224
RANDOM_CNN = "random-cnn"
_RANDOM_FILTERS, _RANDOM_SIZE = (20, 50), 32
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# Raise it whenever the same weights would be converted differently, so that cached files are made again.
_CONVERTER = 1


def is_model_file(name: str) -> bool:
    return os.path.isfile(name) and not name.endswith(".safetensors")


def backbone_file(name: str | os.PathLike[str] = DEFAULT_BACKBONE) -> Path:
    """The file to give `Learner.create`, for a hub name, a folder of weights or `random-cnn`. It is cached.

    It is int8 where pelm ships activation ranges for the weights, as for the default, and else float32.
    """
    name = os.fspath(name)
    if is_model_file(name):
        return Path(name)
    if name == RANDOM_CNN:
        return random_cnn_file()
    weights = find_weights(name)
    source = disk.sha256(weights.file)
    key = json_hash([source, weights.name, weights.config, _CONVERTER])[:16]
    for cached in cache_folder().glob(f"{key}-*.onnx"):
        if disk.matches(cached, cached.stem.partition("-")[2]):
            return cached
    model, description = convert_resnet(weights)
    if ranges := shipped_ranges(source):
        from pelm_export.quantise import quantise

        model = quantise(model, ranges)
        description = replace(description, precision="int8", calibration=json_hash(ranges)[:16])
    return _keep(key, model, description)


def random_cnn_file(filters: Sequence[int] = _RANDOM_FILTERS, size: int = _RANDOM_SIZE, seed: int = 0) -> Path:
    """A backbone file of random 5 × 5 filters, with so many in each layer. The defaults are `random-cnn`."""
    return _keep("random", *convert_random_cnn(filters, parse_size(size), seed))


def convert_random_cnn(
    filters: Sequence[int] = _RANDOM_FILTERS, size: tuple[int, int] | None = None, seed: int = 0
) -> "tuple[onnx.ModelProto, Description]":
    require("onnx", None, "Making a backbone")
    from pelm_export.random_cnn import build_random_cnn

    return build_random_cnn(RANDOM_CNN, filters, *(size or (_RANDOM_SIZE, _RANDOM_SIZE)), seed)


def shipped_ranges(source: str) -> "Ranges | None":
    """Activation ranges for the weights with this SHA-256. They were measured on 205 photos of goods and clothes."""
    known = json.loads(resources.files("pelm_export").joinpath("shipped_ranges.json").read_text())
    return {name: (low, high) for name, (low, high) in known[source].items()} if source in known else None


def convert_resnet(
    weights: Weights,
    *,
    size: tuple[int, int] | None = None,
    taps: Sequence[str] | None = None,
    pooling: str | None = None,
) -> "tuple[onnx.ModelProto, Description]":
    """In float32. `size` is the height and width."""
    require("onnx", None, "Converting weights")
    from pelm_export import resnet
    from pelm_export.graph import shape_of

    reader = require("safetensors.numpy", None, "Converting weights")
    try:
        arrays = reader.load_file(weights.file)
    except Exception as error:
        raise InputError(f"Cannot read {weights.file} ({one_line(error)}); fetch it again.") from error
    arrays = resnet.plain_weights(arrays, weights.config)
    size, pooling = size or (DEFAULT_SIZE, DEFAULT_SIZE), pooling or "centre"
    model = resnet.build_resnet(arrays, size, taps or resnet.default_taps(arrays), pooling)
    try:
        stated = {**_IMAGENET, **weights.config.get("pretrained_cfg", {})}
        (r, g, b), (dr, dg, db) = ([round(255 * value, 4) for value in stated[key]] for key in ("mean", "std"))
    except (TypeError, ValueError) as error:
        raise InputError(f"The settings of {weights.name} lack three means and deviations; fetch it again.") from error
    return model, Description(
        name=weights.name,
        source=disk.sha256(weights.file),
        format="onnx",
        precision="float32",
        height=size[0],
        width=size[1],
        layout="nchw",
        channels="rgb",
        mean=(r, g, b),
        std=(dr, dg, db),
        parts=tuple(Part(end.name, shape_of(end)[1]) for end in model.graph.output),
        pooling=pooling,
        revision=weights.revision,
    )


def json_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _keep(key: str, model: "onnx.ModelProto", description: Description) -> Path:
    """A cached file's name holds its checksum, so that a damaged one is made again."""
    model.metadata_props.add(key=METADATA_KEY, value=description.to_metadata())
    data = model.SerializeToString()
    checksum = hashlib.sha256(data).hexdigest()
    path = cache_folder() / f"{key}-{checksum}.onnx"
    try:
        if not disk.matches(path, checksum):
            path.parent.mkdir(parents=True, exist_ok=True)
            disk.replace(path, [data])
    except OSError as error:
        raise InputError(
            f"Cannot write to {path.parent}: {error.strerror}; set PELM_CACHE to another folder."
        ) from error
    return path

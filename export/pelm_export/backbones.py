"""Makes a backbone file from a hub name, a folder of weights or a model file, and caches it.

A file that is in the cache already is found without importing onnx.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pelm import disk
from pelm.backbone.cache import cache_folder
from pelm.backbone.description import METADATA_KEY, Description
from pelm.backbone.tflite_metadata import stated_scaling
from pelm.errors import InputError, require
from pelm_export import presets
from pelm_export.choices import Choices, parse_size
from pelm_export.hub import RESNET_18, Weights, find_weights

if TYPE_CHECKING:
    import onnx

    from pelm_export.families import Built

DEFAULT_BACKBONE = RESNET_18
RANDOM_CNN = "random-cnn"
_RANDOM_FILTERS, _RANDOM_SIZE = (20, 50), 32
# Raise it whenever the same weights would be converted differently, so that cached files are made again.
_CONVERTER = 1


def is_model_file(name: str) -> bool:
    return os.path.isfile(name) and not name.endswith(".safetensors")


def backbone_file(name: str | os.PathLike[str] = DEFAULT_BACKBONE) -> Path:
    """Return the file to give `Learner.create`, for anything that `pelm init --backbone` takes but `none`.

    It is cached. Weights become int8 where that needs no calibration, and otherwise float32.
    """
    name = os.fspath(name)
    if is_model_file(name):
        return _adopted(Path(name)) if stated_scaling(Path(name)) else Path(name)
    if name == RANDOM_CNN:
        return random_cnn_file()
    weights = _weights(name)
    facts = [fact for own in weights for fact in (disk.sha256(own.file), own.name, own.config)]
    recipe = [repr(_preset(name))] if is_preset(name) else []
    key = hashlib.sha256(json.dumps([*facts, *recipe, _CONVERTER], sort_keys=True).encode()).hexdigest()[:16]
    for cached in cache_folder().glob(f"{key}-*.onnx"):
        if disk.matches(cached, cached.stem.partition("-")[2]):
            return cached
    model, description = build_named(name, Choices())
    from pelm_export import int8

    ranges = int8.ready_ranges(model, description)
    if ranges is not None:
        model, description = int8.to_int8(model, description, ranges)
    return _keep_onnx(key, model, description)


def random_cnn_file(filters: Sequence[int] = _RANDOM_FILTERS, size: int = _RANDOM_SIZE, seed: int = 0) -> Path:
    """Return a backbone file with so many random 5 × 5 filters in each layer. The defaults are `random-cnn`."""
    return _keep_onnx("random", *_build_random_cnn(filters, parse_size(size), seed))


def is_preset(name: str) -> bool:
    return name.startswith(presets.PREFIX)


def build_named(name: str, choices: Choices) -> "Built":
    """Build a float32 backbone from a hub name, a folder of weights, a preset's backbone or `random-cnn`."""
    require("onnx", None, "Making a backbone")
    from pelm_export import families

    if name == RANDOM_CNN:
        choices.refuse_all_but(["size"], f"{name} has nothing else to choose")
        return _build_random_cnn(_RANDOM_FILTERS, choices.size, 0)
    if is_preset(name):
        choices.refuse_all_but([], "a preset is fixed but for its format and precision")
        return families.build_preset(name, _preset(name), _weights(name))
    choices.refuse_all_but(["size", "taps", "pooling", "mean", "std"], "hub weights take RGB in any layout")
    return families.build(find_weights(name), choices)


def _preset(name: str) -> presets.Preset:
    return presets.find_preset(name.removeprefix(presets.PREFIX))


def _weights(name: str) -> list[Weights]:
    names = [member.weights for member in _preset(name).members] if is_preset(name) else [name]
    return [find_weights(own) for own in names]


def _build_random_cnn(filters: Sequence[int], size: tuple[int, int] | None, seed: int) -> "Built":
    require("onnx", None, "Making a backbone")
    from pelm_export.random_cnn import build_random_cnn

    return build_random_cnn(RANDOM_CNN, filters, *(size or (_RANDOM_SIZE, _RANDOM_SIZE)), seed)


def _adopted(path: Path) -> Path:
    """Make a backbone of a TFLite model that states its own preprocessing."""
    require("onnx", None, "Making a backbone")
    from pelm_export.adopt import adopt, read_network

    network = read_network(path)
    description = adopt(network, path, Choices()).description
    return _keep("own", network.to_bytes({METADATA_KEY: description.to_metadata()}), "tflite")


def _keep_onnx(key: str, model: "onnx.ModelProto", description: Description) -> Path:
    model.metadata_props.add(key=METADATA_KEY, value=description.to_metadata())
    return _keep(key, model.SerializeToString(), "onnx")


def _keep(key: str, data: bytes, format: str) -> Path:
    """Write a file to the cache. Its name holds its checksum, so that a damaged one is made again."""
    checksum = hashlib.sha256(data).hexdigest()
    path = cache_folder() / f"{key}-{checksum}.{format}"
    try:
        if not disk.matches(path, checksum):
            path.parent.mkdir(parents=True, exist_ok=True)
            disk.replace(path, [data])
    except OSError as error:
        raise InputError(
            f"Cannot write to {path.parent}: {error.strerror}; set PELM_CACHE to another folder."
        ) from error
    return path

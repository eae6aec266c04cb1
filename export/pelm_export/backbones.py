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
from pelm.backbone.tflite_metadata import stated_scaling
from pelm.errors import InputError, require
from pelm_export import presets
from pelm_export.choices import Choices, parse_size
from pelm_export.hub import RESNET_18, Weights, find_weights

if TYPE_CHECKING:
    from pelm_export.convert import Backbone

DEFAULT_BACKBONE = RESNET_18
RANDOM_CNN = "random-cnn"
_RANDOM_FILTERS = (20, 50)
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
        return _keep("own", read_backbone(name, Choices())[0]) if stated_scaling(Path(name)) else Path(name)
    if name == RANDOM_CNN:
        return random_cnn_file()
    weights = _weights(name)
    facts = [fact for own in weights for fact in (disk.sha256(own.file), own.name, own.config)]
    recipe = [repr(_preset(name))] if is_preset(name) else []
    key = hashlib.sha256(json.dumps([*facts, *recipe, _CONVERTER], sort_keys=True).encode()).hexdigest()[:16]
    for cached in cache_folder().glob(f"{key}-*.onnx"):
        if disk.matches(cached, cached.stem.partition("-")[2]):
            return cached
    source = read_backbone(name, Choices())[0]
    from pelm_export.convert import int8_without_pictures

    return _keep(key, int8_without_pictures(source) or source)


def random_cnn_file(filters: Sequence[int] = _RANDOM_FILTERS, size: int | None = None, seed: int = 0) -> Path:
    """Return a backbone file with so many random 5 × 5 filters in each layer. The defaults are `random-cnn`."""
    require("onnx", None, "Making a backbone")
    from pelm_export.convert import Backbone
    from pelm_export.random_cnn import build_random_cnn

    return _keep("random", Backbone.of(*build_random_cnn(RANDOM_CNN, filters, parse_size(size), seed)))


def is_preset(name: str) -> bool:
    return name.startswith(presets.PREFIX)


def read_backbone(name: str, choices: Choices) -> "tuple[Backbone, bool]":
    """Return a backbone as its source has it, and whether to suggest tapping its stages. Weights give float32."""
    require("onnx", None, "Making a backbone")
    from pelm_export import adopt, families, random_cnn
    from pelm_export.convert import Backbone

    if is_model_file(name):
        return adopt.adopt(Path(name), choices)
    if name == RANDOM_CNN:
        choices.refuse_all_but(["size"], f"{name} has nothing else to choose")
        built = random_cnn.build_random_cnn(name, _RANDOM_FILTERS, choices.size, 0)
    elif is_preset(name):
        choices.refuse_all_but([], "a preset is fixed but for its format and precision")
        built = families.build_preset(name, _preset(name), _weights(name))
    else:
        choices.refuse_all_but(["size", "taps", "pooling", "mean", "std"], "hub weights take RGB in any layout")
        built = families.build(find_weights(name), choices)
    return Backbone.of(*built), False


def _preset(name: str) -> presets.Preset:
    return presets.find_preset(name.removeprefix(presets.PREFIX))


def _weights(name: str) -> list[Weights]:
    names = [member.weights for member in _preset(name).members] if is_preset(name) else [name]
    return [find_weights(own) for own in names]


def _keep(key: str, backbone: "Backbone") -> Path:
    """Write a file to the cache. Its name holds its checksum, so that a damaged one is made again."""
    data = backbone.to_bytes()
    checksum = hashlib.sha256(data).hexdigest()
    path = cache_folder() / f"{key}-{checksum}.{backbone.description.format}"
    try:
        if not disk.matches(path, checksum):
            path.parent.mkdir(parents=True, exist_ok=True)
            disk.replace(path, [data])
    except OSError as error:
        raise InputError(
            f"Cannot write to {path.parent}: {error.strerror}; set PELM_CACHE to another folder."
        ) from error
    return path

"""Makes a backbone file from a hub name, a folder of weights or a model file, and caches it.

A file that is in the cache already is found without importing onnx.
"""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pelm import disk
from pelm.backbone.cache import cache_folder
from pelm.backbone.tflite_metadata import stated_scaling
from pelm.errors import InputError, StoreError, require
from pelm_export.choices import Choices, parse_size, parse_task
from pelm_export.hub import MOBILENET_LARGE, Weights, find_weights
from pelm_export.presets import as_released, find_preset, is_preset

if TYPE_CHECKING:
    from pelm_export.convert import Backbone

DEFAULT_BACKBONE = MOBILENET_LARGE
RANDOM_CNN = "random-cnn"
_RANDOM_FILTERS = (20, 50)
# Raise it whenever the same weights would be converted differently, so that cached files are made again.
_CONVERTER = 4


def is_model_file(name: str) -> bool:
    return os.path.isfile(name) and not name.endswith(".safetensors")


def backbone_file(name: str | os.PathLike[str] = DEFAULT_BACKBONE, task: str = "classify") -> Path:
    """Return the file to give `Learner.create`, for anything that `pelm init --backbone` takes but `none`.

    It is cached. Weights become int8 where that needs no calibration and keeps their embeddings, and otherwise float32.
    """
    name, choices = os.fspath(name), Choices(task=parse_task(task))
    if is_model_file(name):
        return _keep("own", read_backbone(name, Choices())[0]) if stated_scaling(Path(name)) else Path(name)
    if name == RANDOM_CNN:
        return _keep("random", read_backbone(name, choices)[0])
    facts = [fact for own in _weights(name, choices) for fact in (disk.sha256(own.file), own.name, own.config)]
    recipe = [name, repr(find_preset(name))] if is_preset(name) else []
    key = hashlib.sha256(json.dumps([*facts, *recipe, task, _CONVERTER], sort_keys=True).encode()).hexdigest()[:16]
    for cached in cache_folder().glob(f"{key}-*.onnx"):
        if disk.matches(cached, cached.stem.partition("-")[2]):
            return cached
    source = read_backbone(name, choices)[0]
    from pelm_export.convert import PoorConversionError, checked, int8_without_pictures

    try:
        quantised = int8_without_pictures(source)
        return _keep(key, checked(source, quantised) if quantised else source)
    except PoorConversionError:
        logging.getLogger("pelm").warning(f"warning: int8 changes the embeddings of {name}, so it stays float32.")
        return _keep(key, source)


def original_backbone(name: str, store: Path) -> Path:
    """Make again, from the name that a user gives, the backbone file of a store or a backup.

    The store's own record decides the task, the precision and a preset's release. One too damaged to tell gets today's.
    """
    from pelm import Learner

    description = None
    with suppress(StoreError), Learner.open(store) as learner:
        description = learner.settings().backbone
    if description is None or is_model_file(name):
        return backbone_file(name)
    source = read_backbone(as_released(name, description.revision), Choices(task=parse_task(description.task)))[0]
    from pelm_export.convert import int8_without_pictures

    return _keep("original", (description.precision == "int8" and int8_without_pictures(source)) or source)


def random_cnn_file(filters: Sequence[int] = _RANDOM_FILTERS, size: int | None = None, seed: int = 0) -> Path:
    """Return a backbone file with so many random 5 × 5 filters in each layer. The defaults are `random-cnn`."""
    require("onnx", None, "Making a backbone")
    from pelm_export.convert import Backbone
    from pelm_export.random_cnn import build_random_cnn

    return _keep("random", Backbone.of(*build_random_cnn(RANDOM_CNN, filters, parse_size(size), seed)))


def read_backbone(name: str, choices: Choices) -> "tuple[Backbone, bool]":
    """Return a backbone as its source has it, and whether to suggest tapping its stages. Weights give float32."""
    require("onnx", None, "Making a backbone")
    from pelm_export import families, random_cnn
    from pelm_export.adopt import adopt
    from pelm_export.convert import Backbone

    if is_model_file(name):
        return adopt(Path(name), choices)
    if choices.task:
        choices.refuse_all_but(["task"], f"the maps for {choices.task} are fixed")
    if name == RANDOM_CNN and choices.task:
        built = random_cnn.build_random_maps(name, choices.task)
    elif name == RANDOM_CNN:
        choices.refuse_all_but(["size"], f"{name} has nothing else to choose")
        built = random_cnn.build_random_cnn(name, _RANDOM_FILTERS, choices.size, 0)
    elif is_preset(name) and not choices.task:
        choices.refuse_all_but([], "a preset is fixed but for its format and precision")
        # An earlier release's preset keeps the name that it had then.
        built = families.build_preset(name.partition("-")[0], find_preset(name), _weights(name, choices))
    else:
        choices.refuse_all_but(["size", "taps", "pooling", "mean", "std", "task"], "hub weights take RGB in any layout")
        built = families.build(_weights(name, choices)[0], choices)
    return Backbone.of(*built), False


def _weights(name: str, choices: Choices) -> list[Weights]:
    """Find the weights of each network that the backbone needs. A preset's last member gives its maps."""
    names = [member.weights for member in find_preset(name).members] if is_preset(name) else [name]
    return [find_weights(own) for own in (names[-1:] if choices.task else names)]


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

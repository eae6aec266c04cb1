"""A name, a folder of weights or a model file → a backbone file that describes itself."""

import hashlib
import json
import os
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from pelm.backbone.description import METADATA_KEY, Description, Part
from pelm.errors import InputError
from pelm.extras import require
from pelm.store import disk
from pelm_export.hub import Weights, find_weights

if TYPE_CHECKING:
    import onnx

    from pelm_export.quantise import Ranges

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
DEFAULT_SIZE = 224
RANDOM_CNN = "random-cnn"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# Raise it whenever the same weights would be converted differently, so that cached files are made again.
_CONVERTER = 1


def backbone_file(name: str | os.PathLike[str] = DEFAULT_BACKBONE) -> Path:
    """The file to give `Learner.create`, for a hub name or a folder of weights. It is made once, and cached.

    It is int8 where pelm ships activation ranges for the weights, as for the default, and else float32.
    """
    name = os.fspath(name)
    if os.path.isfile(name) and not name.endswith(".safetensors"):
        return Path(name)
    if name == RANDOM_CNN:
        return random_cnn_file()
    weights = find_weights(name)
    source = disk.sha256(weights.file)
    key = _hash([source, weights.name, weights.config, _CONVERTER])[:16]
    for cached in _cache_folder().glob(f"{key}-*.onnx"):
        if disk.matches(cached, cached.stem.partition("-")[2]):
            return cached
    model, _ = convert_resnet(weights, ranges=shipped_ranges(source))
    return _keep(key, model.SerializeToString())


def random_cnn_file(filters: Sequence[int] = (20, 50), size: int = 32, seed: int = 0) -> Path:
    """A backbone file of random 5 × 5 filters, with so many in each layer. The defaults are `random-cnn`."""
    require("onnx", None, "Making a backbone")
    from pelm_export.random_cnn import build_random_cnn

    model, description = build_random_cnn(RANDOM_CNN, filters, size, size, seed)
    model.metadata_props.add(key=METADATA_KEY, value=description.to_metadata())
    return _keep(RANDOM_CNN.replace("-", "_"), model.SerializeToString())


def _keep(key: str, data: bytes) -> Path:
    path = _cache_folder() / f"{key}-{hashlib.sha256(data).hexdigest()}.onnx"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        disk.replace(path, [data])
    except OSError as error:
        raise InputError(
            f"Cannot write to {path.parent}: {error.strerror}; set PELM_CACHE to another folder."
        ) from error
    return path


def shipped_ranges(source: str) -> "Ranges | None":
    """Activation ranges for the weights with this SHA-256. They were measured on 205 photos of goods and clothes."""
    known = json.loads(resources.files("pelm_export").joinpath("shipped_ranges.json").read_text())
    return {name: (low, high) for name, (low, high) in known[source].items()} if source in known else None


def convert_resnet(
    weights: Weights,
    *,
    size: int = DEFAULT_SIZE,
    taps: Sequence[str] | None = None,
    pooling: str = "centre",
    ranges: "Ranges | None" = None,
) -> "tuple[onnx.ModelProto, Description]":
    """An ONNX backbone with its description inside: int8 given `ranges`, else float32."""
    require("onnx", None, "Converting weights")
    from pelm_export import quantise, resnet

    try:
        arrays = require("safetensors.numpy", None, "Converting weights").load_file(weights.file)
    except Exception as error:
        raise InputError(f"Cannot read {weights.file} ({error}); fetch it again.") from error
    model = resnet.build_resnet(arrays, size, taps or resnet.default_taps(arrays), pooling)
    stated = {**_IMAGENET, **weights.config.get("pretrained_cfg", {})}
    (r, g, b), (dr, dg, db) = ([round(255 * value, 4) for value in stated[key]] for key in ("mean", "std"))
    description = Description(
        name=weights.name,
        source=disk.sha256(weights.file),
        format="onnx",
        precision="int8" if ranges else "float32",
        height=size,
        width=size,
        layout="nchw",
        channels="rgb",
        mean=(r, g, b),
        std=(dr, dg, db),
        parts=tuple(Part(end.name, end.type.tensor_type.shape.dim[1].dim_value) for end in model.graph.output),
        pooling=pooling,
        calibration=_hash(ranges)[:16] if ranges else None,
        revision=weights.revision,
    )
    model = quantise.quantise(model, ranges) if ranges else model
    model.metadata_props.add(key=METADATA_KEY, value=description.to_metadata())
    return model, description


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _cache_folder() -> Path:
    if chosen := os.environ.get("PELM_CACHE"):
        return Path(chosen)
    usual = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(usual or Path.home() / ".cache") / "pelm"

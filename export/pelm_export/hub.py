"""Finds weights on the Hugging Face hub, or in a folder of the same files."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pelm.arrays import Array
from pelm.backbone.description import one_line
from pelm.backbone.model_file import refuse_lookalike
from pelm.errors import Argument, InputError, require

FAMILIES = {"mobilenet_v3": "MobileNetV3", "resnet": "ResNet", "dinov2": "DINOv2"}
"""The title of each module of `pelm_export.families`, whose name is also its `model_type` in transformers."""
WEIGHTS_FILE = "model.safetensors"
RESNET_18 = "timm/resnet18.a1_in1k"
MOBILENET_LARGE = "timm/mobilenetv3_large_100.ra_in1k"
MOBILENET_SMALL = "timm/mobilenetv3_small_100.lamb_in1k"
DINOV2_SMALL = "facebook/dinov2-small"
# Fixed commits, so that stores of the default or a preset, made years apart, hold the same weights and can be merged.
PINNED = {
    MOBILENET_LARGE: "96f46a1c52932f27492dff66c72378eb99b443a7",
    MOBILENET_SMALL: "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    RESNET_18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    DINOV2_SMALL: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_USE_ONNX = "export the model to ONNX and give that file"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclass(frozen=True)
class Weights:
    name: str
    file: Path
    config: dict[str, Any]
    revision: str | None

    def arrays(self) -> dict[str, Array]:
        reader = require("safetensors.numpy", None, "Converting weights")
        refuse_lookalike(self.file)
        try:
            return dict(reader.load_file(self.file))
        except Exception as error:
            raise InputError(f"Cannot read {self.file} ({one_line(error)}); fetch it again.") from error

    def scaling(self, key: str) -> tuple[float, float, float]:
        """Return the `mean` or `std` of the weights' training, for pixels in 0..255. The default is ImageNet's."""
        try:
            red, green, blue = {**_IMAGENET, **self.config.get("pretrained_cfg", {})}[key]
            return round(255 * red, 4), round(255 * green, 4), round(255 * blue, 4)
        except (TypeError, ValueError) as error:
            raise InputError(f"The settings of {self.name} lack three means and deviations; fetch it again.") from error


def find_weights(name: str) -> Weights:
    """Find the weights of a folder, a safetensors file or a hub name. Download only what the hub's cache lacks."""
    path = Path(name)
    if path.is_dir() or (path.is_file() and path.suffix == ".safetensors"):
        file = path / WEIGHTS_FILE if path.is_dir() else path
        if not file.is_file():
            raise InputError(f"{path} has no {WEIGHTS_FILE}; name a folder of hub weights, or a model file.")
        return Weights(path.resolve().name, file, _settings(file.with_name), None)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or path.suffix in (".onnx", ".tflite", ".safetensors"):
        raise InputError(
            f"The backbone {name!r} is no file, folder or hub name; give one like {MOBILENET_LARGE}, or random-cnn."
        )
    config = _settings(partial(_download, name))
    # Refused here, hundreds of megabytes are not fetched for nothing.
    if config.get("model_type") not in (None, "timm_wrapper", *FAMILIES):
        raise unknown_family(name)
    file = _download(name, WEIGHTS_FILE)
    return Weights(name, file, config, file.parent.name)


def unknown_family(name: str) -> InputError:
    return InputError(f"{name} is of no family that pelm builds ({', '.join(FAMILIES.values())}); {_USE_ONNX}.")


def unknown_variant(family: str, reason: str) -> InputError:
    return InputError(f"These weights are not a plain {FAMILIES[family]}'s ({reason}); {_USE_ONNX}.")


def _settings(find: Callable[[str], Path]) -> dict[str, Any]:
    """Read the model's config, with its preprocessing where timm has it. transformers keeps that in a second file."""
    config = _config(find("config.json"))
    if config.get("model_type") in tuple(FAMILIES):
        stated = _config(find("preprocessor_config.json"))
        config["pretrained_cfg"] = {key: stated[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in stated}
    return config


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}); fetch it again.") from error


def _download(name: str, file: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hub = require("huggingface_hub", None, "A backbone from the hub")
    try:
        return Path(hub.hf_hub_download(name, file, revision=PINNED.get(name), local_files_only=True))
    except OSError:
        pass
    try:
        return Path(hub.hf_hub_download(name, file, revision=PINNED.get(name)))
    except Exception as error:
        # The client reports a refusal as a connection error, with the response on its cause.
        responses = (getattr(e, "response", None) for e in (error, error.__cause__))
        status = next((r.status_code for r in responses if r is not None), None)
        if status in (401, 403, 404):
            raise InputError(f"The hub does not offer {file} of {name} (HTTP {status}); check the name.") from error
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}); check the network, or fetch its {WEIGHTS_FILE} "
            "elsewhere and give that folder as ",
            Argument("backbone"),
            ".",
        ) from error

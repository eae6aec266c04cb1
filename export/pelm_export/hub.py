"""Weights from the Hugging Face hub, or from a folder of the same files."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pelm.errors import InputError
from pelm.extras import require

WEIGHTS_FILE = "model.safetensors"
# A fixed commit, so that default stores made years apart hold the same weights and can be merged.
_PINNED = {"timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf"}


@dataclass(frozen=True)
class Weights:
    name: str
    file: Path
    config: dict[str, Any]
    revision: str | None


def find_weights(name: str) -> Weights:
    """A folder, a safetensors file or a hub name. The hub is asked only for what its cache lacks."""
    path = Path(name)
    if path.is_dir() or (path.is_file() and path.suffix == ".safetensors"):
        file = path / WEIGHTS_FILE if path.is_dir() else path
        if not file.is_file():
            raise InputError(f"{path} has no {WEIGHTS_FILE}; name a folder of hub weights, or a model file.")
        return Weights(path.resolve().name, file, _settings(file.with_name), None)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or path.suffix in (".onnx", ".tflite", ".safetensors"):
        raise InputError(
            f"The backbone {name!r} is no file, folder or hub name; give one like timm/resnet18.a1_in1k, "
            "random-cnn or none."
        )
    config, file = _settings(partial(_download, name)), _download(name, WEIGHTS_FILE)
    return Weights(name, file, config, file.parent.name)


def _settings(find: Callable[[str], Path]) -> dict[str, Any]:
    """The model's config, with its preprocessing where timm has it. transformers keeps that in a second file."""
    config = _config(find("config.json"))
    if config.get("model_type") == "resnet":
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
        return Path(hub.hf_hub_download(name, file, revision=_PINNED.get(name), local_files_only=True))
    except OSError:
        pass
    try:
        return Path(hub.hf_hub_download(name, file, revision=_PINNED.get(name)))
    except Exception as error:
        # The client reports a refusal as a connection error, with the response on its cause.
        responses = (getattr(e, "response", None) for e in (error, error.__cause__))
        status = next((r.status_code for r in responses if r is not None), None)
        if status in (401, 403, 404):
            raise InputError(f"The hub does not offer {file} of {name} (HTTP {status}); check the name.") from error
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}); check the network, or fetch its {WEIGHTS_FILE} "
            "elsewhere and give that folder as --backbone."
        ) from error

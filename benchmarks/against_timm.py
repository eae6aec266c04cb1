"""The cosine between each tap of pelm's MobileNetV3 graphs and timm's own network.

It needs torch and timm. `pip install --no-deps timm` is enough, and avoids a second torch.
"""

import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np

from benchmarks.harness import arguments
from pelm.arrays import Array
from pelm.backbone.embedder import describe, load_model, run, to_tensor
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm_export import export_backbone
from pelm_export.hub import MOBILENET_LARGE, MOBILENET_SMALL, find_weights
from pelm_host.output import show_table

_TORCHVISION = (
    "",
    ".datasets",
    ".ops",
    ".ops.misc",
    ".transforms",
    ".transforms.functional",
    ".models.feature_extraction",
)


def timm_network(name: str) -> Any:
    if find_spec("torchvision") is None:
        # timm imports it, but needs none of it to build a network.
        sys.modules.update({f"torchvision{part}": MagicMock(__spec__=find_spec("os")) for part in _TORCHVISION})
    weights = find_weights(name)
    network = import_module("timm").create_model(weights.config["architecture"])
    network.load_state_dict(import_module("safetensors.torch").load_file(weights.file))
    return network.eval()


def timm_maps(network: Any, tap: str, tensor: Array) -> Array:
    """Return a tap's maps, (rows, columns, channels), for an NCHW input."""
    stage, index = map(int, tap.rstrip("w").split("."))
    block, seen = network.blocks[stage][index], []
    hook = (block.se if tap.endswith("w") else block).register_forward_hook(lambda _, __, maps: seen.append(maps))
    network.forward_features(import_module("torch").from_numpy(tensor))
    hook.remove()
    return np.asarray(seen[0].detach().numpy()[0].transpose(1, 2, 0))


def least_cosine(network: Any, file: Path, photos: list[Path]) -> float:
    model, description, cosines = load_model(file, 1), describe(file), []
    for photo in photos:
        pixels = load(Sample(photo.name, photo)).pixels(Framing(224, 224, "whole", description.step))
        tensor = to_tensor(description, pixels)
        tensor = tensor if description.layout == "nchw" else tensor.transpose(0, 3, 1, 2).copy()
        for part, ours in zip(description.parts, run(model, description, pixels), strict=True):
            theirs = timm_maps(network, part.output, tensor).astype(float)
            theirs = theirs if part.stride else theirs.mean(axis=(0, 1))
            cosines.append((ours * theirs).sum() / np.linalg.norm(ours.astype(float)) / np.linalg.norm(theirs))
    return float(min(cosines))


def main() -> None:
    photos = sorted(arguments(__doc__).parse_args().data.glob("clothing/test/*/*"))[::100]
    forms: dict[str, Any] = {"pooled": {"pooling": "average"}, "inspect": {"task": "inspect"}, "find": {"task": "find"}}
    rows = [["", "", *forms]]
    with tempfile.TemporaryDirectory() as scratch:
        for name in (MOBILENET_LARGE, MOBILENET_SMALL):
            network = timm_network(name)
            for file in (Path(scratch, "b.onnx"), Path(scratch, "b.tflite")):
                files = (Path(export_backbone(name, file, **flags).file) for flags in forms.values())
                rows.append([name, file.suffix, *(f"{least_cosine(network, made, photos):.7f}" for made in files)])
    show_table(rows, "<<>>>")


if __name__ == "__main__":
    main()

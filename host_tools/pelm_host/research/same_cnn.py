"""One ResNet for every method of a study: frozen for most, and trained by AR1 and its bounds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError
from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.backbone.embedder import describe
from pelm.errors import Argument, require
from pelm.inputs.pictures.framing import Framing
from pelm.target import Progress
from pelm_export import presets
from pelm_export.backbones import RANDOM_CNN, is_model_file
from pelm_export.hub import find_weights
from pelm_host.research.data import Arrays, Halves, pictures
from pelm_host.research.methods import Method, Training
from pelm_host.sizing.data import temporary_store


@dataclass(frozen=True)
class SameCnn:
    weights: dict[str, Array]
    description: Description
    pictures: Arrays
    embeddings: Arrays
    """The embeddings of `pictures`, row for row."""
    embedding_seconds: float
    """CPU time for the training half."""
    file_bytes: int
    """The size of the frozen backbone's file."""

    @property
    def parameters(self) -> int:
        """Eq. 3.2's wb."""
        return sum(array.size for name, array in self.weights.items() if name.endswith((".weight", ".bias")))

    @property
    def trained_bytes(self) -> int:
        return sum(4 * array.size for array in self.weights.values() if array.ndim)

    def method(self, name: str, training: Training) -> Method:
        """Make one of `CNN_METHODS`, with its own copy of the pretrained weights."""
        from pelm_host.research.cnn_methods import LEARNERS
        from pelm_host.research.torch_resnet import ResNet

        network = ResNet(self.weights, self.description, training.device, training.bfloat16)
        return LEARNERS[name](network, self.embeddings.x.shape[1], len(self.embeddings.labels), training)


def check_trainable(backbone: str | None, training: Training) -> None:
    """Refuse a backbone or a device that cannot be trained, before any picture is read."""
    torch = require("torch", "train", "Training the CNN")
    if backbone is not None and not _is_resnet(backbone):
        raise InputError(
            f"Training the CNN needs a ResNet's weights, not {backbone}; give a hub name or a folder as ",
            Argument("backbone"),
            ", or leave it out.",
        )
    if training.device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device; install its CUDA build, or give ", Argument("device", "cpu"), ".")


def _is_resnet(backbone: str) -> bool:
    if backbone in ("none", RANDOM_CNN) or backbone.startswith(presets.PREFIX) or is_model_file(backbone):
        return False
    from pelm_export.families import resnet

    return resnet.recognises(find_weights(backbone).arrays())


@contextmanager
def one_torch_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def prepare(halves: Halves, backbone: str, file: Path, progress: Progress | None = None) -> SameCnn:
    """Load the pictures, their embeddings and the weights. `file` is the backbone made from those weights."""
    from pelm_export.families.resnet import plain_weights

    found, description = find_weights(backbone), describe(file)
    weights = plain_weights(found.arrays(), found.config)
    seen = pictures(halves, Framing(description.width, description.height), progress)
    with temporary_store(file, threads=1) as learner:
        test_x = learner.embed(list(seen.test_x))
        started = time.process_time()
        x = learner.embed(list(seen.x))
        seconds = time.process_time() - started
    return SameCnn(weights, description, seen, replace(seen, x=x, test_x=test_x), seconds, file.stat().st_size)

"""Pixels → embedding."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from pelm import limits
from pelm.arrays import Array
from pelm.backbone.description import Description, one_line
from pelm.backbone.flatbuffer import is_tflite
from pelm.backbone.onnx_runtime import OnnxModel
from pelm.backbone.tflite_runtime import TfliteModel
from pelm.errors import InputError


class Model(Protocol):
    """A backbone file in a runtime. Threads may call `run` at once."""

    runtime: str
    metadata: str | None
    takes_turns: bool
    """Whether calls queue for one device or interpreter, so that a stream gains nothing from another session."""

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        """Float32 in the model's layout, with a batch of one → the named outputs, as floats."""


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_file(path: Path) -> None:
    if not os.path.isfile(path):
        raise InputError(f"There is no backbone file {path}; `pelm export backbone` makes one from a hub name.")
    if path.stat().st_size > limits.MAX_BACKBONE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.MAX_BACKBONE_BYTES >> 30} GiB; use a smaller model.")


def load_model(path: Path, threads: int, gpu: bool = True) -> Model:
    """The runtime goes by the file's content, and no other is imported."""
    check_file(path)
    return TfliteModel(path, threads) if is_tflite(path) else OnnxModel(path, threads, gpu)


def describe(path: Path) -> Description:
    """Read a backbone file's description, and try the file on one picture."""
    model = load_model(path, 1, gpu=False)
    description = Description.from_metadata(model.metadata, str(path), "tflite" if is_tflite(path) else "onnx")
    embed(model, description, np.full((description.height, description.width, 3), 128, np.uint8))
    return description


def to_tensor(description: Description, pixels: Array) -> Array:
    """(height, width, 3) uint8 RGB → the model's float32 input, with a batch of one."""
    planes = np.array(pixels.transpose(2, 0, 1)[:: -1 if description.channels == "bgr" else 1], np.float32, order="C")
    planes -= np.array(description.mean, np.float32)[:, None, None]
    planes /= np.array(description.std, np.float32)[:, None, None]
    return np.ascontiguousarray(planes if description.layout == "nchw" else planes.transpose(1, 2, 0))[None]


def embed(model: Model, description: Description, pixels: Array) -> Array:
    """(height, width, 3) uint8 RGB → (dim,) float32."""
    try:
        outputs = model.run(to_tensor(description, pixels), [part.output for part in description.parts])
        return join_parts(description, outputs)
    except Exception as error:
        raise InputError(
            f"The backbone {description.name} failed to run ({one_line(error)}); export it again."
        ) from error


def join_parts(description: Description, outputs: Sequence[Array]) -> Array:
    """Each part scaled to unit length, then the whole."""
    parts = [np.asarray(x, np.float64).reshape(p.width) for x, p in zip(outputs, description.parts, strict=True)]
    return np.asarray(_unit(np.concatenate([_unit(part) for part in parts])), np.float32)


def _unit(vector: Array) -> Array:
    return np.asarray(vector / (np.sqrt(np.square(vector).sum()) or 1))


class Embedder:
    """Pictures go through the model one at a time, so that no embedding depends on a batch.

    A stream is fastest with one picture on each core, and a lone picture with all cores on it. Those
    need two sessions, so only the one last used is held. A model whose calls take turns keeps its one.
    """

    def __init__(self, path: Path, description: Description, threads: int) -> None:
        self.path, self.description, self.threads = path, description, threads
        self._held: tuple[int, Model] | None = None
        self._lock = threading.Lock()

    def model(self, streaming: bool = False) -> Model:
        threads = 1 if streaming and self.description.format == "onnx" else self.threads
        with self._lock:
            if self._held is None or (self._held[0] != threads and not self._held[1].takes_turns):
                self._held = None
                self._held = threads, load_model(self.path, threads)
            return self._held[1]

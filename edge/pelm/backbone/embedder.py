"""Turns a picture's pixels into an embedding."""

import os
import shlex
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import MAX_SIDE, USUAL_SIDE, Description, one_line
from pelm.backbone.model_file import check_file
from pelm.backbone.tflite_metadata import is_tflite, stated_scaling
from pelm.errors import BackboneError, InputError
from pelm.inputs.pictures.framing import Framing


class Model(Protocol):
    """A backbone file in a runtime. Threads may call `run` at once."""

    runtime: str
    metadata: str | None
    takes_turns: bool
    """Whether calls queue for one device or interpreter, so that a stream gains nothing from another session."""

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        """Run one float32 picture in the model's layout, and return the named outputs."""


def available_threads() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def load_model(
    path: Path, threads: int, gpu: bool = True, sha256: str | None = None, sides: tuple[int, ...] = ()
) -> Model:
    """Open a backbone file in the runtime that its content calls for. No other runtime is imported."""
    check_file(path)
    if is_tflite(path):
        from pelm.backbone.tflite_runtime import TfliteModel

        return TfliteModel(path, threads)
    from pelm.backbone.onnx_runtime import OnnxModel

    return OnnxModel(path, threads, gpu, sha256, sides)


def describe(path: Path) -> Description:
    """Read a backbone file's description, and try the file on one picture."""
    model = load_model(path, 1, gpu=False)
    if model.metadata is None and stated_scaling(path):
        command = f"pelm export backbone {shlex.quote(str(path))} -o backbone.tflite"
        raise InputError(f"{path} is a whole model, not yet a backbone; run `{command}` and give that file instead.")
    description = Description.from_metadata(model.metadata, str(path), "tflite" if is_tflite(path) else "onnx")
    try:
        run(model, description, np.full((description.height, description.width, 3), 128, np.uint8))
    except BackboneError as error:
        raise InputError(f"{path} does not run ({one_line(error.__cause__ or error)}); export it again.") from error
    return description


def to_tensor(description: Description, pixels: Array) -> Array:
    """Turn (height, width, 3) uint8 RGB into the model's float32 input, with a batch of one."""
    planes = np.array(pixels.transpose(2, 0, 1)[:: -1 if description.channels == "bgr" else 1], np.float32, order="C")
    planes -= np.array(description.mean, np.float32)[:, None, None]
    planes /= np.array(description.std, np.float32)[:, None, None]
    return np.ascontiguousarray(planes if description.layout == "nchw" else planes.transpose(1, 2, 0))[None]


def run(model: Model, description: Description, pixels: Array) -> list[Array]:
    """Return each part for (height, width, 3) uint8 RGB: float32 (width,), or as maps (rows, columns, width)."""
    try:
        outputs = model.run(to_tensor(description, pixels), [part.output for part in description.parts])
        return [
            x.reshape(*x.shape[1:3] if part.stride else (), part.width)
            for x, part in zip(outputs, description.parts, strict=True)
        ]
    except Exception as error:
        raise BackboneError(
            f"The backbone {description.name} failed to run ({one_line(error)}); "
            "see that there is memory to spare, and run `pelm doctor`."
        ) from error


def embed(model: Model, description: Description, pixels: Array) -> Array:
    """Embed (height, width, 3) uint8 RGB pixels as (dim,) float32."""
    return join_parts(run(model, description, pixels))


def join_parts(parts: Sequence[Array]) -> Array:
    """Scale each part to unit length, join them, and scale the whole to unit length."""
    return np.asarray(_unit(np.concatenate([_unit(part.astype(np.float64).ravel()) for part in parts])), np.float32)


def _unit(vector: Array) -> Array:
    return np.asarray(vector / (np.sqrt(np.square(vector).sum()) or 1))


class Embedder:
    """Pictures go through the model one at a time, so that no embedding depends on a batch.

    A stream is fastest with one picture on each core, and a lone picture with all cores on it. Those
    need two sessions, so only the one last used is held. A model whose calls take turns keeps its one.
    """

    def __init__(self, path: Path, description: Description, threads: int, sha256: str | None = None) -> None:
        """`sha256` is the file's, which the caller has checked. With it, later starts are quicker and leaner."""
        self.path = path
        self.description = description
        self.threads = threads
        self._sha256 = sha256
        self._held: tuple[int, Model] | None = None
        self._lock = threading.Lock()
        _EMBEDDERS.add(self)

    def model(self, streaming: bool = False) -> Model:
        threads = 1 if streaming and self.description.format == "onnx" else self.threads
        with self._lock:
            if self._held is None or (self._held[0] != threads and not self._held[1].takes_turns):
                # The old session is freed before the new one is made.
                self._held = None
                self._held = threads, load_model(self.path, threads, sha256=self._sha256, sides=self._sides())
            return self._held[1]

    def _sides(self) -> tuple[int, ...]:
        """Return the range of a picture's sides. That of maps depends on the store, and may be too wide for a GPU."""
        own = self.description
        if not own.step or own.task != "classify":
            return ()
        least, most = Framing(own.width, own.height, "whole", own.step).size_for(1, MAX_SIDE)
        return min(least, USUAL_SIDE), USUAL_SIDE, max(most, USUAL_SIDE)

    def release(self) -> None:
        """Free the model until the next picture. A model on a GPU is kept, because it is slow to start."""
        with self._lock:
            if self._held is not None and not (self._held[1].takes_turns and self.description.format == "onnx"):
                self._held = None

    def _start_afresh(self) -> None:
        """Abandon the parent's model after a fork. Its threads are gone, so using or freeing it would hang."""
        if self._held is not None:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._held[1]))
        self._held = None
        self._lock = threading.Lock()


_EMBEDDERS: weakref.WeakSet[Embedder] = weakref.WeakSet()


def _after_fork() -> None:
    for embedder in _EMBEDDERS:
        embedder._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

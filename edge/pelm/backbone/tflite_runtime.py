"""Runs a TFLite backbone, in LiteRT or in the older `tflite-runtime`."""

import importlib
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import METADATA_KEY, one_line
from pelm.backbone.tflite_metadata import read_metadata
from pelm.errors import InputError, MissingExtraError, require


def import_interpreter() -> tuple[ModuleType, str]:
    """Import LiteRT's `interpreter` module, or else tflite-runtime's. Also return the package's name and version."""
    older = find_spec("ai_edge_litert") is None and find_spec("tflite_runtime") is not None
    package = "tflite_runtime" if older else "ai_edge_litert"
    if older and not np.__version__.startswith("1."):
        raise MissingExtraError(
            f"tflite-runtime does not work with numpy {np.__version__}; "
            'run `pip install ai-edge-litert`, or `pip install "numpy<2"`.'
        )
    interpreter = require(f"{package}.interpreter", "tflite", "A TFLite backbone")
    version = getattr(importlib.import_module(package), "__version__", "")
    return interpreter, f"{'tflite-runtime' if older else 'ai-edge-litert'} {version}".strip()


def open_interpreter(**options: Any) -> Any:
    """Make an `Interpreter` with these options, and allocate its tensors."""
    interpreter = import_interpreter()[0].Interpreter(**options)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter: Any, tensor: Array) -> None:
    """Run one input, first resizing the model if the input has another shape than the last."""
    end = interpreter.get_input_details()[0]
    if tuple(end["shape"]) != tensor.shape:
        interpreter.resize_tensor_input(end["index"], tensor.shape, strict=True)
        interpreter.allocate_tensors()
    interpreter.set_tensor(end["index"], tensor)
    interpreter.invoke()


class TfliteModel:
    """A TFLite backbone. Threads take turns, since an interpreter is not thread-safe and a second doubles memory."""

    takes_turns = True

    def __init__(self, path: Path, threads: int) -> None:
        name = import_interpreter()[1]
        try:
            self.metadata = read_metadata(path, METADATA_KEY)
            # From a path, the file is mapped and not copied.
            self._interpreter = open_interpreter(model_path=str(path), num_threads=threads)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{name} cannot load {path} ({one_line(error)}); export the backbone again.") from error
        self._outputs = {end["name"]: end["index"] for end in self._interpreter.get_output_details()}
        self._lock = threading.Lock()
        self.runtime = f"{name} (CPU)"

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        with self._lock:
            invoke(self._interpreter, tensor)
            return [self._interpreter.get_tensor(self._outputs[name]) for name in outputs]

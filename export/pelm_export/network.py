"""The interface to a model in either format, with the few edits that exporting needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx

from pelm.arrays import Array
from pelm_export.graph import Shape

Grid = tuple[float, int]
"""A quantised tensor's step and zero point: real = (integer − zero) · step."""


@dataclass(frozen=True)
class Input:
    shape: Shape
    """A side that is left open is 0."""
    dtype: np.dtype[Any]
    grid: Grid | None = None


@dataclass(frozen=True)
class Step:
    kind: str
    """pool, dense, conv, softmax, transpose or other."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    steps: list[Step]
    """In the order in which they run."""
    shapes: dict[str, Shape]
    """Of the tensors that depend on the picture."""
    outputs: list[str]


class Network(Protocol):
    """A model that is edited in place. A piece is a small ONNX graph, joined by the order of its ends."""

    format: str
    source: str
    """SHA-256 of the file that it was read from, with any weights beside it."""
    metadata: dict[str, str]

    @property
    def input(self) -> Input: ...

    @property
    def precision(self) -> str:
        """Return float32, float16 or int8."""

    def survey(self, shape: Shape) -> Survey:
        """Fix the input's shape, and run it once."""

    def cut(self, names: Sequence[str]) -> None:
        """Make these tensors the outputs, in float32, and drop all that they do not need. Survey it first."""

    def prepend(self, piece: onnx.ModelProto) -> None: ...

    def append(self, piece: onnx.ModelProto) -> None: ...

    def run(self, tensors: Sequence[Array]) -> list[list[Array]]:
        """Return the outputs for each input."""

    def to_bytes(self, metadata: Mapping[str, str]) -> bytes: ...


def unused_name(name: str, taken: set[str]) -> str:
    """Add underscores to `name` until it is not in `taken`, and then add it there."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def downstream(steps: Sequence[Step], names: Sequence[str]) -> set[str]:
    """Return these tensors, and all that depend on them."""
    reached = set(names)
    for step in steps:
        if reached.intersection(step.inputs):
            reached.update(step.outputs)
    return reached

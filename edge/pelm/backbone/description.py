"""A backbone file's description: how to feed the network, and which of its outputs make the embedding.

It is JSON under the model's metadata key `pelm`. A store keeps a copy.
"""

import json
import math
import shlex
from dataclasses import asdict, dataclass
from typing import Any

from pelm import limits
from pelm.errors import InputError

METADATA_KEY = "pelm"
FORMATS = ("onnx", "tflite")
PRECISIONS = ("float32", "float16", "int8")
MAX_SIDE = 2048
USUAL_SIDE = 224
"""The size of a network from the hub, and the one at which a model with open sides is tried."""
MAPS_STEP = 16
"""A backbone that gives maps takes any height and width that are multiples of this."""
_LEFT_OUT = (("step", 0), ("stride", 0), ("spread", 0), ("task", "classify"))
PREPROCESSING_HELP = (
    "the model gets (pixel - mean) / std with pixels in 0..255: torchvision and timm models take "
    "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375, TensorFlow's MobileNet V1 and V2 take "
    "--mean 127.5 --std 127.5, and a model that scales its own input takes --mean 0 --std 1"
)

Triple = tuple[float, float, float]


def advice(file_name: str, format: str) -> str:
    """Tell the user how to make a backbone of a model of their own."""
    command = f"pelm export backbone {shlex.quote(file_name)} --mean R,G,B --std R,G,B -o backbone.{format}"
    return f"run `{command}` and give that file instead ({PREPROCESSING_HELP})"


def one_line(error: BaseException) -> str:
    """Shorten a runtime's error message so that it fits inside a sentence."""
    return " ".join(str(error).split())[:300] or type(error).__name__


@dataclass(frozen=True)
class Part:
    output: str
    """The model output that holds it."""
    width: int
    stride: int = 0
    """0 if it is pooled to (1, width). Otherwise it is (1, rows, columns, width), in cells of so many pixels."""


@dataclass(frozen=True)
class Description:
    name: str
    source: str
    """SHA-256 of the weights that it was made from. Unlike a converter's bytes, that is the same everywhere."""
    format: str
    precision: str
    """One of `PRECISIONS`. The model takes and gives float32 whichever it is."""
    height: int
    width: int
    layout: str
    """nchw or nhwc."""
    channels: str
    """rgb or bgr."""
    mean: Triple
    std: Triple
    """The model takes (pixel − mean) / std, with pixels in 0..255, in its own channel order."""
    parts: tuple[Part, ...]
    pooling: str = "average"
    calibration: str | None = None
    """For int8, a hash of the activation ranges."""
    revision: str | None = None
    """The hub's commit, for the record."""
    step: int = 0
    """If not 0, the model also takes other heights and widths that are multiples of this."""
    task: str = "classify"
    """The task that it was cut for. The parts are pooled for `classify`, and maps for the others."""
    spread: float = 0
    """The typical squared distance of an embedding from its class's mean, or 0 if that has not been measured."""

    def __post_init__(self) -> None:
        kinds = (
            (self.format, FORMATS),
            (self.precision, PRECISIONS),
            (self.layout, ("nchw", "nhwc")),
            (self.channels, ("rgb", "bgr")),
        )
        for value, choices in kinds:
            if value not in choices:
                raise InputError(f"A backbone cannot be {value!r}, only {' or '.join(choices)}; upgrade pelm.")
        if not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in (self.height, self.width)):
            raise InputError(f"A backbone's input must be 1 to {MAX_SIDE} pixels a side; choose another size.")
        if self.step not in (0, MAPS_STEP, 32) or not all(0 <= part.stride <= 32 for part in self.parts):
            raise InputError("A backbone's step or stride is not one that this pelm knows; upgrade pelm.")
        if len(self.mean) != 3 or len(self.std) != 3 or not math.isfinite(sum(self.mean)) or min(self.std) <= 0:
            raise InputError("A backbone needs three means and three deviations above zero; check them.")
        if not 0 < self.dim <= limits.MAX_DIM or min(part.width for part in self.parts) < 1:
            raise InputError(f"A backbone must give 1 to {limits.MAX_DIM:,} values; choose other taps.")

    @property
    def dim(self) -> int:
        return sum(part.width for part in self.parts)

    def identity(self) -> dict[str, Any]:
        """List all that decides the embedding, other than the weights. The file's format is not part of it."""
        return {
            # A float16 model embeds as its float32 form does, so their stores may merge.
            "backbone's precision": "float32" if self.precision == "float16" else self.precision,
            "backbone's calibration": self.calibration,
            "input size": [self.height, self.width],
            "preprocessing": [self.channels, [float(v) for v in self.mean], [float(v) for v in self.std]],
            "list of taps": [part.output for part in self.parts],
            "pooling": self.pooling,
            **({"step of sizes": self.step} if self.step else {}),
        }

    def to_json(self) -> dict[str, Any]:
        """Leave out the later fields that are at their defaults, so that a released backbone keeps its bytes."""
        return asdict(self, dict_factory=lambda pairs: dict(pair for pair in pairs if pair not in _LEFT_OUT))

    def to_metadata(self) -> str:
        return json.dumps(self.to_json())

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Description":
        parts = tuple(Part(**part) for part in fields["parts"])
        return Description(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"]), "parts": parts})

    @staticmethod
    def from_metadata(text: str | bytes | None, file_name: str, format: str = "onnx") -> "Description":
        if text is None:
            raise InputError(f"{file_name} does not say how its pictures are prepared; {advice(file_name, format)}.")
        try:
            return Description.from_json(json.loads(text))
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(
                f"{file_name} has a description that this pelm cannot read ({error}); export it again."
            ) from error

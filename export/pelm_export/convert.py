"""Converts a backbone to another format or precision."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from PIL import Image, ImageDraw

from pelm.arrays import Array
from pelm.backbone.description import METADATA_KEY, Description
from pelm.backbone.embedder import join_parts, to_tensor
from pelm.errors import Argument, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import load
from pelm.inputs.sources import PathName, find_images
from pelm_export import int8
from pelm_export.int8 import Ranges, measure_ranges
from pelm_export.network import Network
from pelm_export.onnx_network import OnnxNetwork

CALIBRATION_PICTURES = 100
_COMPARED_PICTURES = 8
_FEW_PICTURES = 20
_MADE_UP_PICTURES = 4
_DRAWN_SIDE = 448
_LEAST_FLOAT_COSINE = 0.99
_LEAST_INT8_COSINE = 0.95


class PoorConversionError(InputError):
    """A converted backbone does not give its source's embeddings."""


@dataclass(frozen=True)
class Backbone:
    network: Network
    description: Description
    cosine: float | None = None
    """After a conversion to int8, the mean cosine to the float32 embeddings."""
    warnings: tuple[str, ...] = ()

    @staticmethod
    def of(model: onnx.ModelProto, description: Description) -> "Backbone":
        return Backbone(OnnxNetwork(model), description)

    def to_bytes(self) -> bytes:
        return self.network.to_bytes({METADATA_KEY: self.description.to_metadata()})

    def embed(self, pictures: Sequence[Array]) -> Array:
        """Embed pictures of (height, width, 3) uint8 RGB as (n, dim)."""
        outputs = self.network.run([to_tensor(self.description, pixels) for pixels in pictures])
        return np.array([join_parts(parts) for parts in outputs])


def convert(
    source: Backbone, format: str, dtype: str | None, calibrate: PathName | None, fit: str = "whole"
) -> Backbone:
    """Convert a backbone. With no `dtype` it keeps its precision, but float16 becomes float32 in another format."""
    old = source.description
    kept = "float32" if old.precision == "float16" and format != old.format else old.precision
    new = replace(old, format=format, precision=dtype or kept)
    quantising = old.precision != new.precision == "int8"
    if calibrate is not None and not quantising:
        if old.precision == "int8":
            raise _needless_calibration("the backbone is int8 already")
        raise _needless_calibration("it is for ", Argument("dtype", "int8"))
    if new == old:
        return source
    model = _as_onnx(source.network)
    if old.format == "tflite":
        new = replace(new, layout="nchw")
    pictures, warnings = (
        ([], []) if calibrate is None else _pictures(calibrate, Framing(old.width, old.height, fit, step=0))
    )
    if quantising:
        model, new = int8.to_int8(model, new, _ranges(model, new, pictures))
    elif old.precision == "int8" != new.precision:
        # The calibration stays in the description: these are still the rounded weights, not the original ones.
        model = int8.to_float32(model)
    if format == "tflite":
        from pelm_export.tflite.from_onnx import from_onnx
        from pelm_export.tflite.network import TfliteNetwork

        network = TfliteNetwork(from_onnx(model, move_input=new.layout == "nchw"))
        result = Backbone(network, replace(new, layout="nhwc"))
    else:
        result = Backbone.of(model, new)
    return replace(checked(source, result, pictures), warnings=tuple(warnings))


def int8_without_pictures(source: Backbone) -> Backbone | None:
    """Quantise a float32 ONNX backbone, unchecked. Return None if that needs calibration."""
    model = _as_onnx(source.network)
    ranges = int8.ready_ranges(model, source.description)
    return None if ranges is None else Backbone.of(*int8.to_int8(model, source.description, ranges))


def _needless_calibration(*reason: str | Argument) -> InputError:
    return InputError(Argument("calibrate"), " does not apply, since ", *reason, "; leave it out.")


def _as_onnx(network: Network) -> onnx.ModelProto:
    if isinstance(network, OnnxNetwork):
        return network.tidied()
    from pelm_export.tflite.network import TfliteNetwork
    from pelm_export.tflite.to_onnx import to_onnx

    assert isinstance(network, TfliteNetwork)
    return to_onnx(network.writer)


def _ranges(model: onnx.ModelProto, description: Description, pictures: list[Array]) -> Ranges:
    """Measure each layer's range on the pictures, or else find ranges that need none."""
    if pictures and int8.needs_ranges(model):
        tensors = (to_tensor(description, pixels) for pixels in pictures)
        return measure_ranges(model, tensors, int8.input_range(description))
    ranges = int8.ready_ranges(model, description)
    if ranges is None:
        raise InputError(
            f"int8 needs the range of each layer of {description.name}; give ",
            Argument("calibrate", "DIR"),
            f", a folder of about {CALIBRATION_PICTURES} pictures like those it will see.",
        )
    return ranges


def checked(source: Backbone, result: Backbone, pictures: Sequence[Array] = ()) -> Backbone:
    """Run both backbones, on made-up pictures if there are no others, and refuse a result that strays."""
    old, new = source.description, result.description
    tried = pictures[:: -(-len(pictures) // _COMPARED_PICTURES)] if pictures else _made_up_pictures(old)
    before, after = source.embed(tried), result.embed(tried)
    cosine = float((before * after).sum(axis=1).mean())
    quantised = old.precision != new.precision == "int8"
    least = _LEAST_INT8_COSINE if "int8" in (old.precision, new.precision) else _LEAST_FLOAT_COSINE
    if before.any() and not cosine >= least:
        fix = Argument("dtype", old.precision.replace("16", "32")) if quantised else Argument("format", old.format)
        raise PoorConversionError(
            f"As {new.precision} {new.format}, {old.name} gives other embeddings (a cosine of {cosine:.3f} to its own, "
            f"where {least} is needed), which would cost accuracy; use ",
            fix,
            ".",
        )
    return replace(result, cosine=cosine if quantised else None)


def _made_up_pictures(description: Description) -> list[Array]:
    """Draw overlapping discs of every size and colour, which have the edges and flat areas of a photo."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(_MADE_UP_PICTURES):
        picture = Image.new("RGB", (_DRAWN_SIDE, _DRAWN_SIDE), (128, 128, 128))
        for radius in _DRAWN_SIDE / 2 / np.sqrt(np.arange(1, 300)):
            x, y = rng.uniform(0, _DRAWN_SIDE, 2)
            colour = rng.integers(0, 160) + rng.integers(0, 96, 3)
            ImageDraw.Draw(picture).ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour.tolist()))
        pictures.append(np.asarray(picture.resize((description.width, description.height))))
    return pictures


def _pictures(folder: PathName, framing: Framing) -> tuple[list[Array], list[str]]:
    """Load evenly spaced pictures, so that every class folder gets a share. Also return any warnings."""
    samples = find_images(folder, Intake(0, framing))
    wanted = set(np.linspace(0, (samples.total or 1) - 1, CALIBRATION_PICTURES).round().tolist())
    pictures, warnings = [], []
    for number, sample in enumerate(samples):
        if number in wanted:
            try:
                pictures.append(load(sample).pixels(framing))
            except InputError as error:
                warnings.append(str(error))
    if not pictures:
        raise InputError(f"No picture in {os.fspath(folder)} can be used to calibrate. {warnings[0]}")
    if len(pictures) < _FEW_PICTURES:
        warnings.append(f"Calibrated on only {len(pictures)} of the {CALIBRATION_PICTURES} pictures that serve best.")
    return pictures, warnings

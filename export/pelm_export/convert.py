"""A backbone in one format and precision → the same in another."""

import os
from dataclasses import dataclass, replace

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.backbone.embedder import join_parts, to_tensor
from pelm.errors import InputError
from pelm.inputs.framing import Framing
from pelm.inputs.samples import load
from pelm.inputs.sources import PathName, find_images
from pelm_export import quantise
from pelm_export.backbones import json_hash, shipped_ranges
from pelm_export.network import Network
from pelm_export.onnx_network import OnnxNetwork

CALIBRATION_PICTURES = 100
_COMPARED_PICTURES = 8
_FEW_PICTURES = 20
_POOR_COSINE = 0.95


@dataclass(frozen=True)
class Backbone:
    network: Network
    description: Description
    cosine: float | None = None
    """After calibration, the mean cosine to the float32 embeddings."""
    warnings: tuple[str, ...] = ()

    def embed(self, pictures: list[Array]) -> Array:
        """(n, dim), for pictures (height, width, 3) of uint8 RGB."""
        outputs = self.network.run([to_tensor(self.description, pixels) for pixels in pictures])
        return np.array([join_parts(self.description, parts) for parts in outputs])


def convert(
    source: Backbone, format: str, dtype: str | None, calibrate: PathName | None, fit: str = "crop"
) -> Backbone:
    """`dtype` None keeps the precision."""
    network, old = source.network, source.description
    new = replace(old, format=format, precision=dtype or old.precision)
    quantising = (old.precision, new.precision) == ("float32", "int8")
    if calibrate is not None and not quantising:
        reason = "the backbone is int8 already" if old.precision == "int8" else "it is for --dtype int8"
        raise InputError(f"--calibrate does not apply, since {reason}; leave it out.")
    if new == old:
        return source
    if format == "tflite" or old.format == "tflite":
        from pelm_export.tflite import from_onnx, to_onnx
        from pelm_export.tflite.network import TfliteNetwork
    if isinstance(network, OnnxNetwork):
        model = network.tidied()
    else:
        assert isinstance(network, TfliteNetwork)
        model, new = to_onnx.to_onnx(network.writer), replace(new, layout="nchw")
    pictures, warnings = ([], []) if calibrate is None else _pictures(calibrate, Framing(old.width, old.height, fit))
    if quantising:
        ranges = shipped_ranges(old.source)
        if pictures:
            ends = to_tensor(new, np.array([[[0] * 3, [255] * 3]], np.uint8))
            ranges = quantise.measure_ranges(model, (to_tensor(new, p) for p in pictures), (ends.min(), ends.max()))
        elif ranges is None or not quantise.covers(ranges, model) or not _spans_pixels(new, ranges):
            raise InputError(
                f"int8 needs the range of each layer of {old.name}; "
                f"give --calibrate DIR, a folder of about {CALIBRATION_PICTURES} pictures like those it will see."
            )
        model, new = quantise.quantise(model, ranges), replace(new, calibration=json_hash(ranges)[:16])
    elif new.precision != old.precision:
        # The calibration stays in the description: these are still the rounded weights, not the original ones.
        model = quantise.dequantise(model)
    if format == "tflite":
        network = TfliteNetwork(from_onnx.from_onnx(model, move_input=new.layout == "nchw"))
        result = Backbone(network, replace(new, layout="nhwc"))
    else:
        result = Backbone(OnnxNetwork(model), new)
    return _compared(source, result, pictures, warnings)


def _spans_pixels(description: Description, ranges: quantise.Ranges) -> bool:
    """Shipped ranges hold for the preprocessing that they were measured with. The input's comes first."""
    ends = to_tensor(description, np.array([[[0] * 3, [255] * 3]], np.uint8))
    return bool(np.allclose((ends.min(), ends.max()), next(iter(ranges.values())), rtol=0.01))


def _compared(source: Backbone, result: Backbone, pictures: list[Array], warnings: list[str]) -> Backbone:
    """Run both. A float32 conversion must change nothing, and the user is told what calibration changed."""
    old, new = source.description, result.description
    noise = np.random.default_rng(0).integers(0, 256, (old.height, old.width, 3), np.uint8)
    tried = pictures[:: -(-len(pictures) // _COMPARED_PICTURES)] if pictures else [noise]
    before, after = source.embed(tried), result.embed(tried)
    cosine = float((before * after).sum(axis=1).mean())
    if old.precision == new.precision == "float32" and before.any() and cosine < 0.99:
        raise InputError(
            f"{old.name} gives other embeddings as {new.format} (a cosine of {cosine:.3f}); "
            f"use --format {old.format}, and please report it."
        )
    if pictures and cosine < _POOR_COSINE:
        warnings.append(
            f"int8 keeps a cosine of only {cosine:.3f} to float32 for this model, which will cost accuracy; "
            "use --dtype float32, or a model that was trained for int8."
        )
    return replace(result, cosine=cosine if pictures else None, warnings=tuple(warnings))


def _pictures(folder: PathName, framing: Framing) -> tuple[list[Array], list[str]]:
    """Evenly spaced ones, so that class folders each get a share, with any warnings."""
    samples = find_images(folder, dim=0, pictures=True)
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

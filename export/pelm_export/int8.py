"""Which layers of a model go to int8, and where their ranges come from."""

import hashlib
import json
from dataclasses import replace
from importlib import resources

import numpy as np
import onnx

from pelm.backbone.description import Description
from pelm.backbone.embedder import to_tensor
from pelm_export import dynamic_int8, quantise
from pelm_export.graph import PRODUCER
from pelm_export.quantise import Ranges


def input_range(description: Description) -> tuple[float, float]:
    ends = to_tensor(description, np.array([[[0] * 3, [255] * 3]], np.uint8))
    return ends.min(), ends.max()


def needs_ranges(model: onnx.ModelProto) -> bool:
    """Convolutions do. A transformer that pelm built finds its own as it runs."""
    return not _is_own_transformer(model) or any(node.op_type == "Conv" for node in model.graph.node)


def ready_ranges(model: onnx.ModelProto, description: Description) -> Ranges | None:
    """The ranges with which this model can be quantised without pictures, if there are any.

    pelm ships ResNet-18's, which were measured on 205 photos of goods and clothes.
    """
    if not needs_ranges(model):
        return {}
    shipped = json.loads(resources.files("pelm_export").joinpath("shipped_ranges.json").read_text())
    sources = description.source.split("+")
    ranges = {name: (low, high) for source in sources for name, (low, high) in shipped.get(source, {}).items()}
    # They hold for the preprocessing that they were measured with. The input's range comes first.
    if not ranges or not np.allclose(input_range(description), next(iter(ranges.values())), rtol=0.01):
        return None
    return ranges if quantise.covers(ranges, model) else None


def to_int8(model: onnx.ModelProto, description: Description, ranges: Ranges) -> tuple[onnx.ModelProto, Description]:
    calibrations = []
    dynamic = _is_own_transformer(model)
    if needs_ranges(model):
        model = quantise.quantise(model, ranges)
        calibrations.append(hashlib.sha256(json.dumps(ranges, sort_keys=True).encode()).hexdigest()[:16])
    if dynamic:
        model = dynamic_int8.quantise_dense(model)
        calibrations.append("dynamic")
    return model, replace(description, precision="int8", calibration="+".join(calibrations))


def to_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    return quantise.dequantise(dynamic_int8.with_float_inputs(model))


def _is_own_transformer(model: onnx.ModelProto) -> bool:
    return model.producer_name == PRODUCER and dynamic_int8.has_dense_layers(model)

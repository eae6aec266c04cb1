"""The structured metadata of TensorFlow's Task Library and of MediaPipe, which can state a model's preprocessing.

LiteRT ships no reader for it. The field numbers are those of tflite-support's metadata_schema.fbs.
"""

import struct
from pathlib import Path

import numpy as np

from pelm.backbone.description import Triple
from pelm.backbone.flatbuffer import Table, is_tflite, read_metadata_bytes

_KEY = "TFLITE_METADATA"
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_INPUTS = 2
_TENSOR_PROCESS_UNITS = 4
_UNIT_KIND, _UNIT_OPTIONS = 0, 1
_NORMALISATION = 1
_MEAN, _STD = 0, 1


def stated_scaling(path: Path) -> tuple[Triple, Triple] | None:
    """The first input's mean and deviation, for pixels in 0..255. None if they are not stated soundly."""
    try:
        if not is_tflite(path) or not (data := read_metadata_bytes(path, _KEY)):
            return None
        picture = Table.root(data).tables(_MODEL_SUBGRAPHS)[0].tables(_SUBGRAPH_INPUTS)[0]
        units = [
            unit for unit in picture.tables(_TENSOR_PROCESS_UNITS) if unit.number(_UNIT_KIND, "B") == _NORMALISATION
        ]
        options = units[0].table(_UNIT_OPTIONS)
        mean, std = (_triple(options.content(field, item_bytes=4)) for field in (_MEAN, _STD))
    except (struct.error, IndexError, ValueError):
        return None
    return (mean, std) if np.isfinite([mean, std]).all() and min(std) > 0 else None


def _triple(floats: bytes) -> Triple:
    """One value serves all three channels. Each is read as it was typed, so that 123.675 equals the flag's 123.675."""
    red, green, blue = (float(str(value)) for value in np.broadcast_to(np.frombuffer(floats, "<f4"), 3))
    return red, green, blue

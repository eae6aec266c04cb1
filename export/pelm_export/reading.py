"""A model file, in whichever format its content shows."""

from pathlib import Path

from pelm.backbone.flatbuffer import is_tflite
from pelm.backbone.model_file import check_file
from pelm_export.network import Network
from pelm_export.onnx_network import OnnxNetwork


def read_network(path: Path) -> Network:
    check_file(path)
    if is_tflite(path):
        from pelm_export.tflite.network import TfliteNetwork

        return TfliteNetwork.read(path)
    return OnnxNetwork.read(path)

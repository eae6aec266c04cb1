"""Makes backbone files, and exports what a store has learned as a model."""

from pelm_export.backbones import DEFAULT_BACKBONE, backbone_file, original_backbone, random_cnn_file
from pelm_export.exports import export_backbone, export_model
from pelm_export.presets import PRESETS, preset

__all__ = [
    "DEFAULT_BACKBONE",
    "PRESETS",
    "backbone_file",
    "export_backbone",
    "export_model",
    "original_backbone",
    "preset",
    "random_cnn_file",
]

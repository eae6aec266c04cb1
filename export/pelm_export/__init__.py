"""Models in and out. The names in `__all__` are the public interface."""

from pelm_export.backbones import DEFAULT_BACKBONE, backbone_file, random_cnn_file

__all__ = ["DEFAULT_BACKBONE", "backbone_file", "random_cnn_file"]

"""Moved to `pelm_export.families.resnet`."""

from pelm_export.families.resnet import block_names, plain_weights

__all__ = ["block_names", "plain_weights"]

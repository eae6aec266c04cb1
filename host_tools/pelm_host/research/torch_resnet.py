"""A backbone's ResNet in torch, so that it can be trained. Untrained, it gives the backbone's embeddings."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm_export.families.resnet import block_names
from pelm_export.taps import centre_window

_STATISTICS = ("running_mean", "running_var")


class ResNet:
    """Batch normalisation keeps its pretrained statistics, for those of a batch of few classes suit no others."""

    def __init__(self, arrays: Mapping[str, Array], description: Description, device: str, bfloat16: bool) -> None:
        """`arrays` are named as timm names them. They are copied."""
        self.description = description
        self.device = torch.device(device)
        self.bfloat16 = bfloat16
        self.blocks = block_names(arrays)
        tensors = {
            name: torch.tensor(array, dtype=torch.float32, device=self.device)
            for name, array in arrays.items()
            if not name.endswith("num_batches_tracked")
        }
        self.statistics = {name: tensor for name, tensor in tensors.items() if name.endswith(_STATISTICS)}
        # These are trained too, but AR1 gives them no importance.
        self.normalisation = {
            name: tensor.requires_grad_()
            for name, tensor in tensors.items()
            if tensor.ndim == 1 and name not in self.statistics
        }
        # With the channels last, as pictures have them, the CPU's convolutions need no reordering.
        self.kernels = {
            name: tensor.contiguous(memory_format=torch.channels_last).requires_grad_()
            for name, tensor in tensors.items()
            if tensor.ndim == 4
        }

    def __call__(self, pictures: Array) -> Tensor:
        """(n, height, width, 3) uint8 RGB → (n, dim) float32 embeddings of unit length."""
        mean, std = (torch.tensor(each, device=self.device) for each in (self.description.mean, self.description.std))
        x = ((torch.tensor(pictures, device=self.device) - mean) / std).permute(0, 3, 1, 2)
        maps = {}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            x = functional.max_pool2d(self._convolve(x, "conv1", "bn1", stride=2).relu(), 3, stride=2, padding=1)
            for block in self.blocks:
                x = maps[block] = self._block(x, block)
        parts = [functional.normalize(self._pool(maps[part.output].float())) for part in self.description.parts]
        return functional.normalize(torch.cat(parts, dim=1))

    def _block(self, x: Tensor, block: str) -> Tensor:
        stride = 2 if block.endswith(".0") and block != self.blocks[0] else 1
        depth = 3 if f"{block}.conv3.weight" in self.kernels else 2
        y = x
        for step in range(1, depth + 1):
            y = self._convolve(y, f"{block}.conv{step}", f"{block}.bn{step}", stride if step == depth - 1 else 1)
            y = y.relu() if step < depth else y
        if f"{block}.downsample.0.weight" in self.kernels:
            x = self._convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return (x + y).relu()

    def _convolve(self, x: Tensor, convolution: str, norm: str, stride: int) -> Tensor:
        kernel = self.kernels[f"{convolution}.weight"]
        return functional.batch_norm(
            functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2),
            running_mean=self.statistics[f"{norm}.running_mean"],
            running_var=self.statistics[f"{norm}.running_var"],
            weight=self.normalisation[f"{norm}.weight"],
            bias=self.normalisation[f"{norm}.bias"],
        )

    def _pool(self, maps: Tensor) -> Tensor:
        if self.description.pooling == "centre":
            maps = maps * torch.tensor(centre_window(*maps.shape[2:]), device=self.device)
        return maps.mean(dim=(2, 3))

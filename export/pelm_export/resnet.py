"""A ResNet's ONNX graph, built straight from its weights with batch norm folded in. No torch is needed."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import InputError
from pelm_export.graph import INPUT, Graph

POOLINGS = ("centre", "average")
_BATCH_NORM_EPSILON = 1e-5


def block_names(weights: Mapping[str, Array]) -> list[str]:
    """`layer1.0`, `layer1.1` and so on, for weights named as timm and torchvision name them."""
    blocks = {(int(m[1]), int(m[2])) for key in weights if (m := re.fullmatch(r"layer(\d)\.(\d+)\.conv1\.weight", key))}
    if not blocks or "conv1.weight" not in weights:
        raise InputError("These weights are not a plain ResNet's; export other networks to ONNX and name that file.")
    return [f"layer{layer}.{index}" for layer, index in sorted(blocks)]


def default_taps(weights: Mapping[str, Array]) -> list[str]:
    """Middle blocks cost no extra convolution and hold the colour and texture that tell products apart.

    A bottleneck network's blocks are four times as wide, and M grows with the square, so it gets fewer.
    """
    blocks = block_names(weights)
    last = {name.split(".")[0]: name for name in blocks}
    if f"{blocks[0]}.conv3.weight" in weights:
        return [last["layer3"], last["layer4"]]
    return list(dict.fromkeys([last["layer2"], last["layer3"], "layer4.0", last["layer4"]]))


def centre_window(side: int) -> Array:
    """(side, side) float32 weights with a mean of 1: half a sine wave each way, since people aim at things."""
    wave = np.sin(np.pi * (np.arange(side) + 0.5) / side)
    window = np.outer(wave, wave)
    return np.asarray(window / window.mean(), np.float32)


def build_resnet(weights: Mapping[str, Array], size: int, taps: Sequence[str], pooling: str) -> onnx.ModelProto:
    """Input (1, 3, size, size), normalised. One output (1, channels) for each tap, under the block's name."""
    blocks = block_names(weights)
    if not taps or len(set(taps)) != len(taps) or not set(taps) <= set(blocks):
        raise InputError(f"--taps must name different blocks among {', '.join(blocks)}.")
    graph, outputs = Graph(), {}

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        try:
            kernel, gamma, beta, mean, variance = (
                weights[key].astype(np.float64)
                for key in (
                    f"{conv}.weight",
                    *(f"{norm}.{k}" for k in ("weight", "bias", "running_mean", "running_var")),
                )
            )
        except KeyError as error:
            raise InputError(
                f"The weights lack {error}, so they are not a plain ResNet's; use an ONNX file."
            ) from error
        factor, side = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON), kernel.shape[2]
        folded = graph.constant(f"{conv}.weight", (kernel * factor[:, None, None, None]).astype(np.float32))
        bias = graph.constant(f"{conv}.bias", (beta - factor * mean).astype(np.float32))
        return graph.add(
            "Conv",
            [x, folded, bias],
            conv,
            kernel_shape=[side] * 2,
            strides=[stride] * 2,
            pads=[side // 2] * 4,
        )

    x = graph.add("Relu", [convolve(INPUT, "conv1", "bn1", 2)], "conv1.relu")
    x = graph.add("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    side = -(-size // 4)
    for block in blocks[: max(map(blocks.index, taps)) + 1]:
        stride = 2 if block.endswith(".0") and block != blocks[0] else 1
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        y, side = x, -(-side // stride)
        for step in range(1, depth + 1):
            # The stride is on the first 3 × 3 convolution, which in a bottleneck comes second.
            y = convolve(y, f"{block}.conv{step}", f"{block}.bn{step}", stride if step == depth - 1 else 1)
            y = graph.add("Relu", [y], f"{y}.relu") if step < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.add("Relu", [graph.add("Add", [y, x], f"{block}.add")], f"{block}.relu")
        if block in taps:
            y = x
            if pooling == "centre":
                window = graph.constant(f"{block}.window", centre_window(side)[None, None])
                y = graph.add("Mul", [x, window], f"{block}.weighted")
            graph.add("Flatten", [graph.add("GlobalAveragePool", [y], f"{block}.pooled")], block)
            outputs[block] = [1, len(weights[f"{block}.conv{depth}.weight"])]
    return graph.to_model({INPUT: [1, 3, size, size]}, {tap: outputs[tap] for tap in taps})

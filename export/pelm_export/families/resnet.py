"""A ResNet's ONNX graph, built straight from its weights with batch norm folded in. No torch is needed."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export.choices import STAGES
from pelm_export.graph import INPUT, Graph, folded_convolution
from pelm_export.hub import unknown_variant
from pelm_export.taps import centre_window

_refusal = partial(unknown_variant, "resnet")
POOLINGS = ("centre", "average")

_PLAIN_KEY = re.compile(r"(layer[1-4]\.\d+\.)?(conv[1-3]|bn[1-3]|downsample\.[01])\.[a-z_]+")
_TRANSFORMERS_KEY = re.compile(
    r"(?:resnet\.)?(?:embedder\.embedder|encoder\.stages\.(\d)\.layers\.(\d+)\.(?:layer\.(\d)|shortcut))"
    r"\.(convolution|normalization)\.(\w+)"
)
# Settings that change the network and leave no trace in its weights.
_PLAIN_CONFIG = {
    "architecture": r"(wide_)?resnet\d+(_2)?",
    "hidden_act": "relu",
    "downsample_in_first_stage": "False",
    "downsample_in_bottleneck": "False",
}


def recognises(weights: Mapping[str, Array]) -> bool:
    return any(_timm_name(key).startswith(("conv1.", "layer1.")) for key in weights)


def build(
    weights: Mapping[str, Array],
    config: Mapping[str, Any],
    size: tuple[int, int],
    taps: Sequence[str] | None,
    pooling: str,
) -> onnx.ModelProto:
    """Build the graph. Taps are blocks, such as `layer3.1`."""
    plain = plain_weights(weights, config)
    blocks = block_names(plain)
    if not taps:
        taps = _default_taps(plain, blocks)
    elif list(taps) == [STAGES]:
        taps = _stage_ends(blocks)[1:]
    if len(set(taps)) != len(taps) or not set(taps) <= set(blocks):
        raise InputError(Argument("taps"), f" must name different blocks among {', '.join(blocks)}.")
    return _graph(plain, blocks, size, taps, pooling)


def plain_weights(weights: Mapping[str, Array], config: Mapping[str, Any]) -> dict[str, Array]:
    """Return the weights under timm's names, without the classifier. Refuse a variant that would run wrongly."""
    for key, pattern in _PLAIN_CONFIG.items():
        if key in config and not re.fullmatch(pattern, str(config[key])):
            raise _refusal(f"{key} is {config[key]}")
    renamed = {_timm_name(key): value for key, value in weights.items() if not key.startswith(("fc.", "classifier."))}
    for key in renamed:
        if not _PLAIN_KEY.fullmatch(key):
            raise _refusal(f"they hold {key}")
    return renamed


def _timm_name(key: str) -> str:
    if not (match := _TRANSFORMERS_KEY.fullmatch(key)):
        return key
    stage, index, step, kind, field = match.groups()
    block, norm = f"layer{int(stage) + 1}.{index}." if stage else "", kind == "normalization"
    if stage and step is None:
        return f"{block}downsample.{int(norm)}.{field}"
    return f"{block}{'bn' if norm else 'conv'}{int(step or 0) + 1}.{field}"


def block_names(weights: Mapping[str, Array]) -> list[str]:
    """List the blocks, `layer1.0` and so on, of weights that have timm's names."""
    blocks = {(int(m[1]), int(m[2])) for key in weights if (m := re.fullmatch(r"layer(\d)\.(\d+)\.conv1\.weight", key))}
    if {layer for layer, _ in blocks} != {1, 2, 3, 4} or "conv1.weight" not in weights:
        raise _refusal("they lack the four stages of blocks")
    return [f"layer{layer}.{index}" for layer, index in sorted(blocks)]


def _stage_ends(blocks: Sequence[str]) -> list[str]:
    return list({name.split(".")[0]: name for name in blocks}.values())


def _default_taps(weights: Mapping[str, Array], blocks: Sequence[str]) -> list[str]:
    """Choose middle blocks too: they cost nothing, and hold the colour and texture that tell products apart.

    A bottleneck network's blocks are four times as wide, and M grows with the square, so it gets fewer.
    """
    _, second, third, fourth = _stage_ends(blocks)
    if f"{blocks[0]}.conv3.weight" in weights:
        return [third, fourth]
    return list(dict.fromkeys([second, third, "layer4.0", fourth]))


def _graph(
    weights: Mapping[str, Array], blocks: Sequence[str], size: tuple[int, int], taps: Sequence[str], pooling: str
) -> onnx.ModelProto:
    graph, outputs, channels = Graph(), {}, {INPUT: 3}

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        try:
            kernel, bias = folded_convolution(weights, conv, norm)
        except KeyError as error:
            raise _refusal(f"they lack {error}") from error
        if kernel.ndim != 4 or kernel.shape[1] != channels[x.removesuffix(".relu")]:
            raise _refusal(f"{conv} is grouped, or does not fit its input")
        channels[conv] = len(kernel)
        side, constants = (
            kernel.shape[2],
            [graph.constant(f"{conv}.weight", kernel), graph.constant(f"{conv}.bias", bias)],
        )
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        return graph.add("Conv", [x, *constants], conv, **window)

    x = graph.add("Relu", [convolve(INPUT, "conv1", "bn1", 2)], "conv1.relu")
    x = graph.add("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    sides, channels[x] = -(-np.array(size) // 4), channels["conv1"]
    for block in blocks[: max(map(blocks.index, taps)) + 1]:
        stride = 2 if block.endswith(".0") and block != blocks[0] else 1
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        y, sides = x, -(-sides // stride)
        for step in range(1, depth + 1):
            # The stride is on the first 3 × 3 convolution, which in a bottleneck comes second.
            y = convolve(y, f"{block}.conv{step}", f"{block}.bn{step}", stride if step == depth - 1 else 1)
            y = graph.add("Relu", [y], f"{y}.relu") if step < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.add("Relu", [graph.add("Add", [y, x], f"{block}.add")], f"{block}.relu")
        channels[block] = channels[y]
        if block in taps:
            y = x
            if pooling == "centre":
                window = graph.constant(f"{block}.window", centre_window(*sides)[None, None])
                y = graph.add("Mul", [x, window], f"{block}.weighted")
            graph.add("Flatten", [graph.add("GlobalAveragePool", [y], f"{block}.pooled")], block)
            outputs[block] = [1, channels[block]]
    return graph.to_model({INPUT: [1, 3, *size]}, {tap: outputs[tap] for tap in taps})

"""MobileNetV3's ONNX graph, built straight from the weights that timm saves.

No operator depends on the picture's size, so one graph takes any height and width, in ONNX and in TFLite.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import onnx

from pelm.arrays import Array
from pelm.backbone.description import Part
from pelm.errors import Argument, InputError
from pelm_export.choices import STAGES
from pelm_export.graph import INPUT, TO_NHWC, Graph, folded_convolution
from pelm_export.hub import unknown_variant

POOLINGS = ("centre", "average")

_refusal = partial(unknown_variant, "mobilenet_v3")
_KEY = re.compile(r"(blocks\.\d\.\d\.)?(conv(_stem|_dw|_pwl?)?|bn[1-3]|se\.conv_(reduce|expand))\.[a-z_]+")
# The tf_, minimal and rw forms differ in padding or activations, which leave no trace in the weights.
_ARCHITECTURE = re.compile(r"mobilenetv3_(large|small)_\d+")
# The share of a square picture's side over which centre pooling rises from an edge to its full weight.
# A half is the most that fits in the narrowest shape that a picture is given.
# The last layer says what a thing is, wherever it lies, so it keeps more of the edges.
_TAPER, _LAST_TAPER = 0.5, 0.4
_SLICE = 16
_ALL = slice(None)


@dataclass(frozen=True)
class _Form:
    strides: tuple[int, ...]
    """Of each stage's first block."""
    relu_stages: int
    """So many stages use ReLU, and the rest hard swish."""
    taps: Mapping[str, tuple[str, ...]]
    """For each task."""


_FORMS = {
    7: _Form(
        strides=(1, 2, 2, 2, 1, 2, 1),
        relu_stages=3,
        taps={"classify": ("5.0w", "6.0"), "inspect": ("2.2", "3.3", "4.1", "5.2"), "find": ("3.0w", "4.1", "5.0w")},
    ),
    6: _Form(
        strides=(2, 2, 2, 1, 2, 1),
        relu_stages=2,
        taps={
            "classify": ("2.0w", "4.0w", "5.0"),
            "inspect": ("1.1", "2.2", "3.1", "4.2"),
            "find": ("2.0w", "3.1", "4.0w"),
        },
    ),
}
"""Large and Small, by their number of stages."""


@dataclass(frozen=True)
class _Maps:
    name: str
    channels: int
    stride: int
    """The picture's pixels for each cell."""


def recognises(weights: Mapping[str, Array]) -> bool:
    return "conv_stem.weight" in weights and "conv_head.bias" in weights


def build(
    weights: Mapping[str, Array],
    config: Mapping[str, Any],
    size: tuple[int, int],
    taps: Sequence[str] | None,
    pooling: str,
) -> onnx.ModelProto:
    """Build the graph. A tap is a block's output, such as `5.0`, or its widest map, `5.0w`, just before that."""
    graph, maps, form = _trunk(weights, config)
    if not taps or list(taps) == [STAGES]:
        taps = form.taps["classify"]
    if len(set(taps)) != len(taps) or not set(taps) <= maps.keys():
        raise InputError(Argument("taps"), f" must name different ones among {', '.join(maps)}.")
    outputs, side = {}, min(size) // 32 * 32
    for tap in taps:
        x = maps[tap].name
        if pooling == "centre":
            # The mean of a running mean counts the middle evenly, and less and less towards each edge.
            taper = _LAST_TAPER if tap == list(maps)[-1] else _TAPER
            x = graph("AveragePool", x, kernel_shape=[max(math.ceil(taper * side / maps[tap].stride), 1)] * 2)
        graph.add("Flatten", [graph("GlobalAveragePool", x)], tap)
        outputs[tap] = [1, maps[tap].channels]
    return graph.to_model({INPUT: [1, 3, 0, 0]}, outputs)


def build_maps(
    weights: Mapping[str, Array], config: Mapping[str, Any], task: str
) -> tuple[onnx.ModelProto, tuple[Part, ...]]:
    """Build a graph that gives the task's taps unpooled, each as (1, rows, columns, channels)."""
    graph, maps, form = _trunk(weights, config, saves_memory=True)
    parts = tuple(Part(tap, maps[tap].channels, maps[tap].stride) for tap in form.taps[task])
    for part in parts:
        graph.add("Transpose", [maps[part.output].name], part.output, perm=TO_NHWC)
    return graph.to_model({INPUT: [1, 3, 0, 0]}, {part.output: [1, 0, 0, part.width] for part in parts}), parts


def _trunk(
    weights: Mapping[str, Array], config: Mapping[str, Any], saves_memory: bool = False
) -> tuple[Graph, dict[str, _Maps], _Form]:
    """Build every block, and return the maps that can be tapped. Refuse a variant that would run wrongly."""
    if not _ARCHITECTURE.fullmatch(str(config.get("architecture", "mobilenetv3_large_100"))):
        raise _refusal(f"architecture is {config['architecture']}")
    for key in weights:
        if not _KEY.fullmatch(key) and not key.startswith(("conv_head.", "classifier.")):
            raise _refusal(f"they hold {key}")
    blocks = sorted({(int(key[7]), int(key[9])) for key in weights if key.startswith("blocks.")})
    form = _FORMS.get(len({stage for stage, _ in blocks}))
    if form is None or not any(".se." in key for key in weights):
        raise _refusal("they lack the stages of the Large or the Small one")
    network, maps = _Layers(weights), dict[str, _Maps]()
    try:
        x = network.convolve(_Maps(INPUT, 3, 1), "conv_stem", "bn1", "HardSwish", stride=2)
        for stage, index in blocks:
            name, activation = f"{stage}.{index}", "Relu" if stage < form.relu_stages else "HardSwish"
            if saves_memory and x.stride == 2 and stage == 1:
                x = network.sliced_block(x, f"blocks.{name}", activation)
                continue
            x, wide = network.block(x, f"blocks.{name}", activation, 1 if index else form.strides[stage])
            maps |= {f"{name}w": wide, name: x} if wide else {name: x}
    except (KeyError, IndexError) as error:
        raise _refusal(f"they lack {error}") from error
    return network.graph, maps, form


class _Layers:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.graph = Graph("mobilenet/")
        self._weights = weights

    def block(self, x: _Maps, name: str, activation: str, stride: int) -> tuple[_Maps, _Maps | None]:
        """Add a block. Return its output, and its widest map if that is another."""
        if f"{name}.conv.weight" in self._weights:
            return self.convolve(x, f"{name}.conv", f"{name}.bn1", activation), None
        # The first block does not expand its input, and its projection has the name that the others' expansion has.
        expands = f"{name}.conv_pwl.weight" in self._weights
        wide = self.convolve(x, f"{name}.conv_pw", f"{name}.bn1", activation) if expands else x
        wide = self.convolve(wide, f"{name}.conv_dw", f"{name}.bn{1 + expands}", activation, stride)
        if f"{name}.se.conv_reduce.weight" in self._weights:
            wide = self._excite(wide, f"{name}.se")
        y = self.convolve(wide, f"{name}.conv_pw{'l' * expands}", f"{name}.bn{2 + expands}")
        if stride == 1 and y.channels == x.channels:
            y = _Maps(self.graph("Add", y.name, x.name), y.channels, y.stride)
        return y, wide

    def sliced_block(self, x: _Maps, name: str, activation: str) -> _Maps:
        """Add Large's first expanding block a few channels at a time. Whole, its map is 85 MB for a large picture."""
        parts = []
        for start in range(0, len(self._weights[f"{name}.conv_dw.weight"]), _SLICE):
            part = slice(start, start + _SLICE)
            wide = self.convolve(x, f"{name}.conv_pw", f"{name}.bn1", activation, outputs=part)
            wide = self.convolve(wide, f"{name}.conv_dw", f"{name}.bn2", activation, 2, outputs=part)
            parts.append(self.convolve(wide, f"{name}.conv_pwl", f"{name}.bn3", inputs=part))
        return replace(parts[0], name=reduce(partial(self.graph, "Add"), (part.name for part in parts)))

    def convolve(
        self,
        x: _Maps,
        name: str,
        norm: str | None,
        activation: str = "",
        stride: int = 1,
        *,
        inputs: slice = _ALL,
        outputs: slice = _ALL,
    ) -> _Maps:
        """Add a convolution, with batch norm `norm` folded in or else with its own bias."""
        weights, depthwise = self._weights, name.endswith("_dw")
        if norm:
            kernel, bias = folded_convolution(weights, name, norm)
        else:
            kernel, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        # Of the convolutions that share out the inputs, only the first adds the bias.
        kernel, bias = kernel[outputs, inputs], bias[outputs] * (not inputs.start)
        if kernel.ndim != 4 or kernel.shape[0 if depthwise else 1] != x.channels:
            raise _refusal(f"{name} does not fit its input")
        side = kernel.shape[2]
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        groups = len(kernel) if depthwise else 1
        y = self.graph("Conv", x.name, kernel, bias, group=groups, **window)
        return _Maps(self.graph(activation, y) if activation else y, len(kernel), x.stride * stride)

    def _excite(self, x: _Maps, name: str) -> _Maps:
        """Squeeze and excite: scale each channel by a gate that is computed from the means of all."""
        means = _Maps(self.graph("GlobalAveragePool", x.name), x.channels, x.stride)
        gates = self.convolve(self.convolve(means, f"{name}.conv_reduce", None, "Relu"), f"{name}.conv_expand", None)
        gated = self.graph("Mul", x.name, self.graph("HardSigmoid", gates.name, alpha=1 / 6))
        return _Maps(gated, x.channels, x.stride)

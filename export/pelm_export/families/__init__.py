"""Builds a float32 graph and its description from hub weights, with no torch.

To add a family, write a module here that offers what `Family` lists, and give it a row in `pelm_export.hub.FAMILIES`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, Protocol, cast

import onnx

from pelm import disk
from pelm.arrays import Array
from pelm.backbone.description import Description, Part
from pelm_export.choices import Choices, one_of
from pelm_export.graph import INPUT, Graph, shape_of
from pelm_export.hub import FAMILIES, Weights, unknown_family
from pelm_export.presets import Preset

DEFAULT_SIDE = 224
Built = tuple[onnx.ModelProto, Description]


class Family(Protocol):
    POOLINGS: tuple[str, ...]
    """The first is the default."""

    def recognises(self, weights: Mapping[str, Array]) -> bool:
        """Say whether these look like the family's weights. `build` refuses a variant that it would run wrongly."""

    def build(
        self,
        weights: Mapping[str, Array],
        config: Mapping[str, Any],
        size: tuple[int, int],
        taps: Sequence[str] | None,
        pooling: str,
    ) -> onnx.ModelProto:
        """Build a float32 graph from (1, 3, height, width) normalised RGB to one (1, width) output for each tap."""


def family_of(weights: Mapping[str, Array], name: str) -> Family:
    for module in FAMILIES:
        family = cast(Family, import_module(f"{__name__}.{module}"))
        if family.recognises(weights):
            return family
    raise unknown_family(name)


def build(weights: Weights, choices: Choices) -> Built:
    arrays = weights.arrays()
    family = family_of(arrays, weights.name)
    height, width = choices.size or (DEFAULT_SIDE, DEFAULT_SIDE)
    pooling = one_of("pooling", choices.pooling, family.POOLINGS) or family.POOLINGS[0]
    model = family.build(arrays, weights.config, (height, width), choices.taps, pooling)
    return model, Description(
        name=weights.name,
        source=disk.sha256(weights.file),
        format="onnx",
        precision="float32",
        height=height,
        width=width,
        layout="nchw",
        channels="rgb",
        mean=choices.mean or weights.scaling("mean"),
        std=choices.std or weights.scaling("std"),
        parts=_parts(model),
        pooling=pooling,
        revision=weights.revision,
    )


def build_preset(name: str, preset: Preset, weights: Sequence[Weights]) -> Built:
    """Build a preset's members side by side on one input. They must all take the same preprocessing."""
    graph = Graph("pelm/join/")
    outputs: dict[str, Sequence[int]] = {}
    descriptions = []
    for member, own in zip(preset.members, weights, strict=True):
        model, description = build(own, Choices((preset.side, preset.side), member.taps, member.pooling))
        descriptions.append(description)
        graph.nodes.extend(model.graph.node)
        graph.constants.extend(model.graph.initializer)
        if member.merged_as:
            graph.add("Concat", [graph.unit(tap) for tap in member.taps], member.merged_as, axis=1)
            outputs[member.merged_as] = [1, description.dim]
        else:
            outputs.update({part.output: [1, part.width] for part in description.parts})
    model = graph.to_model({INPUT: [1, 3, preset.side, preset.side]}, outputs)
    return model, replace(
        descriptions[0],
        name=name,
        source="+".join(description.source for description in descriptions),
        parts=_parts(model),
        pooling="+".join(member.pooling for member in preset.members),
        revision="+".join(str(description.revision) for description in descriptions),
    )


def _parts(model: onnx.ModelProto) -> tuple[Part, ...]:
    return tuple(Part(end.name, shape_of(end)[1]) for end in model.graph.output)

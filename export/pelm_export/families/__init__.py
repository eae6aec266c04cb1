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
from pelm.backbone.description import MAPS_STEP, USUAL_SIDE, Description, Part
from pelm.errors import Argument, InputError
from pelm_export.choices import Choices, one_of
from pelm_export.families import mobilenet_v3
from pelm_export.graph import INPUT, Graph, shape_of
from pelm_export.hub import FAMILIES, Weights, unknown_family
from pelm_export.presets import Preset

_POOLED_STEP = 32
# By the start of each network's SHA-256: MobileNetV3's Large and Small, and preset `best`. Each is ResNet-18's 0.2,
# times the ratio of its spread to ResNet-18's on training pictures of grocery products, clothing and office things.
_SPREADS = {("f425af34cc1c",): 0.36, ("46d2c063b181",): 0.14, ("ae1e99fcefd5", "f425af34cc1c"): 0.28}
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
        """Build a float32 graph from (1, 3, height, width) normalised RGB to one (1, width) output for each tap.

        A family that can take any shape of about that area leaves the input's height and width open.
        """


def family_of(weights: Mapping[str, Array], name: str) -> Family:
    for module in FAMILIES:
        family = cast(Family, import_module(f"{__name__}.{module}"))
        if family.recognises(weights):
            return family
    raise unknown_family(name)


def build(weights: Weights, choices: Choices) -> Built:
    arrays = weights.arrays()
    family = family_of(arrays, weights.name)
    height, width = choices.size or (USUAL_SIDE, USUAL_SIDE)
    if choices.task is None:
        pooling = one_of("pooling", choices.pooling, family.POOLINGS) or family.POOLINGS[0]
        model = family.build(arrays, weights.config, (height, width), choices.taps, pooling)
        parts, step = _pooled_parts(model), _step(model)
    elif mobilenet_v3.recognises(arrays):
        model, parts = mobilenet_v3.build_maps(arrays, weights.config, choices.task)
        pooling, step = "none", MAPS_STEP
    else:
        raise InputError(
            Argument("task", choices.task),
            f" needs the maps of a MobileNetV3, which {weights.name} is not; leave out ",
            Argument("backbone"),
            ", or use a preset.",
        )
    source = disk.sha256(weights.file)
    return model, Description(
        name=weights.name,
        source=source,
        format="onnx",
        precision="float32",
        height=height,
        width=width,
        layout="nchw",
        channels="rgb",
        mean=choices.mean or weights.scaling("mean"),
        std=choices.std or weights.scaling("std"),
        parts=parts,
        pooling=pooling,
        revision=weights.revision,
        step=step,
        task=choices.task or "classify",
        spread=0 if choices.task else _SPREADS.get((source[:12],), 0),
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
    side = 0 if all(description.step for description in descriptions) else preset.side
    model = graph.to_model({INPUT: [1, 3, side, side]}, outputs)
    return model, replace(
        descriptions[0],
        name=name,
        source="+".join(description.source for description in descriptions),
        parts=_pooled_parts(model),
        pooling="+".join(member.pooling for member in preset.members),
        revision="+".join(str(description.revision) for description in descriptions),
        step=_step(model),
        spread=_SPREADS.get(tuple(description.source[:12] for description in descriptions), 0),
    )


def _pooled_parts(model: onnx.ModelProto) -> tuple[Part, ...]:
    return tuple(Part(end.name, shape_of(end)[1]) for end in model.graph.output)


def _step(model: onnx.ModelProto) -> int:
    return _POOLED_STEP if 0 in shape_of(model.graph.input[0]) else 0

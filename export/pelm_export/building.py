"""Hub weights → a float32 graph and its description."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from pelm import disk
from pelm.backbone.description import Description, Part
from pelm_export.choices import Choices, one_of
from pelm_export.families import family_of
from pelm_export.graph import INPUT, Graph, longs, shape_of
from pelm_export.hub import Weights
from pelm_export.presets import Preset

DEFAULT_SIDE = 224
Built = tuple[onnx.ModelProto, Description]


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
    """Its members side by side on one picture, which they must all want prepared alike. `weights` are theirs."""
    graph = Graph("pelm/join/")
    outputs: dict[str, Sequence[int]] = {}
    descriptions = []
    for member, own in zip(preset.members, weights, strict=True):
        model, description = build(own, Choices((preset.side, preset.side), member.taps, member.pooling))
        descriptions.append(description)
        graph.nodes.extend(model.graph.node)
        graph.constants.extend(model.graph.initializer)
        if member.merged_as:
            graph.add("Concat", [_unit(graph, tap) for tap in member.taps], member.merged_as, axis=1)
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


def _unit(graph: Graph, x: str) -> str:
    squared_length = graph("ReduceSum", graph("Mul", x, x), longs(1))
    return graph("Div", x, graph("Sqrt", graph("Max", squared_length, 1e-30)))


def _parts(model: onnx.ModelProto) -> tuple[Part, ...]:
    return tuple(Part(end.name, shape_of(end)[1]) for end in model.graph.output)

"""Backbones and heads that belong together. A released preset never changes, so that its stores always merge."""

from dataclasses import dataclass

from pelm import Setup
from pelm.errors import Argument, InputError
from pelm_export.hub import DINOV2_SMALL, RESNET_18

PREFIX = "preset:"
"""Before a preset's name, it names that preset's backbone."""


@dataclass(frozen=True)
class Member:
    """One network of a preset's backbone."""

    weights: str
    taps: tuple[str, ...]
    pooling: str
    merged_as: str | None = None
    """If given, the taps make one part of this name, and so count for no more together than any other part."""


@dataclass(frozen=True)
class Preset:
    side: int
    """The side of the picture, in pixels."""
    members: tuple[Member, ...]
    hidden: int


# Neither runs ResNet-18's last block, which takes an eighth of its time and two fifths of its memory, and adds little.
_DESIGNS = {
    "fast": Preset(
        side=160,
        members=(Member(RESNET_18, ("layer2.1", "layer3.0", "layer3.1", "layer4.0"), "centre"),),
        hidden=0,
    ),
    "best": Preset(
        side=210,
        members=(
            Member(DINOV2_SMALL, ("block3", "block12"), "attention"),
            Member(RESNET_18, ("layer2.1", "layer3.1", "layer4.0"), "centre", merged_as="resnet"),
        ),
        hidden=0,
    ),
}
PRESETS = tuple(_DESIGNS)
"""Their names."""


def preset(name: str) -> Setup:
    """The options of `pelm init --preset NAME`. `backbone_file` turns their `backbone` into a file."""
    return Setup(backbone=PREFIX + name, hidden=find_preset(name).hidden)


def find_preset(name: str) -> Preset:
    if name not in _DESIGNS:
        raise InputError(Argument("preset"), f" must be {' or '.join(_DESIGNS)}, not {name!r}.")
    return _DESIGNS[name]

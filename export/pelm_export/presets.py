"""Backbones and heads that belong together. Every released design stays here, since stores were made with it."""

from dataclasses import dataclass

from pelm import Setup
from pelm.errors import Argument, InputError
from pelm_export.hub import DINOV2_SMALL, MOBILENET_LARGE, MOBILENET_SMALL, PINNED, RESNET_18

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
    precision: str
    hidden: int = 0

    @property
    def revision(self) -> str:
        """Its members' commits on the hub, as its description records them."""
        return "+".join(PINNED[member.weights] for member in self.members)


_DESIGNS = {
    "fast": Preset(224, (Member(MOBILENET_SMALL, ("2.0w", "4.0w", "5.0"), "centre"),), "float32"),
    "best": Preset(
        side=210,
        members=(
            Member(DINOV2_SMALL, ("block3", "block12"), "attention"),
            Member(MOBILENET_LARGE, ("5.0w", "6.0"), "centre", merged_as="mobilenet"),
        ),
        precision="int8",
    ),
}
# A backup that was made without its backbone is restored from these, so they must always give the same bytes.
_EARLIER_DESIGNS = {
    "fast-0.2": Preset(160, (Member(RESNET_18, ("layer2.1", "layer3.0", "layer3.1", "layer4.0"), "centre"),), "int8"),
    "best-0.2": Preset(
        side=210,
        members=(
            Member(DINOV2_SMALL, ("block3", "block12"), "attention"),
            Member(RESNET_18, ("layer2.1", "layer3.1", "layer4.0"), "centre", merged_as="resnet"),
        ),
        precision="int8",
    ),
}
PRESETS = tuple(_DESIGNS)
"""Their names."""


def preset(name: str) -> Setup:
    """Return the options of `pelm init --preset NAME`. `backbone_file` turns their `backbone` into a file."""
    return Setup(backbone=PREFIX + name, hidden=find_preset(PREFIX + name).hidden)


def is_preset(backbone: str) -> bool:
    return backbone.startswith(PREFIX)


def find_preset(backbone: str) -> Preset:
    """Find the design of a backbone such as `preset:fast`, or of an earlier release's, such as `preset:fast-0.2`."""
    name = backbone.removeprefix(PREFIX)
    if (design := (_DESIGNS | _EARLIER_DESIGNS).get(name)) is None:
        raise InputError(Argument("preset"), f" must be {' or '.join(_DESIGNS)}, not {name!r}.")
    return design


def as_released(backbone: str, revision: str | None) -> str:
    """Return the name that a preset's backbone has today, given the revision that a store records for it."""
    earlier = (PREFIX + name for name, design in _EARLIER_DESIGNS.items() if design.revision == revision)
    return next((name for name in earlier if name.startswith(backbone)), backbone) if is_preset(backbone) else backbone

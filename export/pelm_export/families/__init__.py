"""The kinds of hub weights from which pelm builds a graph itself, with no torch.

To add one, write a module here that offers what `Family` lists, and give it a row in `FAMILIES`.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from pelm.arrays import Array
from pelm.errors import InputError

if TYPE_CHECKING:
    import onnx

FAMILIES = {"resnet": "ResNet", "dinov2": "DINOv2"}
"""Each family's module, which is also its `model_type` in transformers, and its title."""


class Family(Protocol):
    POOLINGS: tuple[str, ...]
    """The first is the default."""

    def recognises(self, weights: Mapping[str, Array]) -> bool:
        """Whether these are meant as the family's weights. `build` refuses a variant that it would run wrongly."""

    def build(
        self,
        weights: Mapping[str, Array],
        config: Mapping[str, Any],
        size: tuple[int, int],
        taps: Sequence[str] | None,
        pooling: str,
    ) -> "onnx.ModelProto":
        """Float32, from (1, 3, height, width) normalised RGB to one output (1, width) under each tap's name."""


def family_of(weights: Mapping[str, Array], name: str) -> Family:
    for module in FAMILIES:
        family = cast(Family, import_module(f"{__name__}.{module}"))
        if family.recognises(weights):
            return family
    raise unknown_family(name)


def unknown_family(name: str) -> InputError:
    return InputError(
        f"{name} is not a {' or '.join(FAMILIES.values())} as transformers or, for a ResNet, timm saves it; "
        "export the model to ONNX and give that file."
    )

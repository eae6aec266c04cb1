"""Pictures a second on each board. These are estimates from another runtime's published times, not measurements."""

from dataclasses import dataclass

from pelm_host.budget.backbones import Backbone, known_backbones

# ResNet-18 in int8 at 224 px on all cores, from ncnn's benchmark/README.md.
_NCNN_MS = {"pi-zero-2w": 196, "pi-3b+": 160, "pi-4": 84, "pi-5": 17, "jetson-nano": 61, "jetson-orin-nano": 14}
_RUNTIME_SLOWDOWN = 2
"""onnxruntime's time over ncnn's, on a Pi 5, by Ultralytics' guide for the Raspberry Pi."""


@dataclass(frozen=True)
class Speed:
    pictures_a_second: float
    at_best: float
    """If pelm's runtime is as quick there as ncnn."""


def speeds(backbone: Backbone | None) -> dict[str, Speed]:
    """By board. Empty for a backbone whose time has not been measured against the default's."""
    facts = known_backbones().get(backbone.name, {}) if backbone else {}
    if backbone is None or "cpu" not in facts or backbone.precision != facts["precision"]:
        return {}
    cpu = facts["cpu"] * backbone.height * backbone.width / facts["side"] ** 2
    return {board: Speed(1000 / (ms * cpu * _RUNTIME_SLOWDOWN), 1000 / (ms * cpu)) for board, ms in _NCNN_MS.items()}

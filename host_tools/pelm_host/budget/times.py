"""Estimates of time: for a sample or a sync on the serial line, and for a picture on each board."""

from pelm.inputs.pictures.framing import Framing
from pelm_bridge.wire.pictures import budget_bytes
from pelm_host.budget.backbones import Backbone, known_backbones
from pelm_host.budget.flash import checkpoint_bytes, kept_pictures, picture_bytes
from pelm_host.budget.plan import Plan

_BITS_A_BYTE = 10
# Headers, checksums, framing and the replies.
_OVERHEAD = 1.05
# Greetings, digests and the smallest sketch; and for each sample its share of the sketch, its ids and its name.
_SYNC_BYTES = 1500
_SYNC_BYTES_A_SAMPLE = 120


def sample_bytes(plan: Plan) -> int:
    """Return the bytes of a vector in float32, or the most that the client sends for a picture."""
    backbone = plan.backbone
    return 4 * plan.recipe.dim if backbone is None else budget_bytes(Framing(backbone.width, backbone.height))


def seconds_on_the_line(payload_bytes: int, baud: int) -> float:
    return payload_bytes * _OVERHEAD * _BITS_A_BYTE / baud


def synced_sample_bytes(plan: Plan) -> int:
    """Return an upper bound on the bytes that a sync sends for a sample. An embedding is deflated on its way."""
    return plan.recipe.row_bytes + _SYNC_BYTES_A_SAMPLE + (picture_bytes(plan) if plan.picture_room else 0)


def sync_bytes(plan: Plan, samples: float) -> int:
    return round(_SYNC_BYTES + samples * synced_sample_bytes(plan))


def whole_sync_bytes(plan: Plan) -> int:
    """Return the bytes of a sync to an empty device. M is sent only if some embeddings are no longer kept."""
    kept = plan.samples if plan.keep is None or plan.samples < plan.interval else min(plan.keep, plan.samples)
    sums = sum(checkpoint_bytes(plan)) if kept < plan.samples else 0
    rows = plan.samples * _SYNC_BYTES_A_SAMPLE + kept * plan.recipe.row_bytes
    return _SYNC_BYTES + rows + sums + kept_pictures(plan) * picture_bytes(plan)


# ResNet-18 in int8 at 224 px on all cores, from ncnn's benchmark/README.md.
_NCNN_MS = {"pi-zero-2w": 196, "pi-3b+": 160, "pi-4": 84, "pi-5": 17, "jetson-nano": 61, "jetson-orin-nano": 14}
_RUNTIME_SLOWDOWN = 2
"""onnxruntime's time over ncnn's, on a Pi 5, by Ultralytics' guide for the Raspberry Pi."""


def speeds(backbone: Backbone | None) -> dict[str, dict[str, float]]:
    """Estimate the speed on each board. A backbone that has not been timed has no estimates."""
    facts = known_backbones().get(backbone.name, {}) if backbone else {}
    if backbone is None or "cpu" not in facts or backbone.precision != facts["precision"]:
        return {}
    cpu = facts["cpu"] * backbone.height * backbone.width / facts["side"] ** 2
    best = {board: 1000 / (ms * cpu) for board, ms in _NCNN_MS.items()}
    return {board: {"pictures_a_second": rate / _RUNTIME_SLOWDOWN, "at_best": rate} for board, rate in best.items()}

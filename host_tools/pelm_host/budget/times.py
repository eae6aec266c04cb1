"""Estimates of time: for a sample or a sync on the serial line, and for a picture on each board."""

from pelm_bridge.wire.pictures import budget_bytes
from pelm_host.budget.flash import checkpoint_bytes, kept_pictures, picture_bytes
from pelm_host.budget.plan import Plan

_BITS_A_BYTE = 10
# Headers, checksums, framing and the replies.
_OVERHEAD = 1.05
# Greetings, digests and the smallest sketch; and for each sample its share of the sketch, its ids and its name.
_SYNC_BYTES = 1500
_SYNC_BYTES_A_SAMPLE = 120
_BOARDS = "pi-zero-2w", "pi-3b+", "pi-4", "pi-5", "jetson-nano", "jetson-orin-nano"
_NCNN_MS = {"resnet18_int8": (196, 160, 84, 17, 61, 14), "mobilenet_v2": (147, 112, 62, 11, 34, 7)}
"""The time of one 224 × 224 picture on all the cores of each board, from ncnn's benchmark/README.md."""
_RUNTIME_SLOWDOWN = 2
"""onnxruntime's time over ncnn's, on a Pi 5, by Ultralytics' guide for the Raspberry Pi."""


def sample_bytes(plan: Plan) -> int:
    """Return the bytes of a vector in float32, or the most that the client sends for a picture."""
    framing = plan.settings.framing
    return 4 * plan.recipe.dim if framing is None else budget_bytes(framing)


def seconds_on_the_line(payload_bytes: int, baud: int) -> float:
    return payload_bytes * _OVERHEAD * _BITS_A_BYTE / baud


def synced_sample_bytes(plan: Plan) -> int:
    """Return an upper bound on the bytes that a sync sends for a sample. An embedding is deflated on its way."""
    return plan.sample_bytes + _SYNC_BYTES_A_SAMPLE + (picture_bytes(plan) if plan.picture_room else 0)


def sync_bytes(plan: Plan, samples: float) -> int:
    return round(_SYNC_BYTES + samples * synced_sample_bytes(plan))


def whole_sync_bytes(plan: Plan) -> int:
    """Return the bytes of a sync to an empty device. M is sent only if some embeddings are no longer kept."""
    kept = plan.samples if plan.keep is None or plan.samples < plan.interval else min(plan.keep, plan.samples)
    sums = sum(checkpoint_bytes(plan)) if kept < plan.samples else 0
    rows = plan.samples * _SYNC_BYTES_A_SAMPLE + kept * plan.sample_bytes
    return _SYNC_BYTES + rows + sums + kept_pictures(plan) * picture_bytes(plan)


def speeds(plan: Plan) -> dict[str, dict[str, float]]:
    """Estimate the pictures a second on each board. A backbone that has not been timed has no estimates."""
    facts = plan.backbone.facts if plan.backbone else {}
    if plan.backbone is None or "time" not in facts or plan.backbone.precision != facts["precision"]:
        return {}
    network, times = facts["time"]
    times *= plan.pixels / facts["side"] ** 2
    best = {board: 1000 / (ms * times) for board, ms in zip(_BOARDS, _NCNN_MS[network], strict=True)}
    return {board: {"pictures_a_second": rate / _RUNTIME_SLOWDOWN, "at_best": rate} for board, rate in best.items()}

"""How long a sample, or a sync, takes to cross the serial line."""

from pelm.inputs.pictures.framing import Framing
from pelm_bridge.wire.pictures import budget_bytes
from pelm_host.budget.flash import checkpoint_bytes, kept_pictures, picture_bytes
from pelm_host.budget.plan import Plan

_BITS_A_BYTE = 10
# Headers, checksums, framing and the replies.
_OVERHEAD = 1.05
# Greetings, digests and the smallest sketch; and for each sample its share of the sketch, its ids and its name.
_SYNC_BYTES = 1500
_SYNC_BYTES_A_SAMPLE = 120


def sample_bytes(plan: Plan) -> int:
    """A vector in float32, or the most that the client sends for a picture."""
    backbone = plan.backbone
    return 4 * plan.recipe.dim if backbone is None else budget_bytes(Framing(backbone.width, backbone.height))


def seconds_on_the_line(payload_bytes: int, baud: int) -> float:
    return payload_bytes * _OVERHEAD * _BITS_A_BYTE / baud


def synced_sample_bytes(plan: Plan) -> int:
    """At most: an embedding is deflated on its way."""
    return plan.recipe.row_bytes + _SYNC_BYTES_A_SAMPLE + (picture_bytes(plan) if plan.picture_room else 0)


def sync_bytes(plan: Plan, samples: float) -> int:
    return round(_SYNC_BYTES + samples * synced_sample_bytes(plan))


def whole_sync_bytes(plan: Plan) -> int:
    """To a device that has nothing. M crosses only if some embeddings are no longer kept."""
    kept = plan.samples if plan.keep is None or plan.samples < plan.interval else min(plan.keep, plan.samples)
    sums = sum(checkpoint_bytes(plan)) if kept < plan.samples else 0
    rows = plan.samples * _SYNC_BYTES_A_SAMPLE + kept * plan.recipe.row_bytes
    return _SYNC_BYTES + rows + sums + kept_pictures(plan) * picture_bytes(plan)

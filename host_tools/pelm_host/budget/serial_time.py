"""How long one sample takes to cross the serial line."""

from pelm.inputs.framing import Framing
from pelm_bridge.pictures import budget_bytes
from pelm_host.budget.plan import Plan

_BITS_A_BYTE = 10
# Headers, checksums, framing and the replies.
_OVERHEAD = 1.05


def sample_bytes(plan: Plan) -> int:
    """A vector in float32, or the most that the client sends for a picture."""
    backbone = plan.backbone
    return 4 * plan.recipe.dim if backbone is None else budget_bytes(Framing(backbone.width, backbone.height))


def seconds_on_the_line(payload_bytes: int, baud: int) -> float:
    return payload_bytes * _OVERHEAD * _BITS_A_BYTE / baud

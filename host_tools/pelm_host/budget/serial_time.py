"""How long one sample takes to cross the serial line."""

from pelm_host.budget.plan import Plan

_BITS_A_BYTE = 10
_FRAMING = 1.01
_REQUEST_AND_REPLY_BYTES = 160
_JPEG_BYTES_A_PIXEL = 0.35


def sample_bytes(plan: Plan) -> int:
    if plan.backbone is None:
        return 4 * plan.recipe.dim
    return round(plan.backbone.height * plan.backbone.width * _JPEG_BYTES_A_PIXEL)


def seconds_on_the_line(payload_bytes: int, baud: int) -> float:
    return (payload_bytes + _REQUEST_AND_REPLY_BYTES) * _FRAMING * _BITS_A_BYTE / baud

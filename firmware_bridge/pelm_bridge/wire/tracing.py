"""A message as one line for people."""

from pelm_bridge.wire.messages import HEADER, Message, decode_map
from pelm_bridge.wire.numbers import GROUP, Command, Refusal

_NAMES = {(GROUP, command.value): command.name.lower() for command in Command}
_SHOWN_BYTES, _SHOWN_CHARACTERS = 16, 400


def describe(message: Message) -> str:
    name = _NAMES.get((message.group, message.command), f"{message.group}/{message.command}")
    try:
        fields = _brief(decode_map(message.body))[:_SHOWN_CHARACTERS]
    except Refusal:
        fields = _brief(message.body)
    return f"{name} #{message.sequence} ({HEADER.size + len(message.body)} bytes) {fields}"


def _brief(value: object) -> str:
    if isinstance(value, bytes):
        return f"h'{value.hex()}'" if len(value) <= _SHOWN_BYTES else f"<{len(value)} bytes>"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_brief(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, list) else repr(value)

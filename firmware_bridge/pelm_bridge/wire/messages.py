"""An SMP message: an 8-byte header and a CBOR map.

The map is measured before it is decoded, so that neither its depth nor a length that it claims can cost more
than its own size. CBOR's tags are refused: they make decoders build dates, regular expressions and cycles.
"""

import struct
from dataclasses import dataclass, replace
from typing import Any

import cbor2
import msgspec

from pelm_bridge.wire.numbers import GROUP, MAX_DEPTH, MAX_ITEMS, NAMES, Rc, Refusal

HEADER = struct.Struct(">BBHHBB")
READ, WRITE = 0, 2
VERSION_1, VERSION_2 = 0, 1
Map = dict[str, Any]

_BREAK, _INDEFINITE = 0xFF, 31
_SHOWN_BYTES, _SHOWN_CHARACTERS = 16, 400


@dataclass(frozen=True)
class Message:
    op: int
    version: int
    group: int
    sequence: int
    command: int
    body: bytes

    @staticmethod
    def parse(data: bytes) -> "Message | None":
        """Returns None unless the header gives the body's true length."""
        if len(data) < HEADER.size:
            return None
        first, _, length, group, sequence, command = HEADER.unpack_from(data)
        if length != len(data) - HEADER.size:
            return None
        return Message(first & 7, first >> 3 & 3, group, sequence, command, data[HEADER.size :])

    def __bytes__(self) -> bytes:
        first = self.version << 3 | self.op
        return HEADER.pack(first, 0, len(self.body), self.group, self.sequence, self.command) + self.body

    @property
    def is_request(self) -> bool:
        return self.op in (READ, WRITE)

    def reply(self, fields: Map) -> "Message":
        return replace(self, op=self.op + 1, version=min(self.version, VERSION_2), body=encode_map(fields))

    def describe(self) -> str:
        """One line for `--trace`."""
        name = NAMES.get(self.command) if self.group == GROUP else None
        try:
            fields = brief(decode_map(self.body))
        except Refusal:
            fields = brief(self.body)
        return f"{name or f'{self.group}/{self.command}'} #{self.sequence} ({len(bytes(self))} bytes) {fields}"


def brief(value: object) -> str:
    if isinstance(value, bytes):
        return f"h'{value.hex()}'" if len(value) <= _SHOWN_BYTES else f"<{len(value)} bytes>"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {brief(item)}" for key, item in value.items())[:_SHOWN_CHARACTERS] + "}"
    return f"[{', '.join(map(brief, value))}]" if isinstance(value, list) else repr(value)


def to_plain(value: Any) -> Any:
    """Turn dataclasses and structs into maps, and numpy's numbers into Python's."""
    return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=lambda number: number.tolist())


def encode_map(fields: Map) -> bytes:
    return cbor2.dumps(fields)


def decode_map(body: bytes, max_items: int = MAX_ITEMS) -> Map:
    """An empty body is an empty map."""
    if not body:
        return {}
    try:
        _measure(body, max_items)
        fields = cbor2.loads(body)
    except (IndexError, ValueError, TypeError, cbor2.CBORDecodeError) as error:
        raise Refusal(Rc.MALFORMED, "The message is not well-formed CBOR without tags; check its encoder.") from error
    if not isinstance(fields, dict) or not all(isinstance(key, str) for key in fields):
        raise Refusal(Rc.MALFORMED, "The message must be a CBOR map with text keys; check its encoder.")
    return fields


def _measure(body: bytes, max_items: int) -> None:
    at, left = 0, [1]  # The items that each open container still holds. Below zero, it runs to a break.
    for _ in range(max_items):
        first, at = body[at], at + 1
        major, argument = first >> 5, first & 31
        if first == _BREAK:
            if left.pop() >= 0:
                raise ValueError
        elif major == 6 or 27 < argument < _INDEFINITE:
            raise ValueError
        else:
            left[-1] -= 1
            if argument == _INDEFINITE:
                left.append(-1)
            else:
                if argument >= 24:
                    size = 1 << argument - 24
                    argument, at = int.from_bytes(body[at : at + size], "big"), at + size
                if major in (2, 3):
                    at += argument
                elif major in (4, 5):
                    left.append(argument * (major - 3))
        if len(left) > MAX_DEPTH + 1:
            raise Refusal(Rc.TOO_LARGE, f"The message is nested more than {MAX_DEPTH} deep; flatten it.")
        while left and left[-1] == 0:
            left.pop()
        if not left:
            if at != len(body):
                raise ValueError
            return
    raise Refusal(Rc.TOO_LARGE, f"The message has more than {max_items:,} items; send it in parts.")

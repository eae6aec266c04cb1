"""Checked reading of a request's map. A key that nothing reads is refused, so no option is ignored unseen."""

from typing import Any, TypeVar

from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import Rc, Refusal

T = TypeVar("T")
MAX_INTEGER = 2**32 - 1
_KINDS = {
    int: "a whole number",
    float: "a floating-point number",
    bool: "true or false",
    str: "text",
    bytes: "bytes",
    list: "an array",
    dict: "a map",
}


def malformed(key: str, clause: str) -> Refusal:
    return Refusal(Rc.MALFORMED, f"The key {key[:40]!r} {clause}; see pelm's protocol page.")


class Fields:
    """A null counts as absent."""

    def __init__(self, values: Any) -> None:
        if not isinstance(values, dict) or not all(isinstance(key, str) for key in values):
            raise malformed("samples", "must hold maps with text keys")
        self.values: Map = {key: value for key, value in values.items() if value is not None}

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self.values.pop(key, None)
        if value is None or type(value) is kind:
            return value
        raise malformed(key, f"must be {_KINDS[kind]}")

    def required(self, key: str, kind: type[T]) -> T:
        if (value := self.optional(key, kind)) is None:
            raise malformed(key, "is missing")
        return value

    def flag(self, key: str) -> bool:
        return bool(self.optional(key, bool))

    def integer(self, key: str, default: int | None = None, least: int = 0, most: int = MAX_INTEGER) -> int:
        value = default if default is not None and key not in self else self.required(key, int)
        if not least <= value <= most:
            raise malformed(key, f"must be from {least:,} to {most:,}")
        return value

    def token(self, key: str, least: int = 1, most: int = 32) -> bytes | None:
        value = self.optional(key, bytes)
        if value is not None and not least <= len(value) <= most:
            raise malformed(key, f"must be {most if least == most else f'{least} to {most}'} bytes")
        return value

    def texts(self, key: str) -> list[str]:
        values = self.required(key, list)
        if not all(type(value) is str for value in values):
            raise malformed(key, "must be an array of text")
        return values

    def finish(self) -> None:
        for key in self.values:
            raise malformed(key, "does not belong in this request")

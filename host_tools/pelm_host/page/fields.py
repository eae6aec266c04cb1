"""What a request says, checked once, with its size bounded before it is read."""

import json
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from pelm.inputs.pictures.framing import Crop, parse_crop

MAX_JSON_BYTES = 2**20
MAX_UPLOAD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Fields:
    """A JSON object, or an upload's query. A field that is missing or of the wrong type is the caller's bug: 400."""

    values: dict[str, Any]
    upload: bytes = b""

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def text(self, name: str) -> str:
        return str(self._of(name, str))

    def text_or_none(self, name: str) -> str | None:
        return self.text(name) if self.has(name) else None

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        if self.text(name) not in choices:
            raise HTTPException(400, f"`{name}` must be one of {', '.join(choices)}.")
        return self.text(name)

    def texts(self, name: str) -> list[str]:
        items = self._of(name, list)
        if not all(isinstance(item, str) for item in items):
            raise HTTPException(400, f"`{name}` must list texts.")
        return list(items)

    def flag(self, name: str) -> bool:
        return self.has(name) and bool(self._of(name, bool))

    def whole(self, name: str, least: int, most: int) -> int:
        value = self._of(name, int, str)
        if not (str(value).isdecimal() and len(str(value)) < 10 and least <= int(value) <= most):
            raise HTTPException(400, f"`{name}` must be a whole number from {least} to {most}.")
        return int(value)

    def share(self, name: str) -> float:
        value = self._of(name, int, float)
        if not 0 <= value <= 1:
            raise HTTPException(400, f"`{name}` must be from 0 to 1.")
        return float(value)

    def crop(self) -> Crop | None:
        return parse_crop(self.text_or_none("crop"))

    def _of(self, name: str, *types: type) -> Any:
        value = self.values.get(name)
        if type(value) not in types:
            raise HTTPException(400, f"`{name}` is missing, or is not {types[0].__name__}.")
        return value


async def read_fields(request: Request, is_upload: bool) -> Fields:
    if is_upload:
        return Fields(dict(request.query_params), await _body(request, MAX_UPLOAD_BYTES))
    try:
        values = json.loads(await _body(request, MAX_JSON_BYTES))
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise HTTPException(400, "The body must be a JSON object.")
    return Fields(values)


async def _body(request: Request, most_bytes: int) -> bytes:
    too_large = HTTPException(413, f"The body is over the limit of {most_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise too_large
    return bytes(body)

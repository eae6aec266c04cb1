"""Reading a request within its limits, and turning results and errors into responses."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from pelm.errors import InputError
from pelm.operations import Permission
from pelm.results import as_json
from pelm_bridge.errors import LineError
from pelm_bridge.server.jobs import explain
from pelm_bridge.wire.errors import DENIALS, encodable, to_error
from pelm_bridge.wire.numbers import Rc

T = TypeVar("T")
MAX_BODY_BYTES = 32 * 2**20
SMALL_BODY_BYTES = 2**20
"""Arguments may take this much. Of requests that are larger, only a few are read at a time."""
_SILENCE_S = 30.0
_STATUSES: dict[int, int] = {
    **dict.fromkeys([Rc.MALFORMED, Rc.BAD_INPUT, Rc.NO_CAMERA], 400),
    **dict.fromkeys(DENIALS, 403),
    **dict.fromkeys([Rc.EMPTY_STORE, Rc.STORE_FAILED, Rc.CANCELLED], 409),
    Rc.TOO_LARGE: 413,
    **dict.fromkeys([Rc.BUSY, Rc.STORE_BUSY, Rc.CAMERA_FAILED, Rc.NO_MEMORY], 503),
}


class Endpoint(NamedTuple):
    path: str
    method: str
    permission: Permission
    """What every call needs. The handler may ask for more, by `request.state.caller.need`."""
    handler: Callable[[Request], Awaitable[Response]]


@dataclass(frozen=True)
class Problem:
    error: str
    """The name of the exception that `Learner` would raise, such as InputError, or else of the HTTP status."""
    message: str
    """A sentence with the cause and the fix."""


class HttpError(Exception):
    """A refusal that has no counterpart on a local store."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"WWW-Authenticate": "Bearer"} if status == 401 else headers


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(as_json(value)), status, headers, "application/json")


def error_response(error: Exception) -> Response:

    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    if isinstance(error, HttpError):
        name = HTTPStatus(error.status).name.title().replace("_", "")
        return json_response(Problem(name, str(error)), error.status, error.headers)
    if isinstance(error, LineError):
        return json_response(Problem("LineError", encodable(str(error))), 502)
    refusal = explain(error)
    problem = Problem(type(to_error(refusal)).__name__, encodable(str(refusal)))
    return json_response(problem, _STATUSES.get(refusal.rc, 500))


def is_large(request: Request) -> bool:
    return "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > SMALL_BODY_BYTES


async def read_body(request: Request, most_bytes: int = MAX_BODY_BYTES) -> bytes:
    too_large = HttpError(413, f"This request may hold {most_bytes // 2**20} MiB at most; send less at a time.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    if not is_large(request):
        return await request.body()
    # Others wait for their turn behind a large request, so it may not stall.
    body, chunks = bytearray(), request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks), _SILENCE_S):
            body += chunk
            if len(body) > most_bytes:
                raise too_large
    except asyncio.TimeoutError:
        raise HttpError(408, "The request stopped arriving; send it again.") from None
    return bytes(body)


def read_json(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _invalid(error) from None


def read_arguments(request: Request, kind: type[T], given: dict[str, Any] | None = None) -> T:
    """Validate the query, together with any arguments that a JSON body has `given`, as the struct `kind`."""
    query, lists = request.query_params, _list_fields(cast(type, kind))
    if twice := [key for key in query if key in (given or ()) or (key not in lists and len(query.getlist(key)) > 1)]:
        raise _invalid(f"`{twice[0]}` is given twice")
    texts = {key: query.getlist(key) if key in lists else query[key] for key in query}
    try:
        return msgspec.convert({**texts, **(given or {})}, kind, strict=not texts)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None


@cache
def _list_fields(kind: type) -> frozenset[str]:
    fields = cast(msgspec.inspect.StructType, msgspec.inspect.type_info(kind)).fields
    # A field that has a description wraps its type.
    types = {field.encode_name: getattr(field.type, "type", field.type) for field in fields}
    return frozenset(name for name, its_type in types.items() if isinstance(its_type, msgspec.inspect.ListType))


def _invalid(cause: object) -> InputError:
    return InputError(f"The request is not valid ({str(cause)[:200]}); see /api/v1/openapi.json.")

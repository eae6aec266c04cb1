"""Changes that act once: the last requests' ids, committed with their results."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pelm.errors import Argument, InputError
from pelm.store.change import Change
from pelm.store.reader import Reading

REMEMBERED_REQUESTS = 256
_ANY_CALL = b""
"""Format 1 did not record what a request was for."""

Result = dict[str, Any]


@dataclass(frozen=True)
class Request:
    id: bytes
    call: bytes
    """A hash of the method and its arguments."""

    @staticmethod
    def of(request_id: bytes | None, *call: object) -> "Request | None":
        if request_id is None:
            return None
        if not (isinstance(request_id, bytes) and 0 < len(request_id) <= 32):
            raise InputError(Argument("request_id"), " must be 1 to 32 bytes; use os.urandom(8).")
        return Request(request_id, hashlib.sha256(ascii(call).encode()).digest()[:8])


def result_of(store: Reading, request_id: bytes, call: bytes = _ANY_CALL) -> Result | None:
    earlier = {row[1]: row[2:] for row in store.tables.everything("requests")}
    if request_id not in earlier:
        return None
    earlier_call, result = earlier[request_id]
    if _ANY_CALL not in (call, earlier_call) and call != earlier_call:
        raise used_before()
    return dict(json.loads(result))


def used_before() -> InputError:
    return InputError("That ", Argument("request_id"), " was used for another call; give each call its own.")


def once(change: Change, request: Request | None, action: Callable[[], Result]) -> Result:
    """Act, unless the request has been carried out before. Then its first result is given again."""
    if request is None:
        return action()
    if (earlier := result_of(change, request.id, request.call)) is not None:
        return earlier
    result = remembered = action()
    for label in change.forgotten:
        remembered = _without_label(remembered, label)
    _remember(change, request, remembered)
    return result


def _remember(change: Change, request: Request, result: Result) -> None:
    tables = change.tables
    number = (tables.first("requests", "1 ORDER BY number DESC") or (0,))[0] + 1
    tables.insert("requests", [(number, request.id, request.call, json.dumps(result))])
    tables.delete("requests", "number <= ?", number - REMEMBERED_REQUESTS)


def _without_label(result: Result, label: str) -> Result:
    """Results name labels as the keys of their counts, and in their warnings."""

    def without(value: object) -> object:
        if isinstance(value, dict):
            return {key: count for key, count in value.items() if key != label}
        if isinstance(value, list | tuple):
            return [warning for warning in value if repr(label) not in warning]
        return value

    return {key: without(value) for key, value in result.items()}


def forget_label(change: Change, label: str) -> None:
    change.forgotten.append(label)
    for *row, result in list(change.tables.everything("requests")):
        change.tables.put("requests", (*row, json.dumps(_without_label(json.loads(result), label))))
    change.tables.rewrite("requests")

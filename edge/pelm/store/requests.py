"""Making a change safe to retry. The ids of the last requests are committed along with their results."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pelm.errors import Argument, InputError
from pelm.store.db.tables import Tables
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


def once(change: Reading, request: Request | None, action: Callable[[], Result]) -> Result:
    """Run the action, unless the request has been carried out before, in which case return its first result."""
    if request is None:
        return action()
    if (earlier := result_of(change, request.id, request.call)) is not None:
        return earlier
    result, tables = action(), change.tables
    number = (tables.first("requests", "1 ORDER BY number DESC") or (0,))[0] + 1
    tables.insert("requests", [(number, request.id, request.call, json.dumps(result))])
    tables.delete("requests", "number <= ?", number - REMEMBERED_REQUESTS)
    return result


def labels_in(tables: Tables) -> set[str]:
    results = (json.loads(row[-1]) for row in tables.everything("requests"))
    return {label for result in results for counts in result.values() if isinstance(counts, dict) for label in counts}


def drop_labels(tables: Tables, labels: set[str]) -> None:
    """Take labels out of the remembered results, which name them in counts and in warnings."""

    def without(value: object) -> object:
        if isinstance(value, dict):
            return {key: count for key, count in value.items() if key not in labels}
        if isinstance(value, list):
            return [warning for warning in value if not any(repr(label) in str(warning) for label in labels)]
        return value

    for *row, result in list(tables.everything("requests")):
        tables.put("requests", (*row, json.dumps({key: without(value) for key, value in json.loads(result).items()})))

"""The OpenAPI document. Its schemas are made from the same types that validate requests and hold results."""

from dataclasses import dataclass
from typing import Any

import msgspec

import pelm
from pelm_bridge.http.messages import Endpoint, Problem

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "properties": {"files": {"type": "array", "items": _BINARY["schema"]}}}}
_RANKED = {"type": "object", "properties": {"label": {"type": "string"}, "score": {"type": "number"}}}
_PROBLEMS = {
    "4XX": "A bad request (400), no secret (401), a forbidden one (403), or a store that cannot do it (409).",
    "5XX": "A camera that fails or a store that is busy (503), or a fault of the device (500).",
}


@dataclass(frozen=True)
class Described:
    """An endpoint, with the types of what it takes and gives."""

    endpoint: Endpoint
    description: str | None
    returns: Any
    """A type that is sent as JSON, `bytes` for a JPEG, or the name of some other media type."""
    query: Any = None
    body: Any = None
    takes_pictures: bool = False


def document(routes: list[Described]) -> dict[str, Any]:
    kinds = [Problem, *(kind for route in routes for kind in (route.returns, route.query, route.body))]
    kinds = [kind for kind in dict.fromkeys(kinds) if kind is not None and not isinstance(kind, str)]
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))
    # `as_json` writes each of these pairs as an object.
    components["Prediction"]["properties"]["top"] = {"type": "array", "items": _RANKED}

    def as_content(kind: Any) -> dict[str, Any]:
        if isinstance(kind, str) or kind in (bytes, bytes | None):
            return {kind if isinstance(kind, str) else "image/jpeg": _BINARY}
        return {"application/json": {"schema": schemas[kind]}}

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        path, method = route.endpoint.path, route.endpoint.method.lower()
        responses: dict[str, Any] = {
            **(
                {} if route.returns is None else {"200": {"description": "Done.", "content": as_content(route.returns)}}
            ),
            **({"204": {"description": "There is nothing to give."}} if route.returns in (None, bytes | None) else {}),
            **{status: {"description": text, "content": as_content(Problem)} for status, text in _PROBLEMS.items()},
        }
        name = f"{method}_{path.rpartition('/')[2].partition('.')[0]}"
        entry: dict[str, Any] = {"operationId": name, "description": route.description, "responses": responses}
        if route.query is not None:
            query = components[route.query.__name__]
            entry["parameters"] = [
                {"name": key, "in": "query", "required": key in query["required"], "schema": _never_null(schema)}
                for key, schema in query["properties"].items()
            ]
        if route.body is not None:
            pictures = {"image/jpeg": _BINARY, "image/png": _BINARY, "multipart/form-data": _FORM}
            entry["requestBody"] = {"content": {**(pictures if route.takes_pictures else {}), **as_content(route.body)}}
        paths.setdefault(path, {})[method] = entry
    return {
        "openapi": "3.1.0",
        "info": {"title": "pelm", "version": pelm.__version__},
        "security": [{"secret": []}],
        "paths": paths,
        "components": {
            "schemas": _without_tuples(components),
            "securitySchemes": {"secret": {"type": "http", "scheme": "bearer"}},
        },
    }


def _without_tuples(schema: Any) -> Any:
    """Describe a tuple as an array of a fixed length, since many tools cannot read `prefixItems`."""
    if isinstance(schema, list):
        return [_without_tuples(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: _without_tuples(value) for key, value in schema.items()}
    if items := plain.pop("prefixItems", None):
        plain["items"] = items[0] if items.count(items[0]) == len(items) else {"anyOf": items}
    return plain


def _never_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query has no null. The parameter is left out instead."""
    choices = [choice for choice in schema.get("anyOf", [schema]) if choice != {"type": "null"}]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}

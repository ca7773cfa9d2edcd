"""The OpenAPI document of the routes that a process serves."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from pcdc_plugins.history.http import schemas
from pcdc_plugins.history.http.routes import Route
from pcdc_plugins.history.http.schemas import MAX_LIMIT

_TEXT = {"type": "string"}
_FIELDS = {"type": "object", "additionalProperties": _TEXT}
_PARAMETERS: dict[str, tuple[str, dict[str, Any], str]] = {
    "hid": ("path", _TEXT, "The list's number or name"),
    "id": ("path", _TEXT, "The record's id"),
    "pid": ("path", _TEXT, "The owner's value of the pidfield"),
    "key": ("query", _FIELDS, "The record's owner, or all its key fields, as in pid=1"),
    "fields": (
        "query",
        _FIELDS,
        "The key fields or those of an index, and value fields to filter by, as in pid=1&mode=cup",
    ),
    "from": ("query", _TEXT, "The lowest value of the sortfield, inclusive"),
    "to": ("query", _TEXT, "The highest value of the sortfield, inclusive"),
    "hidden": ("query", {"type": "boolean"}, "With client_fields: only the hidden items"),
    "group_by": ("query", _TEXT, "Also summarize the items for each value of this field"),
    "limit": ("query", {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT}, "Items a page"),
    "after": ("query", _TEXT, "The `next` of the page before"),
    "order": ("query", {"enum": ["desc", "asc"], "default": "desc"}, "Newest or oldest first"),
    "field": ("query", _TEXT, "One of the list's valuefields"),
    "If-Match": ("header", _TEXT, "The version last seen. If it is stale, the answer is 412"),
}


def document(routes: Sequence[Route]) -> dict[str, Any]:
    components: dict[str, Any] = {}

    def content(model: Any) -> dict[str, Any]:
        if model is None:
            return {}
        schema = TypeAdapter(model).json_schema(ref_template="#/components/schemas/{model}")
        components.update(schema.pop("$defs", {}))
        return {"content": {"application/json": {"schema": schema}}}

    paths: dict[str, Any] = {}
    for route in routes:
        names = [*re.findall(r"\{(\w+)\}", route.path), *route.parameters]
        replies = {str(s): {"description": "Done"} | content(m) for s, m in route.replies.items()}
        replies["4XX"] = {"description": "Refused"} | content(schemas.Error)
        replies["503"] = {"description": "A database is away: try again"} | content(schemas.Error)
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.answer.__name__,
            "summary": route.answer.__doc__,
            "parameters": [_parameter(name) for name in names],
            "responses": replies,
        } | ({"requestBody": {"required": True} | content(route.body)} if route.body else {})
    token = {
        "type": "http",
        "scheme": "bearer",
        "description": "A service token, or a client's JWT",
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "pcdc-history", "version": "1"},
        "paths": paths,
        "security": [{"token": []}],
        "components": {"schemas": components, "securitySchemes": {"token": token}},
    }


def _parameter(name: str) -> dict[str, Any]:
    location, schema, text = _PARAMETERS[name]
    required = location == "path" or name == "field"
    return {
        "name": name,
        "in": location,
        "schema": schema,
        "description": text,
        "required": required,
    }

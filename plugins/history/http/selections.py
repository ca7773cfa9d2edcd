"""Turns the parameters of a request into the selection of items that it asks for."""

import base64
from collections.abc import Collection
from dataclasses import replace

import msgspec

from pcdc_plugins.history.definitions.definition import HIDDEN, Definition
from pcdc_plugins.history.definitions.items import Item, Key, Position, key_of
from pcdc_plugins.history.definitions.values import (
    Record,
    looks_like_time,
    sort_order,
    text_of,
    time_from,
    to_json,
)
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.http.call import ListCall
from pcdc_plugins.history.storage.models.base import Query
from pcdc_plugins.history.storage.reader import Selection

RANGE = "from", "to"
_VALUES = "values."  # This prefix names a value field that has the name of an option.


def selection_of(call: ListCall, names: Collection[str]) -> tuple[Selection, dict[str, str]]:
    """Return the selection, and the values of the options with these `names`."""
    definition = call.definition
    fields, options = {}, {}
    for name, value in call.parameters().items():
        if name in definition.keyfields or name in definition.indexed:
            fields[name] = value
        elif name in names or name in RANGE:
            options[name] = value
        elif name.removeprefix(_VALUES) in definition.shown:
            fields[name.removeprefix(_VALUES)] = value
        elif name == HIDDEN and definition.client_fields:
            options[name] = value
        else:
            raise Refused(f"{name:.100} is not a key field or a value field here, nor an option")
    if options.get(HIDDEN, "false") not in ("true", "false"):
        raise Refused(f"{HIDDEN} must be true or false")
    if (hidden := options.get(HIDDEN) == "true") and call.client is not None:
        call.check_owner(fields.setdefault(definition.pidfield, call.client))
    query, filters = _query(call, fields)
    low, high = (_bound(definition, options, name) if name in options else "" for name in RANGE)
    if kind := (low or high)[:1]:
        # An order's first letter gives its type, so an open end takes in no null or other type.
        # What follows the sort value in an order is always below the character that we add.
        query = replace(
            query, above=low or kind, below=high + "\x7f" if high else chr(ord(kind) + 1)
        )
    return Selection(query, filters, hidden), options


def key_for(call: ListCall, fields: Record) -> Key:
    """Return the key that these fields give, if the caller may read its list."""
    definition = call.definition
    if call.client is not None and definition.pidfield:
        fields = {definition.pidfield: call.client} | fields
    if not call.public:
        call.check_owner(text_of(fields.get(definition.pidfield)))
    key = key_of(definition, fields)
    call.live.storage.model.check_key(key)
    return key


def _query(call: ListCall, fields: dict[str, str]) -> tuple[Query, dict[str, str]]:
    """Look the items up by their key, or else by an index. The remaining fields are filters."""
    definition = call.definition
    if not call.public:
        assert call.client is not None
        call.check_owner(fields.setdefault(definition.pidfield, call.client))
    if not fields.keys() >= set(definition.keyfields):
        usable = [index for index in definition.indexes if fields.keys() >= set(index)]
        if index := max(usable, key=len, default=None):
            where = {k: v for k, v in fields.items() if k in index or k in definition.keyfields}
            return Query(None, 0, where), {k: v for k, v in fields.items() if k not in where}
    filters = {name: value for name, value in fields.items() if name not in definition.keyfields}
    return Query(key_for(call, fields), 0), filters


def _bound(definition: Definition, options: dict[str, str], name: str) -> str:
    if not definition.sortfield:
        raise Refused(f"{name} is a value of the sortfield, and this list has none")
    is_time = definition.sortfield == definition.timefield or looks_like_time(options[name])
    if is_time and not time_from(options[name]):
        raise Refused(
            f"{name} is not an ISO 8601 time, such as 2026-05-01: in a URL, write + as %2B"
        )
    return sort_order(options[name])


def cursor_of(item: Item) -> str:
    return base64.urlsafe_b64encode(to_json(item.position)).decode().rstrip("=")


def position_at(cursor: str, ascending: bool) -> Position:
    try:
        found = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=Position | str)
    except ValueError:
        raise Refused("after must be the `next` of an earlier page") from None
    if isinstance(found, str):  # A process of an older release gives only the order.
        return found, chr(0x10FFFF) if ascending else ""
    position: Position = found
    return position

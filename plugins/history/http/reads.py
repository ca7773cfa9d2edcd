"""The handlers of the routes that read. Their docstrings appear in the OpenAPI document."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import Item, Key, expiry, record_of, values_of
from pcdc_plugins.history.definitions.summary import summary_of
from pcdc_plugins.history.definitions.values import Record, sort_order, text_of, to_json
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.http import schemas
from pcdc_plugins.history.http.call import Call, ListCall, reply
from pcdc_plugins.history.http.schemas import MAX_LIMIT
from pcdc_plugins.history.http.selections import cursor_of, key_for, position_at, selection_of
from pcdc_plugins.history.ingest.marking import shown_version, stored_mark
from pcdc_plugins.history.ingest.recorder import not_found
from pcdc_plugins.history.storage.marks import is_hidden, with_mark
from pcdc_plugins.history.storage.reader import PAGE

DEFAULT_LIMIT = 100
MAX_QUERY_ITEMS = 20_000
MAX_GROUPS = 1000

LIST_OPTIONS = "limit", "after", "order"
SUMMARY_OPTIONS = "field", "group_by"


async def read_list(request: Call) -> web.Response:
    """A page of a list, newest first."""
    call = await request.open_list()
    definition = call.definition
    selection, options = selection_of(call, LIST_OPTIONS)
    key = selection.query.key
    max_length = min(definition.maxlength, MAX_LIMIT) if key else 0
    limit = _limit(options["limit"]) if "limit" in options else max_length or DEFAULT_LIMIT
    if options.get("order", "desc") not in ("asc", "desc"):
        raise Refused("order must be asc or desc")
    query = replace(selection.query, limit=limit + 1, ascending=options.get("order") == "asc")
    after = position_at(options["after"], query.ascending) if options.get("after") else None
    found = await call.live.storage.reader.read(replace(selection, query=query, after=after))
    if key:
        call.live.sample(key)
    more = cursor_of(found[limit - 1]) if len(found) > limit else None
    return reply({"items": _shown(definition, found[:limit]), "next": more})


def _limit(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_LIMIT):
        raise Refused(f"limit must be a number from 1 to {MAX_LIMIT}")
    return int(text)


def _shown(definition: Definition, items: list[Item]) -> list[Record]:
    return [{"id": i.id, "version": i.version, "values": values_of(definition, i)} for i in items]


async def query_lists(request: Call) -> web.Response:
    """The newest items of several lists, in the order of their keys."""
    call = await request.open_list()
    definition = call.definition
    if unknown := call.parameters():
        raise Refused(f"{min(unknown):.100} is not an option: this route reads only its body")
    asked = schemas.parse(schemas.ListsQuery, request.body)
    limit = asked.limit or min(definition.maxlength or DEFAULT_LIMIT, DEFAULT_LIMIT)
    if len(asked.keys) * min(limit, definition.maxlength or limit) > MAX_QUERY_ITEMS:
        raise Refused(f"the keys times the limit pass the limit of {MAX_QUERY_ITEMS} items")
    keys = [_key(call, position, fields) for position, fields in enumerate(asked.keys)]
    found = await call.live.storage.reader.read_many(keys, limit)
    if keys:
        call.live.sample(keys[0])
    lists = [
        {"key": fields, "items": _shown(definition, found[key])}
        for fields, key in zip(asked.keys, keys, strict=True)
    ]
    return reply({"lists": lists})


def _key(call: ListCall, position: int, fields: Record) -> Key:
    try:
        for name, value in fields.items():
            if name not in call.definition.keyfields:
                raise Refused(f"{name:.100} is not a key field of this list")
            if text_of(value) is None:
                raise Refused(f"{name} must be a number or some text")
        return key_for(call, fields)
    except Refused as error:
        raise Refused(f"key {position}: {error}", error.status) from None


async def summarize(request: Call) -> web.Response:
    """Count, min, max, sum and mean of one field over a list, and over each group of its items."""
    call = await request.open_list()
    definition = call.definition
    selection, options = selection_of(call, SUMMARY_OPTIONS)
    name, by = options.get("field"), options.get("group_by")
    if name not in definition.shown:
        raise Refused(f"field must be one of {', '.join(definition.shown)}")
    groupable = list(dict.fromkeys(definition.shown + definition.keyfields))
    if by is not None and by not in groupable:
        raise Refused(f"group_by must be one of {', '.join(groupable)}")
    selection = replace(selection, query=replace(selection.query, limit=PAGE))
    groups: dict[str | bytes, tuple[Any, list[Any]]] = {}
    async for page in call.live.storage.reader.pages(selection):
        for item in page:
            value = item.fields.get(by or "")
            # Values match by spelling, as keys do. The newest item gives the group's form.
            spelling = text_of(value) or to_json(value)
            groups.setdefault(spelling, (value, []))[1].append(item.fields.get(name))
        if len(groups) > MAX_GROUPS:
            raise Refused(f"group_by gives more than the limit of {MAX_GROUPS} groups")
    summary = summary_of(value for _, values in groups.values() for value in values)
    if by is not None:
        ordered = sorted(groups.values(), key=lambda group: sort_order(group[0]))
        summary["groups"] = [{"value": value} | summary_of(values) for value, values in ordered]
    return reply(summary)


async def read_record(request: Call) -> web.Response:
    """The whole record, or if the list keeps no entity, the fields that it does keep."""
    call = await request.open_list()
    definition, (item, owner) = call.definition, await call.item()
    expired = definition.entity and item.time < expiry(definition.entity_days)
    if expired or not item.fields or (definition.each and item.record is None):
        raise not_found()
    mark = await stored_mark(call.live, item, owner)
    if is_hidden(mark) and call.client is not None:
        raise not_found()
    version, record = shown_version(item, mark), with_mark(definition, record_of(item), mark)
    return reply({"id": item.id, "version": version, "record": record}, version=version)

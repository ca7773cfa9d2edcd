"""The table of the /v1 routes, for the server and for the OpenAPI document."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from pcdc_plugins.history.http import reads, schemas, writes
from pcdc_plugins.history.http.call import Call
from pcdc_plugins.history.http.selections import RANGE


@dataclass(frozen=True)
class Route:
    role: str
    method: str
    path: str
    answer: Callable[[Call], Awaitable[web.Response]]
    replies: dict[int, Any]
    body: Any = None
    parameters: tuple[str, ...] = ()
    timeouts: int = 1
    """The route may take this many times the `timeout` setting."""


_LIST = "/v1/history/{hid}"
_RECORD = _LIST + "/records/{id}"
_CREATED = dict.fromkeys([200, 201], schemas.Created | schemas.CreatedList)
_NEW = schemas.NewRecord | list[schemas.NewRecord]
_PAGE = "fields", *RANGE, "hidden", *reads.LIST_OPTIONS
_SUMMARY = "fields", *RANGE, "hidden", *reads.SUMMARY_OPTIONS
_CHANGE = "key", "If-Match"

# fmt: off
ROUTES = [
    Route("broker", "GET", _LIST, reads.read_list, {200: schemas.Page}, None, _PAGE),
    Route("broker", "POST", _LIST + "/query", reads.query_lists, {200: schemas.Lists},
          schemas.ListsQuery),
    Route("broker", "GET", _LIST + "/summary", reads.summarize, {200: schemas.Summary}, None,
          _SUMMARY),
    Route("broker", "GET", _RECORD, reads.read_record, {200: schemas.WholeRecord}, None, ("key",)),
    Route("recorder", "POST", _LIST + "/records", writes.create_records, _CREATED, _NEW, ("key",)),
    Route("recorder", "PATCH", _RECORD, writes.edit_record, {200: schemas.Written},
          schemas.Patch | dict[str, Any], _CHANGE),
    Route("recorder", "DELETE", _RECORD, writes.delete_record, {204: None}, None, _CHANGE),
    Route("recorder", "DELETE", "/v1/owners/{pid}", writes.erase_owner, {200: schemas.Erased},
          timeouts=20),
]
# fmt: on

"""Our hidden index, which all destinations on a server share, and the small documents in it.

Each is read by its id, so nothing here is searched, and no read waits for a refresh.
"""

import contextlib
from typing import Any

import msgspec

from pcdc_async import SetupError
from pcdc_plugins.search import bulk
from pcdc_plugins.search.client import CONFLICT, NO_INDEX, Client, Document, Outdated, Refused
from pcdc_plugins.search.names import OURS

STATE = f"{OURS}state"
"""An alias. If someone deletes its index, a write then fails, and does not make a visible one."""
FORMAT = 1


async def exists(client: Client) -> bool:
    """Raises if a newer release has written it."""
    try:
        found = await client.request(
            "GET", STATE, "_mapping", reply=dict[str, dict[str, Any]], expected=[NO_INDEX]
        )
    except Refused:
        return False
    for index in found.values():
        if (format := index.get("mappings", {}).get("_meta", {}).get("format")) != FORMAT:
            raise SetupError(
                f"{STATE} on {client.name} has format {format}, and this release knows only "
                f"format {FORMAT}: upgrade pcdc-async"
            )
    return True


async def prepare(client: Client) -> None:
    if await exists(client):
        return
    body = {
        "settings": {"hidden": True, "number_of_shards": 1, "auto_expand_replicas": "0-1"},
        "mappings": {"dynamic": False, "_meta": {"format": FORMAT}},
        "aliases": {STATE: {"is_hidden": True}},
    }
    with contextlib.suppress(Refused):
        await client.request(
            "PUT", f"{STATE}_data", body=body, expected=["resource_already_exists_exception"]
        )


async def read(client: Client, id: str) -> Document | None:
    return next(iter(await client.get(STATE, [id])), None)


async def replace(client: Client, id: str, old: Document | None, value: object) -> Document:
    """Raises Outdated unless `old` is what is there."""
    condition = old.if_unchanged if old else {"op_type": "create"}
    try:
        written: Document = await client.request(
            "PUT",
            *(STATE, "_doc", id),
            body=value,
            query={"require_alias": "true", **condition},
            reply=Document,
            expected=[CONFLICT],
        )
    except Refused:
        raise Outdated from None
    return written


async def raise_mark(client: Client, id: str, version: int) -> int:
    """A mark is the external version of an empty document, which can only rise."""
    found = await read(client, id)
    before = found.version if found else 0
    if version > before:
        await bulk.apply(client, STATE, bulk.index_actions([id], [b"{}"], version))
    return before


class _Writers(msgspec.Struct):
    captures: set[str]


async def writers(client: Client, id: str, joining: str | None = None) -> set[str]:
    """Return the captures that have written an index, or one shard's rows in it."""
    found = await read(client, id)
    captures = msgspec.json.decode(found.source, type=_Writers).captures if found else set()
    if joining and joining not in captures:
        captures.add(joining)
        await replace(client, id, found, _Writers(captures))
    return captures

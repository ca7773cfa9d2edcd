"""The index that readers see, and the hidden alias through which we write to it.

That alias is a fence. Its name is random, and replacing it makes the server refuse every request
that names the old one, however long that request has been on its way.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from pcdc_async import SetupError, Unavailable
from pcdc_plugins.search.client import NO_INDEX, Client, Document, Outdated, Refused
from pcdc_plugins.search.mappings import Mapping
from pcdc_plugins.search.names import OURS

_FENCE = f"{OURS}write_"
_PAGE = 2000
_SCROLL_LASTS = "10m"
_MOST_FIELDS = 10_000  # MySQL allows 4,096 columns, and a text has two fields


@dataclass(frozen=True)
class Description:
    name: str
    """That of the index itself, also if the options name an alias of it."""
    identity: str
    """It changes if the index is made again, or restored from a snapshot."""
    mappings: Mapping
    aliases: list[str]
    """Ours. With none, we have never written the index."""

    @property
    def fields(self) -> dict[str, Mapping]:
        return dict(self.mappings.get("properties", {}))


class _Hits(msgspec.Struct):
    hits: list[Document]


class _Page(msgspec.Struct):
    hits: _Hits
    shards: dict[str, Any] = msgspec.field(name="_shards")
    scroll_id: str | None = msgspec.field(name="_scroll_id", default=None)
    timed_out: bool = False


class Index:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, name
        self.title = f"the index {name!r}"

    async def describe(self) -> Description | None:
        try:
            found = await self.client.request(
                "GET",
                self.name,
                query={"flat_settings": "true"},
                reply=dict[str, dict[str, Any]],
                expected=[NO_INDEX],
            )
        except Refused:
            return None
        if len(found) != 1 or any("data_stream" in index for index in found.values()):
            raise SetupError(
                f"{self.name!r} is a data stream or an alias of several indexes, where a key can "
                "have several documents: set `index` to one index, or to an alias of one"
            )
        ((name, index),) = found.items()
        settings = index["settings"]
        identity = settings["index.uuid"] + settings.get("index.history.uuid", "")
        aliases = sorted(alias for alias in index["aliases"] if alias.startswith(_FENCE))
        return Description(name, identity, index["mappings"], aliases)

    async def create(self, fields: dict[str, Mapping]) -> None:
        """Another process may do so first."""
        body = {
            "settings": {"index.mapping.total_fields.limit": _MOST_FIELDS},
            "mappings": {"properties": fields},
            "aliases": {_new_alias(): {"is_hidden": True}},
        }
        with contextlib.suppress(Refused):
            await self.client.request(
                "PUT", self.name, body=body, expected=["resource_already_exists_exception"]
            )

    async def add_fields(self, fields: dict[str, Mapping]) -> None:
        try:
            await self.client.request("PUT", self.name, "_mapping", body={"properties": fields})
        except SetupError:
            # Another process may have added one of them with another type. The server can refuse
            # ours a moment before it shows that one.
            for pause in 0.1, 0.4, 1.5:
                await asyncio.sleep(pause)
                now = await self.describe()
                if not (now and now.fields.keys().isdisjoint(fields)):
                    raise Outdated from None
            raise

    async def fence(self) -> str:
        """Replace our alias, and return the new one. No node accepts an earlier one after this."""
        if not (now := await self.describe()):
            raise Outdated
        alias = _new_alias()
        actions: list[object] = [{"remove": {"index": now.name, "alias": a}} for a in now.aliases]
        actions.append({"add": {"index": now.name, "alias": alias, "is_hidden": True}})
        try:
            reply = await self.client.request(
                "POST",
                "_aliases",
                body={"actions": actions},
                expected=["aliases_not_found_exception"],
            )
        except Refused:
            raise Outdated from None
        if not reply.get("acknowledged"):
            raise Unavailable(f"not all nodes have confirmed a new alias of {self.title}")
        return alias

    async def has_documents(self) -> bool:
        await self._refresh()
        reply = await self.client.request("GET", self.name, "_count", query={"terminate_after": 1})
        self._require_all(reply["_shards"])
        return bool(reply["count"])

    async def scan(self, fields: Sequence[str]) -> AsyncIterator[list[Document]]:
        """Yield all documents as they are now, with only these fields."""
        await self._refresh()
        page: _Page = await self.client.request(
            "POST",
            *(self.name, "_search"),
            query={"scroll": _SCROLL_LASTS},
            body={"size": _PAGE, "sort": ["_doc"], "_source": fields or False},
            reply=_Page,
        )
        try:
            while True:
                self._require_all(page.shards, page.timed_out)
                if not page.hits.hits:
                    return
                yield page.hits.hits
                body = {"scroll": _SCROLL_LASTS, "scroll_id": page.scroll_id}
                page = await self.client.request(
                    "POST", "_search", "scroll", body=body, reply=_Page
                )
        finally:
            # It also ends by itself. The client may be closed if the caller has stopped early.
            with contextlib.suppress(SetupError, Unavailable, RuntimeError):
                await self.client.request(
                    "DELETE", "_search", "scroll", body={"scroll_id": page.scroll_id}
                )

    async def _refresh(self) -> None:
        """A search sees only what was written before the last refresh."""
        reply = await self.client.request("POST", self.name, "_refresh")
        self._require_all({"failed": reply["_shards"]["failed"]})

    def _require_all(self, shards: dict[str, Any], timed_out: bool = False) -> None:
        if timed_out or shards["failed"] or shards.get("successful", 0) < shards.get("total", 0):
            raise Unavailable(f"some shards of {self.title} did not answer")


def _new_alias() -> str:
    return _FENCE + secrets.token_hex(8)

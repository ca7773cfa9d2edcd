"""One request: who makes it, which list it names, and what the caller may do there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    Item,
    Lookup,
    State,
    id_text,
    key_if_any,
    owner_of,
    owners_of,
)
from pcdc_plugins.history.definitions.values import to_json
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.http.auth import Caller
from pcdc_plugins.history.ingest.recorder import Recorder, not_found
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.live.store import Store


def reply(body: object, status: int = 200, version: int | None = None) -> web.Response:
    headers = None if version is None else {"ETag": f'"{version}"'}
    data = to_json(body)
    return web.Response(body=data, status=status, headers=headers, content_type="application/json")


@dataclass(slots=True)
class Call:
    request: web.Request
    caller: Caller
    body: Any
    store: Store
    recorder_for: Callable[[LiveList], Recorder]

    async def open_list(self) -> "ListCall":
        live = await self.store.get(self.request.match_info["hid"])
        allowed = self.caller.lists
        if allowed is not None and not any(self.store.named(hid) is live for hid in allowed):
            raise Refused("this token is only for other lists", 403)
        return ListCall(self.request, live, live.definition, self.caller.client)


@dataclass(slots=True)
class ListCall:
    request: web.Request
    live: LiveList
    definition: Definition
    client: str | None

    @property
    def public(self) -> bool:
        """Whether the caller may read the list of any owner."""
        return self.client is None or self.live.entry.definition.readable_by == "clients"

    def check_owner(self, owner: str | None) -> None:
        if self.client is None:
            return
        if not (pidfield := self.definition.pidfield):
            raise Refused("this list has no pidfield, so clients cannot reach it", 403)
        if owner != self.client:
            raise Refused(f"{pidfield} must be the token's sub: clients reach only their own", 403)

    def refusal_to_write(self) -> Refused | None:
        """Return why the caller may not create, edit or delete records, if that is so."""
        if self.client is not None and not self.live.entry.definition.clients_may_write:
            return Refused("this list is not client_writable", 403)
        # A client could forge a captured record whenever the daemons are down.
        if self.live.being_captured or (self.client is not None and self.live.captured):
            return Refused("this list is fed by a capture, and takes no HTTP writes", 409)
        return None

    def parameters(self) -> dict[str, str]:
        query = self.request.query
        for name in query:
            if len(query.getall(name)) > 1:
                raise Refused(f"{name:.100} is given more than once")
        return dict(query)

    def key_fields(self) -> dict[str, str]:
        """Return what the query of a record's route names. A client's has its own owner id."""
        definition, fields = self.definition, self.parameters()
        for name in fields:
            if name not in (*definition.keyfields, *definition.indexed):
                raise Refused(f"{name:.100} is not a key field of this list, nor an option")
        if self.client is not None:
            self.check_owner(fields.setdefault(definition.pidfield, self.client))
        return fields

    def lookups(self) -> list[Lookup]:
        """Return the lookups for the id in the path: first with its owner, then without one."""
        definition, fields = self.definition, self.key_fields()
        id, key = id_text(self.request.match_info["id"]), key_if_any(definition, fields)
        if definition.each:
            return [Lookup(id, "")]
        if key:
            self.live.storage.model.check_key(key)
        owner = fields.get(definition.pidfield)
        return [Lookup(id, owner, key), Lookup(id, "", key)] if owner else [Lookup(id, "", key)]

    async def item(self, *, for_write: bool = False) -> tuple[Item, str | None]:
        """Return the item of the id in the path, and the owner for whom the caller asks."""
        definition, storage, lookups = self.definition, self.live.storage, self.lookups()
        found = await storage.find(lookups)
        named = self.key_fields().get(definition.pidfield)
        for lookup in lookups:
            if (item := found.get(lookup.ref)) and item.state is not State.DELETED:
                if not named or named in owners_of(definition, item):
                    return item, named or owner_of(definition, item)
                if self.client is not None:
                    raise Refused("that is the record of another owner", 403)
        if for_write:
            # The caller may be repeating a delete that was interrupted, or is not yet durable.
            await storage.write([item for item in found.values() if item.state is State.DELETED])
        if definition.pidfield and not (named or found or self.live.captured or definition.each):
            raise Refused(
                f"ids belong to their owner here: name it, as in ?{definition.pidfield}=1"
            )
        raise not_found()

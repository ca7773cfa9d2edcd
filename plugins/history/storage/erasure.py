"""Removes all that one storage holds of one owner."""

from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from pcdc_plugins.history.definitions.elements import shared_item, without_owner
from pcdc_plugins.history.definitions.items import Item, State, now, tombstone
from pcdc_plugins.history.definitions.values import text_of
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.storage.clusters import database_errors
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.members import keys_in, with_keys
from pcdc_plugins.history.storage.models.base import Query, pages
from pcdc_plugins.history.storage.reader import PAGE
from pcdc_plugins.history.storage.records import Records


@dataclass
class Erasure:
    """We write tombstones and do not just delete, so that a write which is under way loses."""

    storage: ListStorage
    owner: str
    items: int = 0
    records: int = 0
    shared_records: int = 0
    """This many records stay for their other owners, without this owner's elements."""
    written: list[Item] = field(default_factory=list)
    """The changes, for the other side of a double run."""

    async def run(self) -> None:
        storage = self.storage
        with database_errors():
            await self._erase_items()
            if storage.entities and storage.members:
                await self._leave_shared_records(storage.entities)
                await self._leave_members(storage.members)
            elif storage.entities:
                self.records += len(await self._erase_all(storage.entities))
            if storage.entities:
                await storage.entities.purge(self.owner, now())
            if storage.marks:
                for gone in await self._erase_all(storage.marks):
                    gone.is_mark = True

    async def _erase_items(self) -> None:
        model = self.storage.model
        for key in await model.keys_of(self.owner):
            while items := await model.read(Query(key, PAGE, with_expired=True)):
                tombstones = [_tombstone(item) for item in items]
                await model.write(tombstones, {})
                self.items += len(items)
                self.written += tombstones
            await model.forget(key)

    async def _erase_all(self, records: Records) -> list[Item]:
        erased = []
        async for refs, _ in pages(partial(records.refs, owner=self.owner)):
            tombstones = [_tombstone(item) for item in await self._owned(records, refs)]
            await records.write(tombstones, {})
            erased += tombstones
        self.written += erased
        return erased

    async def _leave_shared_records(self, entities: Records) -> None:
        async for refs, _ in pages(partial(entities.refs, owner=self.owner)):
            # A record that someone changes at the same time is found again.
            while owned := await self._owned(entities, refs):
                for item in owned:
                    guard = {item.ref: item.version}
                    if rest := self._rest_of(item):
                        if not await self.storage.write([rest], guard):
                            self.shared_records += 1
                            self.written.append(rest)
                    # This leaves the other owners' items, which `storage.write` would remove.
                    elif not await entities.write([self._without_record(item)], guard):
                        self.records += 1

    def _rest_of(self, item: Item) -> Item | None:
        """Return the shared record without the owner, if that is possible and others remain."""
        definition, version = self.storage.definition, _next_version(item)
        try:
            record = item.record and without_owner(definition, item.record, self.owner)
            if not record:
                return None
            rest = shared_item(definition, record, id=item.id, order=item.order, version=version)
        except Refused:
            return None
        return structs.replace(rest, time=item.time) if rest.fields[definition.pidfield] else None

    def _without_record(self, item: Item) -> Item:
        """Return the item without its record and this owner, or a tombstone if none is left."""
        pidfield = self.storage.definition.pidfield
        others = [owner for owner in item.fields[pidfield] if owner != self.owner]
        if not others:
            return _tombstone(item)
        version = _next_version(item)
        return structs.replace(item, version=version, fields={pidfield: others}, record=None)

    async def _leave_members(self, members: Records) -> None:
        """The members still name the owner if the record has expired, or had to be removed."""
        definition = self.storage.definition
        at = definition.keyfields.index(definition.pidfield)
        async for refs, _ in pages(partial(members.refs, owner=self.owner)):
            while owned := await self._owned(members, refs):
                changes = [
                    with_keys(
                        self._without_record(item),
                        (key for key in keys_in(item) if key[at] != self.owner),
                    )
                    for item in owned
                ]
                await members.write(changes, {item.ref: item.version for item in owned})

    async def _owned(self, records: Records, refs: list[str]) -> list[Item]:
        """Return the newest states of these refs that still name the owner."""
        found = []
        for item in (await records.find(refs)).values():
            named = item.fields.get(self.storage.definition.pidfield)
            owners = named if isinstance(named, list) else [named]
            if item.state is not State.DELETED and self.owner in map(text_of, owners):
                found.append(item)
        return found


def _tombstone(item: Item) -> Item:
    return tombstone(item.id, item.owner, _next_version(item), item.key)


def _next_version(item: Item) -> int:
    return max(now(), item.version + 1)

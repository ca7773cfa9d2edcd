"""Removes all that one storage holds of one owner.

We write tombstones and do not just delete, so that a write which is under way loses. The owner's
name leaves each place last, so that a second run finds whatever an interrupted one has left.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from pcdc_plugins.history.definitions.items import (
    Item,
    Lookup,
    State,
    copy_for_storage,
    now,
    tombstone,
)
from pcdc_plugins.history.definitions.redaction import Redaction
from pcdc_plugins.history.definitions.values import pack, text_of
from pcdc_plugins.history.errors import Unavailable
from pcdc_plugins.history.storage.clusters import database_errors
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.members import keys_in, with_keys
from pcdc_plugins.history.storage.models.base import Query, pages
from pcdc_plugins.history.storage.reader import PAGE
from pcdc_plugins.history.storage.records import Records


@dataclass
class Erasure:
    storage: ListStorage
    owner: str
    follower: ListStorage | None = None
    """It gets the same changes, because some process may still have a write for it in its queue."""
    items: int = 0
    records: int = 0
    shared_records: int = 0
    """This many records stay for their other owners, without this owner's elements."""

    async def run(self) -> None:
        storage = self.storage
        with database_errors():
            await self._erase_items()
            if storage.entities and storage.members:
                await self._leave_shared_records(storage.entities, storage.members)
                await self._leave_members(storage.members)
            elif storage.entities:
                self.records += await self._erase_all(storage.entities)
            if storage.entities:
                await storage.entities.purge(self.owner, now())
            if storage.marks:
                await self._erase_all(storage.marks)

    async def _erase_items(self) -> None:
        model = self.storage.model
        for key in await model.keys_of(self.owner):
            before: list[Item] = []
            while items := await model.read(Query(key, PAGE, with_expired=True)):
                if items == before:
                    raise Unavailable(f"list {model.definition.hid} keeps the owner's items")
                tombstones, before = [_tombstone(item) for item in items], items
                await self._pass_on(tombstones)
                await model.write(tombstones, {})
                self.items += len(items)
            await model.forget(key)

    async def _erase_all(self, records: Records) -> int:
        count = 0
        async for owned in self._owned(records):
            is_mark = records is self.storage.marks
            tombstones = [structs.replace(_tombstone(item), is_mark=is_mark) for item in owned]
            await self._pass_on(tombstones)
            await records.write(tombstones, {})
            count += len(owned)
        return count

    async def _leave_shared_records(self, entities: Records, members: Records) -> None:
        """Versions rise only by one here, so that a captured change which is under way wins."""
        async for owned in self._owned(entities):
            for item in owned:
                rest = self._without_record(item)
                if item.record is not None and rest.state is not State.DELETED:
                    redaction = Redaction(self.storage.definition, item.record, self.owner)
                    await self._clear_copies(rest, redaction, members)
                    rest.record = redaction.record
                # If someone else has changed the record, we find it again.
                if not await entities.write([rest], {item.ref: item.version}):
                    if self.follower and self.follower.entities:
                        await self.follower.entities.write([rest], {})
                    self.shared_records += rest.record is not None
                    self.records += rest.record is None and item.record is not None

    async def _clear_copies(self, rest: Item, redaction: Redaction, members: Records) -> None:
        """The items get a version above the record's, so a repeated write does not remake them."""
        definition, model = self.storage.definition, self.storage.model
        keys = keys_in((await members.find([rest.ref])).get(rest.ref))
        found = await model.find([Lookup(rest.id, pack(key), key) for key in keys]) if keys else {}
        parts = [copy_for_storage(definition, p) for p in found.values() if p.state is State.LISTED]
        for part in parts:
            part.fields, part.version = redaction.cleared(part), max(part.version, rest.version) + 1
        if parts:
            await self._pass_on(parts)
            await model.write(parts, {})

    def _without_record(self, item: Item) -> Item:
        """Return the item without its record and this owner, or a tombstone if none is left."""
        pidfield, version = self.storage.definition.pidfield, item.version + 1
        if others := [owner for owner in item.fields[pidfield] if owner != self.owner]:
            return structs.replace(item, version=version, fields={pidfield: others}, record=None)
        return tombstone(item.id, item.owner, version)

    async def _leave_members(self, members: Records) -> None:
        """The members still name the owner if the record has expired, or had to be removed."""
        definition = self.storage.definition
        at = definition.keyfields.index(definition.pidfield)
        async for owned in self._owned(members):
            changes = [
                with_keys(
                    self._without_record(item),
                    (key for key in keys_in(item) if key[at] != self.owner),
                )
                for item in owned
            ]
            if self.follower and self.follower.members:
                await self.follower.members.write(changes, {})
            await members.write(changes, {item.ref: item.version for item in owned})

    async def _owned(self, records: Records) -> AsyncIterator[list[Item]]:
        """Yield the newest states that name the owner, each page until none of them does."""
        async for refs, _ in pages(partial(records.refs, owner=self.owner)):
            while owned := list(filter(self._names_owner, (await records.find(refs)).values())):
                yield owned

    def _names_owner(self, item: Item) -> bool:
        named = item.fields.get(self.storage.definition.pidfield)
        owners = named if isinstance(named, list) else [named]
        return item.state is not State.DELETED and self.owner in map(text_of, owners)

    async def _pass_on(self, items: Sequence[Item]) -> None:
        if self.follower:
            await self.follower.write(items)


def _tombstone(item: Item) -> Item:
    return tombstone(item.id, item.owner, max(now(), item.version + 1), item.key)

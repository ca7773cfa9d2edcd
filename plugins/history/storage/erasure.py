"""Removes all that one storage holds of one owner.

We write tombstones and do not just delete, so that a write which is under way loses. The owner's
name leaves each place last, so that a second run finds whatever an interrupted one has left.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from pcdc_plugins.history.definitions.elements import shared_item
from pcdc_plugins.history.definitions.items import Item, State, now, tombstone
from pcdc_plugins.history.definitions.redaction import without_owner
from pcdc_plugins.history.definitions.values import text_of
from pcdc_plugins.history.errors import Refused, Unavailable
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
                await self._leave_shared_records(storage.entities)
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

    async def _leave_shared_records(self, entities: Records) -> None:
        """Versions rise only by one here, so that a captured change which is under way wins."""
        async for owned in self._owned(entities):
            for item in owned:
                if rest := self._rest_of(item):
                    # The first write makes the others' items again, and still names the owner.
                    named = structs.replace(rest, fields=item.fields)
                    final = structs.replace(rest, version=rest.version + 1)
                    if await self._replace(item, named) and await self._replace(named, final):
                        self.shared_records += 1
                elif await self._replace(item, self._without_record(item)):
                    self.records += item.record is not None

    async def _replace(self, old: Item, new: Item) -> bool:
        """Return False if someone else has changed the record. We then find it again."""
        if await self.storage.write([new], {old.ref: old.version}):
            return False
        await self._pass_on([new])
        return True

    def _rest_of(self, item: Item) -> Item | None:
        """Return the shared record without the owner, if that is possible and others remain."""
        definition, version = self.storage.definition, item.version + 1
        try:
            record = item.record and without_owner(definition, item.record, self.owner)
            if not record:
                return None
            rest = shared_item(definition, record, id=item.id, order=item.order, version=version)
        except Refused:
            return None
        others = rest.fields[definition.pidfield]
        return (
            structs.replace(rest, time=item.time) if others and self.owner not in others else None
        )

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

"""The storage of one definition. It keeps the model and the records beside it consistent."""

import asyncio
from collections.abc import Sequence
from datetime import datetime

from msgspec import structs

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.elements import parts_of
from pcdc_plugins.history.definitions.items import (
    Item,
    Key,
    Lookup,
    State,
    current_order,
    expiry,
    is_shared,
    newest,
    owners_of,
    utc_now,
    version_of,
)
from pcdc_plugins.history.errors import FILLED_MEANWHILE, Refused, Unavailable
from pcdc_plugins.history.storage.clusters import Clusters, database_errors
from pcdc_plugins.history.storage.marks import Marks
from pcdc_plugins.history.storage.members import Shared, write_parts
from pcdc_plugins.history.storage.models import open_model
from pcdc_plugins.history.storage.models.base import Guards, Query
from pcdc_plugins.history.storage.reader import PAGE, Reader
from pcdc_plugins.history.storage.records import Records


class ListStorage:
    def __init__(self, definition: Definition, clusters: Clusters) -> None:
        self.definition = definition
        self.model = open_model(definition, clusters)
        self.entities: Records | None = None
        self.members: Records | None = None
        self.marks: Marks | None = None
        if definition.entity or definition.client_fields:
            database = clusters.mongo(definition.mongoCluster, definition.mongoDatabase)
            if entity := definition.entity:
                days = definition.entity_days
                self.entities = Records(definition, database, "records", days, entity.daily)
            if definition.each:
                self.members = Records(definition, database, "members", definition.keepday)
            if definition.client_fields:
                self.marks = Marks(definition, database, "marks")
        self.reader = Reader(self.model, self.marks)
        self._orders_upgraded = not definition.sortfield

    async def prepare(self) -> None:
        with database_errors():
            await self.model.prepare()
            for records in filter(None, (self.entities, self.members, self.marks)):
                await records.prepare()

    async def upgrade(self) -> None:
        """Bring what an older release has stored up to date.

        Each process does this once, because older processes write until the last one is restarted.
        """
        if not self._orders_upgraded:
            with database_errors():
                await self.model.upgrade_orders()
            self._orders_upgraded = True

    async def clean_up(self) -> None:
        await self.upgrade()  # Trimming goes by the order.
        with database_errors():
            if self.entities:
                await self.entities.clean_up()
            await self.model.clean_up()
            if self.marks:
                await self.marks.sweep(self._marks_with_item)

    async def write(self, items: Sequence[Item], guards: Guards | None = None) -> set[str]:
        """Write as `Model.write` does. Records are written first, so every listed item has one."""
        marks = list(newest(item for item in items if item.is_mark).values())
        items = list(newest(item for item in items if not item.is_mark).values())
        batches = [self._batch(items[at : at + PAGE]) for at in range(0, len(items), PAGE)]
        conflicts: set[str] = set()
        with database_errors():
            if marks and self.marks:
                await self.marks.write(marks, {})
            if not self.entities and len(batches) == 1:
                return await self._write_batch(batches[0], guards or {})
            await self.model.check_room([p for batch in batches for _, own in batch for p in own])
            try:
                for batch in batches:
                    conflicts |= await self._write_batch(batch, guards or {})
            except Refused:
                raise Unavailable(FILLED_MEANWHILE) from None
        return conflicts

    def _batch(self, items: Sequence[Item]) -> list[Shared]:
        """Pair each item with what the model stores for it."""
        definition, oldest, batch = self.definition, expiry(self.definition.keepday), []
        for item in items:
            own = parts_of(definition, item) if is_shared(definition, item) else [item]
            if definition.sortfield or definition.timefield:
                own = [self._for_model(part, oldest) for part in own]
            batch.append((item, own))
        return batch

    def _for_model(self, item: Item, oldest: datetime) -> Item:
        if self.definition.timefield and (item.state is not State.LISTED or item.time < oldest):
            # However old the event is, its tombstone must last until late writes have arrived.
            return structs.replace(item, state=max(item.state, State.UNLISTED), time=utc_now())
        order = current_order(self.definition, item.order)
        return item if order is item.order else structs.replace(item, order=order, stored=None)

    async def _write_batch(self, batch: list[Shared], guards: Guards) -> set[str]:
        conflicts: set[str] = set()
        if self.entities:
            whole = [item for item, _ in batch if self._is_entity(item, guards)]
            conflicts, guards = await self.entities.write(whole, guards), {}
            batch = [pair for pair in batch if pair[0].ref not in conflicts]
        if self.members:
            # A shared record that is no longer stored says nothing about its parts.
            shared = [
                (item, own)
                for item, own in batch
                if item.key is None and (item.record is not None or item.state is State.DELETED)
            ]
            await write_parts(self.model, self.members, shared)
        # Only a double run writes the parts of shared records by themselves.
        if plain := [own[0] for item, own in batch if not is_shared(self.definition, item)]:
            conflicts |= await self.model.write(plain, guards)
        return conflicts

    def _is_entity(self, item: Item, guards: Guards) -> bool:
        """Every guarded write goes to the entities, so that one place decides which one wins."""
        if self.definition.each:
            return item.key is None
        return item.record is not None or item.state is State.DELETED or item.ref in guards

    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        """Return the newest state of each item, with its record if that is stored.

        An expired item is returned as deleted.
        """
        with database_errors():
            if self.entities:
                refs = [lookup.ref for lookup in lookups]
                items, records = await asyncio.gather(
                    self._find_items(lookups), self.entities.find(refs)
                )
            else:
                items, records = await self.model.find(lookups), {}
        oldest = expiry(self.definition.keepday)
        found = {ref: _unless_expired(item, oldest) for ref, item in items.items()}
        oldest = expiry(self.definition.entity_days)
        for ref, whole in records.items():
            whole = _unless_expired(whole, oldest)
            # At the same version we prefer the whole record, unless it has expired.
            if whole.version + (whole.record is not None) > version_of(found.get(ref)):
                found[ref] = whole
        return found

    async def _find_items(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        """A shared record is in no model. Its members stand for it, because they last as long."""
        if not self.members:
            return await self.model.find(lookups)
        parts = [lookup for lookup in lookups if lookup.key]
        members = await self.members.find([lookup.ref for lookup in lookups if not lookup.key])
        found = {ref: structs.replace(item, record=None) for ref, item in members.items()}
        return found | (await self.model.find(parts) if parts else {})

    async def stored(self, key: Key) -> list[Item]:
        """Return a key's list, followed by the older items that would replace deleted ones."""
        with database_errors():
            return await self.model.read(Query(key, 2 * self.definition.maxlength or 2**31 - 1))

    async def _marks_with_item(self, marks: list[Item]) -> set[str]:
        lookups = [Lookup(mark.id, "", mark.key) for mark in marks]
        if not self.definition.each:
            lookups += [mark.lookup for mark in marks]
        found = (await self.find(lookups)).values()
        return {
            Lookup(item.id, owner).ref
            for item in found
            if item.state is not State.DELETED
            for owner in owners_of(self.definition, item)
        }


def _unless_expired(item: Item, oldest: datetime) -> Item:
    return item if item.time >= oldest else structs.replace(item, state=State.DELETED, record=None)

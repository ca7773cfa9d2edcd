"""Versioned records, by ref, in one MongoDB collection or in one for each day.

A list stores its entities in this way, and also its `members` and its `marks`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import structs
from pymongo.asynchronous.database import AsyncDatabase

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    MAX_WRITE_AGE,
    TOMBSTONE_LIFETIME,
    Item,
    ago,
    expiry,
    newest,
    time_of,
    utc_now,
)
from pcdc_plugins.history.storage.models import documents
from pcdc_plugins.history.storage.models.base import Guards
from pcdc_plugins.history.storage.models.documents import Document

_COMMAND_BYTES = 4 * 2**20  # MongoDB refuses a command of over 16 MiB.


class Records:
    def __init__(
        self,
        definition: Definition,
        database: AsyncDatabase[Any],
        kind: str,
        days: float = 0,
        daily: bool = False,
    ) -> None:
        self.definition, self.database = definition, database
        self.name = f"{definition.collection}_{kind}"
        self.days, self.daily = days, daily
        self._owner_path = f"s.f.{definition.pidfield}"
        self._created: set[str] = set()

    async def prepare(self) -> None:
        await self._ensure_collection(self._name(utc_now()))
        if self.daily:
            await self.clean_up()
        else:
            await documents.expire(self.database[self.name], "s.x", 0)
            await documents.expire(self.database[self.name], "s.t", self.days or None)
        for name in await self._existing():
            await self._index_owners(name)

    async def write(self, items: Sequence[Item], guards: Guards) -> set[str]:
        changes, expired = defaultdict(list), expiry(self.days)
        for item in items:
            if self.definition.timefield and item.time < expired:
                # MongoDB would remove it at once, and a late write could then take its place.
                item = structs.replace(item, time=expired)
            state = documents.state_of(item, whole=True)
            changes[self._name(self._day_of(item))].append((item.ref, {"s": state}))
        conflicts = set()
        for name, batch in changes.items():
            await self._ensure_collection(name)
            conflicts |= await documents.upsert_newest(self.database[name], batch, guards)
        return conflicts

    async def find(self, refs: Sequence[str]) -> dict[str, Item]:
        """Return the newest state of each ref, even if it is a tombstone or has expired."""
        if not refs:
            return {}
        if not self.daily:
            return await documents.find(self.database[self.name], refs)
        # The command repeats the refs for each day, so many refs need several commands.
        names, size = self._possible(), sum(len(ref.encode()) + 12 for ref in refs)
        if size * len(names) > _COMMAND_BYTES // 16:
            names = await self._existing()
        step, found = max(1, _COMMAND_BYTES // size), []
        for start in range(0, len(names), step):
            match = {"$match": {"_id": {"$in": refs}}}
            found += await self._union(names[start : start + step], [match])
        return newest(map(documents.item_of, found))

    async def refs(
        self, cursor: str | None, owner: str | None = None
    ) -> tuple[list[str], str | None]:
        """Return one page of refs and the next cursor, as `Model.keys` does for keys.

        With an owner, these are the refs that have some stored state of that owner.
        """
        match = {"_id": {"$gt": cursor or ""}} | ({} if owner is None else self._owned_by(owner))
        first: list[Document] = [{"$sort": {"_id": 1}}, {"$limit": 200}]
        rest = [{"$match": match}, *first, {"$project": {"_id": 1}}]
        found = await self._union(await self._existing(), rest, first)
        refs = sorted({document["_id"] for document in found})
        return refs, refs[-1] if refs else None

    async def purge(self, owner: str, version: int) -> None:
        """Remove the owner's states that are older than `version`, from the collection of each day.

        A collection that is not daily holds only the newest state, which a tombstone replaces.
        """
        for name in await self._existing() if self.daily else ():
            collection = await documents.durable(self.database[name])
            await collection.delete_many(self._owned_by(owner) | {"s.v": {"$lt": version}})

    async def clean_up(self) -> None:
        if self.daily:
            for name in await self._existing():
                if name < self._name(expiry(self.days) - TOMBSTONE_LIFETIME):
                    await self.database.drop_collection(name)

    def _day_of(self, item: Item) -> datetime:
        """An event's time can move back, or lie in the future, so the write chooses the day."""
        if not self.definition.timefield:
            return item.time
        return time_of(item.version) if item.version else min(item.time, utc_now())

    def _owned_by(self, owner: str) -> Document:
        return {self._owner_path: documents.equals_text(owner)}

    def _name(self, time: datetime) -> str:
        return f"{self.name}_{time:%Y%m%d}" if self.daily else self.name

    def _possible(self) -> list[str]:
        """Return the names of the collections that may hold a record. This needs no query."""
        latest = ago(-MAX_WRITE_AGE)  # Another writer's clock may be ahead of ours.
        days = range(int(self.days) + 3 if self.daily else 1)
        return [self._name(latest - timedelta(days=n)) for n in days]

    async def _existing(self) -> list[str]:
        if not self.daily:
            return [self.name]
        name_filter = {"name": {"$regex": rf"^{re.escape(self.name)}_\d{{8}}$"}}
        return await self.database.list_collection_names(filter=name_filter)

    async def _ensure_collection(self, name: str) -> None:
        """If the first write created the collection, it would not be compressed."""
        if name not in self._created:
            collection = self.database[name]
            await documents.create(collection)
            # A write must not wait for the index of a large collection. `define` makes that one.
            if self.definition.pidfield and not await collection.find_one({}, ["_id"]):
                await self._index_owners(name)
            self._created.add(name)

    async def _index_owners(self, name: str) -> None:
        if self.definition.pidfield:
            await documents.index(self.database[name], self._owner_path, sparse=True)

    async def _union(
        self, names: Sequence[str], stages: list[Document], final_stages: Sequence[Document] = ()
    ) -> list[Document]:
        """Run `stages` on each of the collections, in one round trip."""
        if not names:
            return []
        union = documents.union_of([(name, stages) for name in names])
        found = await self.database[names[0]].aggregate([*union, *final_stages], batchSize=10_000)
        return await found.to_list()

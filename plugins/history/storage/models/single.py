"""`mongosinglemodel` stores one document for each item, so writes are independent."""

import random
import re
from collections.abc import Sequence
from typing import Any

from pymongo import DeleteMany, UpdateOne

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    Key,
    Lookup,
    State,
    ago,
    expiry,
    time_of,
    version_at,
)
from pcdc_plugins.history.definitions.values import WHOLE_TEXT_ORDER, pack, unpack, upgraded_order
from pcdc_plugins.history.storage.models import documents
from pcdc_plugins.history.storage.models.base import Guards, Model, Query, by_key, owned_keys
from pcdc_plugins.history.storage.models.documents import Collection, Document

_BY_KEY = [("s.k", 1), ("s.o", 1)]


class SingleModel(Model):
    def __init__(self, definition: Definition, collection: Collection) -> None:
        super().__init__(definition)
        self.collection = collection

    async def prepare(self) -> None:
        await documents.create(self.collection)
        await documents.index(self.collection, "s.k", "s.o", sparse=True)
        await documents.index(self.collection, "trim", sparse=True)
        for fields in self.definition.indexes:
            paths = [f"s.f.{name}" for name in fields]
            await documents.index(self.collection, *paths, "s.o", sparse=True)
        await documents.expire(self.collection, "s.x", 0)
        await documents.expire(self.collection, "s.t", self.definition.keepday or None)

    async def write(self, items: Sequence[Item], guards: Guards) -> set[str]:
        changes = [(item.ref, self._change(item)) for item in items]
        return await documents.upsert_newest(self.collection, changes, guards)

    def _change(self, item: Item) -> Document:
        change: Document = {"s": documents.state_of(item, whole=False)}
        # About once in `maxlength` writes, we mark the item, so that `clean_up` trims its list.
        length = self.definition.maxlength
        if length and item.state is State.LISTED and random.random() * length < 1:
            change["trim"] = time_of(item.version)
        return change

    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        return await documents.find(self.collection, [lookup.ref for lookup in lookups])

    async def read(self, query: Query) -> list[Item]:
        found = self.collection.find(
            self._filter(query),
            sort=[("s.o", 1 if query.ascending else -1)],
            skip=query.skip,
            limit=query.limit,
            # The hint saves the server from planning the query.
            hint=None if query.key is None else _BY_KEY,
            batch_size=min(query.limit + 1, 10_000),
        )
        return [documents.item_of(document) for document in await found.to_list()]

    def _filter(self, query: Query) -> Document:
        match: Document = {
            f"s.f.{name}": documents.equals_text(v) for name, v in query.where.items()
        }
        if query.key is not None:
            match["s.k"] = pack(query.key)
        match["s.o"] = {"$gte": query.above} | ({"$lt": query.below} if query.below else {})
        return match if query.with_expired else match | self._unexpired()

    async def read_many(self, keys: Sequence[Key], limit: int) -> dict[Key, list[Item]]:
        """Each key has a pipeline of its own, so the server reads only `limit` of its items."""
        pipelines: list[list[Document]] = [
            [{"$match": self._filter(Query(key, limit))}, {"$sort": {"s.o": -1}}, {"$limit": limit}]
            for key in keys
        ]
        union = documents.union_of([(self.collection.name, stages) for stages in pipelines])
        found = await self.collection.aggregate(union, batchSize=len(keys) * limit + 1)
        return by_key(keys, map(documents.item_of, await found.to_list()))

    async def keys_of(self, owner: str) -> list[Key]:
        before = "[^:]*:" * self.definition.keyfields.index(self.definition.pidfield)
        text = re.escape(pack([owner])).replace("\0", r"\x00")
        match = {"s.k": {"$regex": f"^{before}{text}(:|$)"}}
        return owned_keys(self.definition, owner, await self.collection.distinct("s.k", match))

    async def upgrade_orders(self) -> None:
        text = {"$gte": "b-", "$lt": "b:", "$regex": WHOLE_TEXT_ORDER}
        match = {"s.k": {"$gte": ""}, "s.o": text}
        async with self.collection.find(match, ["s.o"], hint=_BY_KEY) as found:
            while page := await found.to_list(1000):
                orders = [(document["_id"], document["s"]["o"]) for document in page]
                changes = [
                    UpdateOne({"_id": ref, "s.o": old}, {"$set": {"s.o": upgraded_order(old)}})
                    for ref, old in orders
                ]
                await self.collection.bulk_write(changes, ordered=False)

    async def keys(self, cursor: Any) -> tuple[list[Key], Any]:
        match = {"s.k": {"$gte": ""} if cursor is None else {"$gt": cursor}}
        found = self.collection.find(match, {"_id": 0, "s.k": 1}, sort=[("s.k", 1)], limit=2000)
        keys = list(dict.fromkeys(document["s"]["k"] for document in await found.to_list()))
        return [unpack(key) for key in keys], keys[-1] if keys else None

    async def clean_up(self) -> None:
        """Trim lists to twice `maxlength`, so that older items can still replace deleted ones."""
        old, keep = ago(TOMBSTONE_LIFETIME), 2 * self.definition.maxlength
        while marked := await self.collection.find(
            {"trim": {"$lt": old}}, ["s.k"], limit=500
        ).to_list():
            keys = list({document["s"]["k"] for document in marked if "k" in document["s"]})
            surplus = [
                DeleteMany({"s.k": key, "s.o": {"$lt": last}, "s.v": {"$lt": version_at(old)}})
                for key, last in (await self._orders_at(keys, keep) if keep else [])
            ]
            if surplus:
                await self.collection.bulk_write(surplus, ordered=False)
            seen = {"_id": {"$in": [document["_id"] for document in marked]}}
            await self.collection.update_many(seen, {"$unset": {"trim": ""}})

    async def _orders_at(self, keys: list[str], position: int) -> list[tuple[str, str]]:
        """Return the key and order of the item at `position`, from 1, in each list that has one."""
        stages: list[Document] = [
            {"$match": {"s.k": {"$in": keys}} | self._unexpired()},
            {"$sort": {"s.k": -1, "s.o": -1}},
            {"$group": {"_id": "$s.k", "first": {"$firstN": {"input": "$s.o", "n": position}}}},
            {"$project": {"at": {"$arrayElemAt": ["$first", position - 1]}}},
        ]
        found = await (await self.collection.aggregate(stages)).to_list()
        return [(group["_id"], group["at"]) for group in found if "at" in group]

    def _unexpired(self) -> Document:
        days = self.definition.keepday
        return {"s.t": {"$gte": expiry(days)}} if days else {}

"""`mongoarraymodel` stores one document for each key, with the key fields and `arrayData`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from bson import ObjectId
from pymongo import UpdateOne

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    Key,
    Lookup,
    State,
    key_fields,
    newest,
    utc_now,
)
from pcdc_plugins.history.definitions.values import (
    pack,
    text_of,
    to_json,
)
from pcdc_plugins.history.errors import FILLED_MEANWHILE, Refused, Unavailable
from pcdc_plugins.history.storage.models import array_document, capped, documents
from pcdc_plugins.history.storage.models.array_document import (
    Updates,
    list_of,
    next_hour,
)
from pcdc_plugins.history.storage.models.base import Guards, Model, OldList, Query
from pcdc_plugins.history.storage.models.capped import CappedList
from pcdc_plugins.history.storage.models.documents import Collection, Document, equals_text

_EMPTY = {"arrayData.0": {"$exists": False}}

# Other programs may have written several documents for one key, each with an ObjectId as `_id`.
Found = dict[Key, list[Document]]


class ArrayModel(Model):
    capped = True
    keys_may_change = False

    def __init__(self, definition: Definition, collection: Collection) -> None:
        super().__init__(definition)
        self.collection = collection
        # A hard delete has no key, so we store its tombstone in a separate collection.
        self.deleted = collection.database[f"{collection.name}_deleted"]

    async def prepare(self) -> None:
        definition = self.definition
        await documents.create(self.collection)
        by_id = [["_id"], [definition.idfield]] if definition.idfield else [["_id"]]
        for fields in definition.keyfields, *by_id, *definition.indexes:
            await documents.index(self.collection, *map(self._path, fields))
        await documents.index(self.collection, "_gone.until", sparse=True)
        # A document expires by its last write. A TTL index on the times of the items would remove
        # the whole document when its oldest item expires.
        await documents.expire(self.collection, "_written", definition.keepday or None)
        await documents.expire(self.deleted, "s.x", 0)

    async def write(self, items: Sequence[Item], guards: Guards) -> set[str]:
        conflicts = await self._rewrite(_by_item_key(items), guards)
        # A delete without a key can race with an insert. Each of them writes first and then looks
        # for the other, so at least one of them sees both. A guarded write has looked with `find`,
        # and does not run beside a capture, which is what deletes without a key.
        deletes = [item for item in items if item.key is None]
        tombstones = [(item.ref, {"s": documents.state_of(item, whole=False)}) for item in deletes]
        await documents.upsert_newest(self.deleted, tombstones, {})
        earlier = await documents.find(self.deleted, [i.ref for i in items if i.ref not in guards])
        if earlier:
            lookups = [Lookup(item.id, item.owner) for item in earlier.values()]
            containing = self._lists(await self._load(self._containing_filter(lookups, lookups)))
            tombstone = {item.id: item for item in earlier.values()}
            capped_list = {
                key: [tombstone[id] for id in capped_list.items if id in tombstone]
                for key, capped_list in containing.items()
            }
            await self._rewrite(capped_list, {})
        return conflicts

    async def check_room(self, items: Sequence[Item]) -> None:
        changes = _by_item_key(item for item in items if item.state is State.LISTED)
        if not changes:
            return
        # BSON needs at most eight times the bytes of JSON. Only a list near its limit is read.
        added = max(sum(8 * len(to_json(i.fields)) + 8000 for i in new) for new in changes.values())
        room = array_document.MAX_DOCUMENT_BYTES // 2 - added
        large = {"$expr": {"$gt": [{"$bsonSize": "$$ROOT"}, room]}}
        near = await self._load(self._keys_filter(changes) | large, self.definition.keyfields)
        keys = changes.keys() if room < 0 else changes.keys() & near.keys()
        self._updates(changes, await self._load_keys(keys), keys, {})

    async def _rewrite(self, changes: dict[Key, list[Item]], guards: Guards) -> set[str]:
        conflicts: set[str] = set()
        keys = list(changes)
        while keys:
            found = await self._load_keys(keys)
            try:
                updates, refused = self._updates(changes, found, keys, guards)
            except Refused:
                if len(keys) < len(changes):  # The other keys have been written.
                    raise Unavailable(FILLED_MEANWHILE) from None
                raise
            retry = [keys[place] for place in await documents.run_upserts(self.collection, updates)]
            done = set(keys).difference(retry)
            conflicts.update(ref for key in done for ref in refused.get(key, ()))
            if merged := [duplicate["_id"] for key in done for duplicate in found[key][1:]]:
                await self.collection.delete_many({"_id": {"$in": merged}})
            keys = retry
        return conflicts

    def _updates(
        self, changes: dict[Key, list[Item]], found: Found, keys: Iterable[Key], guards: Guards
    ) -> tuple[list[UpdateOne], dict[Key, list[str]]]:
        """Return the update for each of `keys`, and the refs whose guard fails."""
        make, updates, refused = Updates(self.definition, self.collection.codec_options), [], {}
        for key in keys:
            if not (update := make.append(key, found[key], changes[key])):
                capped_list = list_of(self.definition, key, found[key])
                refused[key] = [
                    item.ref
                    for item in changes[key]
                    if not capped_list.apply(item, guards.get(item.ref) if guards else None)
                ]
                update = make.rewrite(capped_list, found[key])
            updates.append(update)
        return updates, refused

    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        foreign = [
            lookup for lookup in lookups if capped.needs_full_search(self.definition, lookup)
        ]
        by_key, by_id, deleted = await asyncio.gather(
            self._load_others(lookups),
            self._load(self._containing_filter(lookups, foreign)),
            documents.find(self.deleted, [lookup.ref for lookup in lookups]),
        )
        lists = self._lists(by_key | by_id)
        found = {item.ref: item for key in by_id for item in lists[key].items.values()}
        for lookup in lookups:
            if (
                lookup.key
                and lookup.key in lists
                and (item := lists[lookup.key].known(lookup.id, lookup.owner))
            ):
                found.setdefault(item.ref, item)
        found = newest([*deleted.values(), *found.values()])
        return {lookup.ref: found[lookup.ref] for lookup in lookups if lookup.ref in found}

    async def _load_others(self, lookups: Sequence[Lookup]) -> Found:
        """Load those of the lookups' documents that have one's tombstone, or foreign items."""
        if not (keys := {lookup.key for lookup in lookups if lookup.key}):
            return {}
        tombstone = {"_gone.ids": {"$elemMatch": {"0": {"$in": [lookup.id for lookup in lookups]}}}}
        foreign = {"arrayData": {"$elemMatch": {"_v": {"$exists": False}}}}
        return await self._load({"$and": [self._keys_filter(keys), {"$or": [tombstone, foreign]}]})

    async def read(self, query: Query) -> list[Item]:
        where = query.where.items()
        match = self._key_filter(query.key) if query.key else self._fields_filter(where)
        lists = self._lists(await self._load(match)).values()
        items = (item for capped_list in lists for item in capped_list.items.values())
        return capped.select(self.definition, items, query)

    async def read_many(self, keys: Sequence[Key], limit: int) -> dict[Key, list[Item]]:
        found = await self._load_keys(keys)
        return {
            key: capped.select(
                self.definition,
                list_of(self.definition, key, found[key]).items.values(),
                Query(key, limit),
            )
            for key in keys
        }

    async def keys_of(self, owner: str) -> list[Key]:
        definition = self.definition
        match = self._fields_filter([(definition.pidfield, owner)])
        at = definition.keyfields.index(definition.pidfield)
        return [key for key in await self._load(match, definition.keyfields) if key[at] == owner]

    async def forget(self, key: Key) -> None:
        """Keep only the tombstones. `clean_up` removes the document when they have expired."""
        kept = {name: f"${name}" for name in ("_id", *self.definition.keyfields, "_written")}
        until = next_hour(utc_now()) + TOMBSTONE_LIFETIME
        rest = {
            "_gone": {"until": until, "ids": {"$ifNull": ["$_gone.ids", []]}},
            "_rev": {"$add": [{"$ifNull": ["$_rev", 0]}, 1]},
            "_erased": True,
        }
        collection = await documents.durable(self.collection)
        await collection.update_many(
            self._key_filter(key) | _EMPTY, [{"$replaceWith": kept | rest}]
        )

    async def old_lists(self, keys: Sequence[Key]) -> list[OldList]:
        lists = self._lists(await self._load_keys(keys)).values()
        return [
            OldList(one.key, sorted(old, key=capped.by_order), one.renamed)
            for one in lists
            if (old := [item for item in one.items.values() if capped.is_foreign(item)])
        ]

    async def floor(self, key: Key) -> str:
        return list_of(self.definition, key, (await self._load_keys([key]))[key]).floor

    async def keys(self, cursor: Any) -> tuple[list[Key], Any]:
        # Unlike a plain $gt, $expr also compares `_id` values of different types.
        match = {} if cursor is None else {"$expr": {"$gt": ["$_id", {"$literal": cursor}]}}
        found = self.collection.find(match, self.definition.keyfields, sort=[("_id", 1)], limit=500)
        page = await found.to_list()
        return list(self._by_key(page)), page[-1]["_id"] if page else None

    async def clean_up(self) -> None:
        expired = {"_gone.until": {"$lt": utc_now()}}
        await self.collection.delete_many(expired | {"_erased": True} | _EMPTY)
        await self.collection.update_many(expired, {"$set": {"_gone": {}}, "$inc": {"_rev": 1}})

    def _path(self, name: str) -> str:
        return name if name in self.definition.keyfields else f"arrayData.{name}"

    def _fields_filter(self, values: Iterable[tuple[str, str]]) -> Document:
        return {self._path(name): equals_text(text) for name, text in values}

    def _key_filter(self, key: Key) -> Document:
        return self._fields_filter(key_fields(self.definition, key).items())

    def _keys_filter(self, keys: Iterable[Key]) -> Document:
        """Return a filter for the documents of these keys, whichever program wrote them."""
        name, *others = self.definition.keyfields
        if others:
            return {"$or": [self._key_filter(key) for key in keys]}
        return {name: {"$in": [form for key in keys for form in equals_text(key[0])["$in"]]}}

    def _containing_filter(self, lookups: Sequence[Lookup], foreign: Sequence[Lookup]) -> Document:
        """Return a filter for the documents that may contain these items.

        The `foreign` items are also matched by `idfield`.
        """
        definition = self.definition
        ids: list[Any] = [lookup.ref for lookup in lookups]
        ids += [ObjectId(lookup.id) for lookup in lookups if ObjectId.is_valid(lookup.id)]
        clauses: list[Document] = [{"arrayData._id": {"$in": ids}}]
        for lookup in foreign if definition.idfield else ():
            owner = [(definition.pidfield, lookup.owner)] if lookup.owner else []
            clauses.append(self._fields_filter([(definition.idfield, lookup.id), *owner]))
        return {"$or": clauses}

    async def _load(self, match: Document, projection: list[str] | None = None) -> Found:
        return self._by_key(
            await self.collection.find(match, projection, batch_size=10_000).to_list()
        )

    async def _load_keys(self, keys: Iterable[Key]) -> Found:
        """Return the documents of each key, and an empty list for a key that has none."""
        found: Found = {key: [] for key in keys}
        return found | await self._load(self._keys_filter(found)) if found else {}

    def _by_key(self, page: Iterable[Document]) -> Found:
        found: Found = {}
        for document in page:
            key: Any = tuple(text_of(document.get(name)) for name in self.definition.keyfields)
            if None not in key:
                found.setdefault(key, []).append(document)
        for key, duplicates in found.items():
            if len(duplicates) > 1:  # All writers must choose the same one as the first.
                own = pack(key)
                duplicates.sort(key=lambda document: (document["_id"] != own, str(document["_id"])))
        return found

    def _lists(self, found: Found) -> dict[Key, CappedList]:
        return {key: list_of(self.definition, key, duplicates) for key, duplicates in found.items()}


def _by_item_key(items: Iterable[Item]) -> dict[Key, list[Item]]:
    changes: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        if item.key is not None:
            changes[item.key].append(item)
    return changes

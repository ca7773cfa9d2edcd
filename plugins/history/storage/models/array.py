"""`mongoarraymodel` stores one document for each key, with the key fields and `arrayData`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import bson
from bson import ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo import UpdateOne

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    Key,
    Lookup,
    State,
    current_order,
    key_fields,
    newest,
    now,
    time_of,
    utc_now,
)
from pcdc_plugins.history.definitions.values import (
    EPOCH,
    order_of,
    pack,
    text_of,
    time_from,
    to_json,
    typed_value,
)
from pcdc_plugins.history.errors import FILLED_MEANWHILE, Refused, Unavailable
from pcdc_plugins.history.storage.models import capped, documents
from pcdc_plugins.history.storage.models.base import Guards, Model, OldList, Query
from pcdc_plugins.history.storage.models.capped import CappedList
from pcdc_plugins.history.storage.models.documents import Collection, Document, equals_text

MAX_GONE = 1000
MAX_DOCUMENT_BYTES = 15 * 2**20

_EMPTY = {"arrayData.0": {"$exists": False}}
_LAST_HOUR = datetime(9999, 1, 1)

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
        large = {"$expr": {"$gt": [{"$bsonSize": "$$ROOT"}, MAX_DOCUMENT_BYTES // 2 - added]}}
        near = await self._load(self._keys_filter(changes) | large, self.definition.keyfields)
        keys = changes.keys() if added > MAX_DOCUMENT_BYTES // 2 else changes.keys() & near.keys()
        for key, found in (await self._load_keys(keys)).items():
            capped_list = self._list(key, found)
            for item in changes[key]:
                capped_list.apply(item, None)
            self._update(capped_list, found)

    async def _rewrite(self, changes: dict[Key, list[Item]], guards: Guards) -> set[str]:
        conflicts: set[str] = set()
        keys = list(changes)
        while keys:
            found = await self._load_keys(keys)
            updates, refused = [], {}
            for key in keys:
                capped_list = self._list(key, found[key])
                refused[key] = [
                    item.ref
                    for item in changes[key]
                    if not capped_list.apply(item, guards.get(item.ref) if guards else None)
                ]
                try:
                    updates.append(self._update(capped_list, found[key]))
                except Refused:
                    if len(keys) < len(changes):  # The other keys have been written.
                        raise Unavailable(FILLED_MEANWHILE) from None
                    raise
            retry = [keys[place] for place in await documents.run_upserts(self.collection, updates)]
            done = set(keys).difference(retry)
            conflicts.update(ref for key in done for ref in refused[key])
            if merged := [duplicate["_id"] for key in done for duplicate in found[key][1:]]:
                await self.collection.delete_many({"_id": {"$in": merged}})
            keys = retry
        return conflicts

    def _update(self, capped_list: CappedList, found: list[Document]) -> UpdateOne:
        """Return an upsert that fails with a duplicate key if the document has changed."""
        names = self.definition.keyfields
        if found:
            match = {name: found[0].get(name) for name in ("_id", *names, "_rev")}
        else:
            match = dict(zip(names, map(typed_value, capped_list.key), strict=True))
            match |= {"_id": pack(capped_list.key), "_rev": None}
        items, _ = capped_list.trim(self.definition)
        moment = now()
        oldest = moment - TOMBSTONE_LIFETIME // timedelta(microseconds=1)
        removed = sorted(capped_list.removed.items(), key=lambda pair: pair[1][0])[-MAX_GONE:]
        ids = [(id, *marker) for id, marker in removed if marker[0] > oldest]
        hour = last = _next_hour(time_of(moment))
        if self.definition.timefield and items:  # An event may lie in the future.
            last = max(hour, _next_hour(max(item.time for item in items)))
        fields = {
            "arrayData": [capped.entry_of(item) for item in reversed(items)],
            "_gone": {"until": hour + TOMBSTONE_LIFETIME, "ids": ids} if ids else {},
            "_floor": capped_list.floor,
            "_written": last,
            "_rev": (match["_rev"] or 0) + 1,
        }
        encoded = bson.encode(fields, codec_options=self.collection.codec_options)
        if len(encoded) > MAX_DOCUMENT_BYTES:
            raise Refused("the list would outgrow one MongoDB document: lower its maxlength", 413)
        return UpdateOne(match, {"$set": RawBSONDocument(encoded)}, upsert=True)

    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        foreign = [
            lookup for lookup in lookups if capped.needs_full_search(self.definition, lookup)
        ]
        by_key, by_id, deleted = await asyncio.gather(
            # This query finds tombstones and foreign items. The next one finds the items that we
            # wrote.
            self._load_keys({lookup.key for lookup in lookups if lookup.key}, {"arrayData": 0}),
            self._load(self._containing_filter(lookups, foreign)),
            documents.find(self.deleted, [lookup.ref for lookup in lookups]),
        )
        lists = self._lists(by_key | by_id)
        found = {item.ref: item for key in by_id for item in lists[key].items.values()}
        for lookup in lookups:
            if lookup.key and (item := lists[lookup.key].known(lookup.id, lookup.owner)):
                found.setdefault(item.ref, item)
        found = newest([*deleted.values(), *found.values()])
        return {lookup.ref: found[lookup.ref] for lookup in lookups if lookup.ref in found}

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
                self._list(key, found[key]).items.values(),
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
        until = _next_hour(utc_now()) + TOMBSTONE_LIFETIME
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
        return self._list(key, (await self._load_keys([key]))[key]).floor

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

    async def _load(self, match: Document, projection: Document | list[str] | None = None) -> Found:
        return self._by_key(
            await self.collection.find(match, projection, batch_size=10_000).to_list()
        )

    async def _load_keys(self, keys: Iterable[Key], projection: Document | None = None) -> Found:
        """Return the documents of each key, and an empty list for a key that has none."""
        found: Found = {key: [] for key in keys}
        return found | await self._load(self._keys_filter(found), projection) if found else {}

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
        return {key: self._list(key, duplicates) for key, duplicates in found.items()}

    def _list(self, key: Key, found: list[Document]) -> CappedList:
        capped_list, foreign = CappedList(key), []
        for document in reversed(found):
            for entry in document.get("arrayData") or ():
                if "_v" in entry:
                    item = capped.own_item(self.definition, entry, key, entry["_ts"])
                    capped_list.items[item.id] = item
                # After a merge of documents was interrupted, two of them have the same entries.
                elif len(found) == 1 or "_id" not in entry or entry not in foreign:
                    foreign.append(entry)
            capped_list.removed |= {
                id: marker for id, *marker in document.get("_gone", {}).get("ids", ())
            }
            capped_list.floor = current_order(self.definition, document.get("_floor", ""))
        for number, entry in reversed(list(enumerate(foreign))):
            spare_id = str(entry.get("_id"))
            if not isinstance(entry.get("_id"), ObjectId) or spare_id in capped_list.items:
                spare_id += f"~{number}"
            capped_list.add_foreign(self._foreign_item(entry, key), spare_id)
        return capped_list

    def _foreign_item(self, entry: Document, key: Key) -> Item:
        """Read an entry that has no version. Its `_ts` is a date, seconds or milliseconds."""
        id, time = entry.get("_id"), time_from(entry.get("_ts"))
        if time is None:
            time = id.generation_time.replace(tzinfo=None) if isinstance(id, ObjectId) else EPOCH
        # The leading digit sorts it below every item that we write.
        order = "0" + order_of(time, str(id))
        item = capped.foreign_item(self.definition, entry, key, id=str(id), order=order, time=time)
        item.stored = entry
        return item


def _by_item_key(items: Iterable[Item]) -> dict[Key, list[Item]]:
    changes: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        if item.key is not None:
            changes[item.key].append(item)
    return changes


def _next_hour(time: datetime) -> datetime:
    """We round times up, so that most writes do not change the indexes on them."""
    return min(time, _LAST_HOUR).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)

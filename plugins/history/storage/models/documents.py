"""Helpers for MongoDB collections, and for the layout with one document for each item."""

from collections.abc import Awaitable, Sequence
from datetime import timedelta
from typing import Any

from bson import ObjectId
from pymongo import InsertOne, UpdateOne, WriteConcern
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import BulkWriteError, OperationFailure

from pcdc_plugins.history.definitions.items import TOMBSTONE_LIFETIME, Item, State, id_and_owner
from pcdc_plugins.history.definitions.values import pack, typed_value, unpack
from pcdc_plugins.history.storage.models.base import Guards

Collection = AsyncCollection[Any]
Document = dict[str, Any]
Upsert = UpdateOne | InsertOne[Document]

_UNIONS = 100
_DUPLICATE_KEY = 11000
_NAMESPACE_EXISTS = 48
_INDEX_EXISTS = {85, 86}  # The index exists under another name, or with other options.


async def durable(collection: Collection) -> Collection:
    """Return the collection with a write concern that survives a failover, unless its URL sets one.

    A replica set with an arbiter does not wait for a majority by default. We do not ask a
    standalone server for one, because MongoDB 8.0 then answers before its journal is written.
    """
    concern, client = collection.write_concern.document, collection.database.client
    if "w" in concern:
        return collection
    while not (servers := client.topology_description.known_servers):
        await client.admin.command("ping")
    if servers[0].server_type_name == "Standalone":
        return collection
    majority = WriteConcern("majority", concern.get("wtimeout"), concern.get("j"))
    return collection.with_options(write_concern=majority)


async def create(collection: Collection) -> None:
    """Create the collection with block compression, which beats compressing each record."""
    zstd = {"wiredTiger": {"configString": "block_compressor=zstd"}}
    creation = collection.database.command("create", collection.name, storageEngine=zstd)
    await _ignore_codes(creation, {_NAMESPACE_EXISTS})


async def index(collection: Collection, *fields: str, **options: Any) -> None:
    await _ignore_codes(collection.create_index(list(fields), **options), _INDEX_EXISTS)


async def _ignore_codes(creation: Awaitable[Any], codes: set[int]) -> None:
    try:
        await creation
    except OperationFailure as error:
        if error.code not in codes:
            raise


async def expire(collection: Collection, field: str, days: float | None) -> None:
    """Make documents expire `days` plus TOMBSTONE_LIFETIME after the time in `field`.

    If `days` is None, they never expire.
    """
    name = f"expire_{field}"
    present = name in await collection.index_information()
    if days is None:
        if present:
            await collection.drop_index(name)
        return
    seconds = int((timedelta(days=days) + TOMBSTONE_LIFETIME).total_seconds())
    if present:
        change = {"name": name, "expireAfterSeconds": seconds}
        await collection.database.command("collMod", collection.name, index=change)
    else:
        await collection.create_index(field, name=name, expireAfterSeconds=seconds, sparse=True)


def equals_text(text: str) -> Document:
    """Return a condition for every value whose canonical text is `text`.

    MongoDB never treats a value in `$in` as an operator.
    """
    forms = [text] if typed_value(text) == text else [text, typed_value(text)]
    return {"$in": [*forms, ObjectId(text)] if ObjectId.is_valid(text) else forms}


def union_of(parts: Sequence[tuple[str, list[Document]]]) -> list[Document]:
    """Return a pipeline, for the first collection, that runs each pipeline on its collection.

    Some builds of MongoDB allow only 200 stages in a pipeline, so we nest the unions in groups.
    """
    if len(parts) > _UNIONS:
        groups = [parts[at : at + _UNIONS] for at in range(0, len(parts), _UNIONS)]
        parts = [(group[0][0], union_of(group)) for group in groups]
    unions = [{"$unionWith": {"coll": name, "pipeline": stages}} for name, stages in parts[1:]]
    return [*parts[0][1], *unions]


async def run_upserts(collection: Collection, operations: Sequence[Upsert]) -> list[int]:
    """Run the upserts. Return the positions of those that failed with a duplicate key.

    That happens when a document has the `_id` but does not meet the condition.
    """
    try:
        if operations:
            await (await durable(collection)).bulk_write(operations, ordered=False)
    except BulkWriteError as error:
        failures = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(
            failure["code"] != _DUPLICATE_KEY for failure in failures
        ):
            raise
        return [failure["index"] for failure in failures]
    return []


def state_of(item: Item, whole: bool) -> Document:
    """Return the `s` field of an item's document.

    `$max` compares fields in order, so the version `v` is first. A tombstone also has its time `x`.
    Other states have the key `k`, the order `o`, the time `t` and the fields `f`. An entity adds
    the flag `u` for an unlisted item, and the record `r`.
    """
    if item.state is State.DELETED or (item.state is State.UNLISTED and not whole):
        return {"v": item.version, "x": item.time}
    key = None if item.key is None else pack(item.key)
    state = {"v": item.version, "k": key, "o": item.order, "t": item.time, "f": item.fields}
    return state | {"u": item.state is State.UNLISTED, "r": item.record} if whole else state


def item_of(document: Document) -> Item:
    id, owner = id_and_owner(unpack(document["_id"]))
    s = document["s"]
    if "x" in s:
        return Item(id, owner, s["v"], State.DELETED, s["x"])
    state = State.UNLISTED if s.get("u") else State.LISTED
    key = None if s["k"] is None else unpack(s["k"])
    return Item(id, owner, s["v"], state, s["t"], key, s["o"], s["f"], s.get("r"))


async def upsert_newest(
    collection: Collection, changes: Sequence[tuple[str, Document]], guards: Guards
) -> set[str]:
    """Update each ref's document with `$max`. Return the refs whose guard failed."""
    conflicts = set()
    while changes:
        upserts = [_upsert(ref, fields, guards.get(ref)) for ref, fields in changes]
        failed = [changes[position] for position in await run_upserts(collection, upserts)]
        conflicts |= {ref for ref, _ in failed if ref in guards}
        # Without a guard, a duplicate key means that two first writes raced. We retry, because our
        # write may be the newer one.
        changes = [change for change in failed if change[0] not in guards]
    return conflicts


def _upsert(ref: str, fields: Document, guard: int | None) -> Upsert:
    if guard == -1:  # An insert has the same effect as the upsert, at a third of the cost.
        return InsertOne({"_id": ref} | fields)
    match = {"_id": ref} if guard is None else {"_id": ref, "s.v": {"$lte": guard}}
    return UpdateOne(match, {"$max": fields}, upsert=True)


async def find(collection: Collection, refs: Sequence[str]) -> dict[str, Item]:
    if not refs:
        return {}
    found = collection.find({"_id": {"$in": refs}}, batch_size=10_000)
    return {document["_id"]: item_of(document) for document in await found.to_list()}

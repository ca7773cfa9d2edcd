"""The document of one key in a `mongoarraymodel`: how it is read, and how it is changed.

`arrayData` holds the entries, oldest first. `_gone` holds the tombstones, and `_floor` the highest
order that was evicted. The document expires by `_written`. `_rev` counts its changes.
"""

import itertools
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import bson
from bson import CodecOptions, ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo import UpdateOne

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    Key,
    State,
    current_order,
    expiry,
    utc_now,
    version_at,
)
from pcdc_plugins.history.definitions.values import (
    EPOCH,
    order_of,
    pack,
    time_from,
    typed_value,
    unpack,
)
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.storage.models import capped
from pcdc_plugins.history.storage.models.capped import CappedList
from pcdc_plugins.history.storage.models.documents import Document

MAX_GONE = 1000
MAX_DOCUMENT_BYTES = 15 * 2**20
_MAX_APPENDED_BYTES = 2**19
"""An append does not know the document's size, so a full list of its entries must be this small."""

_LAST_HOUR = datetime(9999, 1, 1)


def list_of(definition: Definition, key: Key, found: list[Document]) -> CappedList:
    """Other programs may have written several documents for one key. We read them as one."""
    capped_list, foreign = CappedList(key), []
    for document in reversed(found):
        for entry in document.get("arrayData") or ():
            if "_v" in entry:
                item = capped.own_item(definition, entry, key, entry["_ts"])
                capped_list.items[item.id] = item
            # After a merge of documents was interrupted, two of them have the same entries.
            elif len(found) == 1 or "_id" not in entry or entry not in foreign:
                foreign.append(entry)
        capped_list.removed |= {id: marker for id, *marker in _gone(document)}
        capped_list.floor = current_order(definition, document.get("_floor", ""))
    for number, entry in reversed(list(enumerate(foreign))):
        spare_id = str(entry.get("_id"))
        if not isinstance(entry.get("_id"), ObjectId) or spare_id in capped_list.items:
            spare_id += f"~{number}"
        capped_list.add_foreign(_foreign_item(definition, entry, key), spare_id)
    return capped_list


def _foreign_item(definition: Definition, entry: Document, key: Key) -> Item:
    """Read an entry that has no version. Its `_ts` is a date, seconds or milliseconds."""
    id, time = entry.get("_id"), time_from(entry.get("_ts"))
    if time is None:
        time = id.generation_time.replace(tzinfo=None) if isinstance(id, ObjectId) else EPOCH
    # The leading digit sorts it below every item that we write.
    order = "0" + order_of(time, str(id))
    item = capped.foreign_item(definition, entry, key, id=str(id), order=order, time=time)
    item.stored = entry
    return item


def _gone(document: Document) -> Sequence[Sequence[Any]]:
    """Return the tombstones. Each has an id, a version and a State."""
    ids: list[list[Any]] = document.get("_gone", {}).get("ids", [])
    return ids


class Updates:
    """Makes the upserts of a write. One whose document has changed fails with a duplicate key."""

    def __init__(self, definition: Definition, codec: CodecOptions[Any]) -> None:
        self.definition, self.codec = definition, codec
        moment = utc_now()
        self.hour, self.expired = next_hour(moment), expiry(definition.keepday)
        self.oldest_version = version_at(moment - TOMBSTONE_LIFETIME)

    def rewrite(self, capped_list: CappedList, found: list[Document]) -> UpdateOne:
        items, _ = capped_list.trim(self.definition)
        gone = [(id, *marker) for id, marker in capped_list.removed.items()]
        fields = self._fields(found, gone, capped_list.floor, (item.time for item in items))
        fields["arrayData"] = [capped.entry_of(item) for item in reversed(items)]
        encoded = bson.encode(fields, codec_options=self.codec)
        if len(encoded) > MAX_DOCUMENT_BYTES and len(encoded) > self._size(found):
            raise Refused("the list would outgrow one MongoDB document: lower its maxlength", 413)
        return self._upsert(capped_list.key, found, {"$set": RawBSONDocument(encoded)})

    def append(self, key: Key, found: list[Document], items: Sequence[Item]) -> UpdateOne | None:
        """Return what `rewrite` would achieve, if all the items are new and above the stored ones.

        That is the usual write. It then sends only the new entries, and makes no item of the rest.
        """
        length = self.definition.maxlength
        if len(found) != 1 or len(items) > length or not (old := found[0].get("arrayData")):
            return None
        items = sorted(items, key=capped.by_order)
        gone, ids = _gone(found[0]), {item.id for item in items}
        if (
            any(item.state is not State.LISTED or item.time < self.expired for item in items)
            or any("_v" not in entry or entry["_ts"] < self.expired for entry in old)
            or not ids.isdisjoint([_id_in(entry["_id"]) for entry in old])
            or not ids.isdisjoint([tombstone[0] for tombstone in gone])
        ):
            return None
        orders = [current_order(self.definition, entry["_o"]) for entry in old]
        if not all(a < b for a, b in itertools.pairwise([*orders, *(i.order for i in items)])):
            return None
        entries = {"$each": [capped.entry_of(item) for item in items], "$slice": -length}
        push = bson.encode({"arrayData": entries}, codec_options=self.codec)
        if len(push) * length > _MAX_APPENDED_BYTES:
            return None
        count = max(0, len(old) + len(items) - length)
        evicted = [
            (_id_in(entry["_id"]), entry["_v"], State.UNLISTED.value) for entry in old[:count]
        ]
        floor = max([current_order(self.definition, found[0].get("_floor", "")), *orders[:count]])
        times = itertools.chain((entry["_ts"] for entry in old), (item.time for item in items))
        fields = self._fields(found, [*gone, *evicted], floor, times)
        return self._upsert(key, found, {"$set": fields, "$push": RawBSONDocument(push)})

    def _fields(
        self,
        found: list[Document],
        gone: Sequence[Sequence[Any]],
        floor: str,
        times: Iterable[datetime],
    ) -> Document:
        """Return the fields beside `arrayData`."""
        ids = [one for one in gone if one[1] > self.oldest_version]
        if len(ids) > MAX_GONE:
            ids = sorted(ids, key=lambda one: one[1])[-MAX_GONE:]
        last = self.hour
        if self.definition.timefield:  # An event may lie in the future.
            last = max(last, next_hour(max(times, default=EPOCH)))
        return {
            "_gone": {"until": self.hour + TOMBSTONE_LIFETIME, "ids": ids} if ids else {},
            "_floor": floor,
            "_written": last,
            "_rev": ((found and found[0].get("_rev")) or 0) + 1,
        }

    def _upsert(self, key: Key, found: list[Document], change: Document) -> UpdateOne:
        names = self.definition.keyfields
        if found:
            match = {name: found[0].get(name) for name in ("_id", *names, "_rev")}
        else:
            match = dict(zip(names, map(typed_value, key), strict=True))
            match |= {"_id": pack(key), "_rev": None}
        # The hint saves the server from trying the index of the key fields as well.
        return UpdateOne(match, change, upsert=True, hint="_id_")

    def _size(self, found: list[Document]) -> int:
        return len(bson.encode(found[0], codec_options=self.codec)) if found else 0


def _id_in(ref: str) -> str:
    return ref if ref.isalnum() else unpack(ref)[-1]


def next_hour(time: datetime) -> datetime:
    """We round times up, so that most writes do not change the indexes on them."""
    return min(time, _LAST_HOUR).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)

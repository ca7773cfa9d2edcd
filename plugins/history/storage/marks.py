"""A mark holds the `client_fields` that an owner has set on an item, and whether it is hidden.

Marks are stored apart from the items, so a capture cannot overwrite them. Each read lays them over
the items.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta

from msgspec import structs

from pcdc_plugins.history.definitions.definition import HIDDEN, Definition
from pcdc_plugins.history.definitions.items import Item, ago, owner_of, ref_of, utc_now
from pcdc_plugins.history.definitions.values import Record
from pcdc_plugins.history.storage.models import documents
from pcdc_plugins.history.storage.records import Records

ORPHAN_LIFETIME = timedelta(days=7)
"""A mark outlives its item by this long, because a table may be emptied and loaded again."""

_SWEEP = 1000


def is_hidden(mark: Item | None) -> bool:
    return bool(mark and mark.record and mark.record.get(HIDDEN))


def with_mark(definition: Definition, fields: Record, mark: Item | None) -> Record:
    """Lay a mark over the fields of an item or a record. A null in the mark removes a field."""
    marked = (mark and mark.record) or {}
    own = {name: marked[name] for name in (*definition.client_fields, HIDDEN) if name in marked}
    return {k: v for k, v in (fields | own).items() if v is not None or k not in own}


class Marks(Records):
    _cursor = ""

    async def of(self, id: str, owner: str) -> Item | None:
        return (await self.find([ref := ref_of(id, owner)])).get(ref)

    async def shown(self, lists: Sequence[list[Item]], hidden: bool = False) -> list[list[Item]]:
        """Lay the marks over the items. Keep only the hidden ones, or only the others."""
        marks = await self.find(list({self._ref(item) for items in lists for item in items}))
        return [list(self._shown(items, marks, hidden)) for items in lists]

    def _shown(self, items: list[Item], marks: dict[str, Item], hidden: bool) -> Iterable[Item]:
        for item in items:
            mark = marks.get(self._ref(item)) if marks else None
            if is_hidden(mark) != hidden:
                continue
            if mark is None or mark.record is None:
                yield item
            else:
                fields = with_mark(self.definition, item.fields, mark)
                yield structs.replace(item, fields=fields, version=max(item.version, mark.version))

    def _ref(self, item: Item) -> str:
        return ref_of(item.id, owner_of(self.definition, item) or "")

    async def sweep(self, with_item: Callable[[list[Item]], Awaitable[set[str]]]) -> None:
        """Look at the next page of marks, and remove those that have long been without an item."""
        collection = self.database[self.name]
        match = {"_id": {"$gt": self._cursor}, "s.r": {"$exists": True}}
        page = await collection.find(match, sort=[("_id", 1)], limit=_SWEEP).to_list()
        if page:
            alive = await with_item([documents.item_of(document) for document in page])
            back = [d["_id"] for d in page if d["_id"] in alive and "orphaned" in d]
            orphans = {"_id": {"$in": [d["_id"] for d in page if d["_id"] not in alive]}}
            await collection.update_many({"_id": {"$in": back}}, {"$unset": {"orphaned": ""}})
            await collection.update_many(orphans, {"$min": {"orphaned": utc_now()}})
            await collection.delete_many(orphans | {"orphaned": {"$lt": ago(ORPHAN_LIFETIME)}})
        self._cursor = page[-1]["_id"] if len(page) == _SWEEP else ""

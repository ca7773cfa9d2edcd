"""Code shared by the two capped models, which store all items of a key in one value.

Each model reads a list, changes it with this code, and writes it back only if no other writer has
changed it. An entry is an item in its stored form. A foreign item is one that another program
wrote.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Any

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    Item,
    Key,
    Lookup,
    State,
    current_order,
    expiry,
    id_and_owner,
    key_fields,
    time_of,
)
from pcdc_plugins.history.definitions.values import (
    Record,
    order_of,
    pack,
    sort_order,
    text_of,
    time_from,
    typed_value,
    unpack,
)
from pcdc_plugins.history.storage.models.base import Query

by_order = attrgetter("order")


@dataclass(slots=True)
class CappedList:
    key: Key
    items: dict[str, Item] = field(default_factory=dict)
    removed: dict[str, Any] = field(default_factory=dict)
    """Maps the id of each removed item to its version and State, so that late writes lose."""
    floor: str = ""
    renamed: int = 0

    def add_foreign(self, item: Item, spare_id: str) -> None:
        """Add a foreign item. Such items may repeat an id, and none may hide another."""
        if item.id in self.items or item.id in self.removed:
            item.id = spare_id
            self.renamed += 1
        self.items[item.id] = item

    def known(self, id: str, owner: str) -> Item | None:
        if id not in self.removed:
            return self.items.get(id)
        version, state = self.removed[id]
        return Item(id, owner, version, State(state), time_of(version), self.key)

    def apply(self, item: Item, guard: int | None) -> bool:
        """Apply the item if it is newer than its known state. Return False if its guard fails."""
        known = self.known(item.id, item.owner)
        if known and guard is not None and known.version > guard:
            return False
        if known is None or known.version < item.version:
            if item.state is State.LISTED:
                self.removed.pop(item.id, None)
                self.items[item.id] = item
            else:
                self.items.pop(item.id, None)
                self.removed[item.id] = item.version, State.DELETED.value
        return True

    def trim(self, definition: Definition) -> tuple[list[Item], list[Item]]:
        """Return the items that stay, newest first, and the items that are evicted."""
        ranked = sorted(_unexpired(definition, self.items.values()), key=by_order, reverse=True)
        length = definition.maxlength or len(ranked)
        for item in ranked[length:]:
            self.removed[item.id] = item.version, State.UNLISTED.value
            self.floor = max(self.floor, item.order)
        return ranked[:length], ranked[length:]


def _unexpired(definition: Definition, items: Iterable[Item]) -> list[Item]:
    oldest = expiry(definition.keepday)
    return [item for item in items if item.time >= oldest]


def select(definition: Definition, items: Iterable[Item], query: Query) -> list[Item]:
    chosen = [
        item
        for item in (items if query.with_expired else _unexpired(definition, items))
        if item.order >= query.above and (not query.below or item.order < query.below)
    ]
    for name, text in query.where.items():
        chosen = [item for item in chosen if text_of(item.fields.get(name)) == text]
    chosen.sort(key=by_order, reverse=not query.ascending)
    return chosen[query.skip : query.skip + query.limit]


def entry_of(item: Item) -> Record:
    """Return the entry for an item. It is a flat object, because older programs expect that."""
    entry: Record = item.stored or {
        **item.fields,
        "_id": item.ref,
        "_ts": item.time,
        "_v": item.version,
        "_o": item.order,
    }
    return entry


def own_item(definition: Definition, entry: Record, key: Key, time: datetime) -> Item:
    ref = entry["_id"]
    # This runs very often, so we avoid `unpack` for a simple ref.
    id, owner = (ref, "") if ref.isalnum() else id_and_owner(unpack(ref))
    order = current_order(definition, entry["_o"])
    return Item(id, owner, entry["_v"], State.LISTED, time, key, order, entry, None, entry)


def is_foreign(item: Item) -> bool:
    return item.stored is not None and (isinstance(item.stored, bytes) or "_v" not in item.stored)


def needs_full_search(definition: Definition, lookup: Lookup) -> bool:
    """Return whether the lookup has no key and could match a foreign item.

    A foreign item has an owner exactly if the definition has a `pidfield`.
    """
    return lookup.key is None and bool(lookup.owner) == bool(definition.pidfield)


def foreign_item(
    definition: Definition, entry: Record, key: Key, *, id: str, order: str, time: datetime
) -> Item:
    """Make the item for a foreign entry. `id` and `order` are defaults for missing fields."""
    named = key_fields(definition, key)
    fields = entry | {name: typed_value(text) for name, text in named.items() if name not in entry}
    id = text_of(fields.get(definition.idfield)) or id
    owner = pack(key) if definition.each else named.get(definition.pidfield, "")
    if definition.sortfield:
        order = sort_order(fields.get(definition.sortfield)) + order_of(typed_value(id))
    if definition.timefield:
        time = time_from(fields.get(definition.timefield)) or time
    return Item(id, owner, 0, State.LISTED, time, key, order + owner, fields)

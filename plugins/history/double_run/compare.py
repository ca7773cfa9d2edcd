"""Finds the differences between the leader and the follower while both receive writes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from pcdc_plugins.history.definitions.items import (
    Item,
    Key,
    Lookup,
    State,
    expiry,
    values_of,
    version_of,
)
from pcdc_plugins.history.definitions.values import to_json
from pcdc_plugins.history.storage.clusters import database_errors
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.models.capped import is_foreign
from pcdc_plugins.history.storage.records import Records

# A write that has not yet reached the follower looks like a difference for a short time.
_RECHECK_DELAYS = (0.25, 0.75, 1.0)


class Difference(NamedTuple):
    """The states of one item on the two sides."""

    leader: Item | None
    follower: Item | None

    @property
    def item(self) -> Item:
        item = self.leader or self.follower
        assert item
        return item

    @property
    def identity(self) -> tuple[object, ...]:
        return self.item.ref, self.item.key, version_of(self.leader), version_of(self.follower)


Recheck = Callable[[], Awaitable[list[Difference]]]


async def confirm_differences(found: list[Difference], recheck: Recheck) -> list[Difference]:
    """Return the differences that stay the same on every recheck.

    We compare single items, so this also works for a list that changes all the time.
    """
    for pause in _RECHECK_DELAYS:
        if found:
            await asyncio.sleep(pause)
            unchanged = {difference.identity for difference in await recheck()}
            found = [difference for difference in found if difference.identity in unchanged]
    return found


async def compare_list(leader: ListStorage, follower: ListStorage, key: Key) -> list[Difference]:
    def visible_part(item: Item) -> tuple[str, bytes]:
        return item.order, to_json(values_of(leader.definition, item))

    both = await asyncio.gather(leader.stored(key), follower.stored(key))
    on_leader, on_follower = ({item.id: item for item in items} for items in both)
    shared = [
        Difference(on_leader[id], on_follower[id]) for id in on_leader.keys() & on_follower.keys()
    ]
    leader_only = [item for item in on_leader.values() if item.id not in on_follower]
    follower_only = [item for item in on_follower.values() if item.id not in on_leader]
    # A backfill does not copy all of a long old list, and a repair must not destroy the rest.
    if foreign := [item for item in follower_only if is_foreign(item)]:
        known = await leader.find([item.lookup for item in foreign])
        follower_only = [i for i in follower_only if i.ref in known or not is_foreign(i)]
    return [
        *(
            d
            for d in shared
            if visible_part(on_leader[d.item.id]) != visible_part(on_follower[d.item.id])
        ),
        *(
            Difference(item, None)
            for item in await _wrongly_absent(leader_only, follower, both[1], key)
        ),
        *(
            Difference(None, item)
            for item in await _wrongly_absent(follower_only, leader, both[0], key)
        ),
    ]


async def _wrongly_absent(
    absent: list[Item], storage: ListStorage, stored: list[Item], key: Key
) -> list[Item]:
    """Return the absent items, except those that `storage` has evicted or expired."""
    definition = storage.definition
    absent = [item for item in absent if item.time >= expiry(definition.keepday)]
    if not absent:
        return []
    with database_errors():
        floor = await storage.model.floor(key)
    if 0 < definition.maxlength <= len(stored):
        floor = max(floor, stored[definition.maxlength - 1].order)
    old = [Lookup(item.id, item.owner, key) for item in absent if item.order <= floor]
    known = await storage.find(old) if old else {}
    return [item for item in absent if item.order > floor or _removed(item, known.get(item.ref))]


def _removed(item: Item, later: Item | None) -> bool:
    """Return whether a later state shows that the item was deleted, moved or filtered out."""
    if later is None or later.version <= item.version:
        return False
    filtered = later.state is State.UNLISTED and bool(later.fields)
    return later.state is State.DELETED or later.key != item.key or filtered


async def compare_records(
    leader: Records, follower: Records, refs: Sequence[str]
) -> list[Difference]:
    with database_errors():
        both = await asyncio.gather(leader.find(refs), follower.find(refs))
    oldest = max(expiry(leader.days), expiry(follower.days))
    found = []
    for ref in refs:
        pair = [side.get(ref) for side in both]
        records = [item.record if item and item.time >= oldest else None for item in pair]
        if records[0] != records[1]:
            found.append(Difference(*pair))
    return found

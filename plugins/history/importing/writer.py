"""Makes the items of imported records, and stores those whose ids are new."""

import asyncio
from collections.abc import Sequence

from msgspec import structs

from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    ago,
    copy_for_storage,
    version_at,
)
from pcdc_plugins.history.definitions.values import Record, order_of, typed_value
from pcdc_plugins.history.ingest.recorder import Recorder
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.supervisor import Supervisor


class Writer:
    def __init__(self, live: LiveList, timeout: float, supervisor: Supervisor) -> None:
        self._live = live
        self._captured = live.captured
        self._recorder = Recorder(live, timeout, supervisor)

    def item(self, id: str | None, record: Record, moment: int) -> Item:
        """`moment` takes the place of a POST's time, so that each run gives the same order."""
        item = self._recorder.item(id, record)
        if self._captured:  # The ids of a table are unique across all owners.
            item.order, item.owner = item.order.removesuffix(item.owner), ""
        if not self._live.definition.sortfield:
            typed = typed_value(item.id)
            order = order_of(moment, typed) + item.owner
            if self._captured:  # A number sorts as a primary key, and any other id below them all.
                order = order_of(typed) if type(typed) is int else "0" + order
            for one in item, *(item.parts or ()):
                one.order = order
        return item

    async def create(self, items: Sequence[Item]) -> int:
        """Return how many of the items were new."""
        if self._captured:
            return await self._create_beside_capture(items)
        return sum(step.changed for step in await self._recorder.create(items))

    async def _create_beside_capture(self, items: Sequence[Item]) -> int:
        """Any stored state stays, even a tombstone, and any later captured write wins.

        A capture writes no version older than MAX_WRITE_AGE, and ours is twice as old. Version 0
        would stand for an item that another program wrote.
        """
        storage, version = self._live.storage, version_at(ago(TOMBSTONE_LIFETIME))
        stored = await storage.find([item.lookup for item in items])
        new = {
            item.ref: structs.replace(item, version=version)
            for item in reversed(items)  # Of several lines with one id, the first counts.
            if item.ref not in stored
        }
        # As the recorder does, we write the stored states again. One may be only partly written.
        known = [item for item in stored.values() if item.fields]
        await storage.write([*new.values(), *known])
        copies = [copy_for_storage(storage.definition, item) for item in known]
        await self._live.write_to_follower(storage, [*new.values(), *copies])
        return len(new)

    async def flush(self) -> None:
        """Wait for the other side of a double run, whose queue would drop what it cannot hold."""
        while self._live.shadow.waiting:
            await asyncio.sleep(0.005)

"""One list in a running process. The object stays the same when its definition changes."""

from collections.abc import Sequence

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import Item, Key, utc_now
from pcdc_plugins.history.double_run.shadow import Shadow
from pcdc_plugins.history.storage.catalog import Entry
from pcdc_plugins.history.storage.list_storage import ListStorage


class LiveList:
    def __init__(self, entry: Entry, storage: ListStorage, shadow: Shadow) -> None:
        self.entry = entry
        self.storage = storage
        """The storage that serves callers."""
        self.follower: ListStorage | None = None
        """The other storage, during a double run."""
        self.shadow = shadow

    def change(self, entry: Entry, storage: ListStorage, follower: ListStorage | None) -> None:
        if run := entry.double_run:
            self.shadow.publish_state(2 if run.state == "shadow" else 3)
        elif self.entry.double_run:
            self.shadow.publish_state(1)
        self.entry, self.storage, self.follower = entry, storage, follower

    @property
    def definition(self) -> Definition:
        return self.storage.definition

    @property
    def keys_may_change(self) -> bool:
        return all(s.model.keys_may_change for s in (self.storage, self.follower) if s)

    def check_key(self, key: Key) -> None:
        self.storage.model.check_key(key)
        if self.follower:
            self.follower.model.check_key(key)

    def check_keys(self, item: Item) -> None:
        for part in item.parts or [item]:
            if part.key:
                self.check_key(part.key)

    @property
    def captured(self) -> bool:
        """Whether a capture has ever fed the list. It stays so while no daemon runs."""
        return self.entry.captured_until is not None

    @property
    def being_captured(self) -> bool:
        until = self.entry.captured_until
        return until is not None and until > utc_now()

    async def write(self, items: Sequence[Item]) -> None:
        storage = self.storage
        await storage.write(items)
        await self.write_to_follower(storage, items)

    async def write_to_follower(self, written: ListStorage, items: Sequence[Item]) -> None:
        """During a double run, queue the items for the side that did not receive the write."""
        if items and (run := self.entry.double_run):
            # The two sides may have been swapped during the write.
            swapped = written.definition.hid != self.definition.hid
            handover = run.handover_until > utc_now()
            await self.shadow.write(self.storage if swapped else self.follower, items, handover)

    def sample(self, key: Key) -> None:
        if self.follower:
            self.shadow.sample(self.storage, self.follower, key)

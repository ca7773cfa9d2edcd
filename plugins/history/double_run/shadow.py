"""Background writes and comparisons on the follower. We drop them rather than delay a caller."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog

from pcdc_async import SetupError
from pcdc_plugins.history import metrics
from pcdc_plugins.history.definitions.items import Item, Key
from pcdc_plugins.history.definitions.values import to_json
from pcdc_plugins.history.double_run.compare import Difference, compare_list, confirm_differences
from pcdc_plugins.history.errors import Refused, Unavailable
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.models.documents import Collection
from pcdc_plugins.history.storage.reader import PAGE
from pcdc_plugins.history.supervisor import Supervisor

KEYS_SHOWN = 20
_ITEM_BYTES = 1000  # This estimates the memory of an item's objects, without their text.
_MAX_CHECKS = 32
_HANDOVER_WAIT = 1.0

log = structlog.get_logger()


@dataclass(slots=True)
class _Write:
    storage: ListStorage
    items: Sequence[Item]
    size: int
    deadline: float
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Shadow:
    def __init__(self, hid: int, settings: Settings, supervisor: Supervisor) -> None:
        self.hid, self.settings = hid, settings
        self._supervisor = supervisor
        self._queue: deque[_Write] = deque()
        self.waiting = 0
        """The number of bytes that are queued or being written."""
        self._worker: asyncio.Task[None] | None = None
        self._failing = False
        self._checks: set[asyncio.Task[None]] = set()
        self._next_check = 0.0
        self._total, self._unreported = Counter[str](), Counter[str]()
        self._mismatches: deque[Key] = deque(maxlen=KEYS_SHOWN)

    async def write(self, storage: ListStorage | None, items: Sequence[Item], wait: bool) -> None:
        """Queue the items. During a handover, `wait` makes the caller wait for the write."""
        size = len(to_json([item.record or item.fields for item in items]))
        size += _ITEM_BYTES * len(items)
        if storage is None or (
            self.waiting and self.waiting + size > self.settings.shadow_queue_bytes
        ):
            self._count("dropped", len(items))
            return
        write = _Write(storage, items, size, time.monotonic() + self.settings.shadow_timeout)
        self._queue.append(write)
        self._add_waiting_bytes(size)
        if self._worker is None or self._worker.done():
            self._worker = self._supervisor.start("shadow writes", self._work())
        if wait and not self._failing:
            try:
                await asyncio.wait_for(write.done.wait(), _HANDOVER_WAIT)
            except TimeoutError:
                self._failing = True

    async def _work(self) -> None:
        while self._queue:
            storage, group, items = self._queue[0].storage, [], list[Item]()
            while self._queue and self._queue[0].storage is storage and len(items) < PAGE:
                group.append(write := self._queue.popleft())
                if write.deadline > time.monotonic():
                    items += write.items
                else:
                    self._count("dropped", len(write.items))
            try:
                if items:
                    async with asyncio.timeout(self.settings.shadow_timeout):
                        await storage.write(items)
                    self._failing = False
            except Exception as error:
                self._drop(error, len(items))
            except asyncio.CancelledError:
                self._count("dropped", len(items))
                raise
            for write in group:
                self._add_waiting_bytes(-write.size)
                write.done.set()

    def sample(self, leader: ListStorage, follower: ListStorage, key: Key) -> None:
        """Compare this key's list on both sides, unless the rate limit has been reached."""
        rate, moment = self.settings.shadow_samples, time.monotonic()
        # Calls to a server that is down keep the event loop busy, so we then allow only one.
        limit = 1 if self._failing else _MAX_CHECKS
        if rate and moment >= self._next_check and len(self._checks) < limit:
            # After an idle period, the samples of one second may start at the same time.
            self._next_check = max(self._next_check, moment - 1) + 1 / rate
            task = self._supervisor.start("compare a sample", self._check(leader, follower, key))
            self._checks.add(task)
            task.add_done_callback(self._checks.discard)

    async def _check(self, leader: ListStorage, follower: ListStorage, key: Key) -> None:
        async def compare() -> list[Difference]:
            async with asyncio.timeout(self.settings.shadow_timeout):
                return await compare_list(leader, follower, key)

        try:
            differences = await confirm_differences(await compare(), compare)
        except Exception as error:
            self._drop(error, 1)
            return
        self._count("mismatched" if differences else "matched", 1)
        if differences and key not in self._mismatches:
            self._mismatches.append(key)
        matched, mismatched = self._total["matched"], self._total["mismatched"]
        metrics.MATCH_RATE.labels(self.hid).set(matched / (matched + mismatched))

    async def report(self, progress: Collection) -> None:
        """Add this process's new counts to the totals that `double-run status` shows."""
        counts, keys = self._unreported.copy(), list(self._mismatches)
        if counts:
            latest = {"mismatches": {"$each": keys, "$slice": -KEYS_SHOWN}}
            await progress.update_one({"_id": self.hid}, {"$inc": counts, "$push": latest})
            self._unreported -= counts
            self._mismatches.clear()

    async def close(self) -> None:
        """Wait up to `shadow_timeout` for the queued writes, and count the rest as dropped."""
        for check in self._checks:
            check.cancel()
        if self._worker:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._worker, self.settings.shadow_timeout)
        self._count("dropped", sum(len(write.items) for write in self._queue))

    def _drop(self, error: BaseException, count: int) -> None:
        self._count("dropped", count)
        if not self._failing:
            # The messages of other errors may quote records.
            safe_to_log = isinstance(error, Unavailable | Refused | SetupError)
            reason = str(error) if safe_to_log else type(error).__name__
            log.warning("dropping shadow work", hid=self.hid, reason=reason)
        self._failing = True

    def _count(self, outcome: str, count: int) -> None:
        if count:
            self._total[outcome] += count
            self._unreported[outcome] += count
            metrics.SHADOW[outcome].labels(self.hid).inc(count)

    def _add_waiting_bytes(self, change: int) -> None:
        self.waiting += change
        metrics.SHADOW_QUEUE.labels(self.hid).set(self.waiting)

    def publish_state(self, state: int) -> None:
        metrics.STATE.labels(self.hid).set(state)
        for counter in metrics.SHADOW.values():
            counter.labels(self.hid)

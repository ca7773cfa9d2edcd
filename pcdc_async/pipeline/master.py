"""A capture's master. On a timer, it seals and cuts partitions, and offers them to the workers."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from pcdc_async.config import CaptureSettings
from pcdc_async.pipeline.offers import OfferQueue
from pcdc_async.runtime.pacing import Timer, wait_for
from pcdc_async.sealing.load_cutting import LoadCutter
from pcdc_async.sealing.sealer import Sealer
from pcdc_async.server.health import Health
from pcdc_async.server.watcher import Watcher
from pcdc_async.source.deletes import DeleteLog
from pcdc_async.state.partitions import DELETES, GiveUp, Head
from pcdc_async.state.progress import PendingWork, Progress

_PRUNE_EVERY = 60.0
_POLLS_A_LOOK, _SHORTEST_LOOK, _LONGEST_LOOK = 5, 0.1, 5.0
"""While our workers get each new partition at once, we seldom look for other work."""


@dataclass(kw_only=True)
class Master:
    settings: CaptureSettings
    progress: Progress
    sealers: Sequence[Sealer]
    load_cutter: LoadCutter
    delete_log: DeleteLog | None
    queue: OfferQueue
    timer: Timer
    watcher: Watcher
    health: Health
    give_up: GiveUp | None
    _to_cut: asyncio.Queue[Head] = field(default_factory=lambda: asyncio.Queue(1), init=False)
    _last_id: str | None = field(default=None, init=False)
    _worked_at: float = field(default=0, init=False)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for sealer in self.sealers:
                tasks.create_task(self._keep_sealing(sealer))
            tasks.create_task(self.keep_offering())
            tasks.create_task(self.keep_cutting_loads())
            tasks.create_task(self._keep_pruning())

    async def _keep_sealing(self, sealer: Sealer) -> None:
        while True:
            watch, began = None, self.timer.ticks
            async with self.health.attempt(self.settings.name, f"seal {sealer.track.kind.value}"):
                watch = await sealer.poll()
            await sealer.budget.wait()
            if watch:
                await self.watcher.wait_for_change(self.settings.name, watch)
            else:
                self.watcher.note_work(self.settings.name)
                if self.timer.ticks == began:
                    await self.timer.tick()

    async def keep_offering(self) -> None:
        while True:
            self.queue.wanted.clear()
            work = None
            async with self.health.attempt(self.settings.name, "offer"):
                work = await self.progress.pending(self._enough, self.give_up)
                self._offer(work)
            if work and not work.any_unfinished and self.queue.has_handed_over:
                self.queue.has_handed_over = False
                pause = min(max(_POLLS_A_LOOK * self.timer.interval, _SHORTEST_LOOK), _LONGEST_LOOK)
                await wait_for(self.queue.wanted, pause)
            if work and not (work.any_unfinished or work.uncut):
                await self.watcher.wait_for_change(
                    self.settings.name, work.watch, self.queue.wanted
                )
            else:
                await self.timer.tick(or_sooner=self.queue.wanted)

    def _offer(self, work: PendingWork) -> None:
        self.queue.replace_all(work.offers)
        if work.any_unfinished or work.watch.value != self._last_id:
            self._last_id, self._worked_at = work.watch.value, time.monotonic()
        # Another node may have done what we failed at.
        if not work.any_unfinished:
            self.health.recovered(self.settings.name, "work")
        if not work.uncut:
            self.health.recovered(self.settings.name, "cut")
        # Keys are cut just ahead of the workers, who then find those rows in the server's memory.
        has_enough = sum(offer.track.is_load for offer in work.offers) >= self._enough
        due = [head for head in work.uncut if not (head.keys and has_enough)]
        if due and self._to_cut.empty():
            self._to_cut.put_nowait(due[0])

    @property
    def _enough(self) -> int:
        """The most offers of loads that we ask for at a time. Live tracks get as many."""
        return self.queue.maxsize // 2

    async def keep_cutting_loads(self) -> None:
        """In a loop of its own, so that a slow cut delays no live offer."""
        while True:
            head = await self._to_cut.get()
            async with self.health.attempt(self.settings.name, "cut"):
                await self.load_cutter.cut(head)
            while not self._to_cut.empty():  # it was read before this cut
                self._to_cut.get_nowait()
            self.queue.wanted.set()

    async def _keep_pruning(self) -> None:
        """A quiet capture prunes once more, when its last partition is old enough."""
        period = min(_PRUNE_EVERY, max(self.settings.prune_after, 1))
        pruned_at = time.monotonic()
        while True:
            await asyncio.sleep(period * random.uniform(0.5, 1.5))
            now, all_old_at = time.monotonic(), self._worked_at + self.settings.prune_after + period
            if pruned_at < self._worked_at - period or pruned_at < all_old_at <= now:
                async with self.health.attempt(self.settings.name, "prune"):
                    await self.prune()
                    pruned_at = now

    async def prune(self) -> None:
        await self.progress.prune()
        if self.delete_log and (head := (await self.progress.heads()).get(DELETES)):
            delivered_until = await self.progress.delivered_until(DELETES, head.upper)
            await self.delete_log.prune(delivered_until, self.settings.prune_after)

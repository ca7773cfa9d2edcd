"""A worker claims a partition, and then pages, delivers and checkpoints until it is done."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import structlog

from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import HandlerFailed
from pcdc_async.delivery.sender import Sender
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.pipeline.offers import OfferQueue
from pcdc_async.runtime.memory import SMALL, PageBudget, Room
from pcdc_async.runtime.pacing import RateLimit, wait_for
from pcdc_async.server.health import Health
from pcdc_async.source.keys import Key
from pcdc_async.source.keyset import Position
from pcdc_async.source.source import ChangeSource, Page
from pcdc_async.state.lease import Lease, LeaseLost, Leases, NewLease
from pcdc_async.state.partitions import FIRST_LOAD, Offer, Partition, Track
from pcdc_async.state.progress import NewPartition
from pcdc_async.state.versions import Versions

log = structlog.get_logger()

_LIVE_WAIT = 0.2
"""A worker that waits for memory looks for live offers this often."""


@dataclass(kw_only=True, eq=False)
class Worker:
    settings: CaptureSettings
    queue: OfferQueue
    leases: Leases
    source_of: Callable[[Track], ChangeSource]
    versions: Versions
    sender: Sender
    rate_limit: RateLimit
    pages: PageBudget
    health: Health
    turn: asyncio.Lock
    """Under `ordered`, whoever delivers holds this."""
    stopping: asyncio.Event
    on_delivered: Callable[[Sequence[Key]], None]
    is_busy: bool = field(default=False, init=False)

    async def run(self) -> None:
        turn = self.turn if self.settings.ordered else contextlib.nullcontext()
        while not self.stopping.is_set():
            offer = await self.queue.get()
            async with self.health.attempt(self.settings.name, "work"), turn:
                self.is_busy = True
                try:
                    await self._work(offer)
                finally:
                    self.is_busy = False

    async def _work(self, offer: Offer | NewPartition) -> None:
        with self.pages.room(self.settings.name) as room:
            while offer.track.is_load and not room.ask():
                if self.stopping.is_set():
                    return
                await wait_for(room.is_reserved, _LIVE_WAIT)
                if live := self.queue.take_live():
                    await self._work(live)
            await self._claim_and_deliver(offer, room)

    async def _claim_and_deliver(self, offer: Offer | NewPartition, room: Room) -> None:
        versions = self.versions.for_partition()
        if isinstance(offer, NewPartition):
            lease: Lease = NewLease(self.leases, offer, versions)
        else:
            lease = self.leases.on(offer.id, versions=versions)
        try:
            async with lease.claimed() as partition:
                if partition:
                    await self._deliver_or_fail(lease, partition, versions, room)
                elif self.settings.ordered:
                    return  # if we asked for more, the same offer would come straight back
        except LeaseLost:
            log.warning("the lease was lost", capture=self.settings.name, partition=lease.id)
        finally:
            if isinstance(offer, NewPartition) and not lease.has_finished:
                self.queue.wanted.set()  # the master has yet to learn of it
        if isinstance(offer, Offer) and (
            self.queue.empty() or self.settings.ordered or offer.track.is_load
        ):
            self.queue.wanted.set()

    async def _deliver_or_fail(
        self, lease: Lease, partition: Partition, versions: Versions, room: Room
    ) -> None:
        try:
            return await self._deliver_pages(lease, partition, versions, room)
        except HandlerFailed as failure:
            stored, logged, place = str(failure), failure.redacted, failure.place
        except DatabaseError as error:
            if error.transient:
                raise
            stored, logged, place = str(error), f"MySQL error {error.code}", None
        log.error(
            "the partition has failed",
            capture=self.settings.name,
            partition=lease.id,
            error=logged,
            at=place,
            retry_in=self.settings.retry_delay,
        )
        await lease.fail(stored)

    async def _deliver_pages(
        self, lease: Lease, partition: Partition, versions: Versions, room: Room
    ) -> None:
        source = self.source_of(partition.track)
        read = partial(self._read_page, source, partition, room, versions)
        position = partition.position(source.schema.table)
        processed, failures = partition.processed, partition.failures
        # From "now" there are no old rows, but a large first burst of writes takes that track too.
        is_burst = partition.track == FIRST_LOAD and self.settings.live_start == "now"
        is_load = partition.is_load and not is_burst
        next_page: asyncio.Task[tuple[int, Page]] | None = None
        try:
            while not self.stopping.is_set():
                if partition.track.is_load and (live := self.queue.take_live()):
                    await self._work(live)
                version, page = await (next_page or read(position))
                next_page, position = None, page.position
                if not (page.is_last or page.pages > 1 or self.settings.ordered):
                    next_page = asyncio.create_task(read(position))
                await lease.confirm()
                await self.sender.deliver(replace(page.changes, is_load=is_load), version, failures)
                self.on_delivered(page.changes.keys)
                processed, failures = processed + len(page.changes.keys), 0
                await lease.checkpoint(position, processed, page.is_last)
                if page.is_last:
                    return
                del page  # a large one should be gone before the next arrives
        finally:
            if next_page:
                next_page.cancel()
                await asyncio.gather(next_page, return_exceptions=True)

    async def _read_page(
        self,
        source: ChangeSource,
        partition: Partition,
        room: Room,
        versions: Versions,
        after: Position | None,
    ) -> tuple[int, Page]:
        most = math.ceil(self.rate_limit.page_rows * (1 if room.try_to_reserve() else SMALL))
        await self.rate_limit.reserve(most)
        version, page = await versions.read(lambda: source.page(partition.range, after, most))
        room.keep(page.pages * (1 if page.is_last else 2))  # the next is read meanwhile
        self.rate_limit.refund(most - page.rows_read)
        return version, page

"""The queue between a capture's master and its workers."""

import asyncio
from collections.abc import Iterable, Sequence

from pcdc_async.state.partitions import Head, NewRow, Offer
from pcdc_async.state.progress import NewPartition, Progress


class OfferQueue(asyncio.Queue[Offer | NewPartition]):
    def __init__(self, maxsize: int) -> None:
        super().__init__(maxsize)
        self.wanted = asyncio.Event()
        """Set to have the master fill the queue before its next tick."""
        self.has_handed_over = False
        """Set when a new partition goes straight to a worker."""
        self._idle_workers = 0

    async def get(self) -> Offer | NewPartition:
        self._idle_workers += 1
        try:
            return await super().get()
        finally:
            self._idle_workers -= 1

    def replace_all(self, offers: Iterable[Offer]) -> None:
        """Loads go first, since a worker on a load turns to live offers before each page.

        The other way round, steady writes and a slow handler would starve a load for ever.
        """
        offers = list(offers)
        live = sorted((offer for offer in offers if not offer.track.is_load), key=lambda o: o.id)
        handed = [offer for offer in self._take_all() if isinstance(offer, NewPartition)]
        offers = [offer for offer in offers if offer.track.is_load] + live
        self._put_all([*handed, *offers[max(0, len(handed) + len(offers) - self.maxsize) :]])

    def take_live(self) -> Offer | None:
        """A live offer that no worker was free for."""
        offers = self._take_all()
        live = next((o for o in offers if isinstance(o, Offer) and not o.track.is_load), None)
        self._put_all([offer for offer in offers if offer is not live])
        return live

    async def append(
        self, progress: Progress, may_hand_over: bool, rows: Sequence[NewRow], after: Head
    ) -> bool:
        """Store new rows of a live track, and get them to the workers."""
        if may_hand_over and self._idle_workers > self.qsize() and rows[0].lower and not rows[1:]:
            self.put_nowait(offer := NewPartition(rows[0], after))
            self.has_handed_over = True
            return await offer.is_stored
        if is_stored := await progress.append(rows, after):
            self.wanted.set()
        return is_stored

    def _take_all(self) -> list[Offer | NewPartition]:
        return [self.get_nowait() for _ in range(self.qsize())]

    def _put_all(self, offers: Iterable[Offer | NewPartition]) -> None:
        for offer in offers:
            self.put_nowait(offer)

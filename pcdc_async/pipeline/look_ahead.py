"""Delivering early the two kinds of row that sealed partitions would leave waiting.

This is best effort and moves no checkpoint: the sealed read delivers the same rows again.
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import structlog

from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import HandlerFailed
from pcdc_async.delivery.sender import Sender
from pcdc_async.pipeline.turns import Turns
from pcdc_async.runtime.pacing import RateLimit
from pcdc_async.sealing.sealer import Sealer
from pcdc_async.server.clock import Clock
from pcdc_async.server.health import Health
from pcdc_async.source.keys import Key
from pcdc_async.source.keyset import Position
from pcdc_async.source.stamps import Span
from pcdc_async.state.partitions import LIVE
from pcdc_async.state.progress import Progress

log = structlog.get_logger()

WINDOW = 20_000
"""The most index entries that are read at a time, and remembered from one look to the next."""

_LOOKS = 5
"""In each `look_ahead`. Only every second one searches for busy rows, since that reads the index.
Such a row needs two searches, which leaves time for the handler."""

_AHEAD = timedelta(minutes=1)
"""A busy row is stamped anew between our reading the clock and our reading the index."""

_SHARE_OF_A_CORE = 0.04


class LookAhead:
    def __init__(
        self,
        *,
        settings: CaptureSettings,
        sealer: Sealer,
        progress: Progress,
        sender: Sender,
        rate_limit: RateLimit,
        turns: Turns,
        clock: Clock,
        health: Health,
    ) -> None:
        self._settings, self._sealer, self._progress = settings, sealer, progress
        self._sender, self._rate_limit, self._turns = sender, rate_limit, turns
        self._clock, self._health = clock, health
        self._source = sealer.source
        self._budget = sealer.source.stamps.new_budget("pages", _SHARE_OF_A_CORE)
        self._seen: dict[Key, object] = {}
        self._seen_under: tuple[int, datetime | None] = (0, None)
        self._sent: dict[Key, object] = {}
        self._resume: tuple[datetime | None, Position | None] = (None, None)

    async def run(self) -> None:
        settings, sealer = self._settings, self._sealer
        # Captures that have started together should not search together.
        is_failing, may_search = False, random.random() < 0.5
        await asyncio.sleep(random.uniform(0, settings.look_ahead or 0) / _LOOKS)
        while settings.look_ahead:
            period = max(settings.look_ahead / _LOOKS, settings.throttle)
            await asyncio.sleep(max(period, self._budget.pause))
            may_search = not may_search
            is_written = self._seen or sealer.activity != self._seen_under[0]
            async with self._health.attempt(settings.name, f"look {sealer.track.kind.value}"):
                try:
                    if sealer.wait.held_for >= period:
                        await self._deliver_unsealed_rows()
                    elif may_search and is_written and sealer.track == LIVE:
                        await self._deliver_busy_rows()
                    is_failing = False
                except HandlerFailed as failure:
                    if not is_failing:
                        error = failure.redacted
                        log.warning("look-ahead has failed", capture=settings.name, error=error)
                    is_failing = True

    def forget(self, keys: Sequence[Key]) -> None:
        """A worker has just delivered these rows, so they need no help."""
        if self._seen:
            for key in keys:
                self._seen.pop(key, None)

    async def deliver_span(
        self,
        span: Span,
        settled_before: datetime = datetime.min,
        is_needed: Callable[[], bool] = lambda: True,
    ) -> None:
        """Deliver the span's rows, except those that the last call sent with the same stamp."""
        after = self._resume[1] if self._resume[0] == span.lower else None
        while True:
            listing = await self._source.stamps.listing(span, WINDOW, after, budget=self._budget)
            stamps = listing.stamps
            keys = [key for key, stamp in stamps.items() if self._sent.get(key, ...) != stamp]
            await self._send(keys, is_needed)
            if not is_needed():
                return
            is_full = len(stamps) == WINDOW
            # A row can change again and keep its stamp while that stamp's tick lasts.
            self._sent = {
                key: stamp
                for key, stamp in stamps.items()
                if is_full or not isinstance(stamp, datetime) or stamp < settled_before
            }
            if not is_full:
                return
            # Each call reads at least the last half window again, for late commits among it.
            after = listing.middle
            self._resume = span.lower, after

    async def _deliver_unsealed_rows(self) -> None:
        """All rows wait while a writer holds the seal."""
        boundary = self._sealer.boundary
        assert boundary
        now = self._source.schema.table.stamp_type.floor(await self._now())
        async with self._turns.take() as is_ours:
            if is_ours:
                # Once the seal moves, the workers deliver these rows.
                span = Span(boundary, now + _AHEAD)
                await self.deliver_span(span, now, lambda: self._sealer.boundary == boundary)

    async def _deliver_busy_rows(self) -> None:
        """A row that is rewritten often enough has always moved on before its partition is read."""
        if not self._sealer.boundary:
            return
        self._sent = {}
        activity = self._sealer.activity
        lower = await self._progress.delivered_until(LIVE, self._sealer.boundary)
        if self._seen_under == (activity, lower):
            return
        # Newest first, since under a long backlog that is where a busy row is.
        span, index = Span(lower, await self._now() + _AHEAD), self._source.stamps
        stamps = (await index.listing(span, WINDOW, backwards=True, budget=self._budget)).stamps
        busy = [key for key, stamp in stamps.items() if self._seen.get(key, stamp) != stamp]
        self._seen, self._seen_under = stamps, (activity, lower)
        if busy:
            async with self._turns.take() as is_ours:
                if is_ours:
                    await self._send(busy)

    async def _send(
        self, keys: Sequence[Key], is_needed: Callable[[], bool] = lambda: True
    ) -> None:
        size = self._rate_limit.page_rows
        for start in range(0, len(keys), size):
            if not is_needed():
                return
            some = keys[start : start + size]
            await self._rate_limit.reserve(len(some))
            try:
                await self._sender.send_keys(some, source=self._source)
            except HandlerFailed as failure:
                if self._sealer.track != LIVE:  # these keys name notes of deletes, not rows
                    raise
                await self._sender.isolate(some, failure)  # or a rejected row would hold the others

    async def _now(self) -> datetime:
        return (await self._clock.read()).local(self._source.schema.zone)

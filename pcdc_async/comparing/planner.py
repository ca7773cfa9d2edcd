"""The master of a capture's comparing: it decides which range is next, and when."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from itertools import cycle, islice

from pcdc_async.comparing.filing import Filer
from pcdc_async.comparing.hints import SHORTEST_INTERVAL, HintFollower, News
from pcdc_async.comparing.share import STATE_SECONDS, Account, Share
from pcdc_async.config import CaptureSettings
from pcdc_async.runtime.pacing import wait_for
from pcdc_async.server.health import Health
from pcdc_async.source.schema import Schema
from pcdc_async.source.selection import looks_outside_the_row
from pcdc_async.source.stamps import BEGINNING
from pcdc_async.state.ledger import Due, Lane, Ledger, RangeOffer
from pcdc_async.state.partitions import GiveUp
from pcdc_async.state.range_lease import key_signature

_TURNS = Lane.END, Lane.OLDEST, Lane.END, Lane.CHANGED, Lane.END, Lane.OLDEST
"""The last range is kept small, so about half of the cost advances the pass in any case."""
_LISTED = 16


class Planner:
    def __init__(
        self,
        *,
        settings: CaptureSettings,
        schema: Schema,
        ledger: Ledger,
        filer: Filer,
        share: Share,
        now: Callable[[], Awaitable[datetime]],
        health: Health,
        poll_interval: float,
        workers: int,
        give_up: GiveUp | None,
    ) -> None:
        self._settings, self._schema, self._ledger, self._filer = settings, schema, ledger, filer
        self._payment: asyncio.Timeout | None = None
        self._account, self._now, self._health = Account(share), now, health
        self._rest = timedelta(seconds=max(poll_interval / 2, SHORTEST_INTERVAL, settings.throttle))
        self._workers, self._give_up = workers, give_up
        self._lanes: dict[Lane, deque[RangeOffer]] = {lane: deque() for lane in Lane}
        self._turns, self._lock = cycle(_TURNS), asyncio.Lock()
        self._in_hand: set[int] = set()
        self._hints = HintFollower()
        self._must_list = asyncio.Event()
        self._must_list.set()
        self._is_changed = self._must_file = True
        self._is_altered = self._has_more = self._is_urgent = False
        self._written_at: float | None = None
        """On the monotonic clock, since the source's and the state's may differ."""
        self._changed_at = BEGINNING
        self._doubted_version = self._due_ranges = self._detours = 0
        self._list_again_at = 0.0
        self._nothing_due = asyncio.Event()

    def on_first_news(self, news: News) -> None:
        """Before any work. The first pass covers all that this shows."""
        self._hints.may_be_altered(news.hint, news.now)
        self._hints.may_be_written(news.hint, news.now)
        if news.now and news.hint and news.hint.updated_at:
            self._written_at = time.monotonic() - (news.now - news.hint.updated_at).total_seconds()
        self._detours = news.detours

    def on_news(self, news: News) -> None:
        settings, marks = self._settings, news.marks
        self._is_altered |= self._hints.may_be_altered(news.hint, news.now)
        is_forgotten = self._hints.is_only_forgotten(news.hint)
        is_written = self._hints.may_be_written(news.hint, news.now)
        # A range may have been read from a server that is behind, and no hint will move for that.
        has_strayed, self._detours = news.detours != self._detours, news.detours
        is_changed = (
            (is_written and not is_forgotten)
            or has_strayed
            or self._is_altered
            or not self._schema.table.has_update_time
            or any(map(looks_outside_the_row, (settings.where, settings.deleted_when)))
        )
        self._is_changed |= is_changed or is_written
        # Notes show a change too, such as a row that has lived only for a moment.
        if not self._is_urgent and (is_changed or (marks and marks.has_loose_notes)):
            self._is_urgent = True
            self._stop_paying()
        self._must_file |= not marks or marks.has_loose_notes
        has_work = not marks or marks.has_unsettled_ranges
        if marks and marks.doubted_version != self._doubted_version:
            self._doubted_version, has_work = marks.doubted_version, True
            self._stop_paying()
        if (
            has_work
            or self._is_changed
            or self._must_file
            or (time.monotonic() > self._list_again_at and not self._payment)
        ):
            self._must_list.set()

    async def next_offer(self) -> RangeOffer:
        """Wait until a range is due, and the share allows it. Call `done` for each offer."""
        async with self._lock:
            while True:
                # Attempts on a locked table would use up the share of the others.
                await self._health.with_retry(self._settings.name, "plan", self._schema.unlocked)
                if not (offer := await self._next_due()):
                    if not await wait_for(self._must_list, 0.05 if self._give_up else 3600):
                        self._must_list.set()
                elif await self._pay_for(offer):
                    self._in_hand.add(offer.id)
                    return offer

    def done(self, offer: RangeOffer, seconds: float, has_new_ranges: bool) -> None:
        """`seconds` is what the work has cost the server."""
        self._in_hand.discard(offer.id)
        if self._is_charged(offer):
            self._account.correct(seconds - _expected_cost(offer))
        if has_new_ranges or (offer.is_load and not self._lanes[Lane.OLDEST]):
            self._must_list.set()

    async def until_nothing_is_due(self) -> None:
        await self._nothing_due.wait()

    def _is_charged(self, offer: RangeOffer) -> bool:
        return not (offer.is_load or self._give_up)

    def _stop_paying(self) -> None:
        if self._payment and not self._payment.expired():
            self._payment.reschedule(0)

    async def _pay_for(self, offer: RangeOffer) -> bool:
        """Returns False if a replay has begun meanwhile, or if the work has become urgent."""
        if not self._is_charged(offer):
            return True
        self._account.charge(_expected_cost(offer))
        try:
            async with asyncio.timeout(None) as self._payment:
                await self._account.settle(self._due_ranges, self._is_urgent)
        except TimeoutError:
            self._account.charge(-_expected_cost(offer))
            return False
        finally:
            self._payment = None
        return True

    async def _next_due(self) -> RangeOffer | None:
        while self._must_list.is_set():
            async with self._health.attempt(self._settings.name, "plan"):
                await self._list()
                break
        oldest, turns = self._lanes[Lane.OLDEST], islice(self._turns, len(_TURNS))
        for lane in [Lane.OLDEST] if oldest and oldest[0].is_load else turns:
            if self._lanes[lane]:
                return self._take(self._lanes[lane][0])
        return None

    def _take(self, offer: RangeOffer) -> RangeOffer:
        for lane, offers in self._lanes.items():
            self._lanes[lane] = deque(other for other in offers if other.id != offer.id)
        if not self._lanes[Lane.OLDEST] and self._has_more:
            self._must_list.set()
        return offer

    async def _list(self) -> None:
        self._must_list.clear()
        try:
            await self._catch_up()
            asked_at, due = time.monotonic(), await self._due()
            found = await self._ledger.due_ranges(due, limit := _LISTED + 2 * self._workers)
            if found.signature != key_signature(self._schema.table, self._settings):
                await self._follow_key()
                found = await self._ledger.due_ranges(due, limit)
        except BaseException:
            self._must_list.set()
            raise
        offers = [offer for offer in found.offers if offer.id not in self._in_hand]
        self._lanes = {lane: deque(_in_order(lane, offers, self._workers)) for lane in Lane}
        self._has_more = sum(offer.lane is Lane.OLDEST for offer in found.offers) == limit
        self._due_ranges = len({offer.id for offer in found.offers})
        if not (self._give_up or any(offer.is_load for offer in offers)):
            self._account.charge(found.cost)
        next_due = found.oldest_read_at + timedelta(seconds=self._settings.compare_every)
        wait = 0 if found.any_due else (next_due - due.now).total_seconds()
        self._list_again_at = time.monotonic() + wait
        if self._written_at is not None:  # while no process was running
            written_at = due.now + timedelta(seconds=self._written_at - asked_at)
            self._written_at = None
            self._is_urgent |= written_at + timedelta(seconds=1) > found.oldest_read_at
        if not (found.any_due or self._is_changed):
            self._is_urgent = False
        if not found.any_due:
            self._nothing_due.set()
            self._health.recovered(self._settings.name, "compare")  # another node may have done it

    async def _catch_up(self) -> None:
        """Act on the news."""
        if self._is_altered:  # it may have a new index, which the columns do not show
            await self._schema.refresh()
            self._is_altered = False
        if self._must_file:
            await self._filer.file(with_open=bool(self._give_up))
            self._must_file = False

    async def _due(self) -> Due:
        is_changed, self._is_changed = self._is_changed, False
        try:
            now = await self._now()
        except BaseException:
            self._is_changed |= is_changed
            raise
        self._changed_at = now if is_changed else min(self._changed_at, now)
        if self._give_up:
            return Due(now, self._changed_at, datetime.max, self._give_up)
        too_old = now - timedelta(seconds=self._settings.compare_every)
        return Due(now, max(self._changed_at, too_old), now - self._rest)

    async def _follow_key(self) -> None:
        await self._schema.refresh()  # it may be another node that knows of a change
        await self._ledger.follow_key(key_signature(self._schema.table, self._settings))
        await self._filer.file(with_open=bool(self._give_up))


def _expected_cost(offer: RangeOffer) -> float:
    return max(offer.cost, STATE_SECONDS)


def _in_order(lane: Lane, offers: list[RangeOffer], workers: int) -> list[RangeOffer]:
    offers = [offer for offer in offers if offer.lane is lane]
    # Keys are cut just ahead of the workers, who then find those rows in the server's memory.
    is_running_out = len(offers) <= 2 * workers
    return sorted(
        offers, key=lambda o: (not o.is_load, not (o.is_uncut and is_running_out), o.read_at, o.id)
    )

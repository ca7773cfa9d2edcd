"""Moving a live boundary forward, but only over stamps that no write can still commit with."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.sealing.applied import AppliedHorizon
from pcdc_async.sealing.barrier import Barrier
from pcdc_async.sealing.barrier_wait import BarrierWait
from pcdc_async.sealing.clock_follower import ClockFollower
from pcdc_async.sealing.clock_steps import StepBack
from pcdc_async.sealing.cutting import Append, Cutter
from pcdc_async.sealing.stamp_warnings import StampWarnings
from pcdc_async.server.clock import Clock, Reading
from pcdc_async.server.watcher import Watch
from pcdc_async.source.source import ChangeSource
from pcdc_async.source.stamp_index import IndexSnapshot
from pcdc_async.source.stamps import Span
from pcdc_async.state.partitions import LOAD_ON_LIVE, Head, Track
from pcdc_async.state.progress import Progress

log = structlog.get_logger()

_FAILURES_BEFORE_SLOWING = 8
_SHARE_OF_A_CORE = 0.04
_SLOW_SNAPSHOT = 0.02
_FEW_ROWS = 5000
"""Each poll passes up to so many index entries, to save a query for the size of a partition."""
_AHEAD = timedelta(seconds=2)
"""A stamp that is further ahead of the clock is in the future."""


class Sealer:
    """Serves one live track: a capture's rows, or its deletes."""

    def __init__(
        self,
        *,
        settings: CaptureSettings,
        track: Track,
        source: ChangeSource,
        progress: Progress,
        clock: Clock,
        barrier: Barrier,
        handler_failures: Callable[[], int],
        append: Append,
        on_waiting: Callable[[], None],
    ) -> None:
        self.track = track
        self.source = source
        self.boundary: datetime | None = None
        """The lowest stamp that is not sealed, as of the last poll."""
        self.activity = 0
        """Rises with each poll that finds unsealed rows."""
        self.is_caught_up = False
        """Whether the last poll left nothing below its horizon unsealed."""
        self.wait = BarrierWait(barrier, clock, source.schema.name, settings.name)
        self.follower = ClockFollower(clock, source.schema, settings)
        self.budget = source.stamps.new_budget("polls", _SHARE_OF_A_CORE)
        self._settings, self._progress, self._clock = settings, progress, clock
        self._barrier = barrier
        self._handler_failures, self._on_waiting = handler_failures, on_waiting
        self._cutter = Cutter(settings, source, append, progress.can_store_keys)
        self._warnings = StampWarnings(source, settings)
        self._applied = AppliedHorizon()

    async def poll(self, eagerly: bool = False) -> Watch | None:
        """Seal and cut what can be. If there is nothing to wait for, says what to watch."""
        self.is_caught_up = False
        # The head is read first: if another node moves it during this poll, our cut is refused.
        head, now = await self._head_and_clock()
        stamp_type, zone = self.source.schema.table.stamp_type, self.source.schema.zone
        self.boundary = boundary = stamp_type.widen(Span(head.upper), head.stamp_type).lower
        as_of = replace(
            head,
            stamp_type=str(stamp_type),
            sealed_at=now.utc,
            utc_offset=now.offset(zone),
            goal=None,
        )
        if await self.follower.waited_for_old_offset(now):
            return None
        if step := await self.follower.step_back(head, boundary, now):
            await self._lower_the_boundary(head, as_of, step, now)
            return None

        horizon = self.follower.stamp_clock.horizon(now)
        # Any seal below the horizon is safe behind the barrier, even one for an uncommitted row.
        uncommitted = not eagerly and self._barrier.guarantee != "none"
        may_cut = eagerly or self._is_worth_cutting(head, now)
        few = min(_FEW_ROWS, self.source.reader.partition_rows) if may_cut and not eagerly else 0
        seen = await self.source.stamps.snapshot(boundary, horizon, self.budget, uncommitted, few)
        is_quiet = not self._has_unsealed_rows(seen, now)
        if is_quiet:
            # An ALTER between DATETIME and TIMESTAMP can put new rows hours from the boundary,
            # and then no page is read that would notice it.
            await self.source.schema.refresh_if_altered()
        if self.source.schema.table.stamp_type != stamp_type:
            return None
        may_lag = self._settings.compare and self._barrier.guarantee == "none"
        await self._warnings.consider(seen, now.local(zone), may_lag)
        self.activity += not is_quiet

        seal = min(stamp_type.after(seen.newest), horizon) if seen.newest else boundary
        if may_lag and not eagerly:  # `--once` ends with a pass, which finds what this waits for
            seal = min(seal, self._applied_horizon(seen, boundary, now))
        again = await self.follower.stored_early(head, boundary, now)
        has_rows = seal > boundary or any([await self.source.stamps.stamp(s) for s in again])
        self.is_caught_up = not has_rows
        if not (has_rows and may_cut):
            self.wait.clear()
        elif await self.wait.passes(now):
            if uncommitted and self.wait.was_held:  # the write may have been rolled back
                newest = await self.source.stamps.stamp(Span(boundary, seal), backwards=True)
                seal = min(stamp_type.after(newest), seal) if newest else boundary
                self._warnings.forget_stamps_after(newest or str(boundary))
            await self._cut(head, as_of, Span(boundary, seal), again, eagerly, seen.has_few)
        await self._warnings.count_unstamped()

        # Idle captures share one query, so a slow one would delay all of them.
        if (
            is_quiet
            and self.budget.excess < _SLOW_SNAPSHOT
            and not self.follower.is_in_repeated_hour
        ):
            return replace(seen.watch, is_due=partial(self._is_due, seen))
        return None

    def _applied_horizon(self, seen: IndexSnapshot, boundary: datetime, now: Reading) -> datetime:
        """`boundary`, if no row is below it that is still to be sealed."""
        clock = self.follower.stamp_clock
        after, tick = clock.stamp_type.after, clock.stamp_type.tick
        is_future = seen.last and after(seen.last) - _AHEAD > now.local(clock.zone)
        if not (newest := seen.newest if is_future else seen.last):
            return boundary
        horizon = self._applied.advance(clock, after(newest) - tick, time.monotonic())
        has_rows = seen.first_unsealed and after(seen.first_unsealed) <= horizon
        return horizon if has_rows else boundary

    async def _cut(
        self, head: Head, as_of: Head, sealed: Span, again: list[Span], count: bool, is_small: bool
    ) -> None:
        assert sealed.upper
        lower = sealed.lower
        if await self._cutter.is_first_load(head, sealed):
            as_of = replace(as_of, goal=LOAD_ON_LIVE)
        while again or lower < sealed.upper:
            if again:
                cut, again = await self._cutter.cut_outside(head, as_of, again, lower), []
            elif is_small and head.seq > 0:
                cut = await self._cutter.cut_small(head, as_of, Span(lower, sealed.upper))
            else:
                cut = await self._cutter.cut_live(head, as_of, Span(lower, sealed.upper), count)
            if not cut:
                return
            head = as_of = cut
            self.boundary = lower = cut.upper
        self.is_caught_up = True

    async def _lower_the_boundary(
        self, head: Head, as_of: Head, step: StepBack, now: Reading
    ) -> None:
        assert step.closing.upper
        self.boundary = step.boundary
        await asyncio.sleep(self._settings.clock_skew)
        if await self.wait.passes(now):
            if await self._cutter.cut_outside(head, as_of, [step.closing], step.boundary):
                log.warning("the clock has gone back", capture=self._settings.name, by=str(step.by))
                self.follower.accept(now)
            self._warnings.highest_true_stamp = step.closing.upper

    def _is_worth_cutting(self, head: Head, now: Reading) -> bool:
        """While partitions wait or keep failing, the next one grows: small ones would not help."""
        failures = self._handler_failures() - _FAILURES_BEFORE_SLOWING
        slowed = min(2.0 ** min(failures, 20) / 10, self._settings.retry_delay) * (failures > 0)
        since_last_cut = (now.utc - head.sealed_at).total_seconds()
        is_too_soon = head.seq > 0 and 0 <= since_last_cut < max(self._settings.throttle, slowed)
        return not head.has_waiting and not is_too_soon

    def _is_due(self, seen: IndexSnapshot, now: Reading) -> bool:
        return self.follower.has_jumped(now) or self._has_unsealed_rows(seen, now)

    def _has_unsealed_rows(self, seen: IndexSnapshot, now: Reading) -> bool:
        """Rows with stamps in the future do not count."""
        if not seen.first_unsealed:
            return False
        first = self.source.schema.table.stamp_type.after(seen.first_unsealed)
        return first - _AHEAD <= now.local(self.source.schema.zone)

    async def _head_and_clock(self) -> tuple[Head, Reading]:
        heads, glance = await self._progress.heads_and_clock()
        if head := heads.get(self.track):
            if head.has_waiting:  # perhaps another node has cut it, and has no free worker
                self._on_waiting()
            return head, await self._clock.confirm(glance)
        raise SetupError(f"{self._progress.name} was emptied: restart to begin anew")

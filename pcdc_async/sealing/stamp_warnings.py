"""Stamps that point to a wrong `timezone`, or to writes that set no stamp."""

import time
from dataclasses import replace
from datetime import datetime, timedelta

import structlog

from pcdc_async.config import CaptureSettings
from pcdc_async.source.keys import Key
from pcdc_async.source.source import ChangeSource
from pcdc_async.source.stamp_index import IndexSnapshot
from pcdc_async.source.stamps import BEGINNING, Span

log = structlog.get_logger()

UNSTAMPED = Span(BEGINNING, datetime(1970, 1, 3))
"""NULL and zero stamps, and the start of Unix time in any zone, which is a usual default."""

_COUNT_EVERY = 2
_PAUSE_PER_SECOND_COUNTED = 100
_FUTURE = timedelta(minutes=1)
_LONG_AGO = timedelta(minutes=25)  # zones can be half an hour apart
_MOST_COUNTED = 10_000
_REPEAT_AFTER, _RECOUNT_AFTER = 3600, 30
_ADVICE = "If writers fill the column in another zone than the server's, set `timezone` to theirs"


class StampWarnings:
    def __init__(self, source: ChangeSource, settings: CaptureSettings) -> None:
        self.highest_true_stamp = datetime.min
        """After the clock goes back, stamps up to here are ahead of it and yet not wrong."""
        self._schema, self._index, self._settings = source.schema, source.stamps, settings
        self._last: IndexSnapshot | None = None
        self._next_allowed = {"future": 0.0, "old": 0.0, "unstamped": 0.0}
        self._next_count = 0.0
        self._unstamped: tuple[int, set[Key]] | None = None

    async def consider(self, seen: IndexSnapshot, now: datetime, may_lag: bool = False) -> None:
        """If the server `may_lag`, old stamps are to be expected."""
        before, self._last = self._last, seen
        bound, name = self._schema.table.stamp_type.after, self._settings.name
        future = max(now + _FUTURE, self.highest_true_stamp)
        if seen.last and bound(seen.last) > future and self._is_due("future"):
            if rows := await self._index.count(Span(future), _MOST_COUNTED):
                awaited = "a pass" if self._settings.compare else "the clock to reach them"
                log.warning(
                    f"rows are stamped in the future, and wait for {awaited}. {_ADVICE}",
                    capture=name,
                    rows=rows,
                    latest=seen.last,
                )
            else:  # they are not committed yet
                self._next_allowed["future"] = time.monotonic() + _RECOUNT_AFTER
        if before and not may_lag and seen.newest and seen.newest > max(before.newest or "", "1"):
            age = now - bound(seen.newest) - timedelta(seconds=self._settings.clock_skew)
            # A row that we had seen already has only had to wait for us.
            is_new = before.first_unsealed is None or seen.newest > (before.last or "")
            if age > _LONG_AGO and is_new and self._is_due("old"):
                log.warning(
                    f"new rows arrive with old stamps, and such rows can be missed. {_ADVICE}",
                    capture=name,
                    hours_old=round(age / timedelta(hours=1), 1),
                )

    async def count_unstamped(self) -> None:
        """If that is due."""
        if (began := time.monotonic()) >= self._next_count:
            await self._count_unstamped()
            took = time.monotonic() - began  # long, if an open transaction has written many
            self._next_count = began + max(_COUNT_EVERY, took * _PAUSE_PER_SECOND_COUNTED)

    def forget_stamps_after(self, stamp: str) -> None:
        """The last snapshot's newest rows may never have been committed."""
        if self._last and self._last.last == self._last.newest:
            self._last = replace(self._last, newest=stamp, last=stamp)

    async def _count_unstamped(self) -> None:
        """Past the most that we count, a key that is new among the last ones shows the growth."""
        count, last = await self._index.count(UNSTAMPED, _MOST_COUNTED), set[Key]()
        before = self._unstamped
        has_grown = before is not None and count > before[0]
        if count == _MOST_COUNTED:
            keys = list((await self._index.listing(UNSTAMPED, 100, backwards=True)).stamps)
            last = set(keys)
            # Rows that leave bring older keys into the list, but at its far end.
            has_grown |= bool(before and keys and keys[0] not in before[1])
        self._unstamped = count, last
        if has_grown and self._is_due("unstamped"):
            log.warning(
                "more rows have a NULL or zero stamp than before, and such rows are missed. "
                "`pcdc-async check` names the likely cause, and `replay` sends them",
                capture=self._settings.name,
                rows=count,
            )

    def _is_due(self, kind: str) -> bool:
        if is_due := time.monotonic() >= self._next_allowed[kind]:
            self._next_allowed[kind] = time.monotonic() + _REPEAT_AFTER
        return is_due

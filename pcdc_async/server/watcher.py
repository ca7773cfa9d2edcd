"""One query a poll for all the loops that have nothing to do.

Asking about hundreds of tables would push the application's own out of the server's table cache.
With that many, we ask only about those that were busy a moment ago. The survey wakes another when
the server's statistics show a write. Each also wakes now and then, since those can miss one.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.queries import select_within
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.pacing import Timer
from pcdc_async.server.budget import SEE_UNCOMMITTED
from pcdc_async.server.clock import Clock, Reading
from pcdc_async.server.database import Database
from pcdc_async.server.health import Health

_FEW_CAPTURES = 32
_BUSY_FOR = 5.0
_CLOCK_EVERY = 0.5
_LONGEST_WAIT, _WAIT_A_CAPTURE = 90.0, 1.0
_LOOPS_A_QUERY = 100
_SLOW_SECONDS, _SLOW_SECONDS_A_LOOP = 0.05, 0.001

AskEach = Callable[[Mapping[int, Sql]], Awaitable[Mapping[int, Sequence[tuple[Any, ...]]]]]


@dataclass(frozen=True, slots=True)
class Watch:
    """An SQL expression and its value, which stays the same while there is nothing to do."""

    expression: Sql
    value: str
    is_due: Callable[[Reading], bool] = lambda _: False
    """Whether the passing of time alone has made work."""
    ask_each: AskEach | None = None
    """How to ask for the expression, if it is not about the source."""


@dataclass(slots=True, eq=False)
class _Waiter:
    capture: str
    watch: Watch
    wake: asyncio.Event
    since: float
    patience: float
    """The part of the longest wait that it waits, so that not all wake together."""
    is_new: bool = True


class Watcher:
    def __init__(self, database: Database, clock: Clock, timer: Timer, health: Health) -> None:
        self._database, self._clock, self._timer, self._health = database, clock, timer, health
        self._waiters = defaultdict[str, set[_Waiter]](set)
        self._busy_at: dict[str, float] = {}
        self._clock_read_at = float("-inf")

    @property
    def is_crowded(self) -> bool:
        """Whether there are too many captures to ask about each at each poll."""
        return len(self._waiters) > _FEW_CAPTURES

    async def wait_for_change(
        self, capture: str, watch: Watch, or_sooner: asyncio.Event | None = None
    ) -> None:
        """Sleep until the expression may have another value, or the watch is due."""
        wake = or_sooner or asyncio.Event()
        waiter = _Waiter(capture, watch, wake, time.monotonic(), random.uniform(0.5, 1))
        self._waiters[capture].add(waiter)
        try:
            await waiter.wake.wait()
        finally:
            self._waiters[capture].discard(waiter)

    def note_work(self, capture: str) -> None:
        self._busy_at.pop(capture, None)  # so that the newest is last
        self._busy_at[capture] = time.monotonic()

    def wake(self, capture: str) -> None:
        _wake(self._waiters.get(capture, ()))

    def forget(self, capture: str) -> None:
        """The capture has stopped."""
        self._waiters.pop(capture, None)
        self._busy_at.pop(capture, None)

    async def run(self) -> None:
        while True:
            await self._timer.tick()
            if waiters := [waiter for some in self._waiters.values() for waiter in some]:
                try:
                    _wake(await self._changed(self._to_ask(waiters)))
                    _wake(await self._due(waiters))
                except (DatabaseError, SetupError):
                    _wake(waiters)  # each finds out for itself whether it is the cause
                self._health.passed()

    def _to_ask(self, waiters: list[_Waiter]) -> list[_Waiter]:
        """Each is asked about once, for what has happened while it began to wait."""
        if not self.is_crowded:
            return waiters
        since = time.monotonic() - _BUSY_FOR - 2 * self._timer.interval
        busy = {name for name, at in list(self._busy_at.items())[-_FEW_CAPTURES:] if at > since}
        return [waiter for waiter in waiters if waiter.is_new or waiter.capture in busy]

    async def _changed(self, waiters: list[_Waiter]) -> list[_Waiter]:
        changed, by_place = [], defaultdict[AskEach | None, list[_Waiter]](list)
        for waiter in waiters:
            by_place[waiter.watch.ask_each].append(waiter)
        size = _LOOPS_A_QUERY
        for some in (w[i : i + size] for w in by_place.values() for i in range(0, len(w), size)):
            values = await self._values(some) or await self._values(some)  # once may be chance
            for number, waiter in enumerate(some):
                waiter.is_new = False
                if number not in values or values[number] != waiter.watch.value:
                    changed.append(waiter)
        return changed

    async def _values(self, waiters: list[_Waiter]) -> dict[int, str]:
        """None of them if a table is locked, gone or slow. Its loop then polls by itself."""
        selects = {i: Sql(f"CAST({w.watch.expression} AS CHAR)") for i, w in enumerate(waiters)}
        if ask_each := waiters[0].watch.ask_each:
            return {i: rows[0][0] for i, rows in (await ask_each(selects)).items()}
        parts = (f"{i}, {select}" for i, select in selects.items())
        select = select_within(_SLOW_SECONDS + _SLOW_SECONDS_A_LOOP * len(waiters))
        sql = f"{SEE_UNCOMMITTED}{select} {' UNION ALL SELECT '.join(parts)}"
        try:
            return dict(await self._database.rows("polls", sql))
        except DatabaseError as error:
            if not error.is_from_server:
                raise
            return {}

    async def _due(self, waiters: list[_Waiter]) -> list[_Waiter]:
        if time.monotonic() < self._clock_read_at + _CLOCK_EVERY:
            return []
        reading = await self._clock.read()
        now = self._clock_read_at = time.monotonic()
        longest = max(_LONGEST_WAIT, _WAIT_A_CAPTURE * len(self._waiters))
        return [
            waiter
            for waiter in waiters
            if not waiter.wake.is_set()
            if now > waiter.since + waiter.patience * longest or waiter.watch.is_due(reading)
        ]


def _wake(waiters: Iterable[_Waiter]) -> None:
    for waiter in waiters:
        waiter.wake.set()

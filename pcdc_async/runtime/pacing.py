"""Ways to wait: for the next poll, for a shared answer, for a rate limit."""

import asyncio
import contextlib
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Timer:
    """One tick for all of a process's captures, so that they can share their queries."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self._phase = random.uniform(0, interval)  # processes on one host should not collide

    @property
    def ticks(self) -> int:
        """It rises by one with each tick."""
        # A timer may fire a millisecond early, which must not count as a tick of its own.
        return int((time.monotonic() + self._phase + 0.002) // self.interval)

    async def tick(self, or_sooner: asyncio.Event | None = None) -> None:
        delay = (self.ticks + 1) * self.interval - self._phase - time.monotonic()
        await (wait_for(or_sooner, delay) if or_sooner else asyncio.sleep(delay))


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event was set within that time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class SharedCall(Generic[T]):
    """One call for many callers. Each gets the result of a call that began after it asked."""

    _outcome: T | Exception

    def __init__(self, ask: Callable[[], Awaitable[T]], pause: float = 0) -> None:
        self.pause = pause
        self._ask = ask
        self._turn = asyncio.Lock()
        self._begun = self._answered = 0
        self._answered_at = float("-inf")

    async def __call__(self) -> T:
        too_old = self._begun
        async with self._turn:
            if self._answered <= too_old:
                await asyncio.sleep(max(0, self._answered_at + self.pause - time.monotonic()))
                self._begun += 1
                try:
                    self._outcome = await self._ask()
                except Exception as error:
                    self._outcome = error
                self._answered, self._answered_at = self._begun, time.monotonic()
            if isinstance(self._outcome, Exception):
                raise self._outcome
            return self._outcome


class CostPace:
    """How often a query may be repeated within a share of one server core."""

    def __init__(self, share: float, shortest: float, longest: float) -> None:
        self._share, self._shortest, self._longest = share, shortest, longest
        self._costs: deque[float] = deque(maxlen=5)

    def note(self, seconds: float) -> None:
        self._costs.append(seconds)

    @property
    def interval(self) -> float:
        """It goes by the quickest of the last few, since the others may have waited for a core."""
        return min(max(min(self._costs, default=0) / self._share, self._shortest), self._longest)


class RateLimit:
    """Holds reading to `max_rows_per_second`."""

    def __init__(self, rate: float | None, batch_size: int) -> None:
        self._rate = rate
        self._free_at = 0.0
        # Small pages keep the flow even, and a live change from queueing long behind a load.
        self.page_rows = min(batch_size, max(1, int(rate / 4))) if rate else batch_size

    async def reserve(self, rows: int) -> None:
        if self._rate:
            now = time.monotonic()
            start = max(now, self._free_at)
            self._free_at = start + rows / self._rate
            await asyncio.sleep(start - now)

    def refund(self, rows: int) -> None:
        if self._rate:
            self._free_at -= rows / self._rate

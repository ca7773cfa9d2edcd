"""Trying again to give a column its new type, after old values have kept it from that."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

log = structlog.get_logger()

_LONGEST_PAUSE = 86400.0
_WAIT_AT_STOP = 3.0

_Attempt = Callable[[], Awaitable[object]]


class Conversions:
    """Any batch may replace the last such value, so an attempt follows each, also the last.

    An attempt can copy the table. So the pauses between them grow, and one serves all the batches
    of a pause.
    """

    def __init__(self) -> None:
        self._pending: _Attempt | None = None
        self._next_at = self._pause = 0.0
        self._running = asyncio.Lock()
        self._stopping = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def all_done(self) -> None:
        self._next_at = self._pause = 0

    async def after_batch(self, attempt: _Attempt) -> None:
        self._pending = attempt
        if time.monotonic() >= self._next_at and not self._running.locked():
            await self._attempt()
        elif not self._task or self._task.done():
            self._task = asyncio.create_task(self._attempt_after_pauses())

    async def stop(self) -> None:
        """End the pause, since `--once` stops right after its last batch."""
        if self._task:
            self._stopping.set()
            try:
                await asyncio.wait([self._task], timeout=_WAIT_AT_STOP)
            finally:
                self._task.cancel()
                await asyncio.wait([self._task])
                self._stopping.clear()

    async def _attempt_after_pauses(self) -> None:
        while attempt := self._pending:
            async with self._running:  # its end sets the pause
                pause = self._next_at - time.monotonic()
            try:
                await asyncio.wait_for(self._stopping.wait(), max(pause, 0))
            except TimeoutError:
                if time.monotonic() < self._next_at:
                    continue
            try:
                await self._attempt()
            except Exception as error:
                log.warning("could not try a column's new type again", error=str(error))
                if self._stopping.is_set():
                    return
                self._pending = attempt

    async def _attempt(self) -> None:
        async with self._running:
            attempt, self._pending = self._pending, None
            if not attempt:
                return
            began = time.monotonic()
            try:
                await attempt()
            finally:
                pause = max(2 * self._pause, 10 * (time.monotonic() - began))
                self._pause = min(pause, _LONGEST_PAUSE)
                self._next_at = time.monotonic() + self._pause

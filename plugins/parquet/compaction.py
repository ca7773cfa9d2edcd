"""The task that keeps the files of one capture few."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from pcdc_async import SetupError, Unavailable
from pcdc_plugins.parquet.folder import TEMPORARY, Folder, Listing
from pcdc_plugins.parquet.folding import Fold, Stopped
from pcdc_plugins.parquet.options import ParquetOptions
from pcdc_plugins.parquet.planning import choose, is_outdated

log = structlog.get_logger()

_IDLE = 3600.0
_AFTER_A_FAILURE = 30.0
_ABANDONED_AFTER = 86400.0
_TOO_MANY_RUNS = 256
_BATCH_WAITS, _STOP_WAITS = 20.0, 3.0


def is_urgent(listing: Listing) -> bool:
    """Whether readers have trouble until compaction has run."""
    if not (layout := listing.layout):
        return False
    runs = listing.runs
    return len(runs) > _TOO_MANY_RUNS or any(is_outdated(run, layout) for run in runs)


class Compactor:
    def __init__(
        self,
        folder: Folder,
        options: ParquetOptions,
        in_thread: Callable[[Callable[[], Any]], Awaitable[Any]],
    ) -> None:
        self._folder, self._options, self._in_thread = folder, options, in_thread
        self._is_due, self._is_idle = asyncio.Event(), asyncio.Event()
        self._stopping = threading.Event()
        self._task: asyncio.Task[None] | None = None
        self._replaced_at: dict[str, float] = {}

    async def after_batch(self, must_wait: bool) -> None:
        """Only a capture that delivers compacts, so `verify` alone changes nothing."""
        self._task = self._task or asyncio.create_task(self._run())
        self._is_idle.clear()
        self._is_due.set()
        if must_wait:
            await _wait(self._is_idle, _BATCH_WAITS)

    async def stop(self) -> None:
        if self._task:
            try:
                await _wait(self._is_idle, _STOP_WAITS)
            finally:
                self._stopping.set()
                self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while True:
            self._is_due.clear()
            try:
                pause = await self._in_thread(lambda: self._folder.with_listing(self.step))
            except Exception as error:  # the files are right without it, so delivery goes on
                is_ours = isinstance(error, SetupError | Unavailable)  # others may quote a value
                reason = str(error) if is_ours else type(error).__name__
                log.warning("compaction failed", folder=self._folder.shown, reason=reason)
                pause = _AFTER_A_FAILURE
                retry_at = time.monotonic() + pause
                while (left := retry_at - time.monotonic()) > 0:
                    self._is_due.clear()
                    self._is_idle.set()
                    await _wait(self._is_due, left)
                continue
            if pause and not self._is_due.is_set():
                self._is_idle.set()
                await _wait(self._is_due, pause)

    def step(self, listing: Listing) -> float:
        """Do one piece of work, and return the seconds until the next. This blocks."""
        if not (layout := listing.layout):
            return _IDLE
        now, every = time.time(), self._options.full_compaction_every
        # A query can fail on a file with a former type, so such a file goes at once.
        waits = {
            entry: 0 if is_outdated([self._folder.file(entry)], layout) else wait
            for entry, by in listing.replaced.items()
            for wait in [self._wait_for(by.entry.name, by.entry.modified)]
        }
        names = {by.entry.name for by in listing.replaced.values()}
        self._replaced_at = {name: self._replaced_at[name] for name in names}
        abandoned = [
            e for e in listing.starting_with(TEMPORARY) if e.modified < now - _ABANDONED_AFTER
        ]
        self._folder.remove([entry for entry, wait in waits.items() if wait <= 0] + abandoned)
        if runs := choose(listing.runs, layout, now - every):
            with contextlib.suppress(Stopped):
                Fold(self._folder, layout, runs, self._stopping).run()
            return 0
        return min(_IDLE, every, *(wait for wait in waits.values() if wait > 0))

    def _wait_for(self, replacement: str, modified: float) -> float:
        """The store's clock may be ahead of ours, so the time of our first look counts too."""
        since = self._replaced_at.setdefault(replacement, min(modified, time.time()))
        return since + self._options.keep_replaced - time.time()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

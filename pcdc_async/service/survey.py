"""Two queries for all captures together, which tell each whether it may have work."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pcdc_async.api.errors import SetupError
from pcdc_async.comparing.hints import SHORTEST_INTERVAL, Hint, HintFollower, News
from pcdc_async.comparing.statistics import read_statistics
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.pacing import CostPace, Timer
from pcdc_async.server.database import Database
from pcdc_async.server.health import Health
from pcdc_async.server.watcher import Watcher
from pcdc_async.source.table import TableName
from pcdc_async.state.ledger import Marks
from pcdc_async.state.store import Store

_SHARE_OF_A_CORE = 0.01
_LONGEST_INTERVAL = 10.0


@dataclass(frozen=True, slots=True)
class _Reader:
    table: TableName
    tell: Callable[[News], None]


class Survey:
    def __init__(
        self, database: Database, store: Store, watcher: Watcher, timer: Timer, health: Health
    ) -> None:
        self._database, self._store, self._watcher = database, store, watcher
        self._timer, self._health = timer, health
        self._comparing: dict[str, _Reader] = {}
        self._polling: dict[str, _Reader] = {}
        self._pace = CostPace(_SHARE_OF_A_CORE, SHORTEST_INTERVAL, _LONGEST_INTERVAL)

    def telling(
        self, capture: str, table: TableName, tell: Callable[[News], None]
    ) -> contextlib.AbstractContextManager[None]:
        """For a capture that compares."""
        return _listed(self._comparing, capture, _Reader(table, tell))

    def waking(self, capture: str, table: TableName) -> contextlib.AbstractContextManager[None]:
        """For a capture that polls. This takes effect while the watcher has too many."""
        hints = HintFollower()

        def tell(news: News) -> None:
            is_altered = hints.may_be_altered(news.hint, news.now)
            if hints.may_be_written(news.hint, news.now) or is_altered:
                self._watcher.wake(capture)

        return _listed(self._polling, capture, _Reader(table, tell))

    async def news_of(self, table: TableName) -> News:
        detours = self._database.detours
        with contextlib.suppress(DatabaseError, SetupError):
            found = await read_statistics(self._database, [table])
            return News(found.now, found.hints.get(table), None, detours)
        return News(None, None, None, detours)

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await self._look()
            await asyncio.sleep(began + self._pace.interval - time.monotonic())
            await self._timer.tick()

    async def _look(self) -> None:
        comparing = dict(self._comparing)
        readers = [*comparing.items(), *(self._polling.items() if self._watcher.is_crowded else ())]
        if not readers:
            return
        now, hints, marks = None, dict[TableName, Hint](), dict[str, Marks]()
        # A capture that gets no news looks for itself, and so finds and reports the cause.
        with contextlib.suppress(DatabaseError, SetupError):
            marks, seconds = await self._store.ledger_marks(comparing) if comparing else ({}, 0)
            found = await read_statistics(self._database, {reader.table for _, reader in readers})
            now, hints = found.now, found.hints
            self._pace.note(seconds + found.seconds)
        detours = self._database.detours
        for capture, reader in readers:
            reader.tell(News(now, hints.get(reader.table), marks.get(capture), detours))
        self._health.passed()


@contextlib.contextmanager
def _listed(readers: dict[str, _Reader], capture: str, reader: _Reader) -> Iterator[None]:
    readers[capture] = reader
    try:
        yield
    finally:
        del readers[capture]

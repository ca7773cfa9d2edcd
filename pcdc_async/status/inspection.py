"""What is known of one capture, and reading it by statements of its own. Nothing here writes."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.queries import MARK
from pcdc_async.mysql.text import Sql
from pcdc_async.server.clock import Clock, Reading
from pcdc_async.source.source import Source
from pcdc_async.source.table import Table, TableName
from pcdc_async.state.ledger_reports import LedgerReport
from pcdc_async.state.overview import Registration, Settled
from pcdc_async.status.doubts import doubt_of
from pcdc_async.status.freshness import add_freshness
from pcdc_async.status.lag import LagMeter
from pcdc_async.status.model import Status
from pcdc_async.status.opening import Opened
from pcdc_async.status.passes import Demand
from pcdc_async.status.reading import Stored, add_settled, blank, read_progress
from pcdc_async.status.writes import Writes


@dataclass(frozen=True, slots=True)
class Finding:
    """A capture's figures, not yet judged."""

    settings: CaptureSettings
    status: Status
    demand: Demand | None = None
    is_unusable: bool = False
    is_read: bool = True
    """False for the blank that stands in until a daemon has started and read the capture."""
    read_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True, slots=True)
class Quiet:
    """What has shown that no partition is unfinished, and that no row waits for one."""

    settled: Settled
    table: Table | None
    is_polled: bool
    shown_at: float = field(default_factory=time.monotonic)


class Inspection:
    def __init__(self, settings: CaptureSettings, given: Opened | None, clock: Clock) -> None:
        """`given` is a running capture's, which follows its table by itself."""
        self.settings, self.given = settings, given
        self.opened = given or Opened()
        self.finding: Finding | None = None
        self.quiet: Quiet | None = None
        self.registration = Registration()
        self.ledger: tuple[LedgerReport, float] | DatabaseError | None = None
        """The last report and its time."""
        self.writes = Writes()
        self._lag = LagMeter(settings, lambda: self.opened.live_sources(), clock)

    @property
    def table(self) -> Table | None:
        return self.opened.source.schema.table if self.opened.source else None

    @property
    def is_installed(self) -> bool:
        return bool(self.opened.store and self.opened.store.format)

    @property
    def written_tables(self) -> list[TableName]:
        """Those whose writes end its quiet. Comparing alone writes only to the ledger."""
        store, sources = self.opened.store, self.opened.live_sources().values()
        polled = [source.schema.name for source in sources]
        return [*polled, *filter(None, [store.progress.on_source])] if store and polled else []

    @property
    def is_ordinary(self) -> bool:
        """Whether the statements for all captures can show it to be quiet."""
        store, table, stored = self.opened.store, self.table, self.registration.source
        is_same = not (store and table and stored) or store.is_about(stored, table)
        return is_same and not self._lag.is_resting

    def quiet_sql(self, settled: Settled, now: Reading) -> list[Sql] | None:
        """Expressions that are all NULL if it is quiet. None if that cannot be told so."""
        return self._lag.unsealed_sql(self._begin(), settled, now)

    def conclude(self, quiet: Quiet, now: datetime) -> None:
        """`now` is on the state's clock."""
        status = self._begin()
        add_settled(status, quiet.settled, now)
        if quiet.is_polled:
            status.lag_seconds = status.live_lag_seconds = 0.0
        self.finding = Finding(
            self.settings, status, self._add_ledger(status), self.opened.is_unusable
        )

    def fail(self, error: str) -> None:
        status = self._begin()
        status.error = error
        self.quiet, self.finding = None, Finding(self.settings, status)

    async def read_alone(self, turns: asyncio.Semaphore, may_be_locked: bool) -> None:
        """It goes on after an error, and shows what it could read."""
        status, stored, demand = self._begin(), Stored(), None
        store, source = self.opened.store, self.opened.source
        if source and may_be_locked:  # that wait takes no connection, and so needs no turn
            with _noting_errors(status):
                await _try_opening(source)
        async with turns:
            with _noting_errors(status):
                if store and store.format:
                    stored = await read_progress(store, status)
                if store and source and not status.error:
                    table = source.schema.table
                    if not self.is_ordinary:
                        await store.require_same_source(table)
                        if self.settings.compare and await store.follows_another_stamp(table):
                            status.method = "compare"
                    demand = self._add_ledger(status)
                    await self._lag.fill_in(status, stored)
        self.finding = Finding(self.settings, status, demand, self.opened.is_unusable)

    def _begin(self) -> Status:
        status, table = blank(self.settings), self.table
        status.error, status.dead_letters = self.opened.error, self.registration.dead_letters
        status.doubt = doubt_of(notice) if (notice := self.registration.notice) else None
        if self.settings.compare and table:
            status.method = "both" if table.has_stamp else "compare"
        return status

    def _add_ledger(self, status: Status) -> Demand | None:
        if not (self.settings.compare and self.table):
            return None
        if isinstance(self.ledger, DatabaseError):
            status.error = str(self.ledger)
            return None
        report, read_at = self.ledger or (None, 0)
        return add_freshness(status, self.settings, self.table, report, time.monotonic() - read_at)


async def _try_opening(source: Source) -> None:
    await source.reader.ask(lambda: f"SELECT {MARK} 1 FROM {source.schema.name.sql} LIMIT 0")


@contextlib.contextmanager
def _noting_errors(status: Status) -> Iterator[None]:
    try:
        yield
    except (DatabaseError, SetupError) as error:
        status.error = status.error or str(error)

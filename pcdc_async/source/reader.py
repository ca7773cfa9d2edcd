"""Running queries on a captured table: again after an ALTER, and in pages of a bounded size.

Queries are given as functions, which are called again if the table turns out to have changed.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pcdc_async.api.rows import Raw
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import Code, DatabaseError, ReplyTooLarge
from pcdc_async.mysql.queries import MARK
from pcdc_async.runtime import metrics
from pcdc_async.server.budget import Budget, timed_results, timed_sql
from pcdc_async.server.database import Database, Purpose
from pcdc_async.source.schema import Schema
from pcdc_async.source.selection import Selection

PAGE_BYTES = 4 * 2**20
"""What a page aims at. One that passes four times this is dropped, and read again in fewer rows."""
_PAGE_ROWS = 25_000
_PARTITION_BYTES = 10 * PAGE_BYTES
_ROWS_FOR_STATISTICS = 1000
_SMALL_ROWS = 1000
"""A read of no more rows may share its packet with those of other captures."""
_MOST_SHAPES = 10
"""A read gives up for now if the table has changed so often during it."""


@dataclass(frozen=True, slots=True)
class Reply:
    selection: Selection
    """The table's shape when the rows were read."""
    rows: Sequence[Raw]
    size: int
    seconds: float = 0
    """For a timed read: how long it took on the server's clock."""
    limit: int = 0

    @property
    def pages(self) -> float:
        """The memory that these rows take, in full pages. Short rows take more than their bytes."""
        return max(self.size / PAGE_BYTES, len(self.rows) / _PAGE_ROWS)


class Reader:
    def __init__(self, database: Database, schema: Schema, settings: CaptureSettings) -> None:
        self.database, self.schema = database, schema
        self._poll_seconds = metrics.QUERY_SECONDS.labels(settings.name, "poll")
        self._page_seconds = metrics.QUERY_SECONDS.labels(settings.name, "page")
        self._settings = settings
        self._rows_that_fit = self._rows_in(PAGE_BYTES, settings.batch_size)

    @property
    def partition_rows(self) -> int:
        """Unless the config sets it, fewer for large rows, so that all workers get a share."""
        most = self._settings.partition_rows
        is_set = "partition_rows" in self._settings.model_fields_set
        return most if is_set else self._rows_in(_PARTITION_BYTES, most)

    def _rows_in(self, size: int, most: int) -> int:
        """By the table's statistics. Those of a small table mostly count its free space."""
        table = self.schema.table
        if table.estimated_rows < _ROWS_FOR_STATISTICS or not table.row_bytes:
            return most
        return max(1, min(most, size // table.row_bytes))

    async def ask(self, sql: Callable[[], str], budget: Budget | None = None) -> Sequence[Raw]:
        """Run a small query."""
        while True:
            table = (await self.schema.current()).table
            try:
                with self._poll_seconds.time():
                    results = (
                        budget.run(sql()) if budget else self._run("polls", sql(), is_small=True)
                    )
                    return (await results)[-1].rows
            except DatabaseError as error:
                await self.schema.refresh_or_raise(error, table)

    async def read(
        self,
        sql: Callable[[], str],
        max_bytes: int | None = None,
        budget: Budget | None = None,
        timed: bool = False,
        is_small: bool = False,
    ) -> Reply:
        """Read rows, and prove in the same packet that no column was added or changed meanwhile."""
        schema = self.schema
        for _ in range(_MOST_SHAPES):
            selection = await schema.current()
            packet = (
                f"{sql()};\nSELECT {MARK} {schema.name.fingerprint_sql}, {schema.trigger_count_sql}"
            )
            packet = timed_sql(packet) if timed else packet
            try:
                with self._page_seconds.time():
                    if budget:
                        results = await budget.run(packet)
                    else:
                        results = await self._run("pages", packet, max_bytes, is_small)
            except DatabaseError as error:
                await schema.refresh_or_raise(error, selection.table)
                continue
            seconds, (read, proof) = timed_results(results) if timed else (0, results)
            if proof.rows[0] == (selection.table.fingerprint, schema.expected_triggers):
                return Reply(selection, read.rows, read.reply_size, seconds)
            await schema.refresh()
        raise DatabaseError(
            Code.TABLE_CHANGED,
            f"the columns of {schema.name.sql} differ from one statement to the next, as when "
            "several replicas answer and only some have applied an ALTER",
        )

    async def read_what_fits(
        self, sql: Callable[[int], str], most: int, timed: bool = False
    ) -> Reply:
        """Pages are sized for their bytes, and for their time, since `where` may be slow."""
        limit, began = min(most, self._rows_that_fit), time.monotonic()
        try:
            max_bytes = 4 * PAGE_BYTES if limit > 1 else None
            is_small = most <= _SMALL_ROWS
            reply = await self.read(lambda: sql(limit), max_bytes, timed=timed, is_small=is_small)
        except ReplyTooLarge:
            reply = None  # the error holds what was received, and must be gone before the next try
        except DatabaseError as error:
            if error.timed_out:
                self._rows_that_fit = max(1, limit // 8)
            raise
        if not reply:
            self._rows_that_fit = max(1, limit // 8)
            return await self.read_what_fits(sql, self._rows_that_fit, timed)
        if reply.rows:
            seconds = max(time.monotonic() - began, 1e-6)
            room = min(PAGE_BYTES / reply.size, self.database.settings.query_timeout / 4 / seconds)
            self._rows_that_fit = max(1, min(int(room * len(reply.rows)), 2 * self._rows_that_fit))
        return replace(reply, limit=limit)

    async def _run(
        self, purpose: Purpose, sql: str, max_bytes: int | None = None, is_small: bool = False
    ) -> list[Result]:
        return await self.database.run(
            purpose,
            sql,
            max_bytes=max_bytes,
            table=self.schema.name.sql,
            is_small=is_small,
        )


class BilledReader(Reader):
    """For long work beside a capture. It leaves the connections for polls alone."""

    def __init__(
        self, reader: Reader, settings: CaptureSettings, charge: Callable[[float], None]
    ) -> None:
        """`charge` gets the seconds of each query."""
        super().__init__(reader.database, reader.schema, settings)
        self._poll_seconds, self._charge = self._page_seconds, charge

    async def _run(
        self, purpose: Purpose, sql: str, max_bytes: int | None = None, is_small: bool = False
    ) -> list[Result]:
        began = time.monotonic()
        try:
            return await super()._run("pages", sql, max_bytes)
        finally:
            self._charge(time.monotonic() - began)

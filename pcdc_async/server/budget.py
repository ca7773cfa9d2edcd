"""Keeping a query that we repeat to a small share of one server core.

Such a query is normally instant. It is slow if it must pass many index entries that it may not
return: those of an open transaction, or deleted ones that the server has yet to remove.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Self

from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.queries import MARK
from pcdc_async.mysql.text import Sql
from pcdc_async.server.database import Database, Purpose

SEE_UNCOMMITTED = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;\n"
"""Before one statement. It then stops at the first entry of an open transaction, where it would
otherwise look each one up in the undo log. Never use it for rows that are delivered."""

_NOW = f"SELECT {MARK} UTC_TIMESTAMP(6)"
_FREE_SECONDS, _FREE_SECONDS_A_ROW = 0.01, 10e-6
_SAVED_SECONDS = 0.1
_LONGEST_PAUSE = 150.0

_RunTimed = Callable[[str], Awaitable[tuple[float, list[Result]]]]


def timed_sql(sql: str) -> str:
    """The server's clock times these statements, so a slow network or daemon adds little."""
    return f"{_NOW};\n{sql};\n{_NOW}"


def timed_results(results: list[Result]) -> tuple[float, list[Result]]:
    """The seconds that the statements of `timed_sql` took, and their results."""
    began, *results, ended = results
    return max(0, (ended.rows[0][0] - began.rows[0][0]).total_seconds()), results


class Budget:
    def __init__(self, run_timed: _RunTimed, share: float, query_timeout: float) -> None:
        self.excess = 0.0
        """The server's seconds that the last query took above what its result explains."""
        self._run_timed, self._share, self._query_timeout = run_timed, share, query_timeout
        self._paid_at = float("-inf")

    @classmethod
    def of_table(cls, database: Database, purpose: Purpose, share: float, table: Sql) -> Self:
        async def run_timed(sql: str) -> tuple[float, list[Result]]:
            is_small = purpose == "polls" and not budget.excess
            results = await database.run(purpose, timed_sql(sql), table=table, is_small=is_small)
            return timed_results(results)

        budget = cls(run_timed, share, database.settings.query_timeout)
        return budget

    @property
    def pause(self) -> float:
        """How long the next query should wait."""
        return max(0, self._paid_at - _SAVED_SECONDS / self._share - time.monotonic())

    async def wait(self) -> None:
        if pause := self.pause:
            await asyncio.sleep(pause)

    async def run(self, sql: str) -> list[Result]:
        try:
            seconds, results = await self._run_timed(sql)
        except DatabaseError as error:
            if error.timed_out:
                self._spend(self._query_timeout)
            raise
        rows = sum(len(result.rows) for result in results)
        self._spend(max(0, seconds - _FREE_SECONDS - rows * _FREE_SECONDS_A_ROW))
        return results

    def _spend(self, excess: float) -> None:
        # One slow query may only have waited for a lock. Two in a row show a cost.
        cost, self.excess = min(excess, self.excess), excess
        self._paid_at = max(self._paid_at, time.monotonic()) + min(
            cost / self._share, _LONGEST_PAUSE
        )

"""Where our tables are: on the source, on another MySQL server, or in an SQLite file.

The rest of this package runs the same named statements on each.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar

from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.server.database import Database
from pcdc_async.server.presence import Presence

K = TypeVar("K", bound=Hashable)
Rows = Sequence[tuple[Any, ...]]
Purpose = Literal["state", "polls"]
"""Reports go as "polls", so that they never hold up a lease."""

_ROWS_A_DELETE = 5000


class StateLost(Exception):
    """The file was removed or replaced while this process had it open. Only a new start helps."""


class StateServer(ABC):
    name: str
    """For messages."""
    source: Database | None = None
    """The source server, if our tables are on it."""
    presence: Presence

    @property
    def failovers(self) -> int:
        """How often a new connection has led to another server."""
        return 0

    def is_on(self, database: Database) -> bool:
        """Whether our tables are on that server, which is connected."""
        return False

    @abstractmethod
    async def connect(self) -> None: ...

    async def absence(self) -> str | None:
        """In words, if its file is missing. A wrong path must not pass for an empty state."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def table(self, name: str) -> Sql:
        """One of our tables, as a statement names it."""

    @abstractmethod
    def fold(self, table: str) -> str:
        """Two names give the same result if they name the same table."""

    @abstractmethod
    def literal(self, value: object) -> Sql: ...

    @abstractmethod
    def sql(self, name: str, /, **values: object) -> Sql:
        """A named statement of `sql/`."""

    @abstractmethod
    def time_of(self, text: str) -> datetime:
        """A time that a statement has cast to text."""

    @abstractmethod
    async def run(self, sql: str, purpose: Purpose = "state") -> list[Result]:
        """A result for each statement. Any failure is a DatabaseError or a SetupError."""

    @abstractmethod
    async def run_timed(self, sql: str, purpose: Purpose = "state") -> tuple[float, list[Result]]:
        """With the seconds that the statements took there."""

    @abstractmethod
    async def define(self, sql: str) -> None:
        """Run one CREATE, ALTER or DROP. It soon gives up if the table is in use."""

    @abstractmethod
    async def ask_each(self, selects: Mapping[K, Sql]) -> dict[K, list[tuple[Any, ...]]]:
        """The rows of each select, which is what follows SELECT. One that fails is left out."""

    @abstractmethod
    async def now(self) -> datetime:
        """In UTC. Leases, versions and the times in the ledger go by this clock."""

    async def run_small(self, sql: str) -> list[Result]:
        """For the statements that each delivery needs. They are quick and return little, so those
        of many captures may share a round trip."""
        return await self.run(sql)

    async def rows(self, sql: str, purpose: Purpose = "state") -> Rows:
        return (await self.run(sql, purpose))[-1].rows

    async def value(self, sql: str) -> Any:
        """The first value of the first row, or None."""
        rows = await self.rows(sql)
        return rows[0][0] if rows else None

    async def write_with_retry(self, sql: str, deadline: float) -> Result:
        """Try again through an outage until the loop's time `deadline`.

        Returns the result of the last statement.
        """
        pause = 0.05
        while True:
            try:
                return (await self.run_small(sql))[-1]
            except DatabaseError as error:
                if not error.transient or asyncio.get_running_loop().time() + pause > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)

    async def delete_in_steps(self, table: Sql, rows: Sql) -> None:
        """`rows` is what follows WHERE. If it finds none, nothing is written."""
        while await self.rows(f"SELECT 1 FROM {table} WHERE {rows} LIMIT 1"):
            await self.run(self.sql("delete_some", table=table, rows=rows, limit=_ROWS_A_DELETE))

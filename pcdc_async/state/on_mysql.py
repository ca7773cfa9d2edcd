"""Our tables on a MySQL server: the source, or another one."""

import contextlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql, literal, quote
from pcdc_async.server.budget import timed_results, timed_sql
from pcdc_async.server.clock import Clock
from pcdc_async.server.database import Database
from pcdc_async.server.presence import NamedLocks
from pcdc_async.server.replica_guard import ReplicaGuard
from pcdc_async.state.server import K, Purpose, StateServer
from pcdc_async.state.unions import ask_each

SHORT_LOCK_WAIT = "SET SESSION lock_wait_timeout = 1"
"""While DDL waits for a table, the application's statements wait behind it."""


class OnMySQL(StateServer):
    def __init__(
        self, database: Database, clock: Clock, is_source: bool, guard: ReplicaGuard | None = None
    ) -> None:
        self.database, self._clock, self._guard = database, clock, guard
        self.schema = database.settings.state_database
        self.source = database if is_source else None
        self.name = quote(self.schema) + f" at {database.settings.address}" * (not is_source)
        self.presence = NamedLocks(database)

    @property
    def failovers(self) -> int:
        return self.database.failovers

    def is_on(self, database: Database) -> bool:
        return self.database.server == database.server

    async def connect(self) -> None:
        if not self.source:
            await self.database.connect()

    def close(self) -> None:
        self.database.close()

    def table(self, name: str) -> Sql:
        return quote(self.schema, name)

    def fold(self, table: str) -> str:
        return self.database.fold(table)

    def literal(self, value: object) -> Sql:
        return literal(value)

    def sql(self, name: str, /, **values: object) -> Sql:
        return query(name, state_database=self.schema, **values)

    def time_of(self, text: str) -> datetime:
        return datetime.fromisoformat(text)

    async def run(self, sql: str, purpose: Purpose = "state") -> list[Result]:
        return await self._run(sql, purpose, is_small=False)

    async def run_small(self, sql: str) -> list[Result]:
        return await self._run(sql, "state", is_small=True)

    async def run_timed(self, sql: str, purpose: Purpose = "state") -> tuple[float, list[Result]]:
        return timed_results(await self.run(timed_sql(sql), purpose))

    async def define(self, sql: str) -> None:
        server = await self._guard.require_no_replica() if self._guard else None
        with self._named_in_errors():
            await self.database.define(f"{SHORT_LOCK_WAIT}; {sql}", only_on=server)

    async def ask_each(self, selects: Mapping[K, Sql]) -> dict[K, list[tuple[Any, ...]]]:
        return await ask_each(self.database, selects)

    async def now(self) -> datetime:
        return (await self._clock.read()).utc

    async def _run(self, sql: str, purpose: Purpose, is_small: bool) -> list[Result]:
        server = await self._guard.server_for(sql) if self._guard else None
        with self._named_in_errors():
            return await self.database.run(purpose, sql, only_on=server, is_small=is_small)

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """A server's own errors do not say which server it is, and people would try the source."""
        try:
            yield
        except DatabaseError as error:
            if self.source or not error.is_from_server:
                raise
            message = f"the state's server says: {error.message}"
            raise DatabaseError(error.code, message, timed_out=error.timed_out) from None

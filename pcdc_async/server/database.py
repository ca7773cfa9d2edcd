"""The source server: a few small pools, and proof that every statement ran on the same server."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import SourceSettings
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.pool import Pool, Session
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql, literal
from pcdc_async.server.locked_tables import LockedTables, trial_sql

log = structlog.get_logger()

_DDL_TIMEOUT = 3600
_ROWS_A_DELETE = 5000

Purpose = Literal["state", "polls", "probes", "pages", "trials"]


class _TrialFailed(Exception):
    """The table did not open in time, and no other statement of the packet has run."""


class Database:
    """Each purpose has its own connections, so that slow pages never hold up a lease or a seal."""

    def __init__(self, settings: SourceSettings, workers: int) -> None:
        self.settings = settings
        # A statement soon gives up on a locked table, and frees its connection for other captures.
        self._pools: dict[Purpose, Pool] = {
            "state": Pool(settings, 3, lock_wait=2),
            "polls": Pool(settings, 2, lock_wait=1),
            "probes": Pool(settings, 1, lock_wait=1),
            "pages": Pool(settings, workers + 1, lock_wait=1, fast=True),
            "trials": Pool(settings, 1, lock_wait=2),
        }
        self.locked = LockedTables(self._is_in_time)
        self._whoami = query("whoami")
        self._server_of: WeakKeyDictionary[Session, str] = WeakKeyDictionary()
        self._server: str | None = None
        self.failovers = 0
        """How often a new connection has led to another server."""
        self.account = ""
        """Who we are, as a GRANT names it."""
        self.is_mariadb = self._ignores_case = False

    async def connect(self) -> None:
        sql = "SELECT CURRENT_USER(), VERSION(), @@lower_case_table_names"
        ((account, version, self._ignores_case),) = await self.rows("polls", sql)
        user, _, host = account.rpartition("@")
        self.account = f"{literal(user)}@{literal(host)}"
        self.is_mariadb = "MariaDB" in version

    def fold(self, table: str) -> str:
        """Two names give the same result if they name the same table."""
        return table.lower() if self._ignores_case else table

    async def run(
        self,
        purpose: Purpose,
        sql: str,
        *,
        timeout: float | None = None,
        max_bytes: int | None = None,
        table: Sql | None = None,
    ) -> list[Result]:
        """A result for each statement. With `table`, which they read, they take no connection
        while that is locked."""
        if table and self.locked.has_others(table):
            packet = f"{trial_sql(table)};\n{sql}"
            with contextlib.suppress(_TrialFailed):
                return (await self._run(purpose, packet, timeout, max_bytes, table))[1:]
            await self.locked.until_open(table)
        return await self._run(purpose, sql, timeout, max_bytes)

    async def _is_in_time(self, trial: str) -> bool:
        with contextlib.suppress(_TrialFailed):
            return bool(await self._run("trials", trial, None, None, tried=Sql("")))
        return False

    async def _run(
        self,
        purpose: Purpose,
        sql: str,
        timeout: float | None,
        max_bytes: int | None,
        tried: Sql | None = None,
    ) -> list[Result]:
        """The statements share a packet with a question for the server's name, which no proxy can
        send anywhere else, so even an empty page proves where it was read.

        `tried` is the table whose trial is the first statement.
        """
        try:
            async with self._pools[purpose].session() as session:
                if session not in self._server_of:
                    await self._record_server_identity(session)
                deadline = time.monotonic() + (timeout or self.settings.query_timeout)
                try:
                    if tried not in self.locked:
                        *results, proof = await session.run(
                            f"{sql};\n{self._whoami}", timeout=timeout, max_bytes=max_bytes
                        )
                        self._require_same_server(session, proof.rows[0][0])
                        return results
                except DatabaseError as error:
                    is_early = error.timed_out and time.monotonic() < deadline
                    if tried is None or not (is_early and error.is_from_server):
                        raise
            raise _TrialFailed  # out here, so that the connection stays open
        except DatabaseError as error:
            if error.code == Code.CONNECTION_LOST:
                self.close()  # the others are likely dead too, and each would wait out a deadline
            raise

    async def define(self, sql: str) -> None:
        """Run DDL, last in its packet: MySQL would keep a `;` as part of a trigger's body."""
        async with self._pools["state"].session() as session:
            await session.run(sql, timeout=_DDL_TIMEOUT)

    async def rows(
        self, purpose: Purpose, sql: str, *, table: Sql | None = None
    ) -> Sequence[tuple[Any, ...]]:
        return (await self.run(purpose, sql, table=table))[-1].rows

    async def value(self, purpose: Purpose, sql: str) -> Any:
        """The first value of the first row, or None."""
        rows = await self.rows(purpose, sql)
        return rows[0][0] if rows else None

    async def delete_in_steps(self, rows: Sql) -> None:
        """`rows` is a FROM clause and its condition. If it finds none, nothing is written."""
        while await self.rows("state", f"SELECT 1 {rows} LIMIT 1"):
            await self.run("state", f"DELETE {rows} LIMIT {_ROWS_A_DELETE}")

    def close(self) -> None:
        """Close the idle connections."""
        for pool in self._pools.values():
            pool.close()

    def split_error(self) -> SetupError:
        return SetupError(
            f"statements sent to {self.settings.address} ran on different servers, as behind a "
            "proxy that splits reads from writes. A page read from a replica would lose rows: "
            "connect to the primary itself, or have the proxy send all of this user's queries there"
        )

    def failover_error(self) -> DatabaseError:
        message = f"another server now answers at {self.settings.address}"
        return DatabaseError(Code.CONNECTION_LOST, message)

    def _require_same_server(self, session: Session, server: str) -> None:
        if server != self._server_of[session]:
            raise self.split_error()
        if server != self._server:
            raise self.failover_error()

    async def _record_server_identity(self, session: Session) -> None:
        server = self._server_of[session] = (await session.query(self._whoami))[0][0]
        if self._server not in (None, server):
            log.warning("another server answers now", was=self._server, now=server)
            self.failovers += 1
            self.close()
        self._server = server

"""A server at an address: a few small pools, and proof of where each statement ran."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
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
from pcdc_async.server.packets import PacketQueue, Request, packet_of, replies_in

log = structlog.get_logger()

_DDL_TIMEOUT = 3600
_ROWS_A_DELETE = 5000
_SLOW_PACKET = 1.0
_SHARED_PAGES = 2**20
"""The most bytes that the pages of one packet may have together."""
SAME_START = 1.5
"""A server tells its uptime in whole seconds."""
_TRIES_A_SERVER, _MOST_TRIES = 20, 200
"""Ours is gone once one other has answered so often. That holds for any number of servers."""

Purpose = Literal["state", "polls", "probes", "pages", "trials"]


class _TrialFailed(Exception):
    """The table did not open in time, and no other statement of the packet has run."""


class Database:
    """Each purpose has its own connections, so that slow pages never hold up a lease or a seal."""

    def __init__(self, settings: SourceSettings, workers: int, may_be_many: bool = False) -> None:
        """With `may_be_many`, the address may lead to several servers. We then keep to one while
        we can, so that reads do not go back and forth in time, but take the reply of any."""
        self.settings, self.may_be_many = settings, may_be_many
        # A statement soon gives up on a locked table, and frees its connection for other captures.
        self._pools: dict[Purpose, Pool] = {
            "state": Pool(settings, 3, lock_wait=2),
            "polls": Pool(settings, 2, lock_wait=1),
            "probes": Pool(settings, 1, lock_wait=1),
            "pages": Pool(settings, workers + 1, lock_wait=1, fast=True),
            "trials": Pool(settings, 1, lock_wait=2),
        }
        self._queues = {
            p: PacketQueue(
                partial(self._send, p, max_bytes=_SHARED_PAGES if p == "pages" else None)
            )
            for p in self._pools
        }
        # Only so many other requests stand in a pool's line, so a shared packet soon has its turn.
        self._alone = {p: asyncio.Semaphore(pool.size) for p, pool in self._pools.items()}
        self._slow: set[tuple[Purpose, Sql | None]] = set()
        self.locked = LockedTables(self._is_in_time)
        self._whoami = query("whoami")
        self._server_of: WeakKeyDictionary[Session, str] = WeakKeyDictionary()
        self._preferred: str | None = None
        self.server: str | None = None
        """The identity of the one that we use."""
        self.failovers = 0
        """How often we have turned to another server."""
        self.follows_restarts = False
        self.started_at = 0.0
        """When that server started, in seconds since 1970 on its own clock."""
        self._start_asked = 0, float("-inf")
        self.restarts = 0
        """How often we have seen that change."""
        self.strays = 0
        """How many replies we have taken from another server than the one that we use."""
        self.admit: Callable[[Session, str], Awaitable[None]] | None = None
        """Gets each session and its server before we use them, and raises to refuse the server."""
        self.has_met_others = False
        """Whether a connection or a reply has come from another server, with `may_be_many`."""
        self.account = ""
        """Who we are, as a GRANT names it."""
        self.is_mariadb = self._ignores_case = False

    def prefer(self, server: str | None) -> None:
        """Before the first connection: a `server` to look for, if the address may lead to many."""
        self._preferred = server

    @property
    def detours(self) -> int:
        """While this stays the same, all replies come from one run of one server."""
        return self.failovers + self.strays + self.restarts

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
        only_on: str | None = None,
        is_small: bool = False,
    ) -> list[Result]:
        """A result for each statement. With `table`, which they read, they take no connection
        while that is locked. With `only_on`, they are not sent to another server than that.
        `is_small` says that they are quick and return little, and so may share a packet."""
        if table and self.locked.has_others(table):
            request = Request(f"{trial_sql(table)};\n{sql}", table, only_on)
            with contextlib.suppress(_TrialFailed):
                return (await self._run(purpose, request, timeout, max_bytes, is_small))[1:]
            await self.locked.until_open(table)
        return await self._run(purpose, Request(sql, None, only_on), timeout, max_bytes, is_small)

    async def _is_in_time(self, trial: str) -> bool:
        with contextlib.suppress(_TrialFailed):
            return bool(await self._run("trials", Request(trial, tried=Sql(""))))
        return False

    async def _run(
        self,
        purpose: Purpose,
        request: Request,
        timeout: float | None = None,
        max_bytes: int | None = None,
        is_small: bool = False,
    ) -> list[Result]:
        if is_small and self._pools[purpose].is_busy and (purpose, request.tried) not in self._slow:
            await self._queues[purpose].run(request)
            if purpose != "state" and request.may_have_failed_for_another:  # reads can be repeated
                request.outcome = None
        if request.outcome is None:
            async with self._alone[purpose]:
                await self._send(purpose, lambda: [request], timeout, max_bytes)
        return request.results()

    async def _send(
        self,
        purpose: Purpose,
        take: Callable[[], list[Request]],
        timeout: float | None = None,
        max_bytes: int | None = None,
    ) -> None:
        """Run some requests in one packet. An error that is raised concerns them all."""
        try:
            async with self._session(purpose) as session:
                requests = take()
                for request in requests:
                    if request.only_on not in (None, self._server_of[session]):
                        raise self.failover_error()
                    if request.tried in self.locked:
                        request.outcome = _TrialFailed()
                if requests := [request for request in requests if not request.outcome]:
                    with self._noting_the_slow(purpose, requests):
                        await self._exchange(session, requests, timeout, max_bytes)
        except DatabaseError as error:
            if error.code == Code.CONNECTION_LOST:
                self.close()  # the others are likely dead too, and each would wait out a deadline
            raise

    @contextlib.contextmanager
    def _noting_the_slow(self, purpose: Purpose, requests: Sequence[Request]) -> Iterator[None]:
        """After a slow packet, each of its tables is read alone until that is quick."""
        began = time.monotonic()
        try:
            yield
        finally:
            tables = {(purpose, request.tried) for request in requests if request.tried}
            is_slow = time.monotonic() > began + _SLOW_PACKET
            (self._slow.update if is_slow else self._slow.difference_update)(tables)

    async def _exchange(
        self,
        session: Session,
        requests: Sequence[Request],
        timeout: float | None,
        max_bytes: int | None,
    ) -> None:
        """The server's error is that of one request, and those after it do not run."""
        deadline, failure = time.monotonic() + (timeout or self.settings.query_timeout), None
        for request in requests:
            request.has_neighbours = len(requests) > 1
        try:
            results = await session.run(packet_of(requests), timeout=timeout, max_bytes=max_bytes)
        except DatabaseError as error:
            if not error.is_from_server or time.monotonic() >= deadline:
                raise
            results, failure = session.driver.take_results_before_error(), error
        replies = list(replies_in(results, len(requests)))
        for request, (own, server) in zip(requests, replies, strict=False):
            self._check_server(session, server)
            request.outcome = own
        if failure:
            failed = requests[len(replies)]
            if failure.timed_out and failed.tried is not None:
                failed.outcome = _TrialFailed()
            else:
                failed.outcome = failure
                session.driver.close()  # which rolls back an open transaction

    async def define(self, sql: str, only_on: str | None = None) -> None:
        """Run DDL, last in its packet: MySQL would keep a `;` as part of a trigger's body."""
        async with self._session("state") as session:
            if only_on not in (None, self._server_of[session]):
                raise self.failover_error()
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
            "connect to the primary itself, or have the proxy send all of this user's queries "
            "there. To read from several servers, set compare = true on every capture, and give "
            "[state] a url that leads to one file or server"
        )

    def failover_error(self) -> DatabaseError:
        message = f"another server now answers at {self.settings.address}"
        return DatabaseError(Code.CONNECTION_LOST, message)

    def _check_server(self, session: Session, server: str) -> None:
        if self.may_be_many:
            self.strays += server != self.server
            self.has_met_others |= server != self.server
        elif server != self._server_of[session]:
            raise self.split_error()
        elif server != self.server:
            raise self.failover_error()

    @contextlib.asynccontextmanager
    async def _session(self, purpose: Purpose) -> AsyncIterator[Session]:
        others = Counter[str]()
        while True:
            async with self._pools[purpose].session() as session:
                if is_new := session not in self._server_of:
                    self._server_of[session] = (await session.query(self._whoami))[0][0]
                server = self._server_of[session]
                if self.may_be_many and (self.server or self._preferred) not in (None, server):
                    others[server] += is_new
                    self.has_met_others |= self.server is not None
                    if others[server] < _TRIES_A_SERVER and others.total() < _MOST_TRIES:
                        session.driver.close()
                        continue
                if self.admit:
                    await self.admit(session, server)
                if is_new:
                    self._turn_to(server)
                if is_new and self.follows_restarts:
                    await self._note_start(session)
                yield session
                return

    async def _note_start(self, session: Session) -> None:
        """A restart may have been on a restored data folder. It takes longer than a second."""
        if self.failovers == self._start_asked[0] and time.monotonic() < self._start_asked[1] + 1:
            return
        self._start_asked = self.failovers, time.monotonic()
        now, uptime = await session.run(query("server_start"))
        started_at = float(now.rows[0][0]) - float(uptime.rows[0][1]) if uptime.rows else 0.0
        if abs(started_at - self.started_at) > SAME_START:
            self.restarts += bool(self.started_at)
            self.started_at = started_at

    def _turn_to(self, server: str) -> None:
        if self.server not in (None, server):
            log.warning("another server answers now", was=self.server, now=server)
            self.failovers += 1
            self.close()
        self.server = server

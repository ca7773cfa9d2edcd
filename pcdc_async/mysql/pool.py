"""A pool of sessions."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pcdc_async.mysql.drivers import FAST_INSTALLED, Aiomysql, AiomysqlByColumn, Asyncmy, Driver
from pcdc_async.mysql.session import Session
from pcdc_async.mysql.settings import MySQLSettings

__all__ = ["Pool", "Session"]


class Pool:
    """Opens up to `size` sessions when they are needed. Callers get them in order of arrival.

    `fast` is for large results. Their rows are then a sequence that need not be a list.
    A session that nobody has used for `idle_timeout` seconds is closed.
    """

    def __init__(
        self,
        settings: MySQLSettings,
        size: int,
        *,
        lock_wait: int = 10,
        fast: bool = False,
        idle_timeout: float = 20.0,
    ) -> None:
        self.settings, self.size = settings, size
        self._driver: type[Driver] = Aiomysql
        if fast:
            self._driver = Asyncmy if FAST_INSTALLED else AiomysqlByColumn
        self._tls = settings.tls_context()
        self._lock_wait = lock_wait
        self._turns = asyncio.Semaphore(size)
        self._idle: deque[Session] = deque()
        self._idle_timeout = idle_timeout
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_busy(self) -> bool:
        """Whether a caller would have to wait for a session."""
        return self._turns.locked()

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Any exception closes the connection, which also rolls back an open transaction."""
        async with self._turns:
            session = self._reuse() or await self._connect()
            try:
                yield session
            except BaseException:
                session.driver.close()
                raise
            session.idle_since = time.monotonic()
            self._idle.append(session)
            self._set_timer()

    async def query(self, sql: str) -> Sequence[tuple[Any, ...]]:
        async with self.session() as session:
            return await session.query(sql)

    def close(self, idle_for: float = 0) -> None:
        """Close the connections that are not in use. The pool can still open new ones."""
        while self._idle and self._idle[0].idle_since + idle_for <= time.monotonic():
            self._idle.popleft().driver.close()
        if self._timer and not self._idle:
            self._timer.cancel()
            self._timer = None

    def _set_timer(self) -> None:
        if self._idle and not self._timer:
            delay = self._idle[0].idle_since + self._idle_timeout - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._close_unused)

    def _close_unused(self) -> None:
        self._timer = None
        self.close(idle_for=self._idle_timeout)
        self._set_timer()

    def _reuse(self) -> Session | None:
        self.close(idle_for=self._idle_timeout)
        while self._idle:
            session = self._idle.pop()
            if session.driver.alive:
                return session
            session.driver.close()
        return None

    async def _connect(self) -> Session:
        if self.settings.tls_ca or self.settings.tls_cert:  # the files may have been renewed
            self._tls = self.settings.tls_context()
        session = Session(self._driver(), self.settings)
        try:
            await session.open(self._tls, self._lock_wait)
        except BaseException:
            session.driver.close()
            raise
        return session

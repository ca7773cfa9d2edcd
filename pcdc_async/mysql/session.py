"""One connection with a known state. When we cancel a statement, the server ends it too."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import Sequence
from typing import Any

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql import variables
from pcdc_async.mysql.drivers import Driver, Result
from pcdc_async.mysql.failures import Code, DatabaseError, ReplyTooLarge, login_failure, translate
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.settings import MySQLSettings
from pcdc_async.mysql.text import render

_KILL_TIMEOUT = 2.0

_STARTED_BY = """SHOW GLOBAL STATUS
WHERE Variable_name = 'Uptime' AND UNIX_TIMESTAMP() - Value <= {time}"""

_pending_kills: set[asyncio.Task[None]] = set()


async def finish_kills() -> None:
    """End the long statements that were cancelled in this loop, without waiting for deadlines."""
    kills = [task for task in _pending_kills if task.get_loop() is asyncio.get_running_loop()]
    for task in kills:
        task.cancel()
    await asyncio.gather(*kills, return_exceptions=True)


class Session:
    """A connection that uses UTC, autocommit and READ COMMITTED, and has no default database."""

    def __init__(self, driver: Driver, settings: MySQLSettings) -> None:
        self.driver = driver
        self.settings = settings
        self.idle_since = 0.0
        self._tls: ssl.SSLContext | None = None
        self._time_limit = settings.query_timeout
        self._identity: tuple[Any, ...] | None = None

    async def open(self, tls: ssl.SSLContext | None, lock_wait: int) -> None:
        self._tls = tls
        await self._log_in()
        found = await self.query(variables.first_statements(self._time_limit, lock_wait))
        who = f"SELECT CONNECTION_ID(), UNIX_TIMESTAMP(), ({query('whoami')})"
        (self._identity,) = await self.query(f"{variables.remaining_statements(found)};\n{who}")

    async def run(
        self, sql: str, *, timeout: float | None = None, max_bytes: int | None = None
    ) -> list[Result]:
        """Run statements separated by `;` in one round trip. After an error, no more of them run.

        Cancelling the call ends them on the server. With a `timeout` above `query_timeout` they
        may run until then, so that a long ALTER is not started again and again.
        """
        seconds = timeout or self.settings.query_timeout
        deadline = time.monotonic() + seconds
        try:
            async with asyncio.timeout(seconds):
                if seconds != self._time_limit:
                    await self.driver.run(variables.time_limit(seconds), None)
                    self._time_limit = seconds
                results = await self.driver.run(sql, max_bytes)
            if time.monotonic() >= deadline:
                raise TimeoutError  # MySQL's time limit can cut a result short with no error
            return results
        except asyncio.CancelledError:
            if seconds > self.settings.query_timeout:
                _pending_kills.add(task := asyncio.create_task(self._kill_at(deadline)))
                task.add_done_callback(_pending_kills.discard)
            else:
                await self._kill()
            raise
        except TimeoutError:
            silence = f"MySQL at {self.settings.address} did not answer within {seconds:g} s"
            failure = DatabaseError(Code.CONNECTION_LOST, silence, timed_out=True)
        except ReplyTooLarge:
            raise
        except Exception as error:
            failure = translate(error, self.settings.address, self.driver.alive)
        if not failure.is_from_server:
            await self._kill()
        raise failure

    async def query(self, sql: str) -> Sequence[tuple[Any, ...]]:
        return (await self.run(sql))[-1].rows

    async def _log_in(self) -> None:
        try:
            async with asyncio.timeout(self.settings.connect_timeout):
                await self.driver.connect(self.settings, self._tls)
        except SetupError:
            raise
        except Exception as error:
            raise login_failure(error, self.settings.address) from None

    async def _kill_at(self, deadline: float) -> None:
        """Kill the statement at the deadline, or sooner if the process stops."""
        try:
            await asyncio.sleep(deadline - time.monotonic())
        finally:
            await self._kill()

    async def _kill(self) -> None:
        """Kill the statement from a new connection, since closing its socket does not end it."""
        self.driver.close()
        identity, self._identity = self._identity, None
        if not identity:
            return
        id, logged_in_at, server = identity
        killer = Session(type(self.driver)(), self.settings)
        killer._tls = self._tls
        # If this fails, the time limit and the lock timeouts on the server remain.
        with (
            contextlib.closing(killer.driver),
            contextlib.suppress(DatabaseError, SetupError, TimeoutError),
        ):
            async with asyncio.timeout(_KILL_TIMEOUT):
                await killer._log_in()
                *_, same_process, found = await killer.run(
                    f"{variables.first_statements(self.settings.query_timeout, 1)};\n"
                    f"{render(_STARTED_BY, time=logged_in_at)};\n{query('whoami')}"
                )
                # After a restart or a failover, the id may belong to someone else.
                if same_process.rows and found.rows[0][0] == server:
                    await killer.run(f"KILL {id}")

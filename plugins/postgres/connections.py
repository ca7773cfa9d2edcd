"""The connections to one database, which all of its tables share. All work is in transactions."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
import structlog
from pydantic import SecretStr

from pcdc_async import SetupError
from pcdc_plugins.postgres.errors import DRIVER_ERRORS

if TYPE_CHECKING:
    Session: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Session = Any

T = TypeVar("T")
Work = Callable[[Session], Awaitable[T]]

log = structlog.get_logger()

_APPLICATION = "pcdc-async"
_CONNECT_TIMEOUT = 10
_ATTEMPTS = 4

# Readers queue behind an ALTER that waits, so a wait is short. It is longer than the second after
# which the server looks for a deadlock. The other settings fix how values are spelled.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SET LOCAL statement_timeout = {statement};
SET LOCAL idle_in_transaction_session_timeout = {idle};
SET LOCAL TIME ZONE 0;
SET LOCAL DateStyle = ISO;
SET LOCAL IntervalStyle = postgres;
SET LOCAL bytea_output = hex;
SET LOCAL extra_float_digits = 3;
SET LOCAL jit = off;
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off'"""

# No timeout of the server ends a session whose client has stopped in the middle of a COPY.
_END_FROZEN_SESSIONS = """
SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = $1 AND usename = session_user AND datname = current_database()
  AND wait_event_type = 'Client' AND xact_start IS NOT NULL
  AND state_change < now() - make_interval(secs => $2)"""

_IS_BUSY = """
SELECT wait_event_type IS DISTINCT FROM 'Client' FROM pg_stat_activity WHERE pid = $1"""


class Connections:
    def __init__(
        self, pool: "asyncpg.Pool[asyncpg.Record]", login: dict[str, Any], timeout: float
    ) -> None:
        self._pool, self._login, self._timeout = pool, login, timeout
        self._for_locked_tables = asyncio.Semaphore(max(1, pool.get_max_size() // 4))
        self._locked_tables: set[str] = set()

    async def run(self, table: str, work: Work[T], may_take_hours: bool = False) -> T:
        """Call `work` in a transaction, and a few times more while it fails on a lock.

        Tables that are locked take turns, so that they leave most connections to the others.
        """
        attempts = _ATTEMPTS
        while True:
            is_locked = table in self._locked_tables
            try:
                async with self._for_locked_tables if is_locked else contextlib.nullcontext():
                    result = await self._transaction(work, may_take_hours)
            except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                self._locked_tables.add(table)
                await self._transaction(self._end_frozen_sessions)
                if not (attempts := attempts - 1):
                    raise
            else:
                self._locked_tables.discard(table)
                return result

    async def _transaction(self, work: Work[T], may_take_hours: bool = False) -> T:
        limit = round(self._timeout * 1000)
        session, watcher = await self._acquire(), None
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                begin = _BEGIN.format(statement=0 if may_take_hours else limit, idle=limit)
                await session.execute(begin)
                if may_take_hours:
                    pid = await session.fetchval("SELECT pg_backend_pid()")
                    watcher = asyncio.create_task(self._extend_while_busy(deadline, pid))
                result = await work(session)
                await session.execute("COMMIT")
                return result
        except BaseException:
            # This rolls back without a wait. After a failover, it also leaves the former primary.
            with contextlib.suppress(asyncpg.InterfaceError):  # it is closed already
                session.terminate()
            raise
        finally:
            if watcher:
                watcher.cancel()
            await self._pool.release(session)

    async def _extend_while_busy(self, deadline: asyncio.Timeout, pid: int) -> None:
        """Tell a long statement from a lost connection. The pool may have no connection free."""
        while True:
            await asyncio.sleep(self._timeout / 4)
            with contextlib.suppress(*DRIVER_ERRORS):
                connection = await asyncpg.connect(**self._login)
                try:
                    if await connection.fetchval(_IS_BUSY, pid) and not deadline.expired():
                        deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    await connection.close()
                finally:
                    connection.terminate()

    async def _acquire(self) -> Session:
        try:
            return await self._pool.acquire()
        except asyncpg.ClientConfigurationError as error:
            raise SetupError(f"the url of PostgreSQL is wrong: {error.args[0]}") from None
        except OSError:
            raise  # the error of a certificate is a ValueError too
        except (ValueError, OverflowError):  # their text may quote the url
            raise SetupError("the url of PostgreSQL has a wrong port or parameter") from None
        except (asyncpg.UndefinedObjectError, asyncpg.DataError) as error:
            raise SetupError(f"remove a parameter from the url of PostgreSQL: {error}") from None

    async def _end_frozen_sessions(self, session: Session) -> None:
        with contextlib.suppress(asyncpg.InsufficientPrivilegeError):
            for pid, _ in await session.fetch(_END_FROZEN_SESSIONS, _APPLICATION, self._timeout):
                log.warning("ended the PostgreSQL session of a writer that is frozen", pid=pid)


@contextlib.asynccontextmanager
async def open_connections(
    url: SecretStr, password: SecretStr | None, size: int, timeout: float
) -> AsyncIterator[Connections]:
    """It connects only when a connection is needed."""
    login: dict[str, Any] = {
        "dsn": url.get_secret_value(),
        "password": password.get_secret_value() if password else None,
        "timeout": min(timeout, _CONNECT_TIMEOUT),
        "statement_cache_size": 0,  # an ALTER in another process would make its entries fail
        "server_settings": {"application_name": _APPLICATION},
    }
    pool = await asyncpg.create_pool(min_size=0, max_size=size, reset=_keep_as_it_is, **login)
    try:
        yield Connections(pool, login, timeout)
    finally:
        pool.terminate()


async def _keep_as_it_is(_: object) -> None:
    """Nothing outlives a transaction, so the pool need not reset a session."""


@contextlib.asynccontextmanager
async def savepoint(session: Session) -> AsyncIterator[None]:
    """After an error of the server in this block, the transaction can go on."""
    await session.execute("SAVEPOINT attempt")
    try:
        yield
    except asyncpg.PostgresError:
        if not session.is_closed():
            await session.execute("ROLLBACK TO attempt; RELEASE attempt")
        raise
    await session.execute("RELEASE attempt")

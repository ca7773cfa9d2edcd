"""One connection to the file, with a thread of its own, so that the event loop never waits."""

import asyncio
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.state.sqlite.dialect import EPOCH, MICROSECOND, given_name, stored_name
from pcdc_async.state.sqlite.location import Location

_LOCK_WAIT = 2.0
_TIME_COLUMN = re.compile(r"\w+_(at|since|time|datetime|boundary)|goal")
"""SQLite does not say which values of a result are times, so their columns' names do."""
_IS_FOREIGN = """SELECT MIN(name NOT GLOB 'zzz_pcdc_*') FROM sqlite_master
WHERE name NOT GLOB 'sqlite_*'"""
_CODES = {
    sqlite3.SQLITE_BUSY: Code.LOCK_TIMEOUT,
    sqlite3.SQLITE_LOCKED: Code.LOCK_TIMEOUT,
    sqlite3.SQLITE_PROTOCOL: Code.LOCK_TIMEOUT,
    sqlite3.SQLITE_FULL: Code.STORAGE_FAILED,
    sqlite3.SQLITE_IOERR: Code.STORAGE_FAILED,
}
_DAMAGED = sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT
_DENIED = sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM


class Connection:
    """Until the file exists, it behaves as one with no tables."""

    def __init__(self, location: Location, writes: bool) -> None:
        self._location, self._path, self._writes = location, location.path, writes
        self._thread: ThreadPoolExecutor | None = None
        self._open: sqlite3.Connection | None = None
        self._is_of_file = False
        self._gave_up_at = float("-inf")

    async def run(self, sql: str) -> tuple[float, list[Result]]:
        """All statements are one transaction. Returns their seconds, and a result for each."""
        self._thread = self._thread or ThreadPoolExecutor(1, "pcdc-state")
        return await asyncio.wrap_future(self._thread.submit(self._run, sql, time.monotonic()))

    def close(self) -> None:
        if self._thread:
            self._thread.submit(self._close)
            self._thread.shutdown(wait=False)
            self._thread = None

    def _close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def _run(self, sql: str, asked_at: float) -> tuple[float, list[Result]]:
        try:
            with self._connection() as connection:  # which commits, or rolls back
                # Those that stood in line behind a wait for the lock have had their wait too.
                wait = _LOCK_WAIT * (asked_at > self._gave_up_at)
                connection.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
                connection.execute("BEGIN IMMEDIATE" if self._writes else "BEGIN")
                began = time.monotonic()
                variables = defaultdict[str, Any](lambda: None, now=time.time_ns() // 1000)
                results = [_execute(connection, one, variables) for one in _statements(sql)]
                return time.monotonic() - began, results
        except sqlite3.Error as error:
            failure = _translate(error, self._path)
            is_locked = isinstance(failure, DatabaseError) and failure.code == Code.LOCK_TIMEOUT
            if is_locked and asked_at > self._gave_up_at:
                self._gave_up_at = time.monotonic()
            raise failure from None
        except OSError as error:
            raise SetupError(f"cannot use the state in {self._path}: {error.strerror}") from None

    def _connection(self) -> sqlite3.Connection:
        exists = self._location.exists()
        if self._open and exists == self._is_of_file:
            return self._open
        self._close()
        address = f"{self._path.as_uri()}?mode=rw" if exists else "file::memory:"
        connection = sqlite3.connect(
            address, _LOCK_WAIT, uri=True, isolation_level=None, cached_statements=0
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._open, self._is_of_file = connection, exists
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        if connection.execute(_IS_FOREIGN).fetchone()[0]:
            raise SetupError(
                f"{self._path} is another program's database: give the state a file of its own"
            )
        for function in given_name, stored_name:
            connection.create_function(function.__name__, 1, function, deterministic=True)
        # A note must be on the disk before its rows are delivered, so each commit waits for that.
        connection.execute("PRAGMA synchronous = FULL")
        if self._writes:
            connection.execute("PRAGMA journal_mode = WAL")  # readers then never wait
            connection.execute(f"PRAGMA journal_size_limit = {32 * 2**20}")


def _statements(sql: str) -> Iterator[str]:
    statement = ""
    for part in sql.split(";"):
        statement += f"{part};"
        if sqlite3.complete_statement(statement):  # a table's name may hold a `;`
            yield statement.strip()
            statement = ""


def _execute(connection: sqlite3.Connection, sql: str, variables: dict[str, Any]) -> Result:
    """A column named "into x" sets the variable `@x`, and is no part of the result."""
    if sql in ("START TRANSACTION;", "COMMIT;"):
        return Result((), 0, 0, 0)
    cursor = connection.execute(sql, variables)
    rows, names = cursor.fetchall(), [column[0] for column in cursor.description or ()]
    variables["row_count"] = matched = max(cursor.rowcount, 0)
    if matched and sql.startswith("INSERT"):
        variables["insert_id"] = cursor.lastrowid
    if names and names[0].startswith("into "):
        variables.update((names[0].removeprefix("into "), row[0]) for row in rows)
        rows = []
    is_time = [bool(_TIME_COLUMN.fullmatch(name)) for name in names]
    if any(is_time):
        rows = [tuple(map(_value, row, is_time)) for row in rows]
    return Result(rows, matched, variables["insert_id"] if matched else 0, 0)


def _value(stored: Any, is_time: bool) -> Any:
    return EPOCH + stored * MICROSECOND if is_time and stored is not None else stored


def _translate(error: sqlite3.Error, path: Path) -> DatabaseError | SetupError:
    """To the error that MySQL would give, on which the callers act."""
    detail = getattr(error, "sqlite_errorcode", 0)
    kind, message = detail & 0xFF, f"the state in {path}: {error}"
    if kind in _DAMAGED:
        return SetupError(f"{message}. If it is ours and damaged, move it away to load anew")
    if kind in _DENIED:
        return SetupError(f"{message}. This user must be able to write the file and its folder")
    if kind == sqlite3.SQLITE_BUSY:
        message += ". Another process holds it, and may be frozen"
    if detail in (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY):
        return DatabaseError(Code.DUPLICATE_KEY, message)
    if str(error).startswith("no such table"):
        return DatabaseError(Code.NO_TABLE, message)
    return DatabaseError(_CODES.get(kind, Code.SYNTAX), message)

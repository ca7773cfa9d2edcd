"""Our tables in an SQLite file, for any number of processes on one host."""

import asyncio
import re
import sqlite3
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.state.server import K, Purpose, StateServer
from pcdc_async.state.sqlite import dialect
from pcdc_async.state.sqlite.connection import Connection
from pcdc_async.state.sqlite.location import Location
from pcdc_async.state.sqlite.presence import LockedFiles

_OLDEST = 3, 35
_WRITE = re.compile(r"(?m)^(INSERT|REPLACE|UPDATE|DELETE|CREATE|DROP)\b")
_SELECTS_AT_ONCE = 200


class OnSQLite(StateServer):
    """Writes take turns. Reads have connections of their own, and never wait for a write."""

    presence: LockedFiles

    def __init__(self, path: Path) -> None:
        self.name, self._location = str(path), Location(path)
        self.presence = LockedFiles(path.with_name(f"{path.name}-nodes"))
        self._writer = Connection(self._location, writes=True)
        self._readers = {p: Connection(self._location, writes=False) for p in ("state", "polls")}

    async def connect(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise SetupError(
                f"state in a file needs SQLite 3.35, and this Python has {sqlite3.sqlite_version}"
            )
        await asyncio.to_thread(self._location.require_usable)
        await self.run("SELECT 1")  # which refuses a file that is not ours

    async def absence(self) -> str | None:
        return await asyncio.to_thread(self._location.absence)

    def close(self) -> None:
        for connection in self._writer, *self._readers.values():
            connection.close()
        self.presence.close()

    def table(self, name: str) -> Sql:
        return quote(dialect.stored_name(name))

    def fold(self, table: str) -> str:
        return table

    def literal(self, value: object) -> Sql:
        return dialect.literal(value)

    def sql(self, name: str, /, **values: object) -> Sql:
        return dialect.query(name, **values)

    def time_of(self, text: str) -> datetime:
        return dialect.EPOCH + int(text) * dialect.MICROSECOND

    async def run(self, sql: str, purpose: Purpose = "state") -> list[Result]:
        return (await self.run_timed(sql, purpose))[1]

    async def run_timed(self, sql: str, purpose: Purpose = "state") -> tuple[float, list[Result]]:
        return await (self._writer if _WRITE.search(sql) else self._readers[purpose]).run(sql)

    async def define(self, sql: str) -> None:
        await asyncio.to_thread(self._location.create)
        await self._writer.run(sql)

    async def ask_each(self, selects: Mapping[K, Sql]) -> dict[K, list[tuple[Any, ...]]]:
        keys, answers = list(selects), dict[K, list[tuple[Any, ...]]]()

        async def ask(some: list[K]) -> None:
            try:
                results = await self.run(";\n".join(f"SELECT {selects[k]}" for k in some), "polls")
                answers.update(zip(some, (list(result.rows) for result in results), strict=True))
            except DatabaseError as error:
                if error.code != Code.NO_TABLE:
                    raise
                for key in some if len(some) > 1 else ():
                    await ask([key])

        for start in range(0, len(keys), _SELECTS_AT_ONCE):
            await ask(keys[start : start + _SELECTS_AT_ONCE])
        return answers

    async def now(self) -> datetime:
        return datetime.now(UTC).replace(tzinfo=None)

"""Versions, which let a consumer order two deliveries of one key."""

import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from pcdc_async.api.errors import SetupError
from pcdc_async.state.tables import CAPTURES, CaptureTables

T = TypeVar("T")

_BLOCK = 100
_BLOCK_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Block:
    """Some versions, and under `compare` what the ledger said when they were taken."""

    versions: range
    doubted_version: int = 0
    """What was delivered before this version is unknown."""
    load_version: int = 0
    skips_old_rows: bool = False


class Versions:
    def __init__(self, tables: CaptureTables, block: int = 1) -> None:
        self._tables = tables
        self._block = block
        self._unused: Iterator[int] = iter(())
        self._stale_at = 0.0

    async def read(self, read: Callable[[], Awaitable[T]]) -> tuple[int, T]:
        """Take a version, and then read. A read after a commit thus outranks all before it."""
        version = next(self._unused, None) if time.monotonic() < self._stale_at else None
        if version is None:
            version = await self._take_block()
        return version, await read()

    def for_partition(self) -> "Versions":
        """For the pages of one sealed partition. Any version taken after the seal will do, so one
        write takes enough for a second. Under `ordered` they must rise from batch to batch."""
        return Versions(self._tables, 1 if self._tables.settings.ordered else _BLOCK)

    async def take(self, count: int) -> Block:
        sql = self._tables.sql("next_version", count=count)
        if self._tables.settings.compare:
            sql = self._tables.sql("next_noted_version", next_version=sql)
            _, _, taken, _, ledger, _ = await self._tables.state.run(sql)
            facts = ledger.rows[0] if ledger.rows else ()
        else:
            (taken,), facts = await self._tables.state.run(sql), ()
        if not taken.matched:
            raise SetupError(f"{CAPTURES} has lost this capture's row: restart")
        return Block(range(taken.insert_id - count + 1, taken.insert_id + 1), *facts)

    async def _take_block(self) -> int:
        self._unused = iter((await self.take(self._block)).versions)
        self._stale_at = time.monotonic() + _BLOCK_SECONDS
        return next(self._unused)

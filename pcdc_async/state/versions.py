"""Versions, which let a consumer order two deliveries of one key."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.state.tables import ABSENT, CAPTURES, CaptureTables

T = TypeVar("T")

_KEPT_GAPS = 50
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


@dataclass(slots=True)
class Floor:
    """What a process knows of the stored floor, which no later version is below."""

    highest: int = 0
    failovers: int | None = None
    """How many the state had had when the process last took a version."""
    on_doubt: Callable[[int], None] = lambda highest: None
    """It is called with a floor that the state has had, and may have lost."""


class Versions:
    def __init__(self, tables: CaptureTables, block: int = 1, floor: Floor | None = None) -> None:
        self.floor = floor or Floor()
        self._tables = tables
        self._block = block
        self._unused: Iterator[int] = iter(())
        self._stale_at = 0.0

    async def read(self, read: Callable[[], Awaitable[T]]) -> tuple[int, T]:
        """Take a version, and then read. A read after a commit thus outranks all before it."""
        version = next(self._unused, None) if time.monotonic() < self._stale_at else None
        if version is None:
            self._keep((await self.take(self._block)).versions)
            version = next(self._unused)
        return version, await read()

    def for_partition(self) -> "Versions":
        """For the pages of one sealed partition. Any version taken after the seal will do, so one
        write takes enough for a second. Under `ordered` they must rise from batch to batch."""
        return Versions(self._tables, 1 if self._tables.settings.ordered else _BLOCK, self.floor)

    async def take_after(self, statements: Sequence[Sql], condition: Sql) -> list[Result]:
        """Run statements as one transaction, and return their results. If they make the condition
        true, it also takes the versions for the next reads, which saves these a commit."""
        floor, failovers = self.floor, self._tables.state.failovers
        # A first version records a gap, and one under `ordered` must wait for its turn.
        is_usual = floor.failovers == failovers and not self._tables.settings.ordered
        taking = self._taking_sql(self._block, floor.highest, condition) if is_usual else []
        results = await self._in_transaction([*statements, *taking])
        if taking and (taken := results[len(statements)]).matched:
            floor.highest = max(floor.highest, taken.insert_id)
            self._keep(_versions(taken, self._block))
        return results[: len(statements)]

    async def take(self, count: int) -> Block:
        floor, failovers = self.floor, self._tables.state.failovers
        known = floor.highest
        block = await self._take(count, known) if floor.failovers == failovers else None
        if known and not block:
            floor.on_doubt(known)
        if not (block := block or await self._take_over_gap(count)):
            raise SetupError(f"{CAPTURES} has lost this capture's row: restart")
        floor.highest, floor.failovers = max(floor.highest, block.versions[-1]), failovers
        return block

    async def raise_above(self, version: int) -> int:
        """Returns a version that is higher, even if the clock is behind the one that gave this."""
        if (taken := (await self.take(1)).versions[0]) > version:
            return taken
        await self._tables.rows("raise_floor", version=version)
        return (await self.take(1)).versions[0]

    async def _take_over_gap(self, count: int) -> Block | None:
        """sql/audits.sql says why the gap is recorded."""
        try:
            block = await self._take(count, 0, self._tables.sql("record_gap", count=count))
            await self._tables.rows("prune_gaps", kept=_KEPT_GAPS)
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
            block = await self._take(count, 0)
        if block and block.versions[0] <= self.floor.highest:
            await self._tables.rows("raise_floor", version=self.floor.highest)
            return await self._take(count, 0)
        return block

    async def _take(self, count: int, known: int, *then: Sql) -> Block | None:
        """None if the floor is below `known`."""
        taking = self._taking_sql(count, known, Sql("TRUE"))
        if statements := [*taking[1:], *then]:
            taken, *rest = await self._in_transaction([taking[0], *statements])
        else:
            taken, *rest = await self._tables.state.run_small(taking[0])
        ledger = rest[1].rows if self._tables.settings.compare else ()
        return Block(_versions(taken, count), *next(iter(ledger), ())) if taken.matched else None

    def _taking_sql(self, count: int, known: int, condition: Sql) -> list[Sql]:
        names = ["next_version", *["note_version"] * self._tables.settings.compare]
        return [self._tables.sql(n, count=count, known=known, condition=condition) for n in names]

    async def _in_transaction(self, statements: Sequence[Sql]) -> list[Result]:
        sql = self._tables.sql("take_versions", statements=Sql(";\n".join(statements)))
        return (await self._tables.state.run_small(sql))[2:-1]

    def _keep(self, versions: range) -> None:
        self._unused, self._stale_at = iter(versions), time.monotonic() + _BLOCK_SECONDS


def _versions(taken: Result, count: int) -> range:
    return range(taken.insert_id - count + 1, taken.insert_id + 1)

"""One worker's term on one partition or range. The protocol is in sql/leases.sql."""

import asyncio
import contextlib
import os
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.tasks import in_background
from pcdc_async.source.keys import dump_key
from pcdc_async.source.keyset import Position
from pcdc_async.source.ranges import KeyRange
from pcdc_async.source.stamps import BEGINNING
from pcdc_async.state.partitions import GiveUp, Partition
from pcdc_async.state.progress import NewPartition, append_sql, is_lost_race
from pcdc_async.state.tables import CaptureTables, micros, read_partition
from pcdc_async.state.versions import Versions

T = TypeVar("T")


def node_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class LeaseLost(Exception):
    """Another worker has the partition or the range now."""


@dataclass(frozen=True, slots=True)
class Leases:
    """What one process needs to claim the work of one capture."""

    tables: CaptureTables
    worker_id: int
    give_up: GiveUp | None

    def on(
        self, partition_id: int, is_complete: bool = False, versions: Versions | None = None
    ) -> "Lease":
        """The claim fills `versions`."""
        return Lease(self, partition_id, is_complete, versions or Versions(self.tables))


class Term(ABC, Generic[T]):
    """What all leases share. `T` is what a claim gives."""

    def __init__(self, leases: Leases, table: Sql, id: int) -> None:
        self._tables = leases.tables
        self._state = leases.tables.state
        self._settings = leases.tables.settings
        self._give_up = leases.give_up
        claim = secrets.randbits(63)
        self.id = id
        self._row = Sql(f"id = {id}")
        self._term = {"leased": table, "worker_id": leases.worker_id, "claim": claim}
        self._now = asyncio.get_running_loop().time
        self._good_until = 0.0
        self._may_hold = self._is_ending = False
        self._failovers = self._state.failovers

    @contextlib.asynccontextmanager
    async def claimed(self) -> AsyncIterator[T | None]:
        """Gives None if the work is taken. Renews meanwhile, and releases what is left.

        If the lease is lost, the body is cancelled and LeaseLost is raised.
        """
        error = None
        try:
            if work := await self._claim():
                async with in_background(self._keep_renewing()):
                    yield work
            else:
                yield None
        except (DatabaseError, SetupError) as failure:
            error = str(failure)
            raise
        finally:
            await self._release(error)

    async def confirm(self) -> None:
        """Make sure that the lease still holds, as it may not after the process was frozen."""
        if self._state.failovers != self._failovers:
            raise DatabaseError(
                Code.CONNECTION_LOST, f"another server now holds {self._state.name}"
            )
        if self._now() > self._good_until:
            await self._renew()

    async def fail(self, error: str) -> None:
        delay = micros(self._settings.retry_delay)
        await self._update("fail", ends_term=True, error=error, micros=delay)

    @abstractmethod
    async def _claim(self) -> T | None: ...

    async def _claimed_row(self, name: str, **values: object) -> Sequence[Any] | None:
        claim, row = await self._state.run(self._begin_claim(name, **values))
        self._may_hold = bool(claim.matched)
        return row.rows[0] if claim.matched and row.rows else None

    def _begin_claim(self, name: str, **values: object) -> Sql:
        """Returns the statement, which the caller sends next."""
        self._may_hold = True  # even if we never hear the answer
        self._good_until = self._now() + self._settings.lease
        return self._sql(
            name,
            node=node_name(),
            micros=micros(self._settings.lease),
            given_up=self._tables.given_up_sql(self._give_up),
            **values,
        )

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._settings.lease / 3)
            try:
                await self._renew()
            except (DatabaseError, SetupError):
                continue  # the lease may outlast the outage, or nobody else may claim it
            except LeaseLost:
                if self._is_ending:  # our own last update has ended the term
                    return
                raise

    async def _renew(self) -> None:
        asked = self._now()
        await self._update("renew", micros=micros(self._settings.lease))
        self._good_until = asked + self._settings.lease

    async def _release(self, error: str | None) -> None:
        if self._may_hold:
            # If this fails, the lease runs out by itself.
            with contextlib.suppress(DatabaseError, SetupError):
                sql = self._sql("release", error=error)
                await self._state.write_with_retry(sql, self._good_until)

    async def _update(self, name: str, ends_term: bool = False, **values: object) -> None:
        await self._write(self._sql(name, **values), ends_term)

    async def _write(self, sql: Sql, ends_term: bool) -> None:
        """One statement that matches the claim, or a transaction that says whether it did."""
        self._is_ending |= ends_term
        result = await self._state.write_with_retry(sql, self._good_until)
        is_held = result.rows[0][0] if result.rows else result.matched
        if ends_term or not is_held:
            self._may_hold = False
        if not is_held:
            raise LeaseLost

    def _sql(self, name: str, **values: object) -> Sql:
        return self._tables.sql(name, id=self.id, row=self._row, **self._term, **values)


class Lease(Term[Partition]):
    def __init__(
        self, leases: Leases, partition_id: int, is_complete: bool, versions: Versions
    ) -> None:
        super().__init__(leases, leases.tables.progress, partition_id)
        self._versions = versions
        self._is_complete, self._is_by_key = is_complete, False
        self.has_finished = False

    async def checkpoint(self, position: Position | None, processed: int, is_last: bool) -> None:
        values = position.values if position else (None,)
        stamp, *key = (None, *values) if self._is_by_key else values
        is_number = len(key) == 1 and isinstance(key[0], int) and key[0] < 2**63
        await self._update(
            "checkpoint",
            ends_term=is_last,
            is_last=is_last,
            processed=processed,
            position=position and dump_key([position.signature, *position.values]),
            # These two are for people to read.
            stamp=max(stamp, BEGINNING) if isinstance(stamp, datetime) else BEGINNING,
            key_number=key[0] if is_number else None,
        )
        self.has_finished = is_last

    async def _claim(self) -> Partition | None:
        _, partition = await self._claim_after()
        if partition and self._settings.ordered:
            sql = self._sql("held_elsewhere", newest_complete=self._sql("newest_complete"))
            if await self._state.rows(sql):
                return None
        return partition

    async def _claim_after(self, *first: Sql) -> tuple[list[Result], Partition | None]:
        """The first statements share the claim's transaction. Returns their results too."""
        claim = self._begin_claim("claim", is_complete=self._is_complete)
        statements = [*first, claim, self._sql("claimed_partition")]
        *results, _, found = await self._versions.take_after(statements, self._sql("is_claimed"))
        self._may_hold = bool(found.rows)
        if not found.rows:
            return results, None
        self.id, *row = found.rows[0]
        partition = read_partition(row)
        self._is_by_key = isinstance(partition.range, KeyRange)
        return results, partition


class NewLease(Lease):
    """Its claim appends the partition. If another node has appended one in that place first, it
    claims that one, if it is free."""

    def __init__(self, leases: Leases, new: NewPartition, versions: Versions) -> None:
        super().__init__(leases, 0, False, versions)
        self._new, head = new, new.row.head
        self._row = Sql(f"track = {head.track.number} AND seq = {head.seq}")

    async def _claim(self) -> Partition | None:
        new = self._new
        try:
            (added,), partition = await self._claim_after(
                append_sql(self._tables, [new.row], new.after)
            )
        except (DatabaseError, SetupError) as error:
            if isinstance(error, DatabaseError) and error.is_from_server:
                self._may_hold = False  # the transaction was rolled back
            if not is_lost_race(error):
                new.settle(error)
                raise
            new.settle(False)
            return None
        new.settle(added.matched > 0)
        return partition

"""One capture's table: following its columns, and then writing its batch."""

import asyncio
import contextlib
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

import asyncpg
import structlog
from msgspec import structs

from pcdc_async import Batch, Column, Unavailable
from pcdc_async.destination import Conversions, Shard, is_empty, refuse_if_older
from pcdc_plugins.postgres.connections import Connections, Session
from pcdc_plugins.postgres.notes import Notes, Place, State
from pcdc_plugins.postgres.rows import Speller
from pcdc_plugins.postgres.schema import Followed, Follower
from pcdc_plugins.postgres.writer import Writer

log = structlog.get_logger()

_ATTEMPTS = 3


class Target:
    def __init__(
        self, connections: Connections, place: Place, shard: Shard | None, must_be_ours: bool
    ) -> None:
        self._connections, self._place, self._shard = connections, place, shard
        self._must_be_ours = must_be_ours
        self._known: dict[bool, Followed] = {}
        """By `hard_deletes`, since a batch of those follows only its key."""
        self._turn = asyncio.Lock()
        self._following: asyncio.Task[Followed] | None = None
        self._conversions = Conversions()
        self._reported: set[tuple[str, str]] = set()

    async def stop(self) -> None:
        await self._conversions.stop()
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)

    async def write(self, batch: Batch) -> None:
        own_key = batch.key_columns
        if self._shard:
            batch = self._shard.with_column(batch)
        if is_empty(batch):
            await self._follow(batch)
            return
        followed = await self._follow_and_write(batch, own_key)
        if not followed.has_work_left:
            self._conversions.all_done()
        elif not batch.hard_deletes and followed.table.has_key(batch.key_columns):
            # With this version it changes nothing else, whatever has been followed by then.
            again = replace(batch, rows=(), deleted=(), columns=followed.newest, version=0)
            await self._conversions.after_batch(partial(self._finish_altering, again))

    async def _follow_and_write(self, batch: Batch, own_key: tuple[str, ...]) -> Followed:
        for _ in range(_ATTEMPTS):
            cached = self._cached(batch)
            followed = cached or await self._follow(batch)
            if not followed.table.has_key(batch.key_columns):
                return followed
            if change := followed.state.record.key_change:
                refuse_if_older(batch, change.previous_version, f"the table {self._place.sql}")
            speller = Speller(followed.table, batch.columns, self._shard, self._report)
            write = partial(self._write, Writer(speller, batch, own_key), followed.state)
            try:
                if await self._connections.run(self._place.sql, write):
                    return followed
            except (asyncpg.SyntaxOrAccessError, asyncpg.DataError):
                if not cached and batch.columns != followed.newest:
                    raise Unavailable(
                        f"this batch is older than a change of the columns of {self._place.sql}: "
                        "it must be read again"
                    ) from None
                if not cached:
                    raise
            except asyncpg.InvalidSchemaNameError:
                pass
            self._known.clear()  # someone has altered or dropped the table
        raise Unavailable(f"the table {self._place.sql} keeps changing while we write it")

    async def _write(self, writer: Writer, state: State, session: Session) -> bool:
        await session.execute(f"LOCK TABLE {self._place.sql} IN ROW EXCLUSIVE MODE")
        if _but_for_version(await Notes(session, self._place).state()) != _but_for_version(state):
            return False
        await writer.write(session)
        return True

    def _cached(self, batch: Batch) -> Followed | None:
        """What was found for an older batch does not hold for one that may be the newest."""
        known = self._known.get(batch.hard_deletes)
        if known and known.newest == batch.columns and known.table.has_key(batch.key_columns):
            return known
        return None

    async def _follow(self, batch: Batch) -> Followed:
        """An ALTER may take longer than a batch is allowed to. So it runs in a task of its own,
        which goes on when the batch is cancelled, and the next batch waits for it."""

        def work(session: Session) -> Awaitable[Followed]:
            return Follower(session, self._place, batch, self._shard, self._must_be_ours).run()

        async with self._turn:
            if self._following:
                await asyncio.wait([self._following])
            if not is_empty(batch) and (cached := self._cached(batch)):
                return cached
            self._following = asyncio.create_task(
                self._connections.run(self._place.sql, work, may_take_hours=True)
            )
            followed = await asyncio.shield(self._following)
            if not is_empty(batch):
                self._known[batch.hard_deletes] = followed
            return followed

    async def _finish_altering(self, batch: Batch) -> None:
        """The batch is written already, so it does not fail if the table is busy."""
        with contextlib.suppress(asyncpg.LockNotAvailableError):
            await self._follow(batch)

    def _report(self, column: Column, rule: str) -> None:
        if (column.name, rule) not in self._reported:
            self._reported.add((column.name, rule))
            log.warning(rule, table=self._place.sql, column=column.name)


def _but_for_version(state: State | None) -> State | None:
    """Each process raises the version when it follows, which must not send the others to follow."""
    return state and structs.replace(state, record=structs.replace(state.record, version=0))

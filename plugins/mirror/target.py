"""One capture's mirror: following its columns, and then writing its batch."""

import asyncio
import re
from dataclasses import replace
from functools import partial

from pcdc_async import Batch, Column
from pcdc_async.destination import Conversions, Shard, is_empty, refuse_if_older
from pcdc_async.toolkit import DatabaseError, Session, quote
from pcdc_plugins.mirror.connections import Connections
from pcdc_plugins.mirror.key_change import has_rows
from pcdc_plugins.mirror.schema import Followed, NeedsAlter, follow
from pcdc_plugins.mirror.shards import condition
from pcdc_plugins.mirror.tables import NO_TABLE, Table, read_record
from pcdc_plugins.mirror.writer import Writer
from pcdc_plugins.mirror.writers import Writers

DENIED = {1044, 1142, 1143}
FULL = {1021, 1114}  # a disk or a table
# These errors name only objects. Any other may quote a row.
_SAFE_TO_REPEAT = {NO_TABLE, *DENIED, *FULL, 1048, 1054, 1118, 1264, 1364, 1406, 3819, 4025}


class Target:
    def __init__(
        self,
        connections: Connections,
        database: str,
        name: str,
        shard: Shard | None,
        writers: Writers,
        must_be_ours: bool,
    ) -> None:
        self._must_be_ours = must_be_ours
        self._connections, self._database, self._name = connections, database, name
        self._sql, self._shard, self._writers = quote(database, name), shard, writers
        self._following = asyncio.Lock()
        self._known: Followed | None = None
        self._announced: Batch | None = None
        """The last empty batch."""
        self._conversions = Conversions()

    def forget(self) -> None:
        """Have the next batch look at the table again, which someone may have altered."""
        self._known = None

    async def stop(self) -> None:
        await self._conversions.stop()

    async def other_writers(self) -> set[str]:
        return await self._connections.run(self._sql, self._writers.others)

    async def write(self, batch: Batch, last_try: bool) -> None:
        if self._shard:
            batch = self._shard.with_column(batch)
        if is_empty(batch):
            await self._follow(batch, afresh=True)
            if not self._announced or self._announced.version <= batch.version:
                self._announced = batch
        else:
            table = await self._follow_and_write(batch, last_try)
            await self._return_to_announced_key(table, batch)
        await self._convert_again(batch)

    async def _follow_and_write(self, batch: Batch, last_try: bool) -> Table:
        async def write_if_ready(session: Session) -> Followed | None:
            if known := await self._ready_for(session, batch):
                await self._write(known, batch, last_try, session)
            return known

        known = self._known and await self._connections.run(self._sql, write_if_ready)
        if not known:
            known = await self._follow(batch)
            await self._connections.run(self._sql, partial(self._write, known, batch, last_try))
        return known.table

    async def _convert_again(self, batch: Batch) -> None:
        """Another batch may have been written while this one's ALTER failed, so even an empty batch
        is followed by an attempt."""
        if not (known := self._known):
            return
        if not known.record.unconverted:
            self._conversions.all_done()
        elif known.columns:
            # With this version it changes nothing else, whatever has been followed by then.
            again = replace(
                batch, rows=(), deleted=(), hard_deletes=False, columns=known.columns, version=0
            )
            await self._conversions.after_batch(partial(self._follow, again, afresh=True))

    async def _ready_for(self, session: Session, batch: Batch) -> Followed | None:
        known = self._known
        if not (
            known and known.columns == batch.columns and known.table.has_key(batch.key_columns)
        ):
            return None
        # We read it each time, since another process may have followed a change.
        if await read_record(session, self._database, self._name) != known.record:
            return None
        await self._writers.join(session)
        return known

    async def _follow(self, batch: Batch, afresh: bool = False) -> Followed:
        async def attempt(may_alter: bool, session: Session) -> Followed | NeedsAlter:
            if not afresh and (known := await self._ready_for(session, batch)):
                return known
            outcome = await follow(
                session,
                self._database,
                self._name,
                batch,
                self._shard,
                may_alter,
                self._must_be_ours,
            )
            # A capture that has sent no row cannot have overwritten one.
            if isinstance(outcome, Followed) and not is_empty(batch):
                await self._writers.join(session)
            return outcome

        async with self._following:  # this comes first, so that waiting holds no connection
            outcome = await self._connections.run(self._sql, partial(attempt, False))
            while isinstance(outcome, NeedsAlter):
                outcome = await self._connections.alter(partial(attempt, True))
            self._known = outcome
            return outcome

    async def _write(self, known: Followed, batch: Batch, last_try: bool, session: Session) -> None:
        table, record = known.table, known.record
        if not table.has_key(batch.key_columns):
            return
        if record.key_change:  # the key may have changed, and then changed back
            refuse_if_older(batch, record.key_change.previous_version, table.sql)
        # A generated column may warn of what a non-strict source stored. The last try has just
        # read the mirror's types, so it knows whether a value could be truncated.
        non_strict = last_try and bool(table.generated) and table.holds_all_of(batch.columns)
        try:
            await Writer(session, table, record, batch, self._shard).write(non_strict)
        except DatabaseError as error:
            raise _without_values(error, table) from None

    async def _return_to_announced_key(self, table: Table, batch: Batch) -> None:
        """Deletes by a former key bring its columns back. If the source is empty, no later batch
        undoes that."""
        announced = self._announced
        if not announced or batch.version < announced.version or _key(batch) == _key(announced):
            return
        if not batch.hard_deletes:
            self._announced = None  # the key has changed since
            return
        ours = condition(self._shard)
        if not await self._connections.run(
            self._sql, partial(has_rows, table=table, condition=ours)
        ):
            await self._follow(replace(announced, version=batch.version), afresh=True)


def _key(batch: Batch) -> list[Column]:
    return [column for column in batch.columns if column.name in batch.key_columns]


def _without_values(error: DatabaseError, table: Table) -> DatabaseError:
    if error.transient or error.code in _SAFE_TO_REPEAT:
        return error
    named = re.search(r"([^'`]+)['`](?: at row \d+|\.)$", error.message)
    column = f" in {quote(named[1])}" if named and named[1].lower() in table.columns else ""
    return DatabaseError(error.code, f"the mirror {table.sql} refused a value{column}")

"""The columns of each shard of a mirror, which it stores in a row of `zzz_pcdc_mirrors`."""

import msgspec

from pcdc_async import Batch, Column
from pcdc_async.destination import Shard
from pcdc_async.toolkit import Session, literal, quote
from pcdc_plugins.mirror.tables import FORMAT, RECORDS, Table


def condition(shard: Shard | None) -> str:
    """Which of the mirror's rows are the capture's own."""
    return f"{quote(shard.column_name)} = {literal(shard.name)}" if shard else "TRUE"


class _Stored(msgspec.Struct):
    shard: str
    version: int
    columns: tuple[Column, ...]


class ShardColumns:
    """The stored columns of a mirror's shards. The caller holds the mirror's named lock."""

    def __init__(self, session: Session, table: Table) -> None:
        self._session, self._records = session, quote(table.database, RECORDS)
        self._prefix = f"{table.sql}\2"  # `Writers` uses \0 and \1
        first, last = (literal(name.encode()) for name in (self._prefix, f"{self._prefix}~"))
        self._all = f"FROM {self._records} WHERE name BETWEEN {first} AND {last}"

    async def update(self, shard: Shard, batch: Batch) -> tuple[Column, ...]:
        """Store the batch's columns unless the shard has newer ones, and return what is stored."""
        name = (self._prefix + shard.digest).encode()
        found = await self._read(f"FROM {self._records} WHERE name = {literal(name)}")
        # Deletes by a former key have that key's former type, which the shard does not go back to.
        if found and (batch.version < found[0].version or batch.hard_deletes):
            return found[0].columns
        stored = msgspec.json.encode(_Stored(shard.name, batch.version, batch.columns))
        await self._session.run(
            f"REPLACE INTO {self._records} VALUES {literal((name, FORMAT, stored))}"
        )
        return batch.columns

    async def of_all(self) -> set[tuple[Column, ...]]:
        return {stored.columns for stored in await self._read(self._all)}

    async def forget_all(self) -> None:
        """For a mirror with no rows. Each shard stores its columns again with its next batch."""
        await self._session.run(f"DELETE {self._all}")

    async def _read(self, rows: str) -> list[_Stored]:
        found = await self._session.query(f"SELECT record {rows}")
        return [msgspec.json.decode(text, type=_Stored) for (text,) in found]

"""Writing a row that conflicts with another one in a unique index."""

from pcdc_async import Batch, Rejected, SetupError
from pcdc_async.destination import Shard, version_keys
from pcdc_async.toolkit import Session, quote
from pcdc_plugins.mirror.layout import prefix_lengths
from pcdc_plugins.mirror.statements import ROLLBACK, Change, Statements
from pcdc_plugins.mirror.values import Row, literals

# A variable would round or lose values of these types.
_AS_NUMBER = {"bit": " + 0", "enum": " + 0", "float": " + 0e0"}


class Conflicts:
    def __init__(
        self, session: Session, sql: Statements, batch: Batch, shard: Shard | None
    ) -> None:
        self._session, self._sql, self._batch, self._shard = session, sql, batch, shard

    async def resolve(self, claim: str, change: Change, precedence: int, is_retry: bool) -> None:
        """Write a row whose unique value, or whose key by this collation, another row holds.

        The source never had both at once. So the one with the lower version has changed since,
        and will come again or be deleted. So we keep only the other one.
        """
        await self._session.run(claim)
        while other := await self._conflicting_key(change):
            self._refuse_another_shard(other)
            await self._refuse_keys_that_begin_alike(change.row, other)
            (key,) = version_keys([other], self._sql.keys)
            if await self._has_newer(key, precedence):
                await self._session.run(ROLLBACK)
                return
            if await self._has_newer(key, precedence - 1) and key in version_keys(
                self._batch.rows, self._sql.keys
            ):
                raise SetupError(
                    f"a unique index of {self._sql.table.sql} refuses two rows that the source "
                    "holds at once: drop that index, or give its columns the source's collation"
                )
            (gone,) = await self._session.run(
                f"DELETE FROM {self._sql.table.sql} WHERE {self._sql.find(other)}"
            )
            if not gone.matched:
                raise SetupError(f"give the key of {self._sql.table.sql} the source's types")
        if is_retry and self._sql.documents:  # the cause may be a respelled number: see `upsert`
            unequal = ", ".join(f"{name} = JSON_ARRAY({name})" for name in self._sql.documents)
            await self._session.run(
                f"UPDATE {self._sql.table.sql} SET {unequal} WHERE {self._sql.find(change.row)}"
            )
        await self._session.run(f"{self._sql.upsert([change])}; {self._sql.commit}")

    async def _refuse_keys_that_begin_alike(self, row: Row, other: Row) -> None:
        """Our index has only the start of a long key. A view may hold both rows at once."""
        lengths = [self._sql.table.key[name.lower()] for name in self._sql.keys]
        # Any other prefix is the user's copy of the source's index, which holds only one of them.
        if not any(lengths) or lengths != prefix_lengths(self._sql.key.columns):
            return
        starts = " AND ".join(
            f"LEFT({quote(name)}, {length}) = LEFT({value}, {length})"
            if length
            else f"{quote(name)} = {value}"
            for name, length in zip(self._sql.keys, lengths, strict=True)
            for value in literals([row[name]])
        )
        same = self._sql.key.one_of([self._sql.key_of(row)])
        if await self._session.query(
            self._sql.select_keys(f"{self._sql.find(other)} AND {starts} AND NOT ({same})")
        ):
            raise Rejected(
                f"two keys differ only after {min(filter(None, lengths))} characters, and the "
                f"index of {self._sql.table.sql} holds no more: use a shorter key, such as a hash"
            )

    async def _conflicting_key(self, change: Change) -> Row | None:
        """Lock a row that conflicts with this one, and return its key.

        A trial insert finds it, whatever prefix, expression or collation the index has.
        """
        first = self._sql.first
        keys = {
            f"@key{at}": quote(column.name) + _AS_NUMBER.get(column.base_type, "")
            for at, column in enumerate(self._sql.key.columns)
        }
        notes = " + ".join(f"LENGTH({variable} := {key})" for variable, key in keys.items())
        noted = " AND ".join(f"{quote(name)} = @key{at}" for at, name in enumerate(self._sql.keys))
        delete = self._sql.delete_where(self._sql.find(change.row))
        *_, found, _ = await self._session.run(
            f"SET @key0 = NULL; SAVEPOINT trial; {delete}; "
            f"{self._sql.insert([change])} {first} = IF({notes}, {first}, {first}); "
            f"{self._sql.select_keys(noted)}; ROLLBACK TO trial"
        )
        return next(iter(self._sql.named(found.rows)), None)

    def _refuse_another_shard(self, other: Row) -> None:
        """Two shards may hold the same value for good, so neither row would come again."""
        if self._shard and other[self._shard.column_name] != self._shard.name:
            raise SetupError(
                f"a unique index of {self._sql.table.sql} refuses rows of two shards: "
                f"add {quote(self._shard.column_name)} to that index, or drop it"
            )

    async def _has_newer(self, key: str, precedence: int) -> bool:
        return bool(await self._session.query(self._sql.newer([key], precedence)))

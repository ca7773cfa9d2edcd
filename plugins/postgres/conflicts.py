"""Upserts that may conflict with other rows in a unique index that a user has added.

The source never had both rows at once. So the one with the lower version has changed since, and
will come again or be deleted. We keep only the other one.
"""

from collections.abc import Mapping, Sequence

import asyncpg
import structlog

from pcdc_async import SetupError
from pcdc_async.toolkit import halve_and_retry
from pcdc_plugins.postgres.comparison import parse
from pcdc_plugins.postgres.connections import Session, savepoint
from pcdc_plugins.postgres.names import quote
from pcdc_plugins.postgres.rows import Rows, Speller, stored_keys

log = structlog.get_logger()

_INDEX = """
SELECT (
  SELECT string_agg('(' || pg_get_indexdef(indexrelid, part, false) || ')', ', ')
  FROM generate_series(1, indnkeyatts) AS part
), coalesce(pg_get_expr(indpred, indrelid), 'TRUE')
FROM pg_index WHERE indexrelid = to_regclass($1) AND indimmediate"""


class Conflicts:
    def __init__(
        self, session: Session, speller: Speller, key_columns: Sequence[str], precedence: int
    ) -> None:
        self._session, self._speller, self._table = session, speller, speller.table
        self._key_columns, self._precedence = key_columns, precedence
        self._unwritten: set[str] = set()

    async def upsert(self, rows: Rows, places: Mapping[str, int]) -> None:
        """`places` has the stored key and the place of each row that is to be written."""

        async def attempt(keys: Sequence[str]) -> Sequence[str]:
            some = rows.at([places[key] for key in keys])
            while index := await self._refusing_index(some):
                if len(keys) > 1:
                    return keys
                if not await self._make_room(some, index):
                    break
            self._unwritten.difference_update(keys)
            return []

        self._unwritten = set(places)
        await halve_and_retry(list(places), attempt)

    async def _refusing_index(self, rows: Rows) -> str | None:
        """Write the rows, or else return the index that refuses one."""
        try:
            async with savepoint(self._session):
                await self._session.execute(rows.upsert_sql(self._table), *rows.texts)
        except asyncpg.UniqueViolationError as error:
            return quote(error.schema_name or "", error.constraint_name or "")
        return None

    async def _make_room(self, row: Rows, index: str) -> bool:
        """Remove the older of the two rows, and return whether that is the other one."""
        other = await self._other_row(row, index)
        key = self._stored_key(other, index)
        theirs = await self._session.fetchval(
            f"SELECT precedence FROM {self._table.place.versions_sql} WHERE key = $1", key
        )
        if key in self._unwritten:  # it has changed in this batch too
            await self._delete(other)
            return True
        if theirs == self._precedence:
            raise SetupError(
                f"the unique index {index} refuses two rows that the source holds at once: drop it"
            )
        log.warning(
            "a unique index refuses two rows, so the older is left out until it comes again",
            index=index,
        )
        is_newer = (theirs or 0) < self._precedence
        await self._delete(other if is_newer else row)
        return is_newer

    async def _other_row(self, row: Rows, index: str) -> Rows:
        """Lock the row that conflicts, and return its key. A trial insert finds it, whatever
        expressions and condition the index has."""
        session, table, key = self._session, self._table, self._table.key_fields
        if not (definition := await session.fetchrow(_INDEX, index)):
            raise SetupError(f"the constraint {index} refuses a row: make it NOT DEFERRABLE")
        await session.execute("SAVEPOINT trial")
        await self._delete(row)
        (found,) = await session.fetch(
            f"{row.insert_sql(table)} ON CONFLICT ({definition[0]}) WHERE {definition[1]} "
            f"DO UPDATE SET {key[0].sql} = here.{key[0].sql} "
            f"RETURNING {', '.join(f'{field.sql}::text' for field in key)}",
            *row.texts,
        )
        await session.execute("ROLLBACK TO trial; RELEASE trial")
        other = Rows(key, [[text] for text in found])
        lock = f"SELECT FROM {table.place.sql} WHERE {other.has_key_sql(table)} FOR UPDATE"
        await session.execute(lock, *other.texts)
        return other

    def _stored_key(self, other: Rows, index: str) -> str:
        texts, shard = dict(zip(other.fields, other.texts, strict=True)), self._speller.shard
        key = {
            column.name: parse(texts[field][0], column, field.type, is_key=True)
            for column in self._speller.columns
            if (field := self._table.field(column.name)) and field in texts
        }
        # Two shards may hold the same value for good, so neither row would come again.
        if shard and key[shard.column_name] != shard.name:
            raise SetupError(
                f"the unique index {index} refuses rows of two shards: "
                f"add {quote(shard.column_name)} to it, or drop it"
            )
        return stored_keys([key], self._key_columns, shard)[0]

    async def _delete(self, rows: Rows) -> None:
        sql = f"DELETE FROM {self._table.place.sql} WHERE {rows.has_key_sql(self._table)}"
        await self._session.execute(sql, *rows.texts)

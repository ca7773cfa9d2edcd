"""Writing one batch, within the caller's transaction.

The table of versions decides. A writer first claims each key there, which also locks it, and then
applies only the changes whose claim has won.
"""

from collections.abc import AsyncIterator, Sequence

import asyncpg
import structlog

from pcdc_async import Batch
from pcdc_async.destination import precedence
from pcdc_plugins.postgres.conflicts import Conflicts
from pcdc_plugins.postgres.connections import Session, savepoint
from pcdc_plugins.postgres.rows import Speller, stored_keys
from pcdc_plugins.postgres.values import copy_data

log = structlog.get_logger()

_FEWEST_ROWS_TO_COPY = 100

# All writers claim in one order, so they do not deadlock.
_CLAIM = """
INSERT INTO {versions} AS known
SELECT * FROM unnest($1::text[], $2::bigint[]) AS sent (key, precedence) ORDER BY key COLLATE "C"
ON CONFLICT (key) DO UPDATE SET precedence = excluded.precedence
WHERE known.precedence <= excluded.precedence
RETURNING key"""


class Writer:
    def __init__(self, speller: Speller, batch: Batch, key_columns: Sequence[str]) -> None:
        """The values are spelled here, so that no lock is held meanwhile."""
        self._speller, self._table, self._key_columns = speller, speller.table, key_columns
        self._rows, self._deleted = speller.whole(batch.rows), speller.keys(batch.deleted)
        self._row_keys = stored_keys(batch.rows, key_columns, speller.shard)
        self._deleted_keys = stored_keys(batch.deleted, key_columns, speller.shard)
        self._upsert, self._delete = (precedence(batch.version, gone) for gone in (False, True))

    async def write(self, session: Session) -> None:
        if not (await self._are_all_new(session) and await self._copy(session)):
            await self._merge(session)

    async def _are_all_new(self, session: Session) -> bool:
        """A first load comes in the order of the key, so one look at its range is enough."""
        keys = self._row_keys
        if self._deleted_keys or len(keys) < _FEWEST_ROWS_TO_COPY:
            return False
        # With ORDER BY the server uses the index, whatever its statistics say.
        first = await session.fetchval(
            f"SELECT key FROM {self._table.place.versions_sql} "
            "WHERE key >= $1 ORDER BY key LIMIT 1",
            min(keys),
        )
        return first is None or first > max(keys)

    async def _copy(self, session: Session) -> bool:
        """It fails if another writer was quicker, or if a row that we did not write is there."""
        place, ending = self._table.place, f"\t{self._upsert}\n"
        claims = copy_data([self._row_keys]).replace(b"\n", ending.encode())
        try:
            async with savepoint(session):
                await session.copy_to_table(
                    place.versions, schema_name=place.schema, source=_in_one_piece(claims)
                )
                await session.copy_to_table(
                    place.name,
                    schema_name=place.schema,
                    columns=[field.name for field in self._rows.fields],
                    source=_in_one_piece(copy_data(self._rows.texts)),
                )
        # COPY also refuses a table with row-level security.
        except (asyncpg.UniqueViolationError, asyncpg.FeatureNotSupportedError):
            return False
        return True

    async def _merge(self, session: Session) -> None:
        table = self._table
        upserts = {key: place for place, key in enumerate(self._row_keys)}
        if len(upserts) < len(self._row_keys):
            log.warning("two keys are equal in Unicode, and share one row", table=table.place.sql)
        claims = dict.fromkeys(upserts, self._upsert)
        claims |= dict.fromkeys(self._deleted_keys, self._delete)
        claim = _CLAIM.format(versions=table.place.versions_sql)
        won = {key for (key,) in await session.fetch(claim, list(claims), list(claims.values()))}
        # Only a later statement sees the rows of a writer for which the claim has waited.
        if places := [place for place, key in enumerate(self._deleted_keys) if key in won]:
            deleted = self._deleted.at(places)
            sql = f"DELETE FROM {table.place.sql} WHERE {deleted.has_key_sql(table)}"
            await session.execute(sql, *deleted.texts)
        upserts = {k: at for k, at in upserts.items() if k in won and claims[k] == self._upsert}
        if upserts:
            conflicts = Conflicts(session, self._speller, self._key_columns, self._upsert)
            await conflicts.upsert(self._rows, upserts)


async def _in_one_piece(data: bytes) -> AsyncIterator[bytes]:
    """The driver would take bytes for the name of a file."""
    yield data

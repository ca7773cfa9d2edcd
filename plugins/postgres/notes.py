"""What we store about each table, in `zzz_pcdc_tables` of its schema."""

from dataclasses import dataclass
from typing import Any

import msgspec

from pcdc_async import Batch, Column, Scope, SetupError
from pcdc_async.destination import Record, Shard
from pcdc_plugins.postgres.connections import Session
from pcdc_plugins.postgres.names import fitted, quote

FORMAT = 1
NOTES = "zzz_pcdc_tables"
_MOST_NOTES, _MOST_VERSIONS = 100_000, 10_000


class State(msgspec.Struct):
    """Its names are the source's, in lower case."""

    record: Record
    held: dict[str, Column]
    """For each column, the source's type that its type here was chosen for."""
    dropped: set[str] = set()
    """The columns that we have dropped."""
    key_index: str | None = None
    """The unique index that takes the place of the primary key, if the key is too long for one."""
    key: tuple[str, ...] = ()
    """The columns of that index."""
    hashed: set[str] = set()
    """Those of them of which it has only a hash."""


class _ShardColumns(msgspec.Struct):
    version: int
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Place:
    """The names in PostgreSQL."""

    schema: str
    name: str

    @property
    def sql(self) -> str:
        return quote(self.schema, self.name)

    @property
    def versions(self) -> str:
        """The table that has the precedence of each key."""
        return fitted(f"zzz_pcdc_versions_{self.name}")

    @property
    def versions_sql(self) -> str:
        return quote(self.schema, self.versions)


class Notes:
    """The notes of one table. A note has a kind, and an item that tells it from its like."""

    def __init__(self, session: Session, place: Place) -> None:
        self._session, self._place = session, place
        self._sql = quote(place.schema, NOTES)

    async def create(self) -> None:
        await self._session.execute(
            f"CREATE TABLE IF NOT EXISTS {self._sql} (name text, kind text, item text, "
            "format integer NOT NULL, value text NOT NULL, PRIMARY KEY (name, kind, item))"
        )

    async def state(self) -> State | None:
        found = await self._read("state")
        return msgspec.json.decode(found[""], type=State) if found else None

    async def store(self, state: State) -> None:
        await self._write("state", "", state)

    async def raise_mark(self, key: str, version: int) -> int:
        """The mark of a table that someone has emptied is 0."""
        before = int((await self._read("mark", key)).get(key, 0))
        if version > before:
            await self._write("mark", key, version, "note.value::bigint < excluded.value::bigint")
        return 0 if before and await self._is_emptied() else before

    async def _is_emptied(self) -> bool:
        """It has no row, though some key's last change was no delete."""
        some = f"SELECT precedence FROM {self._place.versions_sql} LIMIT {_MOST_VERSIONS}"
        return bool(
            await self._session.fetchval(
                f"SELECT NOT EXISTS (SELECT FROM {self._place.sql}) "
                f"AND EXISTS (SELECT FROM ({some}) AS first WHERE precedence % 2 = 0)"
            )
        )

    async def writers(self, shard: Shard | None) -> set[str]:
        """Return the captures that have written the table, or this shard's rows."""
        return set(await self._read(_writer_kind(shard)))

    async def add_writer(self, shard: Shard | None, writer: str) -> None:
        await self._write(_writer_kind(shard), writer, None)

    async def newest_columns(self, shard: Shard, batch: Batch) -> tuple[Column, ...]:
        """Store the batch's columns unless the shard has newer ones, and return what is stored."""
        for text in (await self._read("shard", shard.digest)).values():
            stored = msgspec.json.decode(text, type=_ShardColumns)
            if batch.version < stored.version:
                return stored.columns
        await self._write("shard", shard.digest, _ShardColumns(batch.version, batch.columns))
        return batch.columns

    async def columns_of_shards(self) -> set[tuple[Column, ...]]:
        texts = (await self._read("shard")).values()
        return {msgspec.json.decode(text, type=_ShardColumns).columns for text in texts}

    async def forget(self, kind: str | None = None) -> None:
        await self._session.execute(
            f"DELETE FROM {self._sql} WHERE name = $1 AND kind = coalesce($2, kind)",
            *(self._place.name, kind),
        )

    async def _read(self, kind: str, item: str | None = None) -> dict[str, str]:
        rows = await self._session.fetch(
            f"SELECT item, value, format FROM {self._sql} WHERE name = $1 AND kind = $2 "
            f"AND ($3::text IS NULL OR item = $3) LIMIT {_MOST_NOTES}",
            *(self._place.name, kind, item),
        )
        if (newest := max((row["format"] for row in rows), default=0)) > FORMAT:
            raise SetupError(
                f"the table {self._place.sql} has format {newest}, "
                f"and this release knows only {FORMAT}: upgrade pcdc-async"
            )
        return {row["item"]: row["value"] for row in rows}

    async def _write(self, kind: str, item: str, value: Any, condition: str = "TRUE") -> None:
        await self._session.execute(
            f"INSERT INTO {self._sql} AS note VALUES ($1, $2, $3, {FORMAT}, $4) "
            "ON CONFLICT (name, kind, item) "
            f"DO UPDATE SET format = excluded.format, value = excluded.value WHERE {condition}",
            *(self._place.name, kind, item, msgspec.json.encode(value).decode()),
        )


def writer_name(source: Batch | Scope) -> str:
    return f"{source.capture} of {quote(source.database, source.table)}"


def _writer_kind(shard: Shard | None) -> str:
    return f"writer {shard.digest}" if shard else "writer"

"""Reading the table back, for `verify`. With a shard, it sees only that shard's rows."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from pcdc_async import Column, Scope, SetupError
from pcdc_async.destination import Shard
from pcdc_async.toolkit import split_by_size
from pcdc_plugins.postgres.comparison import parse
from pcdc_plugins.postgres.connections import Connections, Session
from pcdc_plugins.postgres.notes import Place
from pcdc_plugins.postgres.rows import Row, Rows, Speller
from pcdc_plugins.postgres.tables import Field, Table, describe

_KEYS_A_PAGE = 5000
_BYTES_A_PAGE = 16 * 2**20


class Reader:
    def __init__(
        self, connections: Connections, table: Table, scope: Scope, shard: Shard | None
    ) -> None:
        self._connections, self._table, self._shard = connections, table, shard
        self._fields = {c: field for c in scope.columns if (field := table.field(c.name))}
        self._key = {c: field for c, field in self._fields.items() if c.name in scope.key_columns}
        added = [Column(shard.column_name, "text")] if shard else []
        self._speller = Speller(table, [*added, *scope.columns], shard)

    @classmethod
    async def open(
        cls, connections: Connections, place: Place, scope: Scope, shard: Shard | None
    ) -> Self | None:
        """Return None if there is nothing to read. The daemons may alter the table at any time."""
        key = (shard.column_name, *scope.key_columns) if shard else scope.key_columns

        async def usable_table(session: Session) -> Table | None:
            if not (table := await describe(session, place)) or table.has_key(key):
                return table
            if await table.has_rows(session):
                raise SetupError(
                    f"the table {place.sql} must have the source's primary key, "
                    f"({', '.join(key)}): alter it, or drop it and repair"
                )
            return None

        table = await connections.run(place.sql, usable_table)
        return cls(connections, table, scope, shard) if table else None

    async def keys(self) -> AsyncIterator[Sequence[Row]]:
        table, fields = self._table, self._table.key_fields
        ours, arguments = "TRUE", []
        if self._shard and (field := table.field(self._shard.column_name)):
            ours, arguments = f"{field.sql} = $1", [self._shard.name]
        last = [f"${n}::text::{f.cast}" for n, f in enumerate(fields, start=len(arguments) + 1)]
        condition, after = ours, list[str]()
        while True:
            found = await self._fetch(
                f"SELECT {_as_text(fields)} FROM {table.place.sql} WHERE {condition} "
                f"ORDER BY {table.indexed()} LIMIT {_KEYS_A_PAGE}",
                *arguments,
                *after,
            )
            yield [self._row(self._key, dict(zip(fields, row, strict=True))) for row in found]
            if len(found) < _KEYS_A_PAGE:
                return
            condition = f"{ours} AND ({table.indexed()}) > ({table.indexed(last)})"
            after = list(found[-1])

    async def read(self, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        """The sizes are read first, so that large rows come a few at a time."""
        table, key = self._table, self._table.key_fields
        fields, wanted = list(self._fields.values()), self._speller.keys(keys)
        large = (f for f in fields if f.type in ("text", "bytea", "jsonb"))
        sizes = [f"octet_length({f.sql}{'::text' * (f.type == 'jsonb')})" for f in large]
        size = f"(SELECT sum(size) FROM unnest(ARRAY[{', '.join(['0', *sizes])}]) AS size)"
        source = f"FROM {table.place.sql} WHERE"
        sized = await self._fetch(
            f"SELECT {size}, {_as_text(key)} {source} {wanted.has_key_sql(table)}", *wanted.texts
        )
        for part in split_by_size(sized, lambda row: row[0], _BYTES_A_PAGE):
            some = Rows(key, list(zip(*part, strict=True))[1:])
            found = await self._fetch(
                f"SELECT {_as_text(fields)} {source} {some.has_key_sql(table)}", *some.texts
            )
            yield [self._row(self._fields, dict(zip(fields, row, strict=True))) for row in found]

    def _row(self, fields: dict[Column, Field], texts: dict[Field, str | None]) -> Row:
        return {
            column.name: parse(texts[field], column, field.type, column in self._key)
            for column, field in fields.items()
        }

    async def _fetch(self, sql: str, *arguments: Any) -> Sequence[Any]:
        return await self._connections.run(
            self._table.place.sql, lambda session: session.fetch(sql, *arguments)
        )


def _as_text(fields: Sequence[Field]) -> str:
    """The alias keeps ORDER BY from sorting by the text. No column can have that name."""
    return ", ".join(f"{field.sql}::text AS ctid" for field in fields)

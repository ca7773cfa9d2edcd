"""Reading the mirror back, for `verify`. A mirror that is missing reads as an empty one."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

from pcdc_async import Column, Scope, SetupError
from pcdc_async.destination import Shard, names_of
from pcdc_async.toolkit import PrimaryKey, ReplyTooLarge, Session, quote, render
from pcdc_plugins.mirror.connections import Connections
from pcdc_plugins.mirror.documents import canonical
from pcdc_plugins.mirror.shards import condition as shard_condition
from pcdc_plugins.mirror.tables import refuse_the_source
from pcdc_plugins.mirror.values import Row, stored_bytes

_KEYS_A_PAGE = 5000
_MOST_BYTES = 16 * 2**20


class _Respelled(str):
    """The text of a JSON column of MySQL, which reformats a document. MariaDB keeps the text."""


class Reader:
    """With a shard, it sees only that shard's rows, and not the column that names it."""

    def __init__(
        self,
        connections: Connections,
        table: str,
        scope: Scope,
        shard: Shard | None,
        columns: dict[str, Column],
        key: PrimaryKey,
    ) -> None:
        self._connections, self._table, self._key = connections, table, key
        self._ours = shard_condition(shard)
        self._scope = replace(scope, condition=f"{self._ours} AND ({scope.condition})")
        self.columns = columns
        """The captured columns that the mirror has, by the source's names."""
        self._encoded = {c.name for name, c in columns.items() if name in scope.encoded_columns}
        spelling = {name.lower(): name for name in scope.key_columns}
        self._key_names = [spelling[column.name.lower()] for column in key.columns]

    @classmethod
    async def open(
        cls, connections: Connections, database: str, name: str, scope: Scope, shard: Shard | None
    ) -> Self | None:
        """Read the mirror's columns each time, since the daemons may be altering it."""
        sql = render(
            "SELECT column_name, column_type, character_set_name, collation_name "
            "FROM information_schema.columns WHERE table_schema = {d} AND table_name = {t}",
            d=database,
            t=name,
        )
        table = quote(database, name)
        described, directions = await connections.run(
            table,
            lambda session: session.run(f"{sql}; {PrimaryKey.directions_sql(database, name)}"),
        )
        if not described.rows:
            return None
        await connections.run(
            table, lambda session: refuse_the_source(session, database, name, scope)
        )
        here = {row[0].lower(): Column(row[0], row[1], True, *row[2:]) for row in described.rows}
        key_columns = (shard.column_name, *scope.key_columns) if shard else scope.key_columns
        if names_of(row[0] for row in directions.rows) != names_of(key_columns):
            raise SetupError(
                f"the mirror {table} must have the source's primary key, "
                f"({', '.join(map(quote, key_columns))}): alter it, or drop it and repair"
            )
        columns = {c.name: here[c.name.lower()] for c in scope.columns if c.name.lower() in here}
        parts = [row for row in directions.rows if row[0].lower() in names_of(scope.key_columns)]
        return cls(connections, table, scope, shard, columns, PrimaryKey(here.values(), parts))

    async def checksum(self) -> tuple[int, int] | None:
        source = {column.name: column for column in self._scope.columns}
        # A range of the source's keys must be a range of the mirror's index, with the same rows.
        if (
            len(self.columns) < len(source)
            or tuple(self._key_names) != self._scope.key_columns
            or any(_ordering(source[n]) != _ordering(self.columns[n]) for n in self._key_names)
        ):
            return None
        ((count, digest),) = await self._query(self._scope.checksum_sql(self._table))
        return count, digest

    async def keys(self) -> AsyncIterator[Sequence[Row]]:
        key, after = self._key, None
        select = f"{key.encoded_sql(key.columns, self._encoded)}, {key.place_sql}"
        while True:
            condition = f"{self._scope.condition} AND {key.between(after)}"
            raw = await self._query(key.page_sql(self._table, select, condition, _KEYS_A_PAGE))
            yield self._rows(self._key_names, raw)
            if len(raw) < _KEYS_A_PAGE:
                return
            after = raw[-1][-len(key.columns) :]

    async def read(self, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        condition = self._key.one_of([tuple(key[n] for n in self._key_names) for key in keys])
        select = self._key.encoded_sql(list(self.columns.values()), self._encoded)
        try:
            raw = await self._query(
                f"SELECT {select} FROM {self._table} FORCE INDEX (PRIMARY) "
                f"WHERE {self._ours} AND ({condition})",
                max_bytes=_MOST_BYTES if len(keys) > 1 else None,
            )
        except ReplyTooLarge:
            size = max(1, len(keys) // 8)
            for start in range(0, len(keys), size):
                async for rows in self.read(keys[start : start + size]):
                    yield rows
        else:
            yield self._rows(list(self.columns), raw)

    async def _query(self, sql: str, max_bytes: int | None = None) -> Sequence[tuple[Any, ...]]:
        async def ask(session: Session) -> Sequence[tuple[Any, ...]]:
            return (await session.run(sql, max_bytes=max_bytes))[-1].rows

        return await self._connections.run(self._table, ask)

    def _rows(self, names: Sequence[str], raw: Sequence[tuple[Any, ...]]) -> list[Row]:
        raw = self._key.encoded_rows([self.columns[name] for name in names], self._encoded, raw)
        rows = [dict(zip(names, values, strict=False)) for values in raw]
        for column in self._scope.columns:
            if column.base_type == "timestamp" and column.name in names:
                for row in rows:
                    if isinstance(stamp := row[column.name], datetime):
                        row[column.name] = stamp.replace(tzinfo=UTC)
            elif column.base_type in ("enum", "set") and not column.charset:
                for row in rows:  # MySQL does not say that members are binary, so ours are text
                    if isinstance(member := row.get(column.name), str):
                        row[column.name] = member.encode()
        for name in names:
            if self.columns[name].type == "json":
                for row in rows:
                    row[name] = row[name] and _Respelled(row[name])
        return rows


def matches(row: Row, copy: Row) -> bool:
    return row.keys() == copy.keys() and all(_same(row[name], copy[name]) for name in row)


def _same(value: Any, copy: Any) -> bool:
    if isinstance(value, str) and isinstance(copy, _Respelled):
        return value == copy or canonical(value) == canonical(copy)
    if isinstance(value, float) and isinstance(copy, float):
        return value.hex() == copy.hex()  # zero has a sign
    return bool(value == copy) and stored_bytes(value) == stored_bytes(copy)


def _ordering(column: Column) -> tuple[str, str | None]:
    has_members = column.base_type in ("enum", "set")
    return column.type if has_members else column.base_type, column.collation

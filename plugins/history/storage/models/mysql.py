"""`mysqlmodel` stores one row for each item in its own table. A tombstone has no `list_key`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from pcdc_async import SetupError
from pcdc_async.toolkit import DatabaseError, Pool, Sql, literal, quote, render, split_by_size
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import (
    TOMBSTONE_LIFETIME,
    Item,
    Key,
    Lookup,
    State,
    ago,
    expiry,
    id_and_owner,
    version_at,
)
from pcdc_plugins.history.definitions.values import pack, to_json, unpack, upgraded_order
from pcdc_plugins.history.storage.models.base import Guards, Model, Query, by_key, owned_keys

# The columns are binary. A collation would treat `bob` and `Bob` as equal, and the JSON type would
# reorder fields. `written_at` is the time from which expiry counts.
_CREATE = """
CREATE TABLE IF NOT EXISTS {table} (
  ref VARBINARY(1600) PRIMARY KEY,
  list_key VARBINARY(800),
  list_order VARBINARY(2200) NOT NULL,
  written_at DATETIME(6) NOT NULL,
  fields MEDIUMBLOB NOT NULL,
  version BIGINT NOT NULL,
  KEY by_list (list_key, list_order),
  KEY by_age (written_at)
) ROW_FORMAT = DYNAMIC"""

# MySQL assigns from left to right, so the version must be last.
_COLUMNS = ("ref", "list_key", "list_order", "written_at", "fields", "version")
_NAMES = Sql(", ".join(_COLUMNS))
_IF_NEWER = Sql(
    ", ".join(f"{c} = IF(VALUES(version) > version, VALUES({c}), {c})" for c in _COLUMNS[1:])
)
_STATEMENT_BYTES = 2**21
_DEADLOCK = 1213


class MySQLModel(Model):
    def __init__(self, definition: Definition, pool: Pool) -> None:
        super().__init__(definition)
        self.pool = pool
        self.table = quote(pool.settings.database, definition.table)

    def _sql(self, template: str, **values: object) -> Sql:
        return render(template, table=self.table, columns=_NAMES, **values)

    async def prepare(self) -> None:
        try:
            await self.pool.query(self._sql(_CREATE))
            await self.pool.query(self._sql("SELECT {columns} FROM {table} LIMIT 0"))
        except DatabaseError as error:
            if error.transient:
                raise
            raise SetupError(
                f"cannot use the table {self.table}: {error}. "
                "A mysqlmodel makes its own table: check tablename and the account's rights"
            ) from None

    async def write(self, items: Sequence[Item], guards: Guards) -> set[str]:
        conflicts = set()
        for rows in _chunks(items):
            statements, guarded = ["BEGIN"], [ref for ref in rows if ref in guards]
            for ref in guarded:
                row = rows.pop(ref)
                changes = ", ".join(f"{c} = {v}" for c, v in zip(_COLUMNS, row, strict=True))
                update = "UPDATE {table} SET {changes} WHERE ref = {ref} AND version <= {seen}"
                statements += [
                    self._sql(update, changes=Sql(changes), ref=row[0], seen=guards[ref]),
                    self._sql("INSERT IGNORE INTO {table} ({columns}) VALUES {row}", row=row),
                ]
            if rows:
                values = Sql(", ".join(map(literal, rows.values())))
                upsert = "INSERT INTO {table} ({columns}) VALUES {v} ON DUPLICATE KEY UPDATE {set}"
                statements.append(self._sql(upsert, v=values, set=_IF_NEWER))
            matched = await self._transact(";".join([*statements, "COMMIT"]))
            conflicts |= {
                ref for n, ref in enumerate(guarded) if not any(matched[2 * n : 2 * n + 2])
            }
        return conflicts

    async def _transact(self, sql: str) -> list[int]:
        """Run a transaction. Return how many rows each statement after BEGIN matched."""
        while True:
            try:
                async with self.pool.session() as session:
                    return [result.matched for result in (await session.run(sql))[1:]]
            except DatabaseError as error:
                if error.code != _DEADLOCK:
                    raise

    async def find(self, lookups: Sequence[Lookup]) -> dict[str, Item]:
        refs = [lookup.ref.encode() for lookup in lookups]
        sql = self._sql("SELECT {columns} FROM {table} WHERE ref IN {refs}", refs=refs)
        return {item.ref: item for item in map(_item, await self.pool.query(sql))}

    async def read(self, query: Query) -> list[Item]:
        return [_item(row) for row in await self.pool.query(self._select(query))]

    async def read_many(self, keys: Sequence[Key], limit: int) -> dict[Key, list[Item]]:
        sql = " UNION ALL ".join(f"({self._select(Query(key, limit))})" for key in keys)
        return by_key(keys, map(_item, await self.pool.query(sql)))

    def _select(self, query: Query) -> Sql:
        assert query.key, "a mysqlmodel has no further indexes"
        return self._sql(
            "SELECT {columns} FROM {table} FORCE INDEX (by_list) WHERE list_key = {key}"
            " AND list_order >= {above} AND list_order < {below} AND written_at >= {oldest}"
            " ORDER BY list_order {direction} LIMIT {skip}, {limit}",
            key=pack(query.key).encode(),
            above=query.above.encode(),
            below=query.below.encode() or b"\xff",
            oldest=expiry(0 if query.with_expired else self.definition.keepday),
            direction=Sql("ASC" if query.ascending else "DESC"),
            skip=query.skip,
            limit=query.limit,
        )

    async def keys_of(self, owner: str) -> list[Key]:
        text = re.sub(r"[%_!]", r"!\g<0>", pack([owner]))
        names, pidfield = self.definition.keyfields, self.definition.pidfield
        pattern = ":".join(text if name == pidfield else "%" for name in names)
        sql = "SELECT DISTINCT list_key FROM {table} WHERE list_key LIKE {pattern} ESCAPE '!'"
        rows = await self.pool.query(self._sql(sql, pattern=pattern.encode()))
        return owned_keys(self.definition, owner, (key.decode() for (key,) in rows))

    async def upgrade_orders(self) -> None:
        select = (
            "SELECT ref, list_order FROM {table} WHERE ref > {after}"
            " AND list_order >= 'b-' AND list_order < 'b:' ORDER BY ref LIMIT 500"
        )
        update = "UPDATE {table} SET list_order = {new} WHERE ref = {ref} AND list_order = {old}"
        after = b""
        while rows := await self.pool.query(self._sql(select, after=after)):
            updates = [
                self._sql(update, new=new, ref=ref, old=old)
                for ref, old in rows
                if (new := upgraded_order(old.decode()).encode()) != old
            ]
            await self._transact(";".join(["BEGIN", *updates, "COMMIT"]))
            after = rows[-1][0]

    async def keys(self, cursor: Any) -> tuple[list[Key], Any]:
        rest = Sql("IS NOT NULL") if cursor is None else render("> {key}", key=cursor.encode())
        sql = "SELECT DISTINCT list_key FROM {table} WHERE list_key {rest} ORDER BY 1 LIMIT 500"
        keys = [key.decode() for (key,) in await self.pool.query(self._sql(sql, rest=rest))]
        return [unpack(key) for key in keys], keys[-1] if keys else None

    async def clean_up(self) -> None:
        old = ago(TOMBSTONE_LIFETIME)
        await self._remove(render("list_key IS NULL AND written_at < {old}", old=old))
        if days := self.definition.keepday:
            await self._remove(render("written_at < {t}", t=expiry(days) - TOMBSTONE_LIFETIME))
        if keep := 2 * self.definition.maxlength:
            sql = "SELECT list_key FROM {table} GROUP BY 1 HAVING COUNT(list_key) > {keep}"
            for (key,) in await self.pool.query(self._sql(sql, keep=keep)):
                for last in await self.read(Query(unpack(key.decode()), limit=1, skip=keep - 1)):
                    surplus = "list_key = {key} AND list_order < {last} AND version < {old}"
                    await self._remove(
                        render(surplus, key=key, last=last.order.encode(), old=version_at(old))
                    )

    async def _remove(self, condition: Sql) -> None:
        sql = "BEGIN; DELETE FROM {table} WHERE {rows} LIMIT 5000; COMMIT"
        while any(await self._transact(self._sql(sql, rows=condition))):
            pass


def _chunks(items: Sequence[Item]) -> Iterator[dict[str, list[Sql]]]:
    """Return chunks that map refs to rows of SQL literals. Each chunk fits into one packet.

    The rows are sorted, so that writers lock them in the same order and avoid deadlocks.
    """
    rows: dict[str, list[Sql]] = {}
    for item in sorted(items, key=lambda item: item.ref):
        key, order, fields = None, b"", b"{}"
        if item.key and item.state is State.LISTED:
            key, order, fields = pack(item.key).encode(), item.order.encode(), to_json(item.fields)
        row = item.ref.encode(), key, order, item.time, fields, item.version
        rows[item.ref] = [literal(value) for value in row]
    chunks = split_by_size(list(rows.items()), lambda row: sum(map(len, row[1])), _STATEMENT_BYTES)
    return map(dict, chunks)


def _item(row: tuple[Any, ...]) -> Item:
    ref, key, order, time, fields, version = row
    id, owner = id_and_owner(unpack(ref.decode()))
    if key is None:
        return Item(id, owner, version, State.DELETED, time)
    values = msgspec.json.decode(fields)
    return Item(
        id, owner, version, State.LISTED, time, unpack(key.decode()), order.decode(), values
    )

"""Writing a batch so that the highest version of each key wins.

Beside the mirror stands a table with the last version of each key, deleted ones too. A transaction
raises those versions, which locks the keys, and then writes the rows. It goes in one packet, on the
bet that no key has a higher version and that no other row is in the way. If the bet is lost, the
statement fails, and we find out why.
"""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pcdc_async import Batch, Rejected, SetupError
from pcdc_async.toolkit import DatabaseError, Session, Sql, literal, quote
from pcdc_plugins.mirror.schema import Table
from pcdc_plugins.mirror.values import Row, literals, tuples, version_keys

_DUPLICATE, _DEADLOCK, _OVERFLOW = 1062, 1213, 1690
_MOST_RACES = 20
_STATEMENT_CHARACTERS = 1_000_000
_DELETES_AT_ONCE = 500  # many more, and the optimizer gives up on the index
_AS_NUMBER = {"bit": " + 0", "float": " + 0e0"}  # read like this, a key is as a batch has it

# A failed statement leaves its transaction open. Should we be stopped just then, the server ends
# the session. Foreign keys cannot hold while each table arrives at its own pace.
_BEGIN = "SET wait_timeout = 5, foreign_key_checks = 0; BEGIN"
_COMMIT = "COMMIT; SET wait_timeout = 28800"
_ROLLBACK = "ROLLBACK; SET wait_timeout = 28800"


class _Change(NamedTuple):
    key: str
    sql: str
    """The row's values, or for a delete the condition that finds it."""
    row: Row


def _unless(failure: str, value: str) -> str:
    """`value`, or an overflow error if `failure` holds: SQL has no other way to assert."""
    return f"IF(~0 + ({failure}), {value}, {value})"


class Writer:
    """Writes one batch on one session."""

    def __init__(self, session: Session, table: Table, batch: Batch) -> None:
        self._session, self._table, self._batch = session, table, batch
        self._names = [c.name for c in batch.columns if c.name.lower() not in table.generated]
        self._keys = {name: table.columns[name.lower()] for name in batch.key_columns}
        # Four bytes a character at worst, and half of the packet for the rest of the SQL.
        self._room = min(table.max_packet // 8, _STATEMENT_CHARACTERS)

    async def write(self) -> None:
        # Deletes go first, since they may free a unique value.
        deleted = self._changes(self._batch.deleted, list(map(self._find, self._batch.deleted)))
        for run in self._runs(deleted, _DELETES_AT_ONCE):
            await self._apply(run, self._delete)
        rows, odd_rows = self._part_by_strictness()
        await self._write_rows(rows)
        if odd_rows:
            await self._session.run(
                "SET @mode = @@sql_mode, sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '')"
            )
            await self._write_rows(odd_rows)
            await self._session.run("SET sql_mode = @mode")

    def _part_by_strictness(self) -> tuple[Sequence[Row], Sequence[Row]]:
        """A lax source stores '' for a wrong ENUM value, which only a lax session can copy."""
        rows = self._batch.rows
        enums = [c.name for c in self._batch.columns if c.base_type == "enum"]
        if not any(row[name] == "" for name in enums for row in rows):
            return rows, ()
        parts: tuple[list[Row], list[Row]] = [], []
        for row in rows:
            parts[any(row[name] == "" for name in enums)].append(row)
        return parts

    async def _write_rows(self, rows: Sequence[Row]) -> None:
        for run in self._runs(self._changes(rows, tuples(rows, self._names)), len(rows)):
            if len(run[0].sql) > self._room:
                await self._write_large(run[0])
            else:
                await self._apply(run, self._upsert)

    def _changes(self, rows: Sequence[Row], sql: list[str]) -> list[_Change]:
        return list(map(_Change, version_keys(rows, self._keys), sql, rows))

    def _runs(self, changes: list[_Change], most: int) -> Iterator[list[_Change]]:
        """Runs that fit in a packet. A change that fits in none goes alone."""
        start = size = 0
        for at, (key, sql, _) in enumerate(changes):
            length = len(key) + len(sql) + 24
            if at > start and (size + length > self._room or at - start == most):
                yield changes[start:at]
                start, size = at, 0
            size += length
        if changes:
            yield changes[start:]

    async def _apply(self, changes: list[_Change], write: Callable[[list[_Change]], str]) -> None:
        # Twice the version, plus one for a delete, which thus wins a tie.
        precedence = 2 * self._batch.version + (write == self._delete)
        races, contested = 0, False
        while changes:
            try:
                claim = f"{_BEGIN}; {self._claim(changes, precedence)}"
                if contested:
                    await self._contest(claim, changes[0], precedence)
                else:
                    await self._session.run(f"{claim}; {write(changes)}; {_COMMIT}")
                return
            except DatabaseError as error:
                if error.code not in (_DUPLICATE, _DEADLOCK, _OVERFLOW) or races == _MOST_RACES:
                    raise
                await self._session.run(_ROLLBACK)
                if newer := await self._newer([change.key for change in changes], precedence):
                    changes = [change for change in changes if change.key not in newer]
                elif error.code == _DEADLOCK or contested or write == self._delete:
                    races += 1  # another writer got in between
                    await asyncio.sleep(random.uniform(0, 0.01 * races))
                elif len(changes) > 1:  # another row is in the way of one of these
                    await self._apply(changes[: len(changes) // 2], write)
                    changes = changes[len(changes) // 2 :]
                else:
                    contested = True

    async def _newer(self, keys: list[str], precedence: int) -> set[str]:
        rows = await self._session.query(
            f"SELECT row_key FROM {self._table.versions} "
            f"WHERE row_key IN ({','.join(literals(keys))}) AND precedence > {precedence}"
        )
        return {key.decode() for (key,) in rows}

    async def _contest(self, claim: str, change: _Change, precedence: int) -> None:
        """Write a row whose unique value, or whose key by this collation, another row holds.

        The source never had both at once. So the one with the lower version has changed since,
        and will come again or be deleted. It gives way.
        """
        await self._session.run(claim)
        while rival := await self._rival(change):
            (key,) = version_keys([rival], self._keys)
            if await self._newer([key], precedence):
                await self._session.run(_ROLLBACK)
                return
            if await self._newer([key], precedence - 1) and key in version_keys(
                self._batch.rows, self._keys
            ):
                raise SetupError(
                    f"a unique index of {self._table.sql} refuses two rows that the source holds "
                    "at once: drop that index, or give its columns the source's collation"
                )
            (gone,) = await self._session.run(
                f"DELETE FROM {self._table.sql} WHERE {self._find(rival)}"
            )
            if not gone.matched:
                raise SetupError(f"give the key of {self._table.sql} the source's types")
        await self._session.run(f"{self._upsert([change])}; {_COMMIT}")

    async def _rival(self, change: _Change) -> Row | None:
        """Lock a row that is in the way, and return its key.

        A trial insert finds it, whatever prefix, expression or collation the index has.
        """
        table, first = self._table.sql, quote(next(iter(self._keys)))
        keys = {
            f"@key{at}": quote(name) + _AS_NUMBER.get(column.base_type, "")
            for at, (name, column) in enumerate(self._keys.items())
        }
        notes = " + ".join(f"LENGTH({variable} := {key})" for variable, key in keys.items())
        noted = " AND ".join(f"{quote(name)} = @key{at}" for at, name in enumerate(self._keys))
        *_, found, _ = await self._session.run(
            f"SET @key0 = NULL; SAVEPOINT trial; {self._delete_where(self._find(change.row))}; "
            f"{self._insert([change])} {first} = IF({notes}, {first}, {first}); "
            f"SELECT {', '.join(keys.values())} FROM {table} WHERE {noted}; ROLLBACK TO trial"
        )
        return dict(zip(self._keys, found.rows[0], strict=True)) if found.rows else None

    async def _write_large(self, change: _Change) -> None:
        """As SQL this row may not fit in a packet, so its long values go ahead in pieces."""
        limit, row, variables = self._table.max_packet, dict(change.row), ["@value"]
        for name in self._names:
            value = row[name]
            if not isinstance(value, str | bytes) or len(value) < 100:
                continue
            data = value.encode() if isinstance(value, str) else value
            if len(data) > limit:
                raise Rejected(
                    f"a value of {quote(name)} has {len(data)} bytes, "
                    f"and max_allowed_packet of the mirror's server is {limit}"
                )
            variables.append(variable := f"@value{len(variables)}")
            for at in range(0, len(data), limit // 4):
                piece = literal(data[at : at + limit // 4])
                await self._session.run(
                    f"SET {variable} = " + (f"CONCAT({variable}, {piece})" if at else piece)
                )
            text = f"CONVERT({variable} USING utf8mb4)"
            row[name] = Sql(text if isinstance(value, str) else variable)
        sql = ",".join(literal(row[name]) for name in self._names)
        await self._apply([change._replace(sql=sql)], self._upsert)
        await self._session.run("SET " + ", ".join(f"{name} = NULL" for name in variables))

    def _claim(self, changes: list[_Change], precedence: int) -> str:
        keys = literals(sorted([change.key for change in changes]))  # one order of locking for all
        values = f",{precedence}),(".join(keys)
        return (
            f"INSERT INTO {self._table.versions} VALUES ({values},{precedence}) "
            "ON DUPLICATE KEY UPDATE "
            f"precedence = {_unless(f'precedence > {precedence}', str(precedence))}"
        )

    def _insert(self, changes: list[_Change]) -> str:
        names = ",".join(map(quote, self._names))
        values = "),(".join([change.sql for change in changes])
        return f"INSERT INTO {self._table.sql} ({names}) VALUES ({values}) ON DUPLICATE KEY UPDATE"

    def _upsert(self, changes: list[_Change]) -> str:
        same_key = " AND ".join(
            f"{self._exact(name, quote(name))} = {self._exact(name, f'VALUES({quote(name)})')}"
            for name in self._keys
        )
        first = quote(next(iter(self._keys)))
        updates = [f"{first} = {_unless(f'NOT ({same_key})', first)}"]
        updates += [f"{name} = VALUES({name})" for name in map(quote, self._names) if name != first]
        return f"{self._insert(changes)} {', '.join(updates)}"

    def _delete(self, changes: list[_Change]) -> str:
        return self._delete_where(" OR ".join(change.sql for change in changes))

    def _delete_where(self, condition: str) -> str:
        return f"DELETE FROM {self._table.sql} WHERE {condition}"

    def _find(self, row: Row) -> str:
        """The plain comparison uses the index, and the exact one tells `bob` from `Bob`."""
        return " AND ".join(
            f"{side} = {literal(row[name])}"
            for name in self._keys
            for side in dict.fromkeys([quote(name), self._exact(name, quote(name))])
        )

    def _exact(self, key: str, sql: str) -> str:
        is_text = self._keys[key].collation
        return f"CAST(CONVERT({sql} USING utf8mb4) AS BINARY)" if is_text else sql

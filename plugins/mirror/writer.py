"""Writing a batch so that the highest version of each key wins.

A second table holds the last version of each key, also of deleted ones. A transaction raises those
versions, which locks the keys, and then writes the rows. It is sent in one packet, and assumes that
no key has a higher version and that no other row conflicts with ours. If that is wrong, a statement
fails, and we find out why.
"""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, repeat

from pcdc_async import Batch, Rejected, destination
from pcdc_async.destination import Record, Shard, column_values, version_keys
from pcdc_async.toolkit import (
    DatabaseError,
    Session,
    halve_and_retry,
    literal,
    quote,
    split_by_size,
)
from pcdc_plugins.mirror.conflicts import Conflicts
from pcdc_plugins.mirror.documents import with_exact_numbers
from pcdc_plugins.mirror.statements import BEGIN, ROLLBACK, Change, Statements
from pcdc_plugins.mirror.tables import Table
from pcdc_plugins.mirror.values import Row, stored_bytes, tuples

_DUPLICATE, DEADLOCK, _OVERFLOW = 1062, 1213, 1690
_MOST_RACES = 20
_STATEMENT_CHARACTERS = 1_000_000
_DELETES_AT_ONCE = 500  # with many more, the optimizer does not use the index

_Write = Callable[[Sequence[Change]], str]


class Writer:
    """Writes one batch on one session."""

    def __init__(
        self, session: Session, table: Table, record: Record, batch: Batch, shard: Shard | None
    ) -> None:
        self._session, self._sql = session, Statements(table, record, batch)
        batch = batch.with_encoded_text(self._sql.keeping_bytes, lazy=True)
        self._batch = shard.with_values(batch) if shard else batch
        self._conflicts = Conflicts(session, self._sql, self._batch, shard)
        # A character takes up to four bytes, and half of the packet is left for other SQL.
        self._max_characters = min(table.max_packet // 8, _STATEMENT_CHARACTERS)

    async def write(self, non_strict: bool) -> None:
        """With `non_strict`, all rows are written with the server's strict mode switched off."""
        # Deletes go first, since they may free a unique value.
        await self._write_deletes([*self._batch.deleted, *await self._deleted_by_text()])
        rows, non_strict_rows = (
            ((), self._batch.rows) if non_strict else self._split_by_strictness()
        )
        await self._write_rows(rows)
        if non_strict_rows:
            await self._session.run(
                "SET @mode = @@sql_mode, sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '')"
            )
            await self._write_rows(non_strict_rows)
            await self._session.run("SET sql_mode = @mode")
        await self._apply_later_deletes_by_text()

    async def _write_deletes(self, rows: Sequence[Row]) -> None:
        for part in self._split(
            self._changes(rows, list(map(self._sql.find, rows))), _DELETES_AT_ONCE
        ):
            await self._apply(part, self._sql.delete)

    async def _deleted_by_text(self) -> list[Row]:
        """Find the rows of deletes that have only a key's text. A trigger records no more."""
        deleted, found = self._batch.deleted if self._batch.hard_deletes else (), []
        for row in (row for row in deleted if self._sql.key.is_ambiguous(self._sql.key_of(row))):
            tombstone = Change(self._sql.text_key(row), "FALSE", [row])
            await self._apply([tombstone], self._sql.delete)
            condition = self._sql.key.one_of([self._sql.key_of(row)])
            found += self._sql.named(await self._session.query(self._sql.select_keys(condition)))
        return found

    async def _apply_later_deletes_by_text(self) -> None:
        """A later delete by text may have come first, and cannot have raised this key's version."""
        names = [
            name for name, column in self._sql.keys.items() if column.name in self._sql.encoded
        ]
        keys = (map(stored_bytes, column_values(self._batch.rows, name)) for name in names)
        places = {at for values in keys for at, data in enumerate(values) if data is not None}
        rows = [self._batch.rows[at] for at in sorted(places)]
        for part in self._split(
            [Change(self._sql.text_key(r), "", [r]) for r in rows], _DELETES_AT_ONCE
        ):
            ours = destination.precedence(self._batch.version, is_delete=False)
            gone = await self._newer([change.key for change in part], ours)
            await self._write_deletes([change.row for change in part if change.key in gone])

    def _split_by_strictness(self) -> tuple[Sequence[Row], Sequence[Row]]:
        """A source may store '' for a wrong ENUM value. Copying that needs strict mode off."""
        rows = self._batch.rows
        enums = [c.name for c in self._batch.columns if c.base_type == "enum"]
        if not any(value in ("", b"") for name in enums for value in column_values(rows, name)):
            return rows, ()
        parts: tuple[list[Row], list[Row]] = [], []
        for row in rows:
            parts[any(row[name] in ("", b"") for name in enums)].append(row)
        return parts

    async def _write_rows(self, rows: Sequence[Row]) -> None:
        for part in self._split(self._changes(rows, tuples(rows, self._sql.columns)), len(rows)):
            if len(part[0].sql) > self._max_characters:
                await self._write_large(part[0])
            else:
                await self._apply(part, self._sql.upsert)

    def _changes(self, rows: Sequence[Row], sql: list[str]) -> list[Change]:
        return list(map(Change, version_keys(rows, self._sql.keys), sql, repeat(rows), count()))

    def _split(self, changes: Sequence[Change], most: int) -> Iterator[Sequence[Change]]:
        """Split the changes into parts that fit in a packet."""
        return split_by_size(
            changes, lambda c: len(c.key) + len(c.sql) + 24, self._max_characters, most
        )

    async def _apply(self, changes: Sequence[Change], write: _Write) -> None:
        await halve_and_retry(changes, partial(self._attempt, write))

    async def _attempt(self, write: _Write, changes: Sequence[Change]) -> Sequence[Change]:
        """Write the changes, or return them if one of several conflicts with another row."""
        precedence = destination.precedence(self._batch.version, write == self._sql.delete)
        races, has_conflict = 0, False
        while changes:
            try:
                claim = f"{BEGIN}; {self._sql.claim(changes, precedence)}"
                if has_conflict:
                    await self._conflicts.resolve(claim, changes[0], precedence, is_retry=races > 0)
                else:
                    await self._session.run(f"{claim}; {write(changes)}; {self._sql.commit}")
                break
            except DatabaseError as error:
                if error.code not in (_DUPLICATE, DEADLOCK, _OVERFLOW) or races == _MOST_RACES:
                    raise
                await self._session.run(ROLLBACK)
                if newer := await self._newer([change.key for change in changes], precedence):
                    changes = [change for change in changes if change.key not in newer]
                elif error.code == DEADLOCK or has_conflict or write == self._sql.delete:
                    races += 1  # another writer changed the rows meanwhile
                    await asyncio.sleep(random.uniform(0, 0.01 * races))
                elif len(changes) > 1:
                    return changes
                else:
                    has_conflict = True
        return ()

    async def _newer(self, keys: list[str], precedence: int) -> set[str]:
        rows = await self._session.query(self._sql.newer(keys, precedence))
        return {key.decode() for (key,) in rows}

    async def _write_large(self, change: Change) -> None:
        """As SQL this row may not fit in a packet, so its long values are sent first, in pieces."""
        limit, values, variables = self._sql.table.max_packet, [], ["@value"]
        room = limit // 2
        for name, column in self._sql.columns.items():
            value = change.row[name]
            if not isinstance(value, str | bytes) or len(value) < 100:
                values += tuples([change.row], {name: column})
                continue
            data = stored_bytes(value) or (value.encode() if isinstance(value, str) else value)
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
            sql = variable
            if isinstance(value, str) and not stored_bytes(value):
                sql = f"CONVERT({variable} USING utf8mb4)"
                exact = with_exact_numbers(sql, value) if column.type == "json" else sql
                if len(exact) < room:
                    sql, room = exact, room - len(exact)
            values.append(sql)
        await self._apply([Change(change.key, ",".join(values), [change.row])], self._sql.upsert)
        await self._session.run("SET " + ", ".join(f"{name} = NULL" for name in variables))

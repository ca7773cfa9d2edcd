"""Questions to the key: rows by their keys, and where to cut it into ranges."""

from collections.abc import Sequence
from dataclasses import replace

from pcdc_async.api.errors import SetupError
from pcdc_async.api.rows import Raw, rows_at
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import ReplyTooLarge
from pcdc_async.mysql.queries import MARK, query
from pcdc_async.mysql.text import Sql
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key
from pcdc_async.source.keyset import any_null, one_of
from pcdc_async.source.ranges import KeyBounds
from pcdc_async.source.reader import Reader, Reply
from pcdc_async.source.selection import Selection, SelectList
from pcdc_async.source.table import Table

_MOST_KEY_VALUES = 4000
"""In one query. Some 20,000 use up the optimizer's memory, and it then scans the table."""

_SAMPLED, _SMALLEST_SAMPLE = 32, 250
"""A range has the rows of so many samples. A small range is cheap to count."""

WHOLE_ROWS, WHOLE_MIB = 200_000, 64
"""The most that a table may hold if it must be read whole."""


class Unreadable(SetupError):
    """More rows must be read at once than we allow."""


class KeyIndex:
    def __init__(self, reader: Reader, settings: CaptureSettings) -> None:
        self._reader, self._schema, self._settings = reader, reader.schema, settings

    async def rows(self, keys: Sequence[Key], timed: bool = False) -> Reply:
        """The rows of the first keys. The reply's `limit` says of how many."""
        most = min(len(keys), self._settings.batch_size)
        if self._schema.table.is_keyless:
            reply, wanted = await self.all_rows(), set(keys[:most])
            places = [
                at for at, key in enumerate(reply.selection.keys(reply.rows)) if key in wanted
            ]
            return replace(reply, rows=rows_at(reply.rows, places) or (), limit=most)
        return await self._reader.read_what_fits(
            lambda limit: self._sql(self._schema.selection, keys[:limit]),
            min(most, self._keys_at_once),
            timed,
        )

    async def all_rows(self) -> Reply:
        """For a table that is read whole."""

        def sql() -> Sql:
            return self.walk_sql(self._schema.selection.sql, "TRUE", WHOLE_ROWS + 1)

        try:
            reply = await self._reader.read(sql, WHOLE_MIB * 2**20, timed=True)
        except ReplyTooLarge:
            raise self.too_large_error() from None
        if len(reply.rows) > WHOLE_ROWS:
            raise self.too_large_error()
        return replace(reply, rows=reply.selection.identified(reply.rows))

    async def some(self, count: int) -> list[Key]:
        """The keys of any few rows."""
        reply = await self._reader.read(
            lambda: self.walk_sql(self._schema.selection.sql, self._has_key(), count)
        )
        return reply.selection.keys(reply.selection.identified(reply.rows))

    async def fetch(self, keys: Sequence[Key], with_gone: bool) -> tuple[int, list[Changes]]:
        """The present state of the first so many keys. `with_gone`: a missing one is a delete."""
        reply = await self.rows(keys)
        found = [changes := reply.selection.changes(reply.rows)]
        if not reply.selection.table.is_key_unique and len(set(changes.keys)) < len(changes.keys):
            raise SetupError(f"two rows of {self._schema.name.sql} have the same key_columns")
        if with_gone:
            # Under `compare`, so is a row that no longer matches `where`.
            present = changes.keys if self._settings.compare else reply.selection.keys(reply.rows)
            found.append(_gone(reply.selection, keys[: reply.limit], set(present)))
        return reply.limit, found

    async def gone(self, keys: Sequence[Key]) -> Changes:
        """Deletes for those of the keys that no row has now."""
        present, step = set[Key](), self._keys_at_once
        for start in range(0, len(keys), step):
            present.update(await self._present(keys[start : start + step]))
        return _gone(self._schema.selection, keys, present)

    async def stamps(self, keys: Sequence[Key]) -> dict[Key, object]:
        """Of those of a few keys that a row has."""
        columns, rows = await self._keys_and_stamps(keys)
        return dict(zip(columns.keys(rows), columns.stamps(rows), strict=True))

    async def first_range(self, keys: KeyBounds, most: int) -> tuple[KeyBounds, int]:
        """The start of a range: `most` rows or all of it, and how many that is."""

        def walk(columns: str, limit: int, offset: int) -> Sql:
            order, valid = self._schema.table.key_order, keys.valid_for(self._schema.table)
            condition = f"{order.bounded_by(valid.after, valid.through)} AND {self._has_key()}"
            # Any rising bounds divide the table, so an index that cannot sort need not be sorted.
            sort = "" if order.has_prefix else f"ORDER BY {order.sql()}"
            return self.walk_sql(columns, condition, limit, offset, sort)

        def places() -> str:
            return ", ".join(part.selected for part in self._schema.table.key_order.parts)

        await self._schema.refresh_if_key_differs(keys.signature)
        reply = await self._reader.read(lambda: walk(places(), 2, most - 1))
        start = keys.valid_for(reply.selection.table)
        if reply.rows:
            return replace(start, through=tuple(reply.rows[0])) if reply.rows[1:] else start, most
        count = await self._reader.read(
            lambda: f"SELECT {MARK} COUNT(*) FROM ({walk('1', most, 0)}) AS r"
        )
        return start, count.rows[0][0]

    async def dense_range(self, keys: KeyBounds, most: int) -> tuple[KeyBounds, int] | None:
        """Like `first_range`, for a whole number whose values have few gaps. Otherwise None.

        So many consecutive numbers hold `most` rows at most, so the server passes only a sample
        at each end of them. The count is an estimate from these samples.
        """
        sample = most // _SAMPLED

        async def keys_at(bounds: KeyBounds, *places: tuple[int, str]) -> Raw | None:
            """Each place is an offset and a direction. None if one has no row."""

            def walk(offset: int, direction: str) -> Sql:
                order, valid = self._schema.table.key_order, bounds.valid_for(self._schema.table)
                within = f"{order.bounded_by(valid.after, valid.through)} AND {self._has_key()}"
                name = order.parts[0].name
                return self.walk_sql(name, within, 1, offset, f"ORDER BY {name} {direction}")

            reply = await self._reader.read(
                lambda: f"SELECT {MARK} {', '.join(f'({walk(*place)})' for place in places)}"
            )
            table, row = reply.selection.table, reply.rows[0]
            is_valid = bounds.valid_for(table) == bounds and _is_rising_number(table)
            return row if is_valid and None not in row else None

        if sample < _SMALLEST_SAMPLE or not _is_rising_number(self._schema.table):
            return None
        if not (start := await keys_at(keys, (0, "ASC"), (sample, "ASC"), (0, "DESC"))):
            return None
        first, after_sample, last = start
        if after_sample - first > 2 * sample or last < first + most:
            return None
        through = first + most - 1
        dense = replace(keys, through=(through,))
        end = await keys_at(dense, (sample, "DESC"))
        if not end or through - end[0] > 2 * sample:
            return None
        return dense, most * 2 * sample // (after_sample - first + through - end[0])

    def walk_sql(
        self, columns: str, condition: str, limit: int, offset: int = 0, sort: str = ""
    ) -> Sql:
        return query(
            "key_walk",
            columns=Sql(columns),
            table=self._schema.name.sql,
            hint=self._schema.table.key_hint,
            condition=Sql(condition),
            order=Sql(sort),
            limit=limit,
            offset=offset,
        )

    def too_large_error(self) -> Unreadable:
        is_keyless = self._schema.table.is_keyless
        return Unreadable(
            f"{self._schema.name.sql} has no {'key' if is_keyless else 'BTREE index on its key'}, "
            f"so it is read whole, and it has more than the limit of {WHOLE_ROWS:,} rows or "
            f"{WHOLE_MIB} MiB. Set key_columns to columns that tell its rows apart. In a table, "
            "an index must start with them"
        )

    @property
    def _keys_at_once(self) -> int:
        return _MOST_KEY_VALUES // len(self._schema.table.key)

    def _has_key(self) -> str:
        return f"NOT ({any_null(self._schema.table.key)})"

    async def _present(self, keys: Sequence[Key]) -> list[Key]:
        columns, rows = await self._keys_and_stamps(keys)
        return columns.keys(rows)

    async def _keys_and_stamps(self, keys: Sequence[Key]) -> tuple[SelectList, Sequence[Raw]]:
        reply = await self._reader.read(lambda: self._sql(SelectList(self._schema.table), keys))
        return SelectList(reply.selection.table), reply.rows

    def _sql(self, columns: SelectList, keys: Sequence[Key]) -> Sql:
        table, name = self._schema.table, self._schema.name.sql
        condition = one_of(table.key, keys)
        return query(
            "by_key", columns=columns.sql, table=name, hint=table.key_hint, condition=condition
        )


def _is_rising_number(table: Table) -> bool:
    part, *others = table.key_order.parts
    is_number = part.column.base_type in ("tinyint", "smallint", "mediumint", "int", "bigint")
    return is_number and table.is_key_unique and not (others or part.descending)


def _gone(selection: Selection, keys: Sequence[Key], present: set[Key]) -> Changes:
    # We compare the keys ourselves, since for the server `Bob` may be the same as `bob`.
    width = len(selection.table.key)  # a key noted before an ALTER of the primary key names no row
    return selection.hard_deletes([k for k in keys if k not in present and len(k) == width])

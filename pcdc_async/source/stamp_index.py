"""Questions that the index on the stamp answers alone, without the table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pcdc_async.mysql.queries import MARK, query
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.server.budget import SEE_UNCOMMITTED, Budget
from pcdc_async.server.database import Purpose
from pcdc_async.server.watcher import Watch
from pcdc_async.source.keys import Key
from pcdc_async.source.keyset import Position, one_of
from pcdc_async.source.reader import Reader
from pcdc_async.source.selection import SelectList
from pcdc_async.source.stamps import BEGINNING, Span, digits_of


@dataclass(frozen=True, slots=True)
class IndexSnapshot:
    """What a poll learns from the index. Each stamp is the text that the server prints."""

    newest: str | None
    """Among those below the horizon."""
    first_unsealed: str | None
    last: str | None
    watch: Watch
    has_few: bool = False
    """Whether fewer rows than were asked about lie between the boundary and the horizon."""


@dataclass(frozen=True, slots=True)
class Listing:
    """Some entries of the index."""

    stamps: dict[Key, object]
    middle: Position | None


class StampIndex:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._schema = reader, reader.schema

    def new_budget(self, purpose: Purpose, share: float) -> Budget:
        return Budget.of_table(self._reader.database, purpose, share, self._schema.name.sql)

    async def snapshot(
        self,
        boundary: datetime,
        horizon: datetime,
        budget: Budget | None = None,
        uncommitted: bool = False,
        few: int = 0,
    ) -> IndexSnapshot:
        def watched() -> Sql:
            first = self.stamp_sql(self._within(Span(boundary)))
            last = self.stamp_sql(self._within(Span(BEGINNING)), backwards=True)
            triggers = self._schema.trigger_count_sql
            return Sql(f"CONCAT_WS('|', IFNULL({first}, ''), IFNULL({last}, ''), {triggers})")

        def sql() -> str:
            newest = self.stamp_sql(self._within(Span(BEGINNING, horizon)), backwards=True)
            unsealed = self._within(Span(boundary, horizon))
            has_few = f"{self.stamp_sql(unsealed, few - 1)} IS NULL" if few else "FALSE"
            return f"{SEE_UNCOMMITTED * uncommitted}SELECT {MARK} {watched()}, {newest}, {has_few}"

        ((seen, newest, has_few),) = await self._reader.ask(sql, budget)
        first, last, triggers = seen.split("|")
        is_retyped = last > "1" and digits_of(last) != self._schema.table.stamp_type.digits
        if is_retyped or int(triggers) != self._schema.expected_triggers:
            await self._schema.refresh()
        watch = Watch(watched(), seen)
        return IndexSnapshot(newest, first or None, last or None, watch, bool(has_few))

    async def stamp(self, span: Span, offset: int = 0, backwards: bool = False) -> str | None:
        """The stamp of the span's first row, or of the one `offset` rows on."""
        ((stamp,),) = await self._reader.ask(
            lambda: f"SELECT {MARK} {self.stamp_sql(self._within(span), offset, backwards)}"
        )
        return stamp and str(stamp)

    async def count(self, span: Span, limit: int) -> int:
        ((count,),) = await self._reader.ask(lambda: self.count_sql(self._within(span), limit))
        return int(count)

    async def listing(
        self,
        span: Span,
        limit: int,
        after: Position | None = None,
        backwards: bool = False,
        budget: Budget | None = None,
    ) -> Listing:
        def sql() -> str:
            table = self._schema.table
            columns, order = SelectList(table).sql, table.order.sql(backwards)
            condition = table.order.within(span, after)
            return self._query("page", condition, columns=columns, order=order, limit=limit)

        reply = await self._reader.read(sql, budget=budget)
        columns, rows = SelectList(reply.selection.table), reply.rows
        stamps = dict(zip(columns.keys(rows), columns.stamps(rows), strict=True))
        return Listing(stamps, columns.position(rows[len(rows) // 2]) if rows else None)

    async def present(self, entries: Sequence[tuple[Any, ...]]) -> dict[Key, object]:
        """Those of a few entries that the index has. Each is a stamp and then a key."""

        def sql() -> str:
            table = self._schema.table
            columns, order = SelectList(table).sql, table.order.sql(False)
            # For one condition with OR, the server may choose to read the whole index.
            conditions = (one_of((table.stamp, *table.key), [entry]) for entry in entries)
            asks = (
                self._query("page", c, columns=columns, order=order, limit=1) for c in conditions
            )
            return f"SELECT {MARK} * FROM (({') UNION ALL ('.join(asks)})) AS found"

        if not entries:
            return {}
        rows = await self._reader.ask(sql)
        columns = SelectList(self._schema.table)
        return dict(zip(columns.keys(rows), columns.stamps(rows), strict=True))

    def stamp_sql(self, condition: Sql, offset: int = 0, backwards: bool = False) -> Sql:
        """An expression for the first stamp that meets a condition."""
        stamp, direction = quote(self._schema.table.stamp.name), Sql("DESC" if backwards else "ASC")
        return self._query("stamp_at", condition, stamp=stamp, direction=direction, offset=offset)

    def count_sql(self, condition: Sql, limit: int) -> Sql:
        return self._query("count", condition, limit=limit)

    def _within(self, span: Span) -> Sql:
        return self._schema.table.order.within(span)

    def _query(self, name: str, condition: Sql, **values: object) -> Sql:
        table, index = self._schema.name.sql, quote(self._schema.table.index)
        return query(name, table=table, index=index, condition=condition, **values)

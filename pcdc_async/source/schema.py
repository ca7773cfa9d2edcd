"""A captured table's shape, which is followed as it changes."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, tzinfo
from typing import Self

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DENIED, Code, DatabaseError
from pcdc_async.mysql.queries import MARK
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.server.database import Database
from pcdc_async.source.describing import describe
from pcdc_async.source.selection import Selection
from pcdc_async.source.table import Table, TableName
from pcdc_async.source.triggers import Triggers

log = structlog.get_logger()

_MAYBE_ALTERED = {Code.NO_COLUMN, Code.NO_INDEX, Code.NO_TABLE, Code.NO_DATABASE, *DENIED}


class Schema:
    def __init__(
        self, database: Database, settings: CaptureSettings, table: Table, json_as_text: bool
    ) -> None:
        self.name = TableName(settings.database, settings.table)
        self.selection = Selection(table, settings, json_as_text)
        self.triggers = Triggers.of(database, settings)
        self.trigger_count_sql = self.triggers.count_sql if self.triggers else Sql("0")
        self.expected_triggers = len(self.triggers.names) if self.triggers else 0
        self._database, self._settings, self._json_as_text = database, settings, json_as_text
        self._zone = settings.zone
        self._is_current = True
        self.stamp_changed = asyncio.Event()
        """Set when the table gains or loses its stamp, or gets another, as under `compare`."""
        self.shape_changed = asyncio.Event()
        """Set when its columns or its key change."""
        self.on_new_columns: Callable[[Table], Awaitable[None]] | None = None

    @classmethod
    async def load(cls, database: Database, settings: CaptureSettings, json_as_text: bool) -> Self:
        """Raises a SetupError with the remedy if the table cannot be captured."""
        return cls(database, settings, await _usable_table(database, settings, True), json_as_text)

    @property
    def table(self) -> Table:
        return self.selection.table

    @property
    def zone(self) -> tzinfo | None:
        """The zone of the stamps. Our sessions see a TIMESTAMP in UTC."""
        return UTC if self.table.stamp_type.is_timestamp else self._zone

    async def current(self) -> Selection:
        """Once a refresh has failed, no read goes ahead until one succeeds."""
        if not self._is_current:
            await self.refresh()
        return self.selection

    async def unlocked(self) -> None:
        """Raise a lock timeout if the table was found locked, and still is."""
        await self._database.locked.unless_still_locked(self.name.sql)

    async def refresh(self) -> None:
        try:
            table = await _usable_table(self._database, self._settings, at_start=False)
            if table.columns != self.table.columns:
                await self._accept_new_columns(table)
            old, self.selection = self.table, Selection(table, self._settings, self._json_as_text)
            if len({t.has_stamp and t.stamp.name for t in (old, table)}) > 1:
                self.stamp_changed.set()
            if (old.columns, old.key) != (table.columns, table.key):
                self.shape_changed.set()
        except SetupError:
            self._is_current = False
            raise
        self._is_current = True

    async def refresh_if_altered(self) -> None:
        sql = f"SELECT {MARK} {self.name.fingerprint_sql}"
        (found,) = await self._database.run("polls", sql, is_small=True)
        if found.rows[0][0] != self.table.fingerprint:
            await self.refresh()

    async def refresh_if_key_differs(self, signature: int) -> None:
        """Another node may know of a new order of the key, which the fingerprint does not show."""
        if signature != self.table.key_order.signature:
            await self.refresh()

    async def refresh_or_raise(self, error: DatabaseError, table: Table) -> None:
        """Raise the error of a query, unless an ALTER since `table` was read explains it."""
        if error.code not in _MAYBE_ALTERED:
            raise error
        await self.refresh()
        if (self.table.fingerprint, self.table.indexes) != (table.fingerprint, table.indexes):
            return
        if self._database.strays:  # the next attempt may reach a server that has the ALTER
            raise DatabaseError(Code.TABLE_CHANGED, f"on one of several servers: {error}")
        raise error

    def refuse_renamed_secret(self, old: set[str], table: Table) -> None:
        """`old` has the names of the columns that the table had."""
        settings, new = self._settings, table.column_names
        vanished = (old - new) & settings.secret_columns
        added = new - old - settings.secret_columns
        if vanished and added and not settings.columns:
            remedy = "update the config, and restart"
            if settings.is_matched:
                remedy = "add that name to the config, or if it is no secret run `pcdc-async reset`"
            raise SetupError(
                f"{quote(min(vanished))} of {self.name.sql}, which is excluded or hashed, may have "
                f"been renamed to {quote(min(added))}: {remedy}"
            )

    async def _accept_new_columns(self, table: Table) -> None:
        settings = self._settings
        self.refuse_renamed_secret(self.table.column_names, table)
        if self.on_new_columns:
            await self.on_new_columns(table)
        advice = ". An ALTER stamps no row: `pcdc-async replay` brings consumers up to date"
        log.info(
            f"the table's columns have changed{'' if settings.compare else advice}",
            capture=settings.name,
        )


async def _usable_table(database: Database, settings: CaptureSettings, at_start: bool) -> Table:
    table = await describe(database, settings, at_start)
    if triggers := Triggers.of(database, settings):
        await triggers.require(table)
    return table

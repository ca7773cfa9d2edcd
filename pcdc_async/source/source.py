"""A captured table as a source of changes: pages of a range, and rows by key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.queries import query
from pcdc_async.server.database import Database
from pcdc_async.source.changes import Changes
from pcdc_async.source.key_index import KeyIndex
from pcdc_async.source.keys import Key
from pcdc_async.source.keyset import Position
from pcdc_async.source.ranges import KeyRange, Range
from pcdc_async.source.reader import Reader
from pcdc_async.source.schema import Schema
from pcdc_async.source.stamp_index import StampIndex


@dataclass(frozen=True, slots=True)
class Page:
    changes: Changes
    position: Position | None
    rows_read: int
    is_last: bool
    pages: float
    """Its memory, in full pages."""


class ChangeSource(Protocol):
    """A table that is polled: a captured one, or the one in which triggers note its deletes."""

    schema: Schema
    reader: Reader
    stamps: StampIndex

    async def page(self, range: Range, after: Position | None, most: int) -> Page:
        """The next rows of a range."""

    async def fetch(self, keys: Sequence[Key], with_gone: bool) -> tuple[int, list[Changes]]:
        """The present state of the first so many keys. `with_gone`: a missing one is a delete."""


class Source:
    def __init__(self, reader: Reader, settings: CaptureSettings) -> None:
        self.reader, self.schema = reader, reader.schema
        self.stamps = StampIndex(self.reader)
        self.keys = KeyIndex(self.reader, settings)

    @classmethod
    async def open(
        cls, database: Database, settings: CaptureSettings, json_as_text: bool = False
    ) -> Self:
        schema = await Schema.load(database, settings, json_as_text)
        return cls(Reader(database, schema, settings), settings)

    async def page(self, range: Range, after: Position | None, most: int) -> Page:
        def sql(limit: int) -> str:
            table = self.schema.table
            return query(
                "page",
                columns=self.schema.selection.sql,
                table=self.schema.name.sql,
                index=range.index(table),
                condition=range.unread(table, after),
                order=range.order(table),
                limit=limit,
            )

        if isinstance(range, KeyRange) and not after:
            await self.schema.refresh_if_key_differs(range.keys.signature)
        reply = await self.reader.read_what_fits(sql, most)
        rows = reply.rows
        position = range.position(reply.selection, rows[-1]) if rows else after
        if rows and position == after:
            name = self.schema.name.sql
            raise SetupError(f"paging {name} does not advance: check it with CHECK TABLE")
        changes = reply.selection.changes(rows)
        return Page(changes, position, len(rows), len(rows) < reply.limit, reply.pages)

    async def fetch(self, keys: Sequence[Key], with_gone: bool) -> tuple[int, list[Changes]]:
        return await self.keys.fetch(keys, with_gone)

"""The captured table, read in the order of its key."""

import hashlib
import re
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from pcdc_async.api.batch import Column, EncodedText, Row, encoded_rows
from pcdc_async.api.errors import SetupError
from pcdc_async.api.rows import Raw, rows_at
from pcdc_async.api.spelling import key_text
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.verifiable import Scope
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.pacing import RateLimit
from pcdc_async.source.changes import Changes
from pcdc_async.source.key_index import WHOLE_ROWS
from pcdc_async.source.keys import Key, kind_of
from pcdc_async.source.keyset import KeyOrder, any_null
from pcdc_async.source.primary_key import PrimaryKey
from pcdc_async.source.reader import Reply
from pcdc_async.source.selection import Selection, SelectList, condition
from pcdc_async.source.source import Source
from pcdc_async.source.stamps import BEGINNING
from pcdc_async.source.table import Table
from pcdc_async.state.packing import ABSENT

KEYS_AT_ONCE = 500
"""With many more in one condition, the optimizer gives up on the index."""


class Range(msgspec.Struct, frozen=True):
    """Two places in the key. None is no bound."""

    after: Key | None = None
    through: Key | None = None


class Entry(msgspec.Struct, frozen=True):
    """A row of the table."""

    key: Key
    delivered_key: Row
    stamp: datetime
    row: Row | None
    """What the copy should hold: nothing, if `where` or `deleted_when` says so."""
    hash: int
    """Under `compare`: what the ledger has once this row is delivered."""
    is_deleted: bool
    """By `deleted_when`."""


def identity(row: Row, key_columns: Sequence[str]) -> str:
    """Equal for two delivered rows if their keys are, byte for byte, whatever the collation."""
    return repr([key_text(row[name]) for name in key_columns])


def digest(row: Row) -> bytes:
    return hashlib.sha256(repr(row).encode()).digest()[:16]


def _as_stored(column: Column, value: Any) -> Any:
    """None for a value that a TIME column cannot have, which the ledger could not sort."""
    kind = kind_of(column)
    if kind == "integer" and isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]*", value):
        return int(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return None if kind == "time" and not isinstance(value, timedelta) else value


class Original:
    def __init__(self, source: Source, settings: CaptureSettings, rate_limit: RateLimit) -> None:
        self.encoded_columns: frozenset[str] = frozenset()
        """Those in which the copy keeps bytes. In the others, only the text is compared."""
        self.schema, self.settings, self.name = source.schema, settings, source.schema.name
        self._reader, self._index = source.reader, source.keys
        self._key, self._rate_limit = PrimaryKey.of(self.table.key_order.parts), rate_limit
        self._columns = self.selection.columns
        self.key_columns = tuple(column.name for column in self.table.key)
        self.is_key_hashed = not self.selection.hashed.isdisjoint(self.key_columns)

    @property
    def selection(self) -> Selection:
        return self.schema.selection

    @property
    def table(self) -> Table:
        return self.schema.table

    @property
    def keys_at_once(self) -> int:
        """For one look-up. If that reads the whole table, it had better be for all keys."""
        return WHOLE_ROWS if self.table.is_read_whole else KEYS_AT_ONCE

    def require_same_columns(self) -> None:
        """Rows that were compared before an ALTER were not compared in its columns."""
        if (self.table.key, self.selection.columns) != (self._key.columns, self._columns):
            raise SetupError(f"the columns of {self.name.sql} have changed: verify again")

    def scope(self, keys: Range | None = None, limit: int = 0) -> Scope:
        self.require_same_columns()
        keys = keys or Range()
        return Scope(
            capture=self.settings.name,
            database=self.name.database,
            table=self.name.name,
            key_columns=self.key_columns,
            columns=self.selection.columns,
            condition=self._key.between(keys.after, keys.through),
            limit=limit,
            encoded_columns=self.encoded_columns,
            server=self._reader.database.server or "",
        )

    def delivered(self, keys: Sequence[Key]) -> Sequence[Row]:
        """Keys as a handler gets them: named, and perhaps hashed."""
        return encoded_rows(self.selection.hard_deletes(keys).deleted, self.encoded_columns)

    def source_key(self, delivered: Row) -> Key | None:
        """A key of the copy, as the source and the ledger would have it. None if they cannot."""
        key = tuple(_as_stored(column, delivered[column.name]) for column in self.table.key)
        return None if self.is_key_hashed or None in key else key

    async def refuse_null_keys(self) -> None:
        """Such a row is in no range, and is never delivered."""
        if any(column.nullable for column in self.table.key):
            wanted = f"({any_null(self.table.key)}) AND {condition(self.settings.where, True)}"
            if await self._reader.ask(lambda: self._index.walk_sql("1", wanted, 1)):
                raise self._bad_key_error("a NULL key")

    async def first(self, rows: int, of: Range) -> Range:
        """The start of a range: that many rows, or all of it."""
        found = await self._reader.ask(lambda: self._page_sql([], of, 1, rows - 1))
        return Range(of.after, tuple(found[0])) if found else of

    async def checksum(self, keys: Range, limit: int) -> tuple[int, int]:
        keep = condition(self.settings.where, True)
        delete = condition(self.settings.deleted_when, False)

        def sql() -> str:
            scope = self.scope(keys, limit)
            wanted = f"{scope.condition} AND IF({keep}, IF({delete}, 0, 1), 0)"
            return replace(scope, condition=wanted).checksum_sql(self.name.sql, self.table.key_hint)

        ((count, digest),) = await self._reader.ask(sql)
        await self._rate_limit.reserve(count)
        return count, digest

    async def entries(self, keys: Range) -> AsyncIterator[dict[str, Entry]]:
        """All rows of a range, by identity, in pages that are bounded in rows and in bytes."""
        if self.table.is_read_whole:
            reply = await self._read_whole()
            for start in range(0, len(reply.rows), KEYS_AT_ONCE):
                yield self._entries(reply.selection, reply.rows[start : start + KEYS_AT_ONCE])
            return

        def sql(rest: Range, limit: int) -> str:
            return self._page_sql([self.selection.sql], rest, limit)

        while True:
            reply = await self._reader.read_what_fits(partial(sql, keys), KEYS_AT_ONCE)
            entries = self._entries(reply.selection, reply.rows)
            is_last = len(reply.rows) < reply.limit
            if not (is_last or self.table.is_key_unique):
                # The next page begins after all rows whose key the server takes as this one.
                entries |= (await self.look_up(reply.selection.keys(reply.rows[-1:])))[1]
            await self._refuse_keys_that_read_alike(entries)
            yield entries
            if is_last:
                return
            await self._rate_limit.reserve(len(reply.rows))
            keys = Range(self._place(reply.rows[-1]), keys.through)

    async def all_keys(self) -> AsyncIterator[list[Key]]:
        if self.table.is_read_whole or not self.table.is_key_unique:
            async for entries in self.entries(Range()):
                yield [entry.key for entry in entries.values()]
            return
        columns, rest = SelectList(self.table), Range()

        def sql() -> str:
            return self._page_sql([columns.sql], rest, 10 * KEYS_AT_ONCE)

        while rows := await self._reader.ask(sql):
            yield columns.keys(rows)
            rest = Range(self._place(rows[-1]))

    async def look_up(self, keys: Sequence[Key]) -> tuple[int, dict[str, Entry], Changes]:
        """The rows of the first so many keys, both to compare and to deliver."""
        if self.table.is_read_whole:
            reply, wanted = await self._read_whole(), set(keys)
            places = [at for at, k in enumerate(reply.selection.keys(reply.rows)) if k in wanted]
            reply = replace(reply, rows=rows_at(reply.rows, places), limit=len(keys))
        else:
            reply = await self._index.rows(keys)
            await self._rate_limit.reserve(len(reply.rows))
        changes = reply.selection.changes(reply.rows)
        return reply.limit, self._entries(reply.selection, reply.rows, changes), changes

    def _page_sql(self, columns: list[str], keys: Range, limit: int, offset: int = 0) -> str:
        """Each row ends with its place in the key."""
        within = self._key.between(keys.after, keys.through)
        if any(column.nullable for column in self.table.key):
            within = Sql(f"{within} AND NOT ({any_null(self.table.key)})")
        selected = ", ".join([*columns, self._key.place_sql])
        order = f"ORDER BY {KeyOrder(self._key.parts).sql()}"
        return self._index.walk_sql(selected, within, limit, offset, order)

    def _place(self, row: Raw) -> Key:
        return tuple(row[-len(self.key_columns) :])

    async def _read_whole(self) -> Reply:
        reply = await self._index.all_rows()
        await self._rate_limit.reserve(len(reply.rows))
        if not self.table.is_keyless:
            self._refuse_shared_keys(reply.selection.changes(reply.rows).keys)
            keys = reply.selection.keys(reply.rows)
            places = [at for at, key in enumerate(keys) if None not in key]
            reply = replace(reply, rows=rows_at(reply.rows, places))
        return reply

    def _entries(
        self, selection: Selection, raw: Sequence[Raw], changes: Changes | None = None
    ) -> dict[str, Entry]:
        changes, keys = changes or selection.changes(raw), selection.keys(raw)
        rows, _ = (encoded_rows(r, self.encoded_columns) for r in (changes.rows, changes.deleted))
        wanted = dict(zip(changes.keys, rows, strict=False))  # upserts' keys come first
        deleted = set(changes.keys) - wanted.keys() if changes.deleted else set()
        hashes, stamps = {}, [BEGINNING] * len(keys)
        if self.settings.compare:
            hashes = dict(zip(changes.keys, changes.hashes(), strict=True))
        else:
            stamps = [s if isinstance(s, datetime) else BEGINNING for s in selection.stamps(raw)]
        entries = {
            identity(named, self.key_columns): Entry(
                key, named, stamp, wanted.get(key), hashes.get(key, ABSENT), key in deleted
            )
            for key, named, stamp in zip(keys, self.delivered(keys), stamps, strict=True)
        }
        if not selection.table.is_key_unique:
            self._refuse_shared_keys(changes.keys)
            keys = list(set(keys))  # a row that `where` skips may have the key of another
        if len(entries) < len(keys):
            raise SetupError(
                f"two keys of {self.name.sql} read as the same text, and the copy keeps only their "
                "text: change one of them, or give a mirror's key the source's character set"
            )
        return entries

    def _refuse_shared_keys(self, keys: Collection[Key]) -> None:
        if len(set(keys)) < len(keys):
            raise self._bad_key_error("the key of another row")

    def _bad_key_error(self, what: str) -> SetupError:
        return SetupError(
            f"a row of {self.name.sql} has {what}, so no copy can equal it: "
            "set key_columns to columns that tell rows apart"
        )

    async def _refuse_keys_that_read_alike(self, entries: dict[str, Entry]) -> None:
        """Two such keys may lie on different pages. A look-up by their text finds both."""
        for entry in entries.values():
            if any(
                isinstance(value, EncodedText) and value.data and name not in self.encoded_columns
                for name, value in zip(self.key_columns, entry.key, strict=True)
            ):
                await self.look_up([tuple(str(v) if isinstance(v, str) else v for v in entry.key)])

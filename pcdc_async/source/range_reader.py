"""Reading a range of the key in one query, and cutting a range that is too large for that."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError, ReplyTooLarge
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.memory import SMALL, Room
from pcdc_async.source.key_index import WHOLE_ROWS, Unreadable
from pcdc_async.source.keys import Key, dump_key
from pcdc_async.source.keyset import any_null
from pcdc_async.source.ranges import KeyBounds
from pcdc_async.source.reader import PAGE_BYTES, Reply
from pcdc_async.source.selection import condition
from pcdc_async.source.source import Source

_ROWS = 25_000
"""What a range aims at, unless `partition_rows` is lower. Reading so many rows costs the server
about five times as much as our own tables do for one range."""
_KEY_BYTES = 400_000
"""What a range's keys aim at, since its ledger is stored by one statement."""
_SAMPLED_ROWS = 50
_LEAST_DENSITY = 0.9
"""For a cut from a sample. The ranges stay, and emptier ones would make each pass cost more."""


@dataclass
class TooLarge(Exception):
    is_by_rows: bool
    """If not, the range has too many bytes or takes too long, and so needs fewer rows than most."""


class RangeReader:
    def __init__(self, source: Source, settings: CaptureSettings) -> None:
        self._reader, self._schema, self._keys = source.reader, source.schema, source.keys
        self._settings = settings
        self.usual_rows = min(settings.partition_rows, _ROWS)

    @property
    def most_rows(self) -> int:
        return WHOLE_ROWS if self._schema.table.is_read_whole else 2 * self.usual_rows

    def fill(self, reply: Reply, keys: Sequence[Key]) -> float:
        """The size of these rows, as a part of what a range aims at. `keys` are those that the
        ledger will get."""
        if not (rows := len(reply.rows)):
            return 0
        some = keys[:: len(keys) // _SAMPLED_ROWS + 1]
        key_bytes = rows * sum(len(dump_key(key)) for key in some) / max(len(some), 1)
        return max(rows / self.usual_rows, reply.size / PAGE_BYTES, key_bytes / _KEY_BYTES)

    def require_room(self, reply: Reply, fill: float, last_fill: float | None) -> None:
        """`read` cannot check this, since it does not decode the keys."""
        if 0 < _most_fill(last_fill) < fill and not reply.selection.table.is_read_whole:
            raise TooLarge(is_by_rows=True)

    async def read(self, bounds: KeyBounds, last_fill: float | None, memory: Room) -> Reply:
        """All rows of the range, as of one moment. `last_fill` is None if its size is no limit."""
        if not memory.try_to_reserve() and (reply := await self._read_if_small(bounds)):
            return reply
        await memory.reserve()
        reply = await self._read(bounds, last_fill)
        memory.keep(reply.pages)
        return reply

    async def _read_if_small(self, bounds: KeyBounds) -> Reply | None:
        most = math.ceil(self.usual_rows * SMALL)
        with contextlib.suppress(ReplyTooLarge):
            reply = await self._reader.read(
                lambda: self._sql(bounds, most + 1), int(SMALL * PAGE_BYTES), timed=True
            )
            if len(reply.rows) <= most:
                is_whole = reply.selection.table.is_read_whole
                return await self._keys.all_rows() if is_whole else reply
        return None

    async def _read(self, bounds: KeyBounds, last_fill: float | None) -> Reply:
        if self._schema.table.is_read_whole:
            return await self._keys.all_rows()
        most, room = self.most_rows, _most_fill(last_fill)
        try:
            reply = await self._reader.read(
                lambda: self._sql(bounds, most + 1), int(room * PAGE_BYTES) or None, timed=True
            )
        except ReplyTooLarge:
            raise TooLarge(is_by_rows=False) from None
        except DatabaseError as error:
            if error.timed_out and room:
                raise TooLarge(is_by_rows=False) from None
            raise
        if room and len(reply.rows) > most:
            raise TooLarge(is_by_rows=True)
        if len(reply.rows) > most:
            raise Unreadable(
                f"more than {most:,} rows of {self._schema.name.sql} have a NULL key or the same "
                "key: set key_columns to columns that tell its rows apart"
            )
        return reply

    async def cut(
        self, bounds: KeyBounds, pieces: int, most_rows: int
    ) -> list[tuple[KeyBounds, int | None]]:
        """Up to so many ranges that cover this one, each with its rows if they are known."""
        sample = await self._reader.read_what_fits(
            lambda limit: self._sql(bounds, limit), _SAMPLED_ROWS
        )
        keys = sample.selection.keys(sample.rows)
        fitting = round(len(keys) / self.fill(sample, keys)) if keys else most_rows
        size = max(1, min(fitting, most_rows, self.usual_rows))
        found: list[tuple[KeyBounds, int | None]] = []
        may_be_dense = True
        while len(found) < pieces - 1:
            cut = await self._keys.dense_range(bounds, size) if may_be_dense else None
            if not cut or cut[1] < _LEAST_DENSITY * size:
                cut, may_be_dense = await self._keys.first_range(bounds, size), False
            piece, rows = cut
            if piece.signature != bounds.signature or piece.through == bounds.through:
                return [*found, (bounds, rows)]
            found.append((piece, rows))
            bounds = replace(bounds, after=piece.through)
        return [*found, (bounds, None)]

    async def count(self, bounds: KeyBounds) -> int:
        """The range's rows, up to as many as a range usually has."""
        return (await self._keys.first_range(bounds, self.usual_rows))[1]

    async def has_equal_keys(self, bounds: KeyBounds) -> bool:
        """Whether the server takes two keys as the same, as a collation may `Bob` and `bob`."""

        def sql() -> Sql:
            table, keep = self._schema.table, condition(self._settings.where, True)
            return query(
                "equal_keys",
                table=self._schema.name.sql,
                hint=table.key_hint,
                condition=Sql(f"{self._within(bounds)} AND {keep}"),
                key=Sql(", ".join(part.name for part in table.key_order.parts)),
            )

        return bool((await self._reader.read(sql)).rows)

    def _sql(self, bounds: KeyBounds, limit: int) -> Sql:
        # A NULL key is in no range. The first one takes such rows, so that they are reported.
        nulls = "FALSE" if bounds.after else any_null(self._schema.table.key)
        within = f"({self._within(bounds)} OR {nulls})"
        return self._keys.walk_sql(self._schema.selection.sql, within, limit)

    def _within(self, bounds: KeyBounds) -> Sql:
        bounds = bounds.valid_for(self._schema.table)
        return self._schema.table.key_order.bounded_by(bounds.after, bounds.through)


def _most_fill(last_fill: float | None) -> float:
    """0 is no limit."""
    return 0 if last_fill is None else 4 * max(1, last_fill)

"""A capture's progress table: appending partitions, finding work, and removing what is done."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.server.clock import Glance, with_glance
from pcdc_async.server.watcher import Watch
from pcdc_async.source.table import TableName
from pcdc_async.state.partitions import FIRST_LOAD, GiveUp, Head, NewRow, Offer, Track
from pcdc_async.state.tables import CaptureTables, dump_bounds, load_bounds, micros


@dataclass(frozen=True, slots=True)
class NewPartition:
    """A live partition that is sealed and not yet stored.

    A worker stores it, claims it and takes its versions, with one round trip and one commit.
    """

    row: NewRow
    after: Head
    is_stored: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    """False if another node has moved on from that head."""

    @property
    def track(self) -> Track:
        return self.row.head.track

    def settle(self, outcome: bool | Exception) -> None:
        if self.is_stored.cancelled():
            return
        if isinstance(outcome, Exception):
            self.is_stored.set_exception(outcome)
        else:
            self.is_stored.set_result(outcome)


@dataclass(frozen=True, slots=True)
class PendingWork:
    offers: list[Offer]
    uncut: list[Head]
    """The heads of the loads that have more to cut."""
    any_unfinished: bool
    watch: Watch
    """It changes when a row is appended."""


@dataclass(frozen=True, slots=True)
class Outstanding:
    """The unfinished partitions of one track."""

    count: int
    given_up: int


@dataclass(frozen=True, slots=True)
class Front:
    """How far a live track has come."""

    delivered_until: datetime
    """All of its stamps below this have been delivered."""
    idle_seconds: float
    """For how long it has had no partition to deliver."""


class Progress:
    def __init__(self, tables: CaptureTables) -> None:
        self.name = tables.progress
        source = tables.state.source
        name = tables.progress_name
        self.on_source = TableName(source.settings.state_database, name) if source else None
        """The table, if it is on the source."""
        self.can_store_keys = tables.is_migrated
        self._tables = tables
        self._state = tables.state

    async def heads(self) -> dict[Track, Head]:
        (heads,) = await self._state.run_small(self._tables.sql("heads"))
        return _read_heads(heads.rows)

    async def heads_and_clock(self) -> tuple[dict[Track, Head], Glance | None]:
        """If our tables are on the source, a glance at its clock follows in the same packet."""
        if not (source := self._state.source):
            return await self.heads(), None
        (heads,), clock = await with_glance(
            source, self._state.run_small, self._tables.sql("heads")
        )
        return _read_heads(heads.rows), clock

    async def append(self, rows: Sequence[NewRow], after: Head | None) -> bool:
        """Add all the rows, or none if another node has moved on from that head."""
        try:
            (appended,) = await self._state.run_small(append_sql(self._tables, rows, after))
        except DatabaseError as error:
            if is_lost_race(error):
                return False
            raise
        return appended.matched > 0

    async def pending(self, limit: int, give_up: GiveUp | None) -> PendingWork:
        """What there is to do: up to `limit` offers of loads, and as many of live tracks."""
        sql, given_up = self._tables.sql, self._tables.given_up_sql(give_up)
        if self._tables.settings.ordered:
            asks = [sql("claimable_in_order", given_up=given_up)]
        else:
            kinds = (Sql(f"track {sign} {FIRST_LOAD.number}") for sign in ("<", ">="))
            asks = [sql("claimable", tracks=kind, limit=limit, given_up=given_up) for kind in kinds]
        last_id = sql("last_id")
        first = [sql("any_unfinished", last_id=last_id), sql("heads")]
        state, heads, *free = await self._state.run_small(";\n".join(first + asks))
        ((last, any_unfinished),) = state.rows
        return PendingWork(
            [Offer(id, Track(track)) for result in free for id, track in result.rows],
            [head for head in _read_heads(heads.rows).values() if head.uncut],
            bool(any_unfinished),
            Watch(last_id, str(last), ask_each=None if self.on_source else self._state.ask_each),
        )

    async def last_id(self) -> int:
        """The id of the newest partition."""
        return int(await self._state.value(f"SELECT {self._tables.sql('last_id')}") or 0)

    async def newest_complete(self) -> int:
        """The id of the live track's newest finished row."""
        return int(await self._tables.value("newest_complete") or 0)

    async def has_unfinished_live(self, up_to_id: int) -> bool:
        return bool(await self._tables.rows("any_live_unfinished", last=up_to_id))

    async def outstanding(self, up_to_id: int, give_up: GiveUp) -> list[Outstanding]:
        """Of loads, also the partitions that are newer than that id."""
        rows = await self._tables.rows(
            "outstanding", last=up_to_id, given_up=self._tables.given_up_sql(give_up)
        )
        return [Outstanding(count, int(given_up)) for count, given_up in rows]

    async def delivered_until(self, track: Track, boundary: datetime) -> datetime:
        """All of the track's stamps below this have been delivered."""
        sql = self._tables.sql("oldest_unfinished", track=track.number)
        ((oldest,),) = (await self._state.run_small(sql))[0].rows
        return min(oldest or boundary, boundary)

    async def front(self, track: Track) -> Front | None:
        for upper, oldest, idle in await self._tables.rows("front", track=track.number):
            return Front(min(oldest or upper, upper), 0 if oldest else float(idle))
        return None

    async def abandon_stamps(self) -> None:
        """Give up the partitions and loads of a stamp that is gone. Comparing finds their rows."""
        await self._tables.rows("abandon_stamps")

    async def cancel_replays(self) -> bool:
        """Returns whether one was under way."""
        is_uncut = any(h.uncut for h in (await self.heads()).values() if h.track > FIRST_LOAD)
        if is_under_way := is_uncut or bool(await self._tables.rows("replay_is_unfinished")):
            await self._tables.rows("cancel_replays")
        return is_under_way

    async def retry_now(self) -> None:
        """Let failed partitions be claimed without waiting for `retry_delay`."""
        await self._tables.rows("retry_now")

    async def prune(self) -> None:
        """Remove old finished partitions. A live head stays, and so does all of a running load."""
        heads, age = await self.heads(), micros(self._tables.settings.prune_after)
        recent = {Track(n) for (n,) in await self._tables.rows("recently_worked", micros=age)}
        for track, head in heads.items():
            if not (track.is_load and (head.uncut or track in recent)):
                before = head.seq + track.is_load
                old = self._tables.sql(
                    "old_partitions", track=track.number, before_seq=before, micros=age
                )
                await self._state.delete_in_steps(self.name, old)


def is_lost_race(error: Exception) -> bool:
    """Whether an append has failed because another node appended too."""
    return isinstance(error, DatabaseError) and error.code in (Code.DUPLICATE_KEY, Code.DEADLOCK)


def append_sql(tables: CaptureTables, rows: Sequence[NewRow], after: Head | None) -> Sql:
    track, seq = (after.track, after.seq) if after else (rows[0].head.track, None)
    selects = Sql(" UNION ALL ".join(_row_sql(tables, row) for row in rows))
    return tables.sql("append", rows=selects, track=track.number, seq=seq)


def _row_sql(tables: CaptureTables, row: NewRow) -> Sql:
    head = row.head
    return tables.sql(
        "append_row",
        track=head.track.number,
        seq=head.seq,
        lower=row.lower or head.upper,
        upper=head.upper,
        goal=head.goal,
        stamp_type=head.stamp_type,
        sealed_at=head.sealed_at,
        utc_offset=int(head.utc_offset.total_seconds()),
        expected=row.expected_rows,
        is_complete=row.lower is None,
        keys=dump_bounds(head.keys),
        uncut_rows=head.uncut_rows,
    )


def _read_heads(rows: Sequence[tuple[Any, ...]]) -> dict[Track, Head]:
    heads = {}
    for number, seq, upper, stamp_type, at, seconds, goal, text, uncut_rows, waiting in rows:
        track, offset, keys = Track(number), timedelta(seconds=seconds), load_bounds(text)
        heads[track] = Head(
            track, seq, upper, stamp_type, at, offset, goal, keys, uncut_rows, bool(waiting)
        )
    return heads

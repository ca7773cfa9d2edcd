"""What `status`, `verify` and the progress bar ask of our tables. Nothing here writes.

Ages are in seconds, on the state's clock.
"""

from datetime import datetime

import msgspec

from pcdc_async.mysql.text import Sql
from pcdc_async.state.partitions import DELETES, Partition, Track
from pcdc_async.state.tables import CaptureTables, read_partition

_FINISHED_LISTED, _UNFINISHED_LISTED = 40, 100
PACE_WINDOW = 300
"""A load's pace is measured over this many seconds."""


class Summary(msgspec.Struct, frozen=True):
    pending: int
    failing: int
    expected_rows: int
    """Those that the unfinished partitions were counted to hold, without replays."""
    idle_seconds: float | None
    running_seconds: float | None
    """Since the first run, unless its row has been pruned."""


class PartitionReport(msgspec.Struct, frozen=True):
    track: Track
    id: int
    is_complete: bool
    processed: int
    is_held: bool
    node: str
    worker_id: int
    failures: int
    error: str | None
    seconds_left: float
    """Until its lease ends, or until it may be tried again."""


class SlowestReport(msgspec.Struct, frozen=True):
    id: int
    seconds: float
    node: str
    error: str | None


class LoadReport(msgspec.Struct, frozen=True):
    track: Track
    unfinished: int
    done: int
    expected: int
    recently_done: int
    age: float
    idle_seconds: float


class Unfinished(msgspec.Struct, frozen=True):
    partition: Partition
    is_counted: bool
    age: float


class NextToDeliver(msgspec.Struct, frozen=True):
    id: int
    lower: datetime
    position: str | None
    failures: int
    is_held: bool


class Reports:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables = tables

    def tracks_sql(self) -> Sql:
        """For `Overview`, as is the next."""
        return self._tables.sql("status_tracks", status_head=self._tables.sql("status_head"))

    def finished_sql(self) -> Sql:
        return self._tables.sql("status_finished", finished=_FINISHED_LISTED)

    async def summary(self) -> Summary:
        ((pending, failing, rows, *ages),) = await self._tables.rows("status_summary")
        idle, running = (age if age is None else float(age) for age in ages)
        return Summary(int(pending), int(failing), int(rows), idle, running)

    async def partitions(self) -> list[PartitionReport]:
        """The last to be finished, and the first that are not."""
        rows = await self._tables.rows(
            "status_partitions", finished=_FINISHED_LISTED, unfinished=_UNFINISHED_LISTED
        )
        return [PartitionReport(Track(row[0]), *row[1:]) for row in rows]

    async def slowest(self) -> SlowestReport | None:
        rows = await self._tables.rows("status_slowest")
        return next(
            (SlowestReport(id, float(age), node, error) for id, age, node, error in rows), None
        )

    async def loads(self) -> list[LoadReport]:
        """First loads, replays, and a backlog of several partitions on the live track."""
        rows = await self._tables.rows("status_loads", window=PACE_WINDOW)
        return [
            LoadReport(
                Track(track),
                int(left),
                int(done),
                int(expected),
                int(recent),
                float(age),
                float(idle),
            )
            for track, left, done, expected, recent, age, idle in rows
        ]

    async def unfinished(self, track: Track, limit: int) -> list[Unfinished]:
        """The oldest first."""
        rows = await self._tables.rows("status_unfinished", track=track.number, limit=limit)
        return [
            Unfinished(read_partition(rest), bool(counted), float(age))
            for counted, age, *rest in rows
        ]

    async def totals(self, since: datetime) -> tuple[int, int]:
        """The rows delivered and expected, in partitions that were unfinished at that time."""
        ((done, expected),) = await self._tables.rows("totals", since=since)
        return int(done), int(expected)

    async def next_to_deliver(self, track: Track) -> NextToDeliver | None:
        """For the live track, loads count too, since they deliver the same table's rows."""
        rows = await self._tables.rows("next_to_deliver", deletes=track == DELETES)
        return NextToDeliver(*rows[0]) if rows else None

"""Partitions, and the tracks that they form. Nothing here does I/O."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum

from pcdc_async.source.keyset import Position
from pcdc_async.source.ranges import KeyBounds, KeyRange, Range, StampRange
from pcdc_async.source.stamps import BEGINNING, Span
from pcdc_async.source.table import Table


class Kind(Enum):
    """What a partition delivers. The values are the words that `status` uses."""

    LIVE = "live"
    DELETES = "deletes"
    FIRST_LOAD = "first load"
    REPLAY = "replay"


@dataclass(frozen=True, slots=True, order=True)
class Track:
    """A chain of partitions of one kind. Each replay has a track of its own."""

    number: int

    @classmethod
    def of_replay(cls, unique_number: int) -> "Track":
        return cls(FIRST_LOAD.number + unique_number)

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self, Kind.REPLAY)

    @property
    def is_load(self) -> bool:
        """A load has an end. The other tracks follow the clock."""
        return self.kind in (Kind.FIRST_LOAD, Kind.REPLAY)


LIVE, DELETES, FIRST_LOAD = Track(0), Track(1), Track(2)
_KINDS = {LIVE: Kind.LIVE, DELETES: Kind.DELETES, FIRST_LOAD: Kind.FIRST_LOAD}

LOAD_ON_LIVE = BEGINNING
"""A short or ordered first load is on the live track, and its partitions have this as their `goal`.
No boundary is below it, so nothing counts as uncut."""


@dataclass(frozen=True, slots=True)
class Head:
    """The last row of a track, or a row that is to be the last. The next partition begins there."""

    track: Track
    seq: int
    upper: datetime
    stamp_type: str
    sealed_at: datetime
    """In UTC. With `utc_offset`, what the column's clock showed when this range was sealed."""
    utc_offset: timedelta
    goal: datetime | None = None
    """The stamp at which a load ends."""
    keys: KeyBounds | None = None
    """For a load by key: the keys of this row's partition, or else those still to cut."""
    uncut_rows: int | None = None
    """An estimate of the rows that are still to cut, if there is one."""
    has_waiting: bool = False
    """Whether a partition of this track has yet to be claimed for the first time."""

    @property
    def uncut(self) -> Range | None:
        """The part of a load that is in no partition yet."""
        if self.goal is None or self.upper >= self.goal:
            return None
        stamps = StampRange(Span(self.upper, self.goal), self.stamp_type)
        return KeyRange(self.keys, stamps) if self.keys else stamps

    def by_key(self, table: Table) -> "Head":
        """This origin of a load, as that of a load of the whole table by key."""
        keys = KeyBounds(table.key_order.signature)
        return replace(self, keys=keys, uncut_rows=table.estimated_rows)

    def key_partition(self, keys: KeyBounds, rows: int) -> list["NewRow"]:
        """A partition, and unless it is the last one, a head with the rest of the keys."""
        row = replace(self, keys=keys, uncut_rows=None).partition(Span(self.upper, self.goal), rows)
        if keys.through is None:
            return [row]
        # The table's statistics may be too low. Half a partition is then the best guess.
        estimate = max((self.uncut_rows or 0) - rows, (rows + 1) // 2)
        rest = replace(row.head, keys=KeyBounds(keys.signature, keys.through), uncut_rows=estimate)
        return [row, rest.jump(self.upper)]  # back to the first stamp, for the next range of keys

    def partition(self, span: Span, rows: int | None = None) -> "NewRow":
        assert span.upper
        return NewRow(replace(self, seq=self.seq + 1, upper=span.upper), span.lower, rows)

    def jump(self, to: datetime) -> "NewRow":
        return replace(self, seq=self.seq + 1, upper=to).origin()

    def origin(self) -> "NewRow":
        return NewRow(self, None, None)


@dataclass(frozen=True, slots=True)
class NewRow:
    """A row to append. With no lower bound it is no partition, and only moves the head."""

    head: Head
    lower: datetime | None
    expected_rows: int | None


@dataclass(frozen=True, slots=True)
class Offer:
    """A partition that was free a moment ago."""

    id: int
    track: Track


@dataclass(frozen=True, slots=True)
class Partition:
    track: Track
    range: Range
    failures: int
    """Of the batch after the stored position."""
    processed: int
    stored_position: Position | None
    java_position: tuple[datetime, int | None]
    is_load: bool = False
    """Whether it is of a first load or a replay, on whichever track."""

    def position(self, table: Table) -> Position | None:
        """The last row that was delivered."""
        if self.stored_position:
            return self.stored_position
        # The Java library stored a position only for a key that is one rising integer.
        (_, *key), (stamp, id) = table.order.parts, self.java_position
        is_number = len(key) == 1 and "int" in key[0].column.base_type and not key[0].descending
        if stamp > BEGINNING and id is not None and is_number:
            return Position(table.order.signature, (stamp, id))
        return None


@dataclass(frozen=True, slots=True)
class GiveUp:
    """`--once` does not try a partition again that has failed this often since it started."""

    since: datetime
    attempts: int

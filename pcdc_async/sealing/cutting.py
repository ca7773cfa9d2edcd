"""Turning sealed stamps into partitions of about `partition_rows` rows."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pcdc_async.config import CaptureSettings
from pcdc_async.source.source import ChangeSource
from pcdc_async.source.stamps import BEGINNING, Span, StampType
from pcdc_async.state.partitions import FIRST_LOAD, LIVE, Head, NewRow

Append = Callable[[Sequence[NewRow], Head], Awaitable[bool]]
"""Stores rows after that head and sees that they are worked on, unless the head has moved."""


def next_bound(stamp_type: StampType, last_of_a_full_one: str | None, goal: datetime) -> datetime:
    """Rows with one stamp cannot be separated, so a partition takes all that tie with its last."""
    return goal if last_of_a_full_one is None else min(stamp_type.after(last_of_a_full_one), goal)


async def first_stamps(
    source: ChangeSource, head: Head, rest: Span, most: int, count: bool
) -> tuple[NewRow, bool]:
    """A partition from the start of `rest`, and whether it is full."""
    assert rest.upper
    last = await source.stamps.stamp(rest, offset=most - 1)
    span = Span(rest.lower, next_bound(source.schema.table.stamp_type, last, rest.upper))
    rows = most if last else None
    if count and not last:  # only estimates need this
        rows = await source.stamps.count(span, most)
    return head.partition(span, rows), last is not None


@dataclass(frozen=True, slots=True)
class Cutter:
    """Each method appends rows after `head`, and returns the new head, or None if another node was
    first. `as_of` is `head` with the clock and the stamp type of the seal."""

    settings: CaptureSettings
    source: ChangeSource
    append: Append
    can_store_keys: bool

    async def is_first_load(self, head: Head, sealed: Span) -> bool:
        """Whether this is the first seal of rows that are older than the capture."""
        is_from_start = head.seq == 0 and isinstance(self.settings.start, datetime)
        if head.track != LIVE or not (is_from_start or sealed.lower <= BEGINNING):
            return False
        began = self.source.schema.table.stamp_type.after(str(head.sealed_at + head.utc_offset))
        return began > sealed.lower and bool(
            await self.source.stamps.count(Span(sealed.lower, began), 1)
        )

    async def cut_live(self, head: Head, as_of: Head, sealed: Span, count: bool) -> Head | None:
        """One partition from the start of `sealed`."""
        assert sealed.upper
        most = self.source.reader.partition_rows
        row, is_full = await first_stamps(self.source, as_of, sealed, most, count or head.seq == 0)
        if is_full and (head.track, head.seq) == (LIVE, 0) and not self.settings.ordered:
            # A long first load gets a track of its own, so that live changes do not wait for it.
            load = replace(as_of, track=FIRST_LOAD, upper=sealed.lower, goal=sealed.upper)
            if sealed.lower <= BEGINNING and self.can_store_keys:
                await self.source.schema.refresh()  # for its estimate of the rows
                load = load.by_key(self.source.schema.table)
            return await self._append([load.origin(), as_of.jump(sealed.upper)], head)
        return await self._append([row], head)

    async def cut_small(self, head: Head, as_of: Head, sealed: Span) -> Head | None:
        """One partition of all of `sealed`, which is known to have few rows."""
        return await self._append([as_of.partition(sealed)], head)

    async def cut_outside(
        self, head: Head, as_of: Head, spans: Sequence[Span], boundary: datetime
    ) -> Head | None:
        """Partitions that do not begin at the boundary. The track then goes on from `boundary`."""
        rows: list[NewRow] = []
        for span in spans:
            rows.append((rows[-1].head if rows else as_of).partition(span))
        return await self._append([*rows, rows[-1].head.jump(boundary)], head)

    async def _append(self, rows: Sequence[NewRow], head: Head) -> Head | None:
        return rows[-1].head if await self.append(rows, head) else None

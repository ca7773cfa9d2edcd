"""A capture's ledger as a whole: setting it up, finding the ranges that are due, and merging."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from functools import partial

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.text import Sql
from pcdc_async.source.keys import Key
from pcdc_async.state.packing import Packer
from pcdc_async.state.partitions import GiveUp
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import CaptureTables, ledger_names
from pcdc_async.state.versions import Versions

_LATELY = timedelta(minutes=5)


class Lane(IntEnum):
    """The reasons for which a range is offered."""

    OLDEST = 0
    """It has not been read for the longest time. This lane makes the pass."""
    END = 1
    """It is the last of the key, where most tables get their new rows."""
    CHANGED = 2
    """It has had a difference lately."""


@dataclass(frozen=True, slots=True)
class RangeOffer:
    """A range that was due and free a moment ago."""

    lane: Lane
    id: int
    read_at: datetime
    cost: float
    """The server's seconds for its last comparison."""
    is_load: bool
    fill: float | None
    """Its size when it was last measured, as a part of what a range aims at."""

    @property
    def is_uncut(self) -> bool:
        return self.fill is None


@dataclass(frozen=True, slots=True)
class Due:
    """Which ranges to offer, besides those that have notes or belong to a load. Times are UTC."""

    now: datetime
    read_before: datetime
    rested_before: datetime
    """A range that was read after this is not offered yet, even if it is due."""
    give_up: GiveUp | None = None
    """For `--once`. Only the ranges with undelivered writes from before `read_before` are due."""


@dataclass(frozen=True, slots=True)
class DueRanges:
    offers: list[RangeOffer]
    signature: int
    any_due: bool
    """Also if it is held, failed or resting."""
    oldest_read_at: datetime
    cost: float
    """The server's seconds for finding all this."""


@dataclass(frozen=True, slots=True)
class Marks:
    """What tells a process that another one has left it work."""

    doubted_version: int
    has_loose_notes: bool
    has_unsettled_ranges: bool


class Ledger:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables, self._state = tables, tables.state

    async def register(self) -> None:
        skips_old_rows = self._tables.settings.start != "beginning"
        await self._tables.rows("register_ledger", skips_old_rows=skips_old_rows)

    async def follow_key(self, signature: int) -> None:
        """Begin with one range, unless the ranges were cut by this key."""
        old = await self._tables.value("ledger_signature")
        if old != signature:
            sql = self._tables.sql("follow_key", old=old, signature=signature)
            await self._tables.transaction(sql)

    async def load_again(self, unless_started: bool = False) -> None:
        """Have every row delivered once more. With `unless_started`, not if another node has
        given the live track its origin, and so has done this already."""
        condition = self._tables.sql("has_no_origin") if unless_started else Sql("TRUE")
        (version,) = (await Versions(self._tables).take(1)).versions
        await self._tables.rows("load_again", version=version, condition=condition)

    async def cancel_replay(self) -> bool:
        """Returns whether one was under way. A first load goes on."""
        (result,) = await self._state.run(self._tables.sql("cancel_ledger_replay"))
        return result.matched > 0

    async def is_loading(self, skips_old_rows: bool) -> bool:
        """Whether a load is unfinished that only records the rows, or else one that sends them."""
        return bool(await self._tables.rows("unfinished_load", skips_old_rows=skips_old_rows))

    async def give_up_load(self) -> None:
        await self._tables.rows("give_up_load")

    async def due_ranges(self, due: Due, limit: int) -> DueRanges:
        sql = self._tables.sql
        is_due = sql("is_due", read_before=due.read_before)
        if due.give_up:
            is_due = sql(
                "is_due_once",
                since=due.read_before,
                given_up=self._tables.given_up_sql(due.give_up),
            )
        lately = f"changed_at > {self._state.literal(due.now - _LATELY)}"
        lanes = (
            sql(
                "range_offers",
                lane=lane,
                index=Sql(index),
                condition=Sql(condition),
                order=Sql(order),
                is_due=is_due,
                is_rested=sql("is_rested", rested_before=due.rested_before),
                limit=limit,
            )
            for lane, index, condition, order in [
                (Lane.OLDEST, "pcdc_read", "TRUE", "read_at, id"),
                (Lane.END, "pcdc_end", "is_end = 1", "id"),
                (Lane.CHANGED, "pcdc_changed", lately, "changed_at DESC"),
            ]
        )
        packet = f"{' UNION ALL '.join(lanes)};\n{sql('ranges_outlook', is_due=is_due)}"
        cost, (rows, outlook) = await self._state.run_timed(packet)
        if not outlook.rows or not outlook.rows[0][-1]:
            raise SetupError("the ledger of this capture was emptied: restart to begin anew")
        ((signature, any_due, oldest),) = outlook.rows
        offers = [
            RangeOffer(Lane(lane), id, read_at, seconds, bool(is_load), fill)
            for lane, id, read_at, seconds, is_load, fill in rows.rows
        ]
        return DueRanges(offers, signature, bool(any_due), oldest, cost)

    async def bounds(self, packer: Packer, signature: int) -> tuple[list[int], list[Key]]:
        """The ids of all ranges in the key's order, and the ends of all but the last."""
        rows = await self._tables.rows("range_bounds", signature=signature)
        following = {after: (id, through) for id, after, through in rows}
        ids, ends, after = [], [], None
        while after in following:
            id, after = following.pop(after)
            ids.append(id)
            if end := packer.unpack_bound(after):
                ends.append(end)
        if ids and len(ends) == len(ids):  # The last range that we reached is not the open one.
            raise SetupError("the ranges in the ledger of this capture leave a gap in its key")
        return ids, ends

    async def merge_with_neighbour(self, range_id: int, end_fill: float, cost: float) -> int | None:
        """If the two stay below this cost and a fill of 1, or of `end_fill` at the end of the key.
        Returns the id of the merged range."""
        pairs = await self._tables.rows("small_neighbour", id=range_id, fill=end_fill, cost=cost)
        for first, second in pairs:
            pair = partial(self._tables.sql, first=first, second=second)
            sql = pair("merge_ranges", take_in_range=pair("take_in_range"))
            return int(first) if await self._tables.transaction(sql) else None
        return None

    async def retry_now(self) -> None:
        """Let failed ranges be claimed without waiting for `retry_delay`."""
        await self._tables.rows("retry_ranges_now")

    async def troubles(self, give_up: GiveUp) -> tuple[int, str | None]:
        """How many ranges are given up, and what is wrong with the keys of one, if anything."""
        rows = await self._tables.rows(
            "range_troubles", given_up=self._tables.given_up_sql(give_up)
        )
        return int(rows[0][0]), rows[0][1]


async def read_marks(
    state: StateServer, captures: Collection[str]
) -> tuple[dict[str, Marks], float]:
    sql = state.sql("ledger_marks", names=list(captures), **ledger_names(state))
    seconds, (result,) = await state.run_timed(sql)
    marks = {
        capture: Marks(version, bool(loose), bool(unsettled))
        for capture, version, loose, unsettled in result.rows
    }
    return marks, seconds

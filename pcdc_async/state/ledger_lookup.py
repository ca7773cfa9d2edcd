"""Reading the ledger with no claim and no write, for `verify`."""

from datetime import datetime

import msgspec

from pcdc_async.state.tables import CaptureTables


class RangeState(msgspec.Struct, frozen=True):
    version: int
    doubted_version: int
    """What was delivered before this version is unknown. 0 if the record needs no such doubt."""
    compared_at: datetime
    """In UTC. Each earlier write is delivered, or was reported as a problem."""
    entry_rows: int
    """The number of its records and notes."""


class OldestRanges(msgspec.Struct, frozen=True):
    """Those with the lowest `compared_at`. A pass that advances takes them one by one."""

    compared_at: datetime
    count: int
    is_held: bool
    has_failed: bool
    highest_cost: float
    """The server's seconds for the costliest of all ranges."""


class LedgerLookup:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables = tables

    async def range_state(self, range_id: int) -> RangeState | None:
        """None if the range was split or merged away."""
        rows = await self._tables.rows("lookup_range", id=range_id)
        return RangeState(*rows[0]) if rows else None

    async def count_loose(self, last: int) -> int:
        """The loose notes up to that id."""
        return int(await self._tables.value("lookup_loose_count", last=last))

    async def oldest_ranges(self) -> OldestRanges | None:
        """None if no run has compared yet."""
        for compared_at, count, held, failed, cost in await self._tables.rows("lookup_oldest"):
            return OldestRanges(compared_at, count, bool(held), bool(failed), cost)
        return None

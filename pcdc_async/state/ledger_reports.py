"""What `status` and the progress bar ask of the ledger. Nothing here writes.

Ages are in seconds, on the state's clock.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from pcdc_async.server.budget import Budget
from pcdc_async.state.reports import PACE_WINDOW
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import CaptureTables, ledger_names

_RANGES_LISTED = 100


class RowCount(msgspec.Struct, frozen=True):
    counted: int
    is_partial: bool
    """Whether some range has not been counted yet."""

    def total(self, estimated_rows: int) -> int:
        """`estimated_rows` is the server's estimate for the whole table."""
        return max(self.counted, estimated_rows) if self.is_partial else self.counted


class LedgerLoad(msgspec.Struct, frozen=True):
    """A first load or a replay that is made by comparing."""

    is_first: bool
    skips_old_rows: bool
    done: int
    recently_done: int
    recent_seconds: float
    """The time that those rows took. It ends with the last finished range, since the rows of the
    ranges in hand are not counted yet."""
    rows: RowCount


class RangeReport(msgspec.Struct, frozen=True):
    id: int
    is_held: bool
    node: str
    worker_id: int
    failures: int
    error: str | None
    seconds_left: float
    """Until its lease ends, or until it may be tried again."""
    tried_seconds: float
    """For how long workers have tried it with no progress."""


class LedgerReport(msgspec.Struct, frozen=True, kw_only=True):
    ranges: int
    mean_cost: float
    """The server's seconds for comparing one range."""
    highest_cost: float
    is_all_compared: bool
    oldest_seconds: float
    """Since the oldest comparison or unused note. A range with none counts with its own age."""
    idle_seconds: float
    changed_seconds: float | None
    """Since a comparison last found a difference."""
    pending: int
    """Ranges that are held, are failing, or wait for a load."""
    failing: int
    problem: str | None
    load: LedgerLoad | None
    listed: list[RangeReport]
    """The first of the pending ranges, and of those that were tried in vain."""


class LedgerReports:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables = tables

    async def totals(self, since: datetime, estimated_rows: int) -> tuple[int, int]:
        """The rows that were compared since that time, and those of the whole table."""
        ((done, counted, is_partial),) = await self._tables.rows("pass_totals", since=since)
        return int(done), RowCount(int(counted), bool(is_partial)).total(estimated_rows)


async def read_ledgers(
    state: StateServer, captures: Collection[str], budget: Budget
) -> dict[str, LedgerReport]:
    """Of the captures whose ledger a daemon has set up. The work grows with ranges and notes."""
    is_held = state.sql("range_is_held", is_free=state.sql("is_free"))
    is_pending = state.sql("range_is_pending", is_held=is_held)
    sql = partial(state.sql, is_held=is_held, is_pending=is_pending, **ledger_names(state))
    (summaries,) = await budget.run(sql("status_ledgers", names=list(captures), window=PACE_WINDOW))
    reports, to_list = {}, []
    for name, *row in summaries.rows:
        reports[name], has_listed = _report(row)
        to_list += [name] * has_listed
    if to_list:
        rows = await state.rows(sql("status_ranges", names=to_list, limit=_RANGES_LISTED), "polls")
        for name, id, held, node, worker, failures, error, left, since, _ in rows:
            reports[name].listed.append(
                RangeReport(id, bool(held), node, worker, failures, error, _age(left), _age(since))
            )
    return reports


def _report(row: Sequence[Any]) -> tuple[LedgerReport, bool]:
    """With no range listed yet, and whether there is one to list."""
    ranges, mean_cost, highest_cost, is_all_compared, oldest, idle, changed = row[:7]
    pending, failing, tried, problem, loading = row[7:12]
    is_first, skips_old_rows, done, recent, began, ended, counted, is_partial = row[12:]
    load = None
    if loading:
        rows = RowCount(int(counted), bool(is_partial))
        seconds = min(_age(began), PACE_WINDOW) - _age(ended)
        load = LedgerLoad(
            bool(is_first), bool(skips_old_rows), int(done), int(recent), seconds, rows
        )
    report = LedgerReport(
        ranges=ranges,
        mean_cost=mean_cost,
        highest_cost=highest_cost,
        is_all_compared=bool(is_all_compared),
        oldest_seconds=_age(oldest),
        idle_seconds=_age(idle),
        changed_seconds=None if changed is None else _age(changed),
        pending=int(pending),
        failing=int(failing),
        problem=problem,
        load=load,
        listed=[],
    )
    return report, bool(pending or tried)


def _age(seconds: Decimal | float | None) -> float:
    return max(float(seconds or 0), 0)

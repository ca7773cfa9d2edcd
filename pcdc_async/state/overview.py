"""What `status` asks of our tables for many captures at once. Nothing here writes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.server.budget import Budget
from pcdc_async.state.audits import OpenNotice, notice_columns_sql, read_notice
from pcdc_async.state.ledger_reports import LedgerReport, read_ledgers
from pcdc_async.state.partitions import Track
from pcdc_async.state.reports import Reports
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import ABSENT, AUDITS, CAPTURES, DEAD_LETTERS


@dataclass(frozen=True, slots=True)
class Finished:
    track: Track
    id: int
    rows: int


@dataclass(frozen=True, slots=True)
class Settled:
    """A progress table with no unfinished partition, and no load to cut. Times are in UTC."""

    heads: dict[Track, tuple[datetime, str]] = field(default_factory=dict)
    """Each track's boundary, and the type of stamp that it was cut for."""
    written_at: datetime | None = None
    finished_count: int = 0
    finished: Sequence[Finished] = field(default=(), compare=False)
    """The last of them."""


@dataclass(frozen=True, slots=True)
class Registration:
    source: str | None = None
    """The column whose stamps the progress is about."""
    dead_letters: int = 0
    notice: OpenNotice | None = None


class Overview:
    def __init__(self, state: StateServer) -> None:
        self._state = state

    def new_budget(self, share: float, query_timeout: float) -> Budget:
        return Budget(partial(self._state.run_timed, purpose="polls"), share, query_timeout)

    async def settled(
        self, reports: Mapping[str, Reports], known: Mapping[str, Settled]
    ) -> dict[str, Settled]:
        """By capture. One that has work, or cannot be read, is left out. `known` saves reading."""
        selects = {name: report.tracks_sql() for name, report in reports.items()}
        found = {}
        for name, rows in (await self._state.ask_each(selects)).items():
            if settled := self._settled(rows):
                found[name] = known[name] if known.get(name) == settled else settled
        selects = {
            name: reports[name].finished_sql()
            for name, settled in found.items()
            if settled.finished_count and not settled.finished
        }
        lists = await self._state.ask_each(selects)
        for name in selects.keys() - lists.keys():
            del found[name]
        for name, rows in lists.items():
            finished = [Finished(Track(track), id, qty) for id, track, qty in sorted(rows)]
            found[name] = replace(found[name], finished=finished)
        return found

    async def registrations(self, captures: Collection[str]) -> dict[str, Registration]:
        try:
            return await self._registrations(captures, with_audits=True)
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
        return await self._registrations(captures, with_audits=False)

    async def _registrations(
        self, captures: Collection[str], with_audits: bool
    ) -> dict[str, Registration]:
        state = self._state
        sql = state.sql(
            "status_registrations",
            captures=state.table(CAPTURES),
            dead_letters=state.table(DEAD_LETTERS),
            notice_columns=Sql(notice_columns_sql(state) * with_audits),
            with_audits=Sql(f"LEFT JOIN {state.table(AUDITS)} AS a USING (capture)" * with_audits),
            names=list(captures),
        )
        rows = await state.rows(sql, "polls") if captures else ()
        return {
            name: Registration(source, letters, read_notice(notice))
            for name, source, letters, *notice in rows
        }

    async def ledgers(self, captures: Collection[str], budget: Budget) -> dict[str, LedgerReport]:
        return await read_ledgers(self._state, captures, budget) if captures else {}

    def _settled(self, tracks: Sequence[tuple[Any, ...]]) -> Settled | None:
        heads = {}
        for number, pending, _, _, head in tracks:
            _, upper, stamp_type, is_uncut = head.split("|")
            if pending or is_uncut == "1":
                return None
            heads[Track(number)] = self._state.time_of(upper), stamp_type
        written_at = max((row[3] for row in tracks), default=None)
        return Settled(heads, written_at, sum(int(row[2]) for row in tracks))

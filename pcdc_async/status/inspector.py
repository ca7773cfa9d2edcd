"""Reading the status of any number of captures. Nothing here writes.

A few statements for all of them show which are quiet, and those need no more. Each of the others
is then read by itself.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from pcdc_async.api.errors import SetupError
from pcdc_async.comparing.statistics import read_statistics
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.server.budget import SEE_UNCOMMITTED
from pcdc_async.server.clock import Clock, Reading
from pcdc_async.server.database import Database
from pcdc_async.server.role import Role, RoleReader
from pcdc_async.state.overview import Settled
from pcdc_async.state.store import Store
from pcdc_async.state.unions import ask_each
from pcdc_async.status.inspection import Finding, Inspection, Quiet
from pcdc_async.status.model import SourceStatus, Status
from pcdc_async.status.opening import Opened, open_all
from pcdc_async.status.source import describe_source

_LEDGER_SHARE_OF_A_CORE = 0.02
_ROLE_HOLDS_FOR = 60.0
"""If the server shows no replication, and so has no lag to follow."""
_ALONE_AT_ONCE = 2
"""So that a reading cannot take all of the connections."""
_SHOWN_AGAIN, _SHOWN_FOR = 100, 300
"""The server's statistics are no proof, and show no lock. So each survey reads this many quiet
captures again, and all that were last shown to be quiet so many seconds ago."""


@dataclass(frozen=True, slots=True)
class Subject:
    settings: CaptureSettings
    opened: Opened | None = None
    """If this process runs it."""
    is_suspect: bool = False
    """Whether there is reason to think that it is no longer quiet."""


class Inspector:
    def __init__(self, database: Database, store: Store, clock: Clock) -> None:
        self._database, self._store, self._clock = database, store, clock
        self._inspections: dict[str, Inspection] = {}
        self._ledger_budget = store.overview.new_budget(
            _LEDGER_SHARE_OF_A_CORE, database.settings.query_timeout
        )
        self._turns = asyncio.Semaphore(_ALONE_AT_ONCE)
        self._roles = RoleReader(database)
        self._role: Role | None = None
        self._role_due_at, self._detours = float("-inf"), 0

    def source(self, statuses: Iterable[Status], is_answering: bool = True) -> SourceStatus:
        """As the last survey has found it."""
        role = self._role if is_answering else None
        lacks_barrier = any(status.lacks_barrier for status in statuses)
        return describe_source(self._database, self._store.state, role, lacks_barrier)

    def finding(self, subject: Subject) -> Finding | None:
        """The last one."""
        return self._inspection(subject).finding

    def keep_only(self, names: Collection[str]) -> None:
        self._inspections = {n: i for n, i in self._inspections.items() if n in names}

    async def survey(self, subjects: Sequence[Subject]) -> dict[str, Callable[[], Awaitable[None]]]:
        """Makes the findings of the quiet captures. Returns the call that makes each other's."""
        every = [self._inspection(subject) for subject in subjects]
        suspects = {subject.settings.name for subject in subjects if subject.is_suspect}
        try:
            await self._read_role()
            now, state = await self._clock.read(), self._store.state
            state_now = now.utc if state.source else await state.now()
            due = await self._due(every, suspects, now)
            await self._open([inspection for inspection in due if not inspection.given])
            await self._read_shared_tables(every)
            unanswered = await self._find_quiet([i for i in due if i.is_ordinary], now)
        except (DatabaseError, SetupError) as error:
            for inspection in every:
                inspection.fail(str(error))
            return {}
        calls: dict[str, Callable[[], Awaitable[None]]] = {}
        for inspection in every:
            if inspection.quiet and inspection.is_ordinary:
                inspection.conclude(inspection.quiet, state_now)
            else:
                inspection.quiet = None
                read = partial(inspection.read_alone, self._turns, inspection in unanswered)
                calls[inspection.settings.name] = read
        return calls

    def fail(self, subjects: Sequence[Subject], error: str) -> None:
        for subject in subjects:
            self._inspection(subject).fail(error)

    async def _read_role(self) -> None:
        detours = self._database.detours
        if time.monotonic() < self._role_due_at and detours == self._detours:
            return
        try:
            self._role = await self._roles.read()
        except DatabaseError as error:
            self._role, self._role_due_at = None, float("-inf")
            if error.transient:
                raise
        else:
            pause = 0 if self._role.replication else _ROLE_HOLDS_FOR
            self._role_due_at, self._detours = time.monotonic() + pause, detours

    def _inspection(self, subject: Subject) -> Inspection:
        name, known = subject.settings.name, self._inspections.get(subject.settings.name)
        is_same = known and (known.settings, known.given) == (subject.settings, subject.opened)
        if not is_same:
            self._inspections[name] = Inspection(subject.settings, subject.opened, self._clock)
        return self._inspections[name]

    async def _due(
        self, every: list[Inspection], suspects: set[str], now: Reading
    ) -> list[Inspection]:
        """All but those that were quiet, and whose tables have not been written since."""
        recent = time.monotonic() - _SHOWN_FOR
        shown = {
            i: quiet.shown_at
            for i in every
            if (quiet := i.quiet) and quiet.shown_at > recent and quiet.table is i.table
            if i.settings.name not in suspects
        }
        kept = set(sorted(shown, key=shown.__getitem__)[_SHOWN_AGAIN:])
        if kept:
            tables = {inspection: inspection.written_tables for inspection in every}
            names = {table for some in tables.values() for table in some}
            hints = (await read_statistics(self._database, names)).hints
            kept -= {i for i in every if i.writes.may_have_come(tables[i], hints, now.utc)}
        if not self._store.state.source:  # the source's statistics then say nothing of progress
            kept -= await self._progressed(kept)
        return [inspection for inspection in every if inspection not in kept]

    async def _progressed(self, quiet: set[Inspection]) -> set[Inspection]:
        known = {i.settings.name: i.quiet.settled for i in quiet if i.quiet and i.is_installed}
        stores = {i.settings.name: i.opened.store for i in quiet if i.settings.name in known}
        reports = {name: store.reports for name, store in stores.items() if store}
        found = await self._store.overview.settled(reports, known)
        return {i for i in quiet if found.get(i.settings.name) != known.get(i.settings.name)}

    async def _open(self, some: list[Inspection]) -> None:
        opened = await open_all(self._database, self._store, [i.settings for i in some])
        for inspection, result in zip(some, opened, strict=True):
            inspection.opened = result

    async def _read_shared_tables(self, every: list[Inspection]) -> None:
        installed = {i.settings.name: i for i in every if i.is_installed}
        for name, found in (await self._store.overview.registrations(installed)).items():
            installed[name].registration = found
        # While the ledger is too costly to read again, the last reports serve.
        is_resting, began = self._ledger_budget.pause, time.monotonic()
        comparing = {
            name: i
            for name, i in installed.items()
            if i.settings.compare and i.opened.store and i.opened.store.has_ledger
            if not (is_resting and i.ledger)
        }
        try:
            reports = await self._store.overview.ledgers(comparing, self._ledger_budget)
        except DatabaseError as error:
            for inspection in comparing.values():
                inspection.ledger = error
            return
        for name, inspection in comparing.items():
            inspection.ledger = (reports[name], began) if name in reports else None

    async def _find_quiet(self, due: list[Inspection], now: Reading) -> set[Inspection]:
        """Returns those whose tables gave no answer."""
        stores = {i.settings.name: i.opened.store for i in due if i.is_installed}
        known = {i.settings.name: i.quiet.settled for i in due if i.quiet}
        reports = {name: store.reports for name, store in stores.items() if store}
        found = await self._store.overview.settled(reports, known)
        quiets, selects = {}, dict[tuple[Inspection, int], Sql]()
        for inspection in due:
            inspection.quiet = None
            settled = found.get(inspection.settings.name) if inspection.is_installed else Settled()
            if not settled or (asks := inspection.quiet_sql(settled, now)) is None:
                continue
            quiets[inspection] = Quiet(settled, inspection.table, is_polled=bool(asks))
            if not asks and (source := inspection.opened.source):  # only whether it can be read
                asks = [Sql(f"NULL FROM {source.schema.name.sql} WHERE FALSE")]
            selects |= {(inspection, place): ask for place, ask in enumerate(asks)}
        # An uncommitted row ends the search at once, and its capture is then read by itself.
        answers = await ask_each(self._database, selects, before=SEE_UNCOMMITTED)
        unanswered = {inspection for inspection, _ in selects.keys() - answers.keys()}
        behind = {inspection for (inspection, _), rows in answers.items() if rows and rows[0][0]}
        for inspection in quiets.keys() - unanswered - behind:
            inspection.quiet = quiets[inspection]
        return unanswered

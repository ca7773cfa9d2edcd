"""The way to all that we store. No other package knows its SQL.

The triggers' notes of deletes are not state: they are polled like any table of the source.
"""

from collections.abc import Collection, Sequence

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.text import quote
from pcdc_async.source.table import Table
from pcdc_async.state.audits import Audits
from pcdc_async.state.controls import Controls
from pcdc_async.state.dead_letters import DeadLetters
from pcdc_async.state.lease import Leases
from pcdc_async.state.ledger import Ledger, Marks, read_marks
from pcdc_async.state.ledger_lookup import LedgerLookup
from pcdc_async.state.ledger_reports import LedgerReports
from pcdc_async.state.migrations import CURRENT, Format
from pcdc_async.state.notes import Notes
from pcdc_async.state.overview import Overview
from pcdc_async.state.partitions import GiveUp
from pcdc_async.state.progress import Progress
from pcdc_async.state.reports import Reports
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import (
    CAPTURES,
    LEDGER_TABLES,
    SEQUENCE,
    CaptureTables,
    progress_name,
    stored_formats,
)
from pcdc_async.state.versions import Versions


class Store:
    def __init__(self, state: StateServer, home: str) -> None:
        """`home` is the source's database that holds our tables, or would without `[state]`."""
        self.controls = Controls(state)
        self.overview = Overview(state)
        self.state = state
        self._home = home

    async def open(self, capture: CaptureSettings) -> "CaptureStore":
        """It changes nothing. A table of an older format can be read as it is."""
        return (await self.open_all([capture]))[0]

    async def open_all(self, captures: Sequence[CaptureSettings]) -> list["CaptureStore"]:
        names = [progress_name(capture.name) for capture in captures]
        formats = await stored_formats(self.state, [*names, CAPTURES, *LEDGER_TABLES])
        return [
            CaptureStore(
                CaptureTables(self.state, capture, formats.get(name) or CURRENT),
                formats.get(name) if CAPTURES in formats else None,
                home=self._home,
                exists=name in formats,
                has_ledger=formats.keys() >= LEDGER_TABLES.keys(),
            )
            for capture, name in zip(captures, names, strict=True)
        ]

    async def unique_number(self) -> int:
        """For a worker id, or a replay's track. No number is given twice."""
        state = self.state
        inserted, _ = await state.run(state.sql("unique_number", sequence=state.table(SEQUENCE)))
        return inserted.insert_id

    async def stored_sources(self) -> dict[str, str]:
        """By the name of each capture that has run: the table and column that it has read."""
        if not await stored_formats(self.state, [CAPTURES]):
            return {}
        sql = self.state.sql("stored_captures", captures=self.state.table(CAPTURES))
        return dict(await self.state.rows(sql))

    async def acknowledge(self, captures: Sequence[CaptureSettings]) -> list[str]:
        """Clear the notices that wait for a person. Returns the names of their captures."""
        now = await self.state.now()
        audits = {capture.name: Audits(CaptureTables(self.state, capture)) for capture in captures}
        return [name for name, audit in audits.items() if await audit.clear(now)]

    async def ledger_marks(self, captures: Collection[str]) -> tuple[dict[str, Marks], float]:
        """By capture, and the server's seconds for finding them."""
        return await read_marks(self.state, captures)


class CaptureStore:
    def __init__(
        self,
        tables: CaptureTables,
        format: Format | None,
        home: str,
        exists: bool,
        has_ledger: bool,
    ) -> None:
        self.format = format
        """None until our tables are set up."""
        self.exists = exists
        """Whether there is a progress table, which may be the Java library's."""
        self.has_ledger = has_ledger
        """Whether the ledger's tables exist. Any capture that compares may have made them."""
        self.progress = Progress(tables)
        self.ledger = Ledger(tables)
        self.notes = Notes(tables)
        self.ledger_lookup = LedgerLookup(tables)
        self.versions = Versions(tables)
        self.audits = Audits(tables)
        self.dead_letters = DeadLetters(tables)
        self.reports = Reports(tables)
        self.ledger_reports = LedgerReports(tables)
        self._tables = tables
        # The schema is left out if it is ours too, so that a restore under a new name works.
        parts = tables.settings.database, tables.settings.table
        self._table = quote(*parts[tables.settings.database == home :])
        self._whole_name = quote(*parts)

    def leases(self, worker_id: int, give_up: GiveUp | None = None) -> Leases:
        return Leases(self._tables, worker_id, give_up)

    async def register(self, table: Table, replacing: bool = True) -> None:
        """Record which column the progress is about."""
        await self._tables.rows("register", source=self._source(table), replacing=replacing)

    def is_about(self, source: str, table: Table) -> bool:
        """Whether a registered source is this table's stamp."""
        return self._as_ours(source).lower() == self._source(table).lower()

    async def follows_another_stamp(self, table: Table) -> bool:
        """Whether the progress is about another column than the table's stamp, or about none."""
        stored = await self._registered_source()
        return bool(stored and not self.is_about(stored, table))

    async def require_same_source(self, table: Table) -> None:
        """Comparing covers a change of the stamp. So does a first load, after no stamp at all."""
        stored, source = await self._registered_source(), self._source(table)
        if not stored or stored.lower() in (source.lower(), f"{self._table}.``".lower()):
            return
        if not (
            self._tables.settings.compare and stored.lower().startswith(f"{self._table}.".lower())
        ):
            state = self._tables.state
            old, new = (name.removesuffix(".``") for name in (stored, source))
            raise SetupError(
                f"{self.progress.name} holds progress through {old}, but "
                f"capture {self._tables.settings.name!r} now reads {new}. "
                "To start anew, run `pcdc-async reset`, or give the capture another name. If only "
                "the name of the table or column has changed, run"
                f"{'' if state.source else f' this in {state.name}'}: "
                f"{self._tables.sql('change_source', source=source)};"
            )

    async def _registered_source(self) -> str | None:
        stored = await self._tables.value("registered_source") if self.format else None
        return stored and self._as_ours(stored)

    def _as_ours(self, source: str) -> str:
        """State that was moved from another schema has the whole name."""
        rest = source.removeprefix(f"{self._whole_name}.")
        return source if rest == source else f"{self._table}.{rest}"

    def _source(self, table: Table) -> str:
        return f"{self._table}.{quote(table.stamp.name if table.has_stamp else '')}"

"""All that we have installed, by capture, and how to take it away."""

import asyncio
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.server.database import Database
from pcdc_async.source.grants import allow, grants_of
from pcdc_async.source.table import TableName
from pcdc_async.source.triggers import notes_table, trigger_names
from pcdc_async.state.on_mysql import OnMySQL
from pcdc_async.state.server import StateServer
from pcdc_async.state.store import Store
from pcdc_async.state.tables import (
    AUDITS,
    CAPTURES,
    CONTROLS,
    DEAD_LETTERS,
    GAPS,
    LEDGER_TABLES,
    SEQUENCE,
    SOURCE,
    progress_name,
)

_WITH_ROWS_OF_CAPTURES = *LEDGER_TABLES, DEAD_LETTERS, AUDITS, GAPS, CAPTURES
_OF_A_CAPTURE = re.compile("zzz_pcdc_(?:progress|deletes)_(.+)", re.DOTALL)
_QUOTED = re.compile("`((?:[^`]|``)*)`")
_ATTEMPTS = 8


@dataclass(slots=True)
class Installed:
    """What belongs to one capture. The names are quoted."""

    capture: str
    progress: Sql | None = None
    notes: Sql | None = None
    """The table in which its triggers note deletes."""
    triggers: list[Sql] = field(default_factory=list)
    may_have_hidden_triggers: bool = False
    """The server shows triggers only to an account that may drop them."""


@dataclass(frozen=True, slots=True)
class Inventory:
    state: StateServer
    captures: dict[str, Installed]
    shared: list[str]
    """The names of those shared tables that exist."""

    @classmethod
    async def read(cls, store: Store) -> "Inventory":
        state, source = store.state, store.state.source
        rows = await state.rows(state.sql("our_tables"), "polls")
        unclaimed = {state.fold(name): name for (name,) in rows}
        every_shared = *_WITH_ROWS_OF_CAPTURES, CONTROLS, SOURCE, SEQUENCE
        shared = [name for name in every_shared if unclaimed.pop(name, None)]
        sources = await store.stored_sources()
        triggers = await source.rows("polls", query("our_triggers")) if source else ()

        def take(table: str) -> Sql | None:
            found = unclaimed.pop(state.fold(table), None)
            return state.table(found) if found else None

        def installed(name: str) -> Installed:
            if not source:
                return Installed(name, take(progress_name(name)))
            schema = source.settings.state_database
            notes, names = notes_table(schema, name), trigger_names(schema, name)
            ours = [quote(d, t) for d, t, body in triggers if t in names or notes.sql in body]
            return Installed(name, take(progress_name(name)), take(notes.name), ours)

        captures = {name: installed(name) for name in sorted(sources)}
        # `init` makes the tables of a capture that has never run.
        for name in sorted({m[1] for t in unclaimed.values() if (m := _OF_A_CAPTURE.fullmatch(t))}):
            captures.setdefault(name, installed(name))
        for name, each in captures.items():
            if source and each.notes and not each.triggers:
                each.may_have_hidden_triggers = not await _sees_triggers(source, sources.get(name))
        return cls(state, captures, shared)

    async def require_right_to_drop(self, captures: Iterable[str], with_shared: bool) -> None:
        """So that a capture does not lose its triggers, and then keep its tables."""
        if not isinstance(self.state, OnMySQL):
            return
        database, schema = self.state.database, self.state.schema
        grants = await grants_of(database, database.account)
        tables = [progress_name(name) for name in captures] + self.shared * with_shared
        keys = "PCDC_MYSQL__" if self.state.source else "PCDC_STATE__"
        for table in tables:
            if not await allow(database, grants, "DROP(?! ROLE)", TableName(schema, table)):
                raise SetupError(
                    f"nothing was removed: {database.account} may not drop {quote(schema, table)}. "
                    f"Set {keys}USER and {keys}PASSWORD to an account that may"
                )

    async def remove(self, installed: Installed) -> None:
        """Triggers go first: those of the first release fail each write without their table."""
        for trigger in installed.triggers:
            await self._drop(f"TRIGGER IF EXISTS {trigger}")
        notes = None if installed.may_have_hidden_triggers else installed.notes
        for table in filter(None, (notes, installed.progress)):
            await self._drop(f"TABLE IF EXISTS {table}")
        for name in _WITH_ROWS_OF_CAPTURES:
            await self._delete(name, installed.capture)

    async def remove_control(self, capture: str) -> None:
        await self._delete(CONTROLS, capture)

    async def remove_shared(self) -> None:
        for name in self.shared:
            await self._drop(f"TABLE IF EXISTS {self.state.table(name)}")

    async def reset(self, installed: Installed) -> None:
        """The ledger stays: consumers still hold those rows, and some may need a delete."""
        await self._delete(DEAD_LETTERS, installed.capture)
        if installed.progress:  # in one statement, since half a chain would pass for progress
            await self.state.run(f"DELETE FROM {installed.progress}")

    async def _delete(self, table: str, capture: str) -> None:
        if table in self.shared:
            rows = Sql(f"capture = {self.state.literal(capture)}")
            await self.state.delete_in_steps(self.state.table(table), rows)

    async def _drop(self, what: str) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return await self.state.define(f"DROP {what}")
            except DatabaseError as error:
                if error.code != Code.LOCK_TIMEOUT or not attempts_left:
                    raise
            await asyncio.sleep(random.uniform(2, 2.5))  # the application's statements go on


async def _sees_triggers(database: Database, source: str | None) -> bool:
    """`source` is a quoted column, which has no database if that is the state's own."""
    names = [name.replace("``", "`") for name in _QUOTED.findall(source or "")]
    *_, schema, table, _ = [database.settings.state_database, *(names or ["", ""])]
    grants = await grants_of(database, database.account)
    return await allow(database, grants, "TRIGGER", TableName(schema, table))

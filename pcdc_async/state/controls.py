"""What `pause`, `resume`, `reset`, `remove` and `replay` tell the running nodes."""

import contextlib
import hashlib
import json
from collections.abc import Collection, Iterator
from typing import Literal

import msgspec

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import ABSENT, CONTROLS

Mode = Literal["running", "paused", "removed"]

REMOVED = "`pcdc-async remove` has removed it. `resume`, a reload or a new process starts it anew"


class Control(msgspec.Struct, frozen=True):
    mode: Mode = "running"
    restarts: int = 0
    """When it rises, each node starts the capture again from its stored state."""
    wakeups: int = 0
    """When it rises, each node looks for work, which it seldom does for a quiet table."""
    problem: str | None = None
    """Why a node could not start the capture."""

    @property
    def is_paused(self) -> bool:
        return self.mode == "paused"

    @property
    def is_removed(self) -> bool:
        return self.mode == "removed"


class Controls:
    """The table is optional: captures run without it if the account may not create it."""

    def __init__(self, state: StateServer) -> None:
        self._state = state
        self._table = state.table(CONTROLS)

    async def read(self) -> dict[str, Control]:
        """By capture."""
        with _unless_absent():
            rows = await self._state.rows(self._state.sql("read_controls", controls=self._table))
            return {name: Control(*values) for name, *values in rows}
        return {}

    async def set_mode(self, names: Collection[str], mode: Mode, restart: bool = False) -> None:
        try:
            await self._change(names, f"mode = '{mode}', restarts = restarts + {restart:d}")
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
            raise SetupError(
                f"{self._table} is missing, or this account may not write to it: run `pcdc-async "
                "init`, or give a DBA what `init --print` prints"
            ) from None

    async def wake(self, names: Collection[str]) -> None:
        with _unless_absent():
            await self._change(names, "wakeups = wakeups + 1")

    async def note_problem(self, name: str, problem: str | None) -> None:
        with _unless_absent():
            await self._change(
                [name], f"problem = {self._state.literal(problem and problem[:4000])}"
            )

    async def forget_removed(self, names: Collection[str]) -> None:
        """A config that is loaded after `remove`, and still has the capture, starts it anew."""
        sql = self._state.sql("forget_removed", controls=self._table, names=list(names))
        await self._state.run(sql)

    async def names(self, row: str) -> set[str]:
        """The columns that were stored for a capture, or in a `pattern_row`."""
        with _unless_absent():
            sql = self._state.sql("read_names", controls=self._table, name=row)
            return set(json.loads(await self._state.value(sql) or "[]"))
        return set()

    async def set_names(self, capture: str, names: Collection[str] | None) -> None:
        with _unless_absent():
            text = json.dumps(sorted(names)) if names else None
            await self._change([capture], f"names = {self._state.literal(text)}")

    async def begin_pattern(self, entry: CaptureSettings, tables: Collection[str]) -> None:
        """Store the tables of its database, unless it has run before."""
        change = f"names = COALESCE(names, {self._state.literal(json.dumps(sorted(tables)))})"
        with _unless_absent():
            await self._change([pattern_row(entry.prefix, entry.database, "tables")], change)

    async def is_newer_than_its_pattern(self, capture: CaptureSettings) -> bool:
        pattern = pattern_row(capture.name.removesuffix(capture.table), capture.database, "tables")
        sql = self._state.sql(
            "is_named", controls=self._table, pattern=pattern, name=json.dumps(capture.table)
        )
        with _unless_absent():
            return bool(await self._state.value(sql) == 0)
        return False

    async def _change(self, names: Collection[str], change: str) -> None:
        if names:
            rows = Sql(", ".join(self._state.literal([name]) for name in names))
            sql = self._state.sql(
                "set_control",
                controls=self._table,
                rows=rows,
                change=Sql(change),
                names=list(names),
            )
            await self._state.run(sql)


def pattern_row(prefix: str, database: str, holding: Literal["tables", "columns"]) -> str:
    """The name of a row that is about a pattern, and not about a capture."""
    return f"{prefix}* {holding} {hashlib.sha256(database.encode()).hexdigest()[:16]}"


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if error.code not in ABSENT:
            raise

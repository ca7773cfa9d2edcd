"""Creating and upgrading our own tables and triggers, or saying how to."""

import asyncio
import random
from collections.abc import Sequence

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DENIED, READ_ONLY, Code, DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import quote
from pcdc_async.source.describing import describe
from pcdc_async.source.triggers import Triggers
from pcdc_async.state import java
from pcdc_async.state.migrations import CURRENT, FIRST, MIGRATIONS, Format
from pcdc_async.state.on_mysql import SHORT_LOCK_WAIT, OnMySQL
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import (
    AUDITS,
    CAPTURES,
    CONTROLS,
    DEAD_LETTERS,
    GAPS,
    LEDGER_TABLES,
    OPTIONAL,
    SEQUENCE,
    SOURCE,
    CaptureTables,
    stored_formats,
)

log = structlog.get_logger()

_SHARED = {
    name: name.removeprefix("zzz_pcdc_")
    for name in (SEQUENCE, CAPTURES, DEAD_LETTERS, CONTROLS, AUDITS, GAPS)
}
_ATTEMPTS = 8
_ELSEWHERE = (
    'To write nothing to the source, keep our tables elsewhere: add url = "sqlite:///pcdc.db" '
    "under [state]"
)

# A client takes this for a `;` inside a string, and does not end the statement there. The server
# skips both comments. DELIMITER would serve only clients, and not a script sent as one packet.
_INNER_SEMICOLON = "/*!999999 '*/;/*!999999 '*/"


class Installer:
    def __init__(
        self, state: StateServer, captures: Sequence[CaptureSettings], with_shared: bool = True
    ) -> None:
        """For a pattern, it sets up only the tables that all captures share."""
        self._state = state
        self._captures = [
            (CaptureTables(state, capture), state.source and Triggers.of(state.source, capture))
            for capture in captures
            if not capture.is_pattern
        ]
        self._kinds = dict(_SHARED) if with_shared else {}
        if with_shared and not state.source:
            self._kinds[SOURCE] = "source"
        if with_shared and any(capture.compare for capture in captures):
            self._kinds |= LEDGER_TABLES
        for tables, triggers in self._captures:
            self._kinds[tables.progress_name] = "progress"
            if triggers:
                self._kinds[triggers.log.name] = "deletes"

    async def is_installed(self) -> bool:
        """Whether the tables that a capture cannot do without exist, in a format that we read."""
        formats = await self._formats()
        progress = (tables.progress_name for tables, _ in self._captures)
        needed = self._kinds.keys() - OPTIONAL
        return formats.keys() >= needed and all(formats[name] for name in progress)

    async def plan(self, with_triggers: bool, with_existing: bool = False) -> list[str]:
        """The statements that are still to run."""
        state, statements = self._state, list[str]()
        if isinstance(state, OnMySQL):
            exists = await state.rows(query("database_exists", database=state.schema), "polls")
            statements += [query("create_database", database=quote(state.schema))] * (not exists)
        formats = await self._formats()
        for name, kind in self._kinds.items():
            if with_existing or name not in formats:
                statements.append(create_sql(state, name, kind))
        for tables, triggers in self._captures:
            recorded = formats.get(tables.progress_name, CURRENT)
            if not recorded or recorded < CURRENT:
                statements += await self._upgrade(tables, recorded)
            if with_triggers and triggers and state.source:
                table_now = await describe(state.source, tables.settings)
                statements += await triggers.missing_sql(table_now)
        return statements

    async def apply(self, with_triggers: bool) -> None:
        """Other nodes may be doing the same, so after an error it looks again at what is left."""
        await self._warn_of_lost_notes()
        for attempts_left in reversed(range(_ATTEMPTS)):
            statements = await self.plan(with_triggers)
            try:
                for statement in statements:
                    await self._state.define(statement)
                return await self.try_rights()
            except DatabaseError as error:
                if error.code in DENIED and not with_triggers and await self.is_installed():
                    log.warning(
                        "this account may not upgrade our tables, so `pause` and the like do not "
                        "work, a restore is not noticed, loads may go by stamp, and `status` may "
                        "miss a partition that makes no progress. Run `pcdc-async init` as an "
                        "account that may, and then restart every daemon"
                    )
                    return await self.try_rights()
                if error.code in (*DENIED, Code.TRIGGER_NEEDS_SUPER):
                    raise self._refusal(error, statements) from None
                if error.code in READ_ONLY:
                    raise await self._read_only_error(error) from None
                was_locked = error.code == Code.LOCK_TIMEOUT
                if was_locked and not attempts_left:
                    busy = "an open transaction holds a table that we must change: try again later"
                    raise DatabaseError(error.code, busy) from None
                if not attempts_left:
                    raise error if error.transient else self._refusal(error, statements) from None
            await asyncio.sleep(random.uniform(0.1, 0.5) + 2 * was_locked)  # the queue drains

    async def validate(self) -> None:
        """Like `apply`, but changes nothing."""
        statements = await self.plan(with_triggers=False)
        if not isinstance(self._state, OnMySQL):  # connecting has checked the rights
            return await self.try_rights()
        await self._require_writable_server()
        for statement in [] if await self.is_installed() else statements:
            try:
                if statement.startswith("CREATE TABLE"):  # preparing it checks the right
                    await self._state.run(query("validate_sql", statement=str(statement)))
            except DatabaseError as error:
                if error.code in DENIED:
                    raise self._refusal(error, statements) from None
                if error.code in READ_ONLY:
                    raise await self._read_only_error(error) from None
                if error.code not in (Code.NO_DATABASE, Code.CANNOT_PREPARE):
                    raise
        await self.try_rights()

    async def try_rights(self) -> None:
        columns = {"sequence": "sequence", "progress": "id", "deletes": "id", "source": "id"}
        existing = await self._formats()
        for name, kind in self._kinds.items():
            table, column = self._state.table(name), quote(columns.get(kind, "capture"))
            try:
                if name in existing:
                    await self._state.run(self._state.sql("try_rights", table=table, column=column))
            except DatabaseError as error:
                if error.code == Code.STATEMENT_BINLOG:
                    raise SetupError(
                        "binlog_format is STATEMENT, which cannot log READ COMMITTED writes. "
                        "Run SET GLOBAL binlog_format = 'MIXED'; and set it in my.cnf too"
                    ) from None
                if error.code not in DENIED:
                    raise
                if name not in OPTIONAL and not self._state.source:
                    raise self._refusal(error, []) from None
                if name not in OPTIONAL:
                    raise SetupError(f"{error}. Run:\n{self.grants()}") from None

    def grants(self) -> str:
        if not isinstance(self._state, OnMySQL):
            return ""
        account = self._state.database.account
        lines = [
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON {self._state.table(name)} TO {account};"
            for name in self._kinds
        ]
        return "\n".join(lines + [t.grant_sql for _, t in self._captures if t])

    async def _require_writable_server(self) -> None:
        """A read-only server refuses this before it looks for the table."""
        try:
            await self._state.run(f"DELETE FROM {self._state.table(CAPTURES)} WHERE FALSE")
        except DatabaseError as error:  # the other checks find any other cause
            if error.code in READ_ONLY:
                raise await self._read_only_error(error) from None

    async def _warn_of_lost_notes(self) -> None:
        """Triggers that have no table for their notes let each delete pass unnoted."""
        existing = await self._formats() if any(t for _, t in self._captures) else {}
        for tables, triggers in self._captures:
            if not triggers or triggers.log.name in existing:
                continue
            if await self._state.value(f"SELECT {triggers.count_sql}"):
                log.warning(
                    f"{triggers.log.sql} is missing, and the deletes since it went are lost. "
                    "`pcdc-async verify --repair` removes those rows from a mirror",
                    capture=tables.settings.name,
                )

    async def _formats(self) -> dict[str, Format | None]:
        return await stored_formats(self._state, list(self._kinds))

    async def _upgrade(self, tables: CaptureTables, recorded: Format | None) -> list[str]:
        """The columns decide which steps are due, since a comment can be lost."""
        state = self._state
        foreign = SetupError(
            f"{tables.progress} is no progress table of ours: give the capture another name"
        )
        if not isinstance(state, OnMySQL):  # no file has an older format
            raise foreign
        sql = query("columns_and_indexes", database=state.schema, name=tables.progress_name)
        column_rows, index_rows = await state.run(sql, "polls")
        columns = {name.lower() for (name,) in column_rows.rows}
        indexes = [name for (name,) in index_rows.rows]
        if not columns >= java.JAVA_COLUMNS:
            raise foreign
        found = max((m.to for m in MIGRATIONS if columns >= set(m.added_columns)), default=FIRST)
        statements: list[str] = []
        if "pcdc_chain" not in indexes:
            if not state.source:
                raise foreign
            statements += await java.conversion(state.source, tables, columns, indexes)
        elif found != recorded:
            statements.append(tables.sql("record_format", format=found.comment))
        due = (migration for migration in MIGRATIONS if migration.to > found)
        return [*statements, *(tables.sql(m.query, format=m.to.comment) for m in due)]

    async def _read_only_error(self, error: DatabaseError) -> DatabaseError | SetupError:
        """A server that has our tables may be in a failover, and take writes again soon."""
        message = f"cannot write our tables in {self._state.name}: {error.message}"
        message += f". {_ELSEWHERE}" * bool(self._state.source)
        if await self.is_installed():
            return DatabaseError(error.code, message)
        return SetupError(message)

    def _refusal(self, error: DatabaseError, statements: Sequence[str]) -> SetupError:
        if not isinstance(self._state, OnMySQL):
            return SetupError(str(error))
        if not self._state.source:  # `check` would put statements into its script for the source
            return SetupError(
                f"cannot create or use what pcdc-async keeps in {self._state.name}: {error}. "
                "`pcdc-async init --print` shows what a DBA must run on that server"
            )
        is_avoidable = not any(t for _, t in self._captures)
        hosted = (
            "A server with a binary log lets us make triggers only with SUPER, or with "
            "log_bin_trust_function_creators = 1 (on a hosted one, in its parameter group). "
        )
        return SetupError(
            f"cannot create or upgrade what pcdc-async keeps in {self._state.name}: {error}. "
            f"{f'{_ELSEWHERE}, or keep them here. ' if is_avoidable else ''}"
            f"{hosted * (error.code == Code.TRIGGER_NEEDS_SUPER)}Have a DBA run this:\n\n"
            f"{script(statements)}\n{self.grants()}"
        )


def create_sql(state: StateServer, name: str, kind: str) -> str:
    comment = (CURRENT if kind == "progress" else FIRST).comment
    return state.sql(f"create_{kind}", format=comment, **{kind: state.table(name)})


def script(statements: Sequence[str]) -> str:
    """For a DBA. It runs through a client, and also as one packet."""
    lines = ["SET NAMES utf8mb4", SHORT_LOCK_WAIT]
    lines += (statement.replace(";\n", f"{_INNER_SEMICOLON}\n") for statement in statements)
    return "".join(f"{line};\n" for line in lines)

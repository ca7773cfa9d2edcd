"""Carrying all state from one store to another. The old one is only read."""

import asyncio
import contextlib

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DENIED, Code, DatabaseError
from pcdc_async.mysql.queries import templates
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.tasks import in_background
from pcdc_async.state.copying import clock_difference, copy_rows
from pcdc_async.state.install import Installer, create_sql
from pcdc_async.state.migrations import CURRENT
from pcdc_async.state.server import Rows, StateServer
from pcdc_async.state.tables import CAPTURES, SEQUENCE, SOURCE, progress_name, stored_formats

_SHOW_EVERY = 1.0


async def require_whole(state: StateServer) -> None:
    """A part of a state would pass for progress, and rows would be lost."""
    if await _is_unfinished(state):
        raise SetupError(
            f"a move of the state to {state.name} has not finished. With the config that names "
            "the old state, run `pcdc-async state move` again"
        )


async def move(origin: StateServer, target: StateServer) -> tuple[int, int]:
    """Returns the numbers of tables and of rows. If it is interrupted, it can be run again."""
    tables = await _state_tables(origin)
    if not tables.keys() >= {CAPTURES, SEQUENCE}:
        raise SetupError(f"there is no state in {origin.name}, and so nothing to move")
    signs = await _signs_of_work(origin)
    await _require_no_process(origin)
    await _require_known_formats(origin, tables)
    if not await _is_unfinished(target):
        await _require_empty(target)
    if target.source:
        tables.pop(SOURCE, None)

    with contextlib.suppress(DatabaseError):  # the server may have no named locks
        await target.presence.show()
    await _require_no_process(target)
    async with in_background(_keep_showing(target)):
        await _prepare(target, tables)
        shift = await clock_difference(origin, target)
        rows = sum([await copy_rows(origin, target, name, shift) for name in tables])
        for state in origin, target:
            await _require_no_process(state)
        if await _signs_of_work(origin) != signs:
            raise SetupError(
                f"the state in {origin.name} was used during the move. Stop every daemon, and "
                "run this again"
            )
        await target.run(_about_captures(target, "finish_move"))
    return len(tables), rows


async def _prepare(target: StateServer, tables: dict[str, str]) -> None:
    """Mark it as unfinished, empty it of an earlier attempt, and give it these tables."""
    await Installer(target, []).apply(with_triggers=False)
    await target.run(_about_captures(target, "mark_unfinished_move"))
    for name in await _state_tables(target):
        rows = Sql("capture <> ''" if name == CAPTURES else "TRUE")
        await target.delete_in_steps(target.table(name), rows)
    existing = await stored_formats(target, list(tables))
    for name, kind in tables.items():
        if name not in existing:
            await target.define(create_sql(target, name, kind))
        elif kind == "progress" and existing[name] != CURRENT:
            raise SetupError(f"{target.table(name)} is empty, but of another release: drop it")


async def _state_tables(state: StateServer) -> dict[str, str]:
    """The kind of each, by name. The triggers' notes and a mirror's tables are not state."""
    found = {}
    for (name,) in await state.rows(state.sql("our_tables"), "polls"):
        kind = name.removeprefix("zzz_pcdc_")
        if kind.startswith("progress_"):
            found[name] = "progress"
        elif f"sqlite_create_{kind}" in templates():
            found[name] = kind
    if CAPTURES not in found:
        return found
    # A server that ignores case lists its tables in lower case, and another store may not.
    captures = await state.rows(_about_captures(state, "stored_captures"))
    names = {state.fold(progress_name(name)): progress_name(name) for name, _ in captures}
    return {names.get(state.fold(name)) or name: kind for name, kind in found.items()}


async def _require_known_formats(state: StateServer, tables: dict[str, str]) -> None:
    for name, found in (await stored_formats(state, list(tables))).items():
        if found and found > CURRENT:
            raise SetupError(f"{state.table(name)} is of a newer release: upgrade pcdc-async")
        if not found and tables[name] == "progress":
            raise SetupError(
                f"{state.table(name)} is in no format of ours. If it is the Java library's, "
                "`pcdc-async init` upgrades it"
            )


async def _require_empty(target: StateServer) -> None:
    for name in await _state_tables(target):
        if await target.rows(target.sql("any_row", table=target.table(name))):
            raise SetupError(
                f"{target.name} holds state already. Choose another place. Or, if that state is "
                "no longer needed, run `pcdc-async remove '*'` with a config that names it"
            )


async def _require_no_process(state: StateServer) -> None:
    if others := await state.presence.others():
        raise SetupError(
            f"a process ({min(others.values())}) is using the state in {state.name}. Stop every "
            "daemon, and run this again"
        )


async def _keep_showing(target: StateServer) -> None:
    """So that a second move does not take this one for interrupted."""
    while True:
        await asyncio.sleep(_SHOW_EVERY)
        with contextlib.suppress(DatabaseError):
            await target.presence.show()


async def _signs_of_work(state: StateServer) -> list[Rows]:
    """They also show a process that has come and gone, or that the server cannot show."""
    tables = {"captures": state.table(CAPTURES), "sequence": state.table(SEQUENCE)}
    return [list(result.rows) for result in await state.run(state.sql("signs_of_work", **tables))]


async def _is_unfinished(state: StateServer) -> bool:
    try:
        return bool(await state.rows(_about_captures(state, "is_unfinished_move"), "polls"))
    except DatabaseError as error:
        if error.code not in (Code.NO_TABLE, Code.NO_DATABASE, *DENIED):
            raise
        return False


def _about_captures(state: StateServer, statement: str) -> Sql:
    return state.sql(statement, captures=state.table(CAPTURES))

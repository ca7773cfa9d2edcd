"""What `sync` refuses before it writes anything, to the destination or to the state."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.cli.sync.plan import Plan
from pcdc_async.config import CaptureSettings, Settings
from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.loading import load_handler
from pcdc_async.delivery.verifiable import Scope, Verifiable
from pcdc_async.destination import ForeignRows
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.pool import Pool
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.settings import MySQLSettings
from pcdc_async.mysql.text import quote
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import base_tables, discover, require_database
from pcdc_async.service.node import Node
from pcdc_async.source.matching import listed

log = structlog.get_logger()

_CHECKS_AT_ONCE = 8


async def refuse_what_is_wrong(plan: Plan, settings: Settings) -> None:
    (pattern,) = settings.capture
    with contextlib.closing(Node(settings)) as node:
        await connect(node)
        await require_database(node, pattern)
        captures = (await discover(node, settings)).captures
        await _require_tables(node, plan, captures)
        if plan.destination.handler == "mysql":
            await _refuse_the_source(node, pattern)
        accepted = captures if plan.use_existing else await _started(node, captures)
        taken = await _check_destinations(captures, {capture.name for capture in accepted})
        if not plan.destination.keeps_rows:
            taken = await _check_files(node, plan, captures)
        if taken:
            raise _not_ours(taken, plan)
        for holder in (await node.presence.others()).values():
            log.warning(f"another process ({holder}) uses this state, and we share its work")


async def _require_tables(node: Node, plan: Plan, captures: Sequence[CaptureSettings]) -> None:
    database = node.settings.mysql.database
    if not captures:
        if not (present := sorted(await base_tables(node, database))):
            raise SetupError(f"{quote(database)} has no table that this account may read")
        raise SetupError(
            f"no table of {quote(database)} is chosen by --tables and --exclude. Case counts, and "
            f"views are left out. Its tables are: {listed(present)}"
        )
    for pattern in plan.tables:
        if not any(c.table == pattern or fnmatchcase(c.table, pattern) for c in captures):
            log.warning("no table matches this part of --tables yet", pattern=pattern)


async def _refuse_the_source(node: Node, pattern: CaptureSettings) -> None:
    """One server has many addresses, so it is asked who it is."""
    copy, fold = MySQLSettings.model_validate({"url": pattern.options["url"]}), node.database.fold
    if fold(copy.database) != fold(pattern.database):
        return
    try:
        with contextlib.closing(Pool(copy, 1)) as pool:
            ((server,),) = await pool.query(query("whoami"))
    except (DatabaseError, SetupError):
        return  # the handler reports that, and makes this check too before it writes
    if server == node.database.server:
        raise SetupError("the destination is the source itself: choose another database or server")


async def _started(node: Node, captures: Sequence[CaptureSettings]) -> list[CaptureSettings]:
    known = await node.store.stored_sources()
    return [capture for capture in captures if capture.name in known]


async def _check_destinations(
    captures: Sequence[CaptureSettings], accepted: Collection[str]
) -> list[str]:
    """Returns the destination's tables that have rows of others. For the `accepted` captures,
    those may be rows that we have copied from another source."""
    turns = asyncio.Semaphore(_CHECKS_AT_ONCE)

    async def check(capture: CaptureSettings) -> Exception | None:
        async with turns:
            try:
                handler = load_handler(capture)
            except SetupError as error:
                return error
            delivery = Delivery(handler, capture)
            problem = await delivery.call(handler.check())
            if problem is None and isinstance(handler, Verifiable):
                problem = await delivery.call(handler.check_copy(capture.name))
                if problem is None and capture.name not in accepted:
                    problem = await _other_source(handler, delivery)
            return problem

    errors = await asyncio.gather(*map(check, captures))
    if taken := [error.name for error in errors if isinstance(error, ForeignRows)]:
        return taken
    # What is wrong with only some tables skips only those, when they start.
    if errors[0] and all(isinstance(error, SetupError) for error in errors):
        raise errors[0]
    return []


async def _other_source(handler: Verifiable, delivery: Delivery) -> ForeignRows | None:
    """A destination that does not answer is left to the daemon, which reports that."""
    name, database, table = (
        delivery.settings.name,
        delivery.settings.database,
        delivery.settings.table,
    )
    scope = Scope(capture=name, database=database, table=table, key_columns=(), columns=())
    others: list[str] = []

    async def ask() -> None:
        async with delivery.started():
            others.extend(await handler.other_writers(scope))

    await delivery.call(ask())
    return ForeignRows(f"the copy of {quote(table)}, written by {min(others)}") if others else None


async def _check_files(node: Node, plan: Plan, captures: Sequence[CaptureSettings]) -> list[str]:
    """Returns the files that have lines, though this state has never written to them."""

    def files(tables: Collection[str]) -> set[Path]:
        return {Path(node.settings.capture[0].for_table(t).named_options["path"]) for t in tables}

    wanted = files([capture.table for capture in captures])
    # The files come first, since a sync that runs beside us stores its captures before it writes.
    filled = {file for file in wanted if file.is_file() and file.stat().st_size}
    ours = files(await node.store.stored_sources())
    if gone := sorted(str(file) for file in wanted & ours if not file.exists()):
        log.warning(
            "the state is that of an earlier run, so a new file gets only the changes since then. "
            f"For all rows, run: {plan.command} reset '*'",
            missing=listed(gone),
        )
    return [] if plan.use_existing else sorted(f"the file {file}" for file in filled - ours)


def _not_ours(names: Sequence[str], plan: Plan) -> SetupError:
    effect = "overwrite or delete those rows" if plan.destination.keeps_rows else "append to it"
    return SetupError(
        "nothing was written, since the destination has rows that this sync did not put there:\n"
        + "".join(f"  {name}\n" for name in names)
        + "Choose another destination, or leave tables out with --exclude. "
        f"With --use-existing we may {effect}."
    )

"""Asking the server which tables the config's patterns match now."""

from collections.abc import Sequence

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings, Settings
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import quote
from pcdc_async.server.budget import timed_results, timed_sql
from pcdc_async.service.connecting import connect
from pcdc_async.service.node import Node
from pcdc_async.source.matching import Found, match


async def discover(node: Node, settings: Settings) -> Found:
    """Without a pattern, this sends no query."""
    tables = {name: await base_tables(node, name) for name in _databases(settings)}
    if not tables:
        return match(settings.capture, tables)
    # State of the same name may belong to another config's capture of another table.
    sources = await node.store.stored_sources()
    found = match(settings.capture, tables, sources)
    found.skipped = [
        skipped
        for skipped in found.skipped
        if not skipped.is_dropped or f"{quote(skipped.table)}." in sources[skipped.capture]
    ]
    return found


async def base_tables(node: Node, database: str) -> set[str]:
    rows = await node.database.rows("polls", query("base_tables", database=database))
    return {table for (table,) in rows}


async def chosen(node: Node, names: Sequence[str]) -> list[CaptureSettings]:
    """Connect, and give the captures that a command's names and patterns stand for."""
    if not _databases(node.settings):  # so that a mistyped name is refused with no server
        match(node.settings.capture, {}).named(names)
    await connect(node)
    return (await discover(node, node.settings)).named(names)


async def tables_checksum(node: Node, settings: Settings) -> tuple[object, float]:
    """A value that changes when a table comes or goes, and the server's seconds for finding it."""
    asks = [query("base_tables_checksum", database=name) for name in _databases(settings)]
    if not asks:
        return None, 0
    seconds, results = timed_results(await node.database.run("polls", timed_sql(";\n".join(asks))))
    return [tuple(result.rows[0]) for result in results], seconds


async def require_database(node: Node, entry: CaptureSettings) -> None:
    database = node.database
    if not await database.rows("polls", query("database_exists", database=entry.database)):
        raise SetupError(
            f"database {quote(entry.database)} does not exist, or may not be read. If it exists, "
            f"run: GRANT SELECT ON {quote(entry.database)}.* TO {database.account};"
        )


def _databases(settings: Settings) -> list[str]:
    return list(dict.fromkeys(entry.database for entry in settings.capture if entry.is_pattern))

"""Opening captures only to look at them: many at once, and going on after an error."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.server.database import Database
from pcdc_async.source.catalog import Catalog, read_catalogs
from pcdc_async.source.deletes import DeleteLog
from pcdc_async.source.describing import describe_from
from pcdc_async.source.reader import Reader
from pcdc_async.source.schema import Schema
from pcdc_async.source.source import ChangeSource, Source
from pcdc_async.source.table import TableName
from pcdc_async.state.partitions import DELETES, LIVE, Track
from pcdc_async.state.store import CaptureStore, Store


@dataclass(frozen=True, slots=True)
class Opened:
    """As much of a capture as could be opened. There is a source unless there is an error."""

    store: CaptureStore | None = None
    source: Source | None = None
    delete_log: DeleteLog | None = None
    error: str | None = None
    is_unusable: bool = False
    """Whether the error is that the table cannot be captured as it is."""

    def live_sources(self) -> dict[Track, ChangeSource]:
        """The tables that are polled now."""
        sources: dict[Track, ChangeSource] = {}
        if self.source and self.source.schema.table.has_stamp:
            sources[LIVE] = self.source
        return sources | ({DELETES: self.delete_log} if self.delete_log else {})


async def open_all(
    database: Database, store: Store, captures: Sequence[CaptureSettings]
) -> list[Opened]:
    if not captures:
        return []
    try:
        stores = await store.open_all(captures)
    except SetupError as error:  # a table of a newer release
        if len(captures) == 1:
            return [Opened(error=str(error))]
        halves = captures[: len(captures) // 2], captures[len(captures) // 2 :]
        return [opened for half in halves for opened in await open_all(database, store, half)]
    names = [TableName(capture.database, capture.table) for capture in captures]
    catalogs = await read_catalogs(database, names)
    each = zip(captures, stores, map(catalogs.get, names), strict=True)
    return await asyncio.gather(*(_open(database, *parts) for parts in each))


async def _open(
    database: Database, settings: CaptureSettings, store: CaptureStore, catalog: Catalog | None
) -> Opened:
    if store.exists and not store.format:
        return Opened(
            error=f"{store.progress.name} is in no format of ours. If it is the Java "
            "library's, the first run or `init` upgrades it"
        )
    try:
        if catalog:
            table = await describe_from(database, catalog, settings)
            source = Source(
                Reader(database, Schema(database, settings, table, False), settings), settings
            )
            if source.schema.triggers:
                await source.schema.triggers.require(table)
        else:  # this finds out why it was not seen
            source = await Source.open(database, settings)
        delete_log = await DeleteLog.open(source, settings) if store.format else None
    except (DatabaseError, SetupError) as error:
        return Opened(store, error=str(error), is_unusable=isinstance(error, SetupError))
    return Opened(store, source, delete_log)

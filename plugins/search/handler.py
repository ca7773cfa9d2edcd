"""The handler itself. OpenSearch and Elasticsearch get the same requests."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Sequence
from functools import partial
from typing import TypeVar

import structlog

from pcdc_async import Batch, Scope, Unavailable, Verifiable
from pcdc_async.destination import Shard, mark_key
from pcdc_async.toolkit import Shared, SharedCheck
from pcdc_plugins.search import state
from pcdc_plugins.search.client import Outdated, open_client
from pcdc_plugins.search.documents import matches
from pcdc_plugins.search.index import Index
from pcdc_plugins.search.names import Row, index_name
from pcdc_plugins.search.options import Endpoint, SearchOptions
from pcdc_plugins.search.reader import Reader
from pcdc_plugins.search.schema import refuse_foreign_rows
from pcdc_plugins.search.target import Target
from pcdc_plugins.search.writers import Writers

log = structlog.get_logger()

T = TypeVar("T")

_ATTEMPTS = 12
_CHECK_TIMEOUT = 5.0


class Search(Verifiable):
    Options = SearchOptions
    json_as_text = True
    lazy_rows = True
    empty_batches = True

    def __init__(self, options: SearchOptions) -> None:
        super().__init__(options)
        self._endpoint = Endpoint.of(options)
        self._index = options.index and index_name(options.index)
        key = Search, self._endpoint
        self._client = Shared(key, partial(open_client, self._endpoint))
        self._check = SharedCheck(key)
        self._targets: dict[tuple[str, str, str], Target] = {}

    async def check(self) -> None:
        """If the server does not answer now, the first batch makes the same checks."""
        is_up = await self._check.run(self._probe)
        if is_up and self._index and self.options.existing_rows == "refuse":
            with contextlib.suppress(Unavailable, Outdated):
                async with self._client.borrowed() as client:
                    await refuse_foreign_rows(Index(client, self._index))

    async def _probe(self) -> bool:
        try:
            async with self._client.borrowed() as client, asyncio.timeout(_CHECK_TIMEOUT):
                await state.exists(client)
        except (Unavailable, TimeoutError) as error:
            log.warning("cannot use the search server yet", error=str(error) or "it is silent")
            return False
        return True

    async def start(self) -> None:
        await self._client.get()

    async def stop(self) -> None:
        self._targets.clear()
        await self._client.release()

    async def handle(self, batch: Batch) -> None:
        if not batch.columns:
            raise ValueError("a search handler needs Batch.columns")
        target = await self._target(batch)
        await _until_current(target.index, partial(target.write, batch))

    async def keys(self, scope: Scope) -> AsyncIterator[Sequence[Row]]:
        async for keys in (await self._reader(scope)).keys():
            yield keys

    async def read(self, scope: Scope, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        async for rows in (await self._reader(scope)).read(keys):
            yield rows

    def matches(self, scope: Scope, row: Row, copy: Row) -> bool:
        return matches(scope.columns, row, copy)

    async def written_after(self, scope: Scope, keys: Sequence[Row], version: int) -> list[Row]:
        return await (await self._reader(scope)).written_after(keys, version)

    def destination(self, table: str) -> Hashable:
        if self.options.source_column:
            return self  # a shard's rows are its own
        return self._endpoint.url, self._index or index_name(table)

    async def other_writers(self, scope: Scope) -> Collection[str]:
        target = await self._target(scope)
        with contextlib.suppress(Outdated):  # our hidden index does not exist
            if description := await target.index.describe():
                return await target.writers.others(description)
        return ()

    async def raise_mark(self, scope: Scope, name: str, version: int) -> int:
        """A mark belongs to the index's identity, so a restored index has none."""
        target = await self._target(scope)
        if not (description := await target.index.describe()):
            return 0
        target.notice(description.identity)
        client, id = target.index.client, f"mark:{description.identity}:{mark_key(scope, name)}"

        async def attempt() -> int:
            if version:
                await state.prepare(client)
            elif not await state.exists(client):
                return 0
            return await state.raise_mark(client, id, version)

        return await _until_current(target.index, attempt)

    async def _target(self, source: Batch | Scope) -> Target:
        client, key = await self._client.get(), (source.capture, source.database, source.table)
        if key not in self._targets:
            column = self.options.source_column
            shard = Shard.of(column, source) if column else None
            index = Index(client, self._index or index_name(source.table))
            self._targets[key] = Target(index, self.options, shard, Writers(client, source, shard))
        return self._targets[key]

    async def _reader(self, scope: Scope) -> Reader:
        target = await self._target(scope)
        return Reader(target.index, scope, target.shard)


async def _until_current(index: Index, attempt: Callable[[], Awaitable[T]]) -> T:
    """The pauses keep writers apart that would undo each other's attempts."""
    for count in range(_ATTEMPTS):
        try:
            return await attempt()
        except Outdated:
            await asyncio.sleep(random.uniform(0, 0.02 * count**2))
    raise Unavailable(f"other writers keep changing {index.title}")

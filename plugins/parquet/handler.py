"""The handler itself. It hands all work on files to threads."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog

from pcdc_async import Batch, Column, Scope, Unavailable, Verifiable
from pcdc_async.destination import Shard, foreign_rows_error, mark_key, version_keys
from pcdc_async.toolkit import Shared, SharedCheck
from pcdc_plugins.parquet.compaction import Compactor, is_urgent
from pcdc_plugins.parquet.folder import Folder, Listing
from pcdc_plugins.parquet.marks import raise_mark
from pcdc_plugins.parquet.options import S3_OPTIONS, ParquetOptions
from pcdc_plugins.parquet.reader import GroupCache, State, present_keys
from pcdc_plugins.parquet.stores import S3, Disk, Store
from pcdc_plugins.parquet.values import Row, is_stored_as
from pcdc_plugins.parquet.writer import Writer, require_source

log = structlog.get_logger()

T = TypeVar("T")


@dataclass(frozen=True)
class _Place:
    """What all captures on the disk, or on one S3 account, have in common."""

    store: Store
    threads: ThreadPoolExecutor
    compacting: ThreadPoolExecutor
    """Each of its threads may hold the memory of one fold."""
    cache: GroupCache = field(default_factory=GroupCache)

    async def run(self, shown: str, work: Callable[[], T], is_compaction: bool = False) -> T:
        def explained() -> T:
            with self.store.explaining(shown):
                return work()

        threads = self.compacting if is_compaction else self.threads
        context = contextvars.copy_context()  # for the capture's name in the log
        return await asyncio.get_running_loop().run_in_executor(threads, context.run, explained)


@contextlib.asynccontextmanager
async def _open_place(options: ParquetOptions) -> AsyncIterator[_Place]:
    store = await asyncio.to_thread(S3, options) if options.is_s3 else Disk()
    place = _Place(store, ThreadPoolExecutor(8, "parquet"), ThreadPoolExecutor(2, "compaction"))
    try:
        yield place
    finally:
        for threads in place.threads, place.compacting:
            threads.shutdown(wait=False, cancel_futures=True)


class Parquet(Verifiable):
    Options = ParquetOptions
    json_as_text = True
    lazy_rows = True
    empty_batches = True
    default_batch_size = 25_000

    def __init__(self, options: ParquetOptions) -> None:
        super().__init__(options)
        key = Parquet, options.is_s3, *(getattr(options, name) for name in S3_OPTIONS)
        path = options.path.rstrip("/").removeprefix("s3://")
        self._root = path if options.is_s3 else str(Path(options.path).absolute())
        self._place = Shared(key, partial(_open_place, options))
        self._check = SharedCheck((key, self._root))
        self._captures: dict[str, tuple[Folder, Writer, Compactor]] = {}

    async def check(self) -> None:
        await self._check.run(self._probe)

    async def check_copy(self, capture: str) -> None:
        """If the place does not answer now, the first batch makes the same check."""
        if self.options.existing_rows == "refuse":
            async with self._place.borrowed() as place:
                folder = Folder(place.store, self._root, capture, self.options.path)
                with contextlib.suppress(Unavailable):
                    listing = await place.run(folder.shown, folder.look)
                    if listing.foreign and not listing.current:
                        raise foreign_rows_error(f"the folder {folder.shown}")

    async def _probe(self) -> None:
        async with self._place.borrowed() as place:
            try:
                await place.run(self.options.path, partial(place.store.probe, self._root))
            except Unavailable as error:
                log.warning("cannot use the path for Parquet files yet", error=str(error))

    async def start(self) -> None:
        await self._place.get()

    async def handle(self, batch: Batch) -> None:
        if not batch.columns:
            raise ValueError("the parquet handler needs Batch.columns")
        place = await self._place.get()
        folder, writer, compactor = self._capture(place, batch.capture)

        def write() -> bool:
            writer.write(batch)
            return folder.with_listing(is_urgent)

        await compactor.after_batch(must_wait=await place.run(folder.shown, write))

    async def stop(self) -> None:
        try:
            while self._captures:
                await self._captures.popitem()[1][2].stop()
        finally:
            await self._place.release()

    async def keys(self, scope: Scope) -> AsyncIterator[Sequence[Row]]:
        await self._with_listing(scope, lambda _: None)
        place = await self._place.get()
        folder = self._capture(place, scope.capture)[0]
        pages = present_keys(folder, self._with_shard(_key_columns(scope)))
        while page := await place.run(folder.shown, lambda: next(pages, None)):
            yield self._without_shard(page)

    async def read(self, scope: Scope, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        yield await self._find(scope, keys, scope.columns)

    def matches(self, scope: Scope, row: Row, copy: Row) -> bool:
        return row == copy or all(is_stored_as(c, row[c.name], copy[c.name]) for c in scope.columns)

    async def raise_mark(self, scope: Scope, name: str, version: int) -> int:
        key = mark_key(scope, name)
        return await self._with_listing(scope, partial(raise_mark, key=key, version=version))

    async def written_after(self, scope: Scope, keys: Sequence[Row], version: int) -> list[Row]:
        found = await self._find(scope, keys, _key_columns(scope), version)
        newer = set(version_keys(found, scope.key_columns))
        spelled = version_keys(keys, scope.key_columns)
        return [key for key, text in zip(keys, spelled, strict=True) if text in newer]

    async def _find(
        self, scope: Scope, keys: Sequence[Row], columns: Sequence[Column], after: int = -1
    ) -> list[Row]:
        cache, columns = (await self._place.get()).cache, self._with_shard(columns)
        names = [column.name for column in self._with_shard(_key_columns(scope))]
        if name := self.options.source_column:
            keys = [{name: Shard.of(name, scope).name} | key for key in keys]

        def find(listing: Listing) -> list[Row]:
            state = State.of(listing, names)
            return state.find(keys, columns, cache, after) if state else []

        return self._without_shard(await self._with_listing(scope, find))

    async def _with_listing(self, scope: Scope, work: Callable[[Listing], T]) -> T:
        def checked(listing: Listing) -> T:
            require_source(listing, (scope.database, scope.table))
            return work(listing)

        place = await self._place.get()
        folder = self._capture(place, scope.capture)[0]
        return await place.run(folder.shown, partial(folder.with_listing, checked))

    def _capture(self, place: _Place, name: str) -> tuple[Folder, Writer, Compactor]:
        if name not in self._captures:
            folder = Folder(place.store, self._root, name, self.options.path)
            in_thread = partial(place.run, folder.shown, is_compaction=True)
            compactor = Compactor(folder, self.options, in_thread)
            self._captures[name] = folder, Writer(folder, self.options), compactor
        return self._captures[name]

    def _with_shard(self, columns: Sequence[Column]) -> Sequence[Column]:
        name = self.options.source_column
        return [Column(name, "text"), *columns] if name else columns

    def _without_shard(self, rows: list[Row]) -> list[Row]:
        if name := self.options.source_column:
            for row in rows:
                del row[name]
        return rows


def _key_columns(scope: Scope) -> list[Column]:
    return [column for column in scope.columns if column.name in scope.key_columns]

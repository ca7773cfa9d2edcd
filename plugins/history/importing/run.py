"""Runs an import: reads the records, stores them in batches, and reports on them."""

import asyncio
import contextlib
import hashlib
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.items import Item, State, expiry
from pcdc_plugins.history.double_run.scan import progress_bar
from pcdc_plugins.history.errors import Refused, Unavailable
from pcdc_plugins.history.importing.ids import Ids
from pcdc_plugins.history.importing.progress import Progress, Refusal
from pcdc_plugins.history.importing.source import Options, Records, open_records
from pcdc_plugins.history.importing.writer import Writer
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.live.store import Store
from pcdc_plugins.history.storage.clusters import database_errors

BATCH_ITEMS = 500
BATCH_CHARACTERS = 2**20
PATIENCE = 10.0
"""For this many seconds, we try again when a database fails."""

T = TypeVar("T")


async def import_file(store: Store, hid: str, path: Path, options: Options) -> int:
    """Return the number of refused lines."""
    live = await _live_list(store, hid)
    definition = live.entry.definition
    if options.id and definition.idfield:
        raise SetupError(f"the list's idfield ({definition.idfield}) gives the ids: leave out --id")
    digest = _digest(path)
    format, records = await open_records(path, options, definition)
    print(f"reading {path} as {format}", file=sys.stderr)
    setup = hashlib.sha256(repr((definition, live.captured, options)).encode()).hexdigest()
    progress = Progress(store.clusters.mongo()["imports"], live, digest, setup)
    with contextlib.closing(Ids(definition, options.id)) as ids:
        await _Import(store, hid, live, progress).run(records, ids)
    counts = progress.counts
    print(
        f"list {definition.hid}: {counts['created']} created, {counts['present']} already there, "
        f"{counts['refused']} refused"
    )
    if counts["unlisted"]:
        causes = "whitelist, timefield and keepday"
        print(f"{counts['unlisted']} of the records are in no list: see {causes}")
    if ids.made:
        notice = f"{ids.made} records have no id, so their content identifies them: see --id"
        print(notice, file=sys.stderr)
    return counts["refused"]


def _digest(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise SetupError(f"{path} is not a regular file, and an import reads it several times")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None


async def _live_list(store: Store, hid: str) -> LiveList:
    try:
        return await _patiently(store, partial(store.get, hid))
    except Refused as error:
        raise SetupError(f"{error}: see pcdc-history define and list") from None


def _timeout(store: Store) -> float:
    """A batch may take longer than a request does."""
    return max(store.settings.timeout, PATIENCE)


async def _patiently(store: Store, job: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            with database_errors():
                async with asyncio.timeout(_timeout(store)):
                    return await job()
        except (Unavailable, TimeoutError) as error:
            if time.monotonic() > deadline:
                cause = str(error) or "a database did not answer in time"
                raise Unavailable(f"{cause}: run the same command again to go on") from None
        await asyncio.sleep(PATIENCE / 20)


@dataclass
class _Batch:
    items: list[tuple[int, Item]] = field(default_factory=list)
    """Each item comes with the number of its line."""
    refusals: list[Refusal] = field(default_factory=list)
    last_line: int = 0
    weight: float = 0
    """The batch is full at 1."""


class _Import:
    def __init__(self, store: Store, hid: str, live: LiveList, progress: Progress) -> None:
        self._store, self._hid, self._live, self._progress = store, hid, live, progress
        self._captured = live.captured
        self._writer = Writer(live, _timeout(store), store.supervisor)

    async def run(self, records: Records, ids: Ids) -> None:
        progress, batch = self._progress, _Batch()
        await self._resume()
        with progress_bar("importing", " lines", progress.line) as bar:
            for count, (span, record) in enumerate(records):
                is_done, parts = span.line <= progress.line, 1
                try:
                    if isinstance(record, Refused):
                        raise record
                    id, record = ids.identify(record)  # It must also count the lines that are done.
                    if not is_done:
                        item = self._writer.item(id, record, progress.began + span.line)
                        batch.items.append((span.line, item))
                        parts += len(item.parts or ())
                except Refused as refusal:
                    if not is_done:
                        batch.refusals.append((span.line, str(refusal)))
                if not is_done:
                    batch.last_line = span.line
                    batch.weight += max(parts / BATCH_ITEMS, span.size / BATCH_CHARACTERS)
                elif count % BATCH_ITEMS == 0:  # This lets Ctrl-C through.
                    await asyncio.sleep(0)
                if batch.weight >= 1:
                    await self._commit(batch)
                    bar.update(span.line - bar.n)
                    batch = _Batch()
            if batch.weight:
                await self._commit(batch)
                bar.update(batch.last_line - bar.n)
        await _patiently(self._store, progress.forget)

    async def _resume(self) -> None:
        progress, line = self._progress, 0
        await _patiently(self._store, progress.load)
        if progress.line:
            print(f"resuming after line {progress.line}", file=sys.stderr)
        while refusals := await _patiently(self._store, partial(progress.refusals_after, line)):
            _report(refusals)
            line = refusals[-1][0]

    async def _commit(self, batch: _Batch) -> None:
        live = await _live_list(self._store, self._hid)
        if live is not self._live or live.captured != self._captured:
            raise Unavailable("the list has been replaced, or a capture has begun: import again")
        if batch.items:
            await self._create(batch.items, batch.refusals)
        await self._writer.flush()
        batch.refusals.sort()
        self._progress.counts["refused"] += len(batch.refusals)
        items = [item for _, item in batch.items]
        save = partial(self._progress.save, batch.last_line, items, batch.refusals)
        await _patiently(self._store, save)
        _report(batch.refusals)

    async def _create(self, numbered: list[tuple[int, Item]], refusals: list[Refusal]) -> None:
        """A refusal stores nothing, so we halve the batch until we have found its line."""
        items = [item for _, item in numbered]
        try:
            created = await _patiently(self._store, partial(self._writer.create, items))
        except Refused as refusal:
            if middle := len(numbered) // 2:
                await self._create(numbered[:middle], refusals)
                await self._create(numbered[middle:], refusals)
            else:
                refusals.append((numbered[0][0], str(refusal)))
            return
        oldest = expiry(self._live.definition.keepday)
        unlisted = sum(
            i.state is not State.LISTED or i.parts == [] or i.time < oldest for i in items
        )
        self._progress.counts.update(
            created=created, present=len(items) - created, unlisted=unlisted
        )


def _report(refusals: list[Refusal]) -> None:
    if refusals:
        tqdm.write("\n".join(f"line {line}: {cause}" for line, cause in refusals), sys.stdout)
        sys.stdout.flush()

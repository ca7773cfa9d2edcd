"""The lists as a running process sees them: it follows the catalog, and tidies up."""

import asyncio
import contextlib
import random
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

import structlog

from pcdc_async import SetupError
from pcdc_plugins.history.catalog import Catalog, Entry, entry_of, named
from pcdc_plugins.history.clusters import Clusters
from pcdc_plugins.history.definition import Definition
from pcdc_plugins.history.errors import Refused, Unavailable
from pcdc_plugins.history.items import Item, ago
from pcdc_plugins.history.models.documents import Document
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.shelf import Shelf

POLL = 1.0
TIDY_EVERY = 600.0

log = structlog.get_logger()


class LiveList:
    """One hid. It stays the same object while its definition changes."""

    def __init__(self, entry: Entry, shelf: Shelf) -> None:
        self.entry = entry
        self.shelf = shelf

    @property
    def definition(self) -> Definition:
        return self.shelf.definition

    @property
    def shelves(self) -> list[Shelf]:
        return [self.shelf]

    @property
    def being_captured(self) -> bool:
        until = self.entry.captured_until
        return until is not None and until > ago(timedelta())

    async def write(self, items: Sequence[Item]) -> None:
        await self.shelf.write(items)


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.clusters = Clusters(settings)
        self.catalog = Catalog(self.clusters)
        self.lists: dict[int, LiveList] = {}
        self.outage: str | None = None
        """Why the catalog cannot be read. The lists go on as they were last defined."""
        self._documents: list[Document] = []
        self._by_name: dict[str, LiveList] = {}
        self._shelves: dict[int, Shelf] = {}
        self._skipped: dict[int, str] = {}
        self._refreshed = 0.0
        self._refreshing = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self.refresh()
        self._tasks = [asyncio.create_task(job) for job in (self._follow(), self._tidy())]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # Closing says goodbye to each server, which one that is frozen never answers.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.clusters.close(), self.settings.timeout)

    async def get(self, hid: int | str) -> LiveList:
        """By number or name."""
        if str(hid) not in self._by_name and not self.outage:
            await self.refresh()  # it may have been defined a moment ago
        if live := self._by_name.get(str(hid)):
            return live
        if document := named(self._documents, hid):
            raise Refused(self._skipped[document["_id"]], 404)
        if self.outage:
            raise Unavailable(self.outage)
        raise Refused(f"unknown hid: no list {hid!s:.100} is defined", 404)

    async def refresh(self) -> None:
        asked = time.monotonic()
        async with self._refreshing:
            if self._refreshed > asked:  # callers that wait together share one reading
                return
            self._refreshed = time.monotonic()
            try:
                documents = await asyncio.wait_for(self.catalog.documents(), self.settings.timeout)
            except (Unavailable, SetupError, TimeoutError) as error:
                reason = str(error) or "MongoDB did not answer in time"
                if not self.outage:
                    log.warning("cannot read the definitions", reason=reason)
                self.outage = reason
                return
            self.outage = None
            if documents != self._documents:
                self._adopt(documents)

    def _adopt(self, documents: list[Document]) -> None:
        by_hid = {document["_id"]: document for document in documents}
        lists: dict[int, LiveList] = {}
        by_name, skipped = {}, {}
        for hid, document in by_hid.items():
            try:
                entry = entry_of(by_hid.get(document.get("merged_into"), document))
                live = lists[entry.definition.hid] = self._live(entry)
            except SetupError as error:
                skipped[hid] = str(error)
                if self._skipped.get(hid) != skipped[hid]:
                    log.warning("skipping a definition", hid=hid, reason=skipped[hid])
                continue
            by_name[str(hid)] = by_name[document.get("name") or str(hid)] = live
        self._documents, self.lists = documents, lists
        self._by_name, self._skipped = by_name, skipped

    def _live(self, entry: Entry) -> LiveList:
        shelf = self._shelf(entry.definition)
        live = self.lists.setdefault(entry.definition.hid, LiveList(entry, shelf))
        live.entry, live.shelf = entry, shelf
        return live

    def _shelf(self, definition: Definition) -> Shelf:
        shelf = self._shelves.get(definition.hid)
        if shelf is None or shelf.definition != definition:
            shelf = self._shelves[definition.hid] = Shelf(definition, self.clusters)
        return shelf

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            await self.refresh()

    async def _tidy(self) -> None:
        await asyncio.sleep(random.uniform(1, 5))
        while True:
            for hid, live in list(self.lists.items()):
                try:
                    await asyncio.wait_for(live.shelf.tidy(), TIDY_EVERY)
                except (Unavailable, SetupError, TimeoutError) as error:
                    log.warning("cannot tidy a list", hid=hid, reason=str(error))
            await asyncio.sleep(TIDY_EVERY * random.uniform(0.5, 1.5))

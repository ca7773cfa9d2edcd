"""The store holds the lists of a process. It polls the catalog, and removes old data."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Self

import structlog

from pcdc_async import SetupError
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import now
from pcdc_plugins.history.double_run.shadow import Shadow
from pcdc_plugins.history.errors import DATABASE_FAILURES, Refused, Unavailable
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.storage.catalog import (
    POLL_INTERVAL,
    Catalog,
    Entry,
    entry_of,
    find_by_hid,
)
from pcdc_plugins.history.storage.clusters import Clusters, database_errors
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.storage.models.documents import Document
from pcdc_plugins.history.supervisor import Supervisor, log_unexpected

CLEAN_UP_INTERVAL = 600.0

log = structlog.get_logger()


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.clusters = Clusters(settings)
        self.catalog = Catalog(self.clusters)
        self.lists: dict[int, LiveList] = {}
        self.outage: str | None = None
        """The error, while the catalog cannot be read. The lists keep their last definitions."""
        self._documents: list[Document] = []
        self._by_name: dict[str, LiveList] = {}
        self._storages: dict[int, ListStorage] = {}
        self._skipped: dict[str, str] = {}
        """Maps the `_id` of each definition that we cannot use, as text, to the reason."""
        self._refreshed_at = 0.0
        self._refreshing = asyncio.Lock()
        self._periodic = Supervisor()
        self.supervisor = Supervisor()
        """Owns the tasks that write to the lists. They end before the connections are closed."""

    async def __aenter__(self) -> Self:
        await self.refresh()
        self._periodic.repeat("read the catalog", self.refresh, itertools.repeat(POLL_INTERVAL))
        self._periodic.repeat("report shadow work", self._report, itertools.repeat(POLL_INTERVAL))
        self._periodic.start("upgrade stored data", self._clean_up(ListStorage.upgrade))
        self._periodic.repeat("clean up", self._clean_up, _clean_up_delays())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._periodic.cancel()
        await asyncio.gather(*(live.shadow.close() for live in self.lists.values()))
        await self.supervisor.cancel()
        await self._report()
        await self.clusters.close()

    async def get(self, hid: int | str) -> LiveList:
        """Return the list with this number or name."""
        if str(hid) not in self._by_name and not self.outage:
            await self.refresh()  # The list may have been defined since the last poll.
        if live := self._by_name.get(str(hid)):
            return live
        if document := find_by_hid(self._documents, hid):
            raise Refused(self._skipped[str(document["_id"])], 404)
        if self.outage:
            raise Unavailable(self.outage)
        raise Refused(f"unknown hid: no list {hid!s:.100} is defined", 404)

    def named(self, hid: int | str) -> LiveList | None:
        return self._by_name.get(str(hid))

    @property
    def unusable(self) -> list[tuple[Document, str]]:
        """The definitions that this process skips, each with the reason."""
        reasons = [(d, self._skipped.get(str(d["_id"]))) for d in self._documents]
        return [(document, reason) for document, reason in reasons if reason]

    async def refresh(self) -> None:
        requested_at = time.monotonic()
        async with self._refreshing:
            # Callers that wait at the same time share one read.
            if self._refreshed_at > requested_at:
                return
            self._refreshed_at = time.monotonic()
            try:
                async with asyncio.timeout(self.settings.timeout):
                    documents = await self.catalog.documents()
                if documents != self._documents:
                    self._apply_catalog(documents)
            except DATABASE_FAILURES as error:
                reason = str(error) or "MongoDB did not answer in time"
                if not self.outage:
                    log.warning("cannot read the definitions", reason=reason)
                self.outage = reason
            except Exception as error:
                if not self.outage:
                    log_unexpected("cannot read the definitions", error)
                self.outage = f"cannot read the definitions ({type(error).__name__})"
            else:
                self.outage = None

    def _apply_catalog(self, documents: list[Document]) -> None:
        # Someone may have inserted a document by hand, with any value in any field.
        by_hid = {str(document["_id"]): document for document in documents}
        lists: dict[int, LiveList] = {}
        by_name, skipped = {}, {}
        for hid, document in by_hid.items():
            try:
                entry = entry_of(by_hid.get(str(document.get("merged_into")), document))
                live = lists[entry.definition.hid] = self._update_list(entry, by_hid)
            except SetupError as error:
                skipped[hid] = str(error)
                if self._skipped.get(hid) != skipped[hid]:
                    log.warning("skipping a definition", hid=hid, reason=skipped[hid])
                continue
            by_name[hid] = by_name[str(document.get("name") or hid)] = live
        for entry in [live.entry for live in lists.values()]:
            # The new list of a double run gets the captured rows too, and so is closed as well.
            if entry.captured_until and entry.double_run and entry.double_run.new in lists:
                lists[entry.double_run.new].entry.captured_until = entry.captured_until
        self._documents, self.lists = documents, lists
        self._by_name, self._skipped = by_name, skipped

    def _update_list(self, entry: Entry, by_hid: dict[str, Document]) -> LiveList:
        hid, run = entry.definition.hid, entry.double_run
        usable = {}
        for side in filter(None, (by_hid[str(hid)], by_hid.get(str(run.new)) if run else None)):
            try:
                usable[side["_id"]] = self._storage(entry_of(side).definition)
            except SetupError:
                # We can serve a list without its follower, but not without its leader.
                if side["_id"] == entry.leader:
                    raise
        if entry.leader not in usable:
            raise SetupError(
                f"list {hid} has been switched to {entry.leader}, which is not defined"
            )
        leader = usable.pop(entry.leader)
        if hid not in self.lists:
            shadow = Shadow(hid, self.settings, self.supervisor)
            self.lists[hid] = LiveList(entry, leader, shadow)
        self.lists[hid].change(entry, leader, next(iter(usable.values()), None))
        return self.lists[hid]

    def _storage(self, definition: Definition) -> ListStorage:
        storage = self._storages.get(definition.hid)
        if storage is None or storage.definition != definition:
            storage = self._storages[definition.hid] = ListStorage(definition, self.clusters)
        return storage

    async def _report(self) -> None:
        with contextlib.suppress(*DATABASE_FAILURES), database_errors():
            async with asyncio.timeout(self.settings.timeout):
                for live in list(self.lists.values()):
                    await live.shadow.report(self.catalog.progress)
                    if (run := live.entry.double_run) and str(run.new) in self._skipped:
                        # After a switch, this process could not serve the list.
                        report = {"unusable": {"at": now(), "reason": self._skipped[str(run.new)]}}
                        match = {"_id": live.entry.definition.hid}
                        await self.catalog.progress.update_one(match, {"$set": report})

    async def _clean_up(
        self, job: Callable[[ListStorage], Awaitable[None]] = ListStorage.clean_up
    ) -> None:
        for hid, live in list(self.lists.items()):
            try:
                async with asyncio.timeout(CLEAN_UP_INTERVAL):
                    await job(live.storage)
            except DATABASE_FAILURES as error:
                log.warning("cannot tidy a list", hid=hid, reason=str(error))


def _clean_up_delays() -> Iterator[float]:
    """The delays are random, so that processes do not all clean up at the same time."""
    yield random.uniform(1, 5)
    while True:
        yield CLEAN_UP_INTERVAL * random.uniform(0.5, 1.5)

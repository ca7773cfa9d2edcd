"""Delivering rows that differ as they are now, and reading them back."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import structlog

from pcdc_async.delivery.calls import Delivery, HandlerFailed
from pcdc_async.delivery.sender import Sender
from pcdc_async.runtime.splitting import halve_and_retry
from pcdc_async.source.changes import Changes
from pcdc_async.state.versions import Versions
from pcdc_async.verify.copy import Copy
from pcdc_async.verify.original import Original
from pcdc_async.verify.suspect_rows import LookedUp, SuspectRows
from pcdc_async.verify.suspects import Suspect, Suspects

log = structlog.get_logger()

_MOST_FAILURES_IN_A_ROW = 30


@dataclass(frozen=True, slots=True)
class Repairer:
    original: Original
    copy: Copy
    suspects: Suspects
    rows: SuspectRows
    delivery: Delivery
    sender: Sender
    versions: Versions

    async def repair(
        self,
        states: Collection[str],
        may_delete: bool,
        advance: Callable[[int], object],
        may_remove: bool = True,
    ) -> None:
        """Rows that do not read back as they were delivered are open suspects again.

        Without `may_remove`, the only deletes are those that `deleted_when` asks for.
        """
        for page in self.suspects.pages(states):
            self.suspects.put(Suspect(s.id, s.delivered_key, s.key, group=s.group) for s in page)
        # For a hashed key that the source lacks, this search is the read that shows it.
        first_version, _ = await self.versions.read(self.rows.find_hashed_keys)
        for page in self.rows.open_pages():
            rest: Sequence[Suspect] = page
            while rest:
                version, some = await self.versions.read(partial(self.rows.look_up, rest))
                rest, changes, wanted = some.rest, some.changes, some.wanted
                if not may_delete:
                    changes = changes.at(range(len(changes.rows)))
                elif may_remove and some.suspects[0].key:
                    await self._send(self._deletes(some), version, self.sender.send)
                elif may_remove:  # a note needs the source's key, and the ledger has no entry
                    await self._send(self._deletes(some), first_version, self.delivery.send)
                await self._send(changes, version, self.sender.send)
                found = await self.copy.differences(self.original.scope(), wanted)
                self.suspects.clear(wanted.keys() - found.keys())
            advance(len(page))

    def _deletes(self, some: LookedUp) -> Changes:
        """Of the suspects for which the source gave no change."""
        sent = set(some.changes.keys)
        kept = {id for id, entry in some.entries.items() if entry.key in sent}
        unwanted = [s for s in some.suspects if s.id not in kept]
        keys, deleted = [s.key or () for s in unwanted], [s.delivered_key for s in unwanted]
        return replace(self.original.selection.hard_deletes([]), keys=keys, deleted=deleted)

    async def _send(
        self, changes: Changes, version: int, send: Callable[[Changes, int], Awaitable[None]]
    ) -> None:
        """A row that the handler refuses must not keep the others from being repaired."""

        async def attempt(places: Sequence[int]) -> Sequence[int]:
            if not places or self.delivery.failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                return ()
            try:
                await send(changes.at(places), version)
            except HandlerFailed as failure:
                if len(places) > 1:
                    return places
                name = self.delivery.settings.name
                log.error("a row was not repaired", capture=name, error=failure.redacted)
            return ()

        size, places = self.delivery.settings.batch_size, range(len(changes.keys))
        for start in places[::size]:
            await halve_and_retry(places[start : start + size], attempt)

"""Judging suspects by the ledger, under `compare`.

Comparing sends a row only if its hash differs from the ledger's. So if the two are equal and the
copy still differs, nothing will ever mend it.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from pcdc_async.config import Settings
from pcdc_async.source.stamps import BEGINNING
from pcdc_async.state.packing import ABSENT
from pcdc_async.state.partitions import DELETES, LIVE
from pcdc_async.state.store import CaptureStore
from pcdc_async.verify.copy import Copy
from pcdc_async.verify.frontier import Front, longest_wait
from pcdc_async.verify.original import Original
from pcdc_async.verify.recorded import Delivered, Recorded
from pcdc_async.verify.suspect_rows import LookedUp
from pcdc_async.verify.suspects import BUSY, MOST_CHANGES, OPEN, Suspect, Suspects

_LOOKS = 2
_LEAST_COST = 0.03
"""What the share is charged for a small range with a difference."""


class LedgerJudge:
    def __init__(
        self,
        *,
        original: Original,
        copy: Copy,
        suspects: Suspects,
        recorded: Recorded,
        store: CaptureStore,
        now: Callable[[], Awaitable[datetime]],
        settings: Settings,
        sharers: int = 1,
    ) -> None:
        """`sharers` is how many running captures take turns at the share, with this one."""
        self._sharers = sharers
        self._original, self._copy, self._suspects = original, copy, suspects
        self._recorded, self._store, self._now = recorded, store, now
        self._poll_interval, self._share = settings.poll_interval, settings.compare_share
        self._front = Front(BEGINNING, None, 0)

    async def begin_look(self, is_first: bool) -> None:
        self._front = await self._read_front()
        await self._group_by_range()

    async def judge(self, some: LookedUp, found: Mapping[str, str]) -> bool:
        differing = [s for s in some.suspects if s.id in found]
        if not differing:
            return False
        now = await self._now()
        hashes = {s.id: e.hash if (e := some.entries.get(s.id)) else ABSENT for s in differing}
        delivered = await self._delivered(differing)
        passed = [s for s in differing if delivered[s.id].hash == hashes[s.id]]
        faults = await self._still_differing(some, passed, hashes)
        for suspect in differing:
            compared_at = delivered[suspect.id].compared_at
            suspect.first_seen = suspect.first_seen or now
            # If a comparison has left another hash, the row has changed and then changed back.
            if hashes[suspect.id] != suspect.hash or compared_at > suspect.last_seen:
                suspect.hash, suspect.last_seen = hashes[suspect.id], now
                suspect.changes += 1
            if suspect.id in faults:
                suspect.looks += 1
                if suspect.looks == _LOOKS:
                    suspect.state = faults[suspect.id]
            elif suspect.changes >= MOST_CHANGES and compared_at > suspect.first_seen:
                suspect.state = BUSY
        return any(s.id in faults and s.state == OPEN for s in passed)

    def awaited(self) -> list[Front]:
        return [self._front]

    async def _still_differing(
        self, some: LookedUp, passed: Sequence[Suspect], hashes: Mapping[str, int]
    ) -> dict[str, str]:
        """Read the copy between two reads of the ledger. A delivery is noted before it is made,
        so the second one shows if the copy was being written."""
        ids = {suspect.id for suspect in passed}
        wanted = {id: pair for id, pair in some.wanted.items() if id in ids}
        found = await self._copy.differences(self._original.scope(), wanted)
        after = await self._delivered(passed)
        return {id: kind for id, kind in found.items() if after[id].hash == hashes[id]}

    async def _delivered(self, suspects: Sequence[Suspect]) -> dict[str, Delivered]:
        """A suspect has no key only if the ledger was searched for it in vain."""
        keys = {s.id: s.key for s in suspects if s.key is not None}
        found = dict(zip(keys, await self._recorded.of(list(keys.values())), strict=True))
        return {s.id: found.get(s.id, Delivered(ABSENT)) for s in suspects}

    async def _group_by_range(self) -> None:
        """So that a page of suspects needs the records of few ranges."""
        for page in self._suspects.pages([OPEN]):
            new = [s for s in page if s.key is not None and not s.group]
            ids = await self._recorded.range_ids([s.key or () for s in new])
            self._suspects.put(replace(s, group=id) for s, id in zip(new, ids, strict=True))

    async def _read_front(self) -> Front:
        """Of the pass. It also waits for the rows that a comparison leaves to the live tracks."""
        settings = self._original.settings
        partitions = [await self._store.reports.next_to_deliver(t) for t in (LIVE, DELETES)]
        oldest = await self._store.ledger_lookup.oldest_ranges()
        works = [(p.is_held, bool(p.failures)) for p in partitions if p]
        works.append((oldest.is_held, oldest.has_failed) if oldest else (False, False))
        wait = max(longest_wait(settings, self._poll_interval, *work) for work in works)
        if not oldest:
            return Front(BEGINNING, None, wait)
        pause = oldest.highest_cost / self._share
        if self._sharers > 1 and not oldest.has_failed:  # each other one may draw as much meanwhile
            pause = self._sharers * max(pause, _LEAST_COST / self._share)
        return Front(oldest.compared_at, (oldest.count, None), wait + pause)

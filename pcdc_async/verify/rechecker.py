"""Looking at suspects again and again, until each is cleared or counts as a difference."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from pcdc_async.verify.copy import Copy
from pcdc_async.verify.frontier import Front
from pcdc_async.verify.original import Original, digest
from pcdc_async.verify.suspect_rows import LookedUp, SuspectRows
from pcdc_async.verify.suspects import OPEN, UNDELIVERED, Suspects

_PAUSE = 0.25


class Judge(Protocol):
    """Tells a row that is on its way from one that will never arrive."""

    async def begin_look(self, is_first: bool) -> None:
        """Before the source is read."""

    async def judge(self, some: LookedUp, found: Mapping[str, str]) -> bool:
        """Update the suspects that differ. Returns whether one of them needs only another look."""

    def awaited(self) -> list[Front]:
        """What the open suspects of this look are waiting for."""


@dataclass(frozen=True, slots=True)
class Rechecker:
    original: Original
    copy: Copy
    suspects: Suspects
    rows: SuspectRows
    judge: Judge

    async def settle(self, advance: Callable[[int], object]) -> None:
        """Leave no suspect open. Waits for the daemons as long as they make progress."""
        is_first, standing, since, left = True, None, 0.0, self.suspects.counts()[OPEN]
        while left:
            began = time.monotonic()
            await self.judge.begin_look(is_first)
            is_deciding = await self._look()
            settled = left - self.suspects.counts()[OPEN]
            advance(settled)
            is_first, left, fronts = False, left - settled, self.judge.awaited()
            now = [(front.until, front.position) for front in fronts]
            if settled or is_deciding or now != standing:
                standing, since = now, began
            elif began - since > max(front.longest_wait for front in fronts):
                for page in self.suspects.pages([OPEN]):
                    self.suspects.put(replace(s, state=UNDELIVERED) for s in page)
                return
            if left and not is_deciding:
                await asyncio.sleep(max(_PAUSE, time.monotonic() - began))

    async def _look(self) -> bool:
        """Returns whether some row needs only another look."""
        is_deciding = False
        await self.rows.find_hashed_keys()
        async for some in self.rows.looked_up():
            wanted = some.wanted
            earlier = {s.id: s.digests for s in some.suspects}
            found = await self.copy.differences(self.original.scope(), wanted, earlier)
            self.suspects.clear(wanted.keys() - found.keys())
            is_deciding |= await self.judge.judge(some, found)
            differing = [s for s in some.suspects if s.id in found]
            for suspect in differing:
                if (entry := some.entries.get(suspect.id)) and entry.row:
                    suspect.digests.add(digest(entry.row))
            self.suspects.put(differing)
        return is_deciding

"""One table's waits at the commit barrier, and what holds the present one."""

import time

from pcdc_async.runtime import metrics
from pcdc_async.sealing.barrier import Barrier
from pcdc_async.sealing.samples import Blocker
from pcdc_async.server.clock import Clock, Reading
from pcdc_async.source.table import TableName

_USUAL_WAIT = 0.25


class BarrierWait:
    def __init__(self, barrier: Barrier, clock: Clock, table: TableName, capture: str) -> None:
        self.blocker: Blocker | None = None
        self.was_held = False
        """Whether a blocker held the last wait for longer than a usual commit does."""
        self._barrier, self._clock, self._table = barrier, clock, table
        self._seconds = metrics.SEAL_WAIT_SECONDS.labels(capture)
        self._held_since: float | None = None

    @property
    def held_for(self) -> float:
        """In seconds. A wait that fails and is begun again counts as one."""
        return time.monotonic() - self._held_since if self._held_since else 0

    async def passes(self, now: Reading) -> bool:
        """False if the seal is void, because the clock or the server has changed since `now`."""
        began = time.monotonic()
        self._held_since = self._held_since or began
        sample = await self._barrier.wait(self._table, self._note)
        self._seconds.observe(time.monotonic() - began)
        self.was_held = self.blocker is not None and self.held_for > _USUAL_WAIT
        self.clear()
        later = await self._clock.confirm(sample.clock if sample else None)
        return (later.failovers, later.stepped_back) == (now.failovers, now.stepped_back)

    def clear(self) -> None:
        self._held_since = self.blocker = None

    def _note(self, blocker: Blocker) -> None:
        self.blocker = blocker

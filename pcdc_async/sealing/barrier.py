"""The commit barrier: waits until no write that is under way now can still commit to a table."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CommitWait
from pcdc_async.sealing.samples import Blind, Blocker, Blockers, Probe, Sample
from pcdc_async.source.table import TableName

log = structlog.get_logger()

_LOG_AFTER = 1.0
_RECONSIDER_AFTER = 60.0


class Barrier:
    """Serves all of a process's captures that have the same `commit_wait`."""

    def __init__(
        self, mode: CommitWait, locks: Probe, transactions: Probe, tables: Counter[TableName]
    ) -> None:
        """`tables` is shared with the probes, and counts the waits for each table."""
        self._locks, self._transactions, self._tables = locks, transactions, tables
        self._allowed = [p for p in (self._locks, self._transactions) if mode in ("auto", p.name)]
        self._blind: dict[Probe, tuple[float, str]] = {}
        self._may_have_missed_locks = False
        self._logged: Counter[object] = Counter()
        self.guarantee = "none"
        """The probe that last proved it can see."""

    async def prove(self) -> None:
        """Find a probe that can see, or raise a SetupError."""
        if self._allowed:
            await self._first_sample()

    async def wait(self, table: TableName, on_held: Callable[[Blocker], None]) -> Sample | None:
        """Returns a sample after which it has waited for nothing, if it has one."""
        self._tables[table] += 1
        try:
            return await self._wait(table, on_held)
        finally:
            self._tables -= Counter([table])

    async def _wait(self, table: TableName, on_held: Callable[[Blocker], None]) -> Sample | None:
        while self._allowed:
            probe, sample = await self._first_sample()
            try:
                sample = await self._wait_for_blockers(probe, sample, table, on_held)
            except Blind as blind:
                self._note_blind(probe, blind)
                continue
            if probe is self._locks and self._may_have_missed_locks:
                # A lock that was taken while the instrument was off stays unseen once it is on.
                with contextlib.suppress(Blind):
                    other = self._transactions
                    await self._wait_for_blockers(other, await other.sample(), table, on_held)
                self._may_have_missed_locks = False
                return None
            return sample
        return None

    async def _wait_for_blockers(
        self, probe: Probe, sample: Sample, table: TableName, on_held: Callable[[Blocker], None]
    ) -> Sample:
        # The order matters. A statement has its stamp before it has its lock, and a prepared
        # transaction gives up its lock before it commits.
        steps: list[Callable[[Sample], Blockers]] = [
            lambda sample: sample.statements,
            lambda sample: sample.writers(table),
            lambda sample: sample.prepared,
        ]
        began, logged = time.monotonic(), Counter[object]()
        try:
            for step in steps:
                awaited = step(sample)
                while awaited:
                    oldest = max(awaited.values(), key=lambda b: b.age or 0)
                    on_held(oldest)
                    waited = time.monotonic() - began
                    if waited > _LOG_AFTER:
                        self._log_once(oldest, table, logged)
                    await asyncio.sleep(min(waited / 4, 0.25))
                    sample = await probe.sample()
                    seen = step(sample)
                    awaited = {
                        id: earlier.seen_again(seen[id])
                        for id, earlier in awaited.items()
                        if id in seen and not seen[id].follows(earlier)
                    }
        finally:
            self._logged -= logged
        return sample

    async def _first_sample(self) -> tuple[Probe, Sample]:
        for probe in self._allowed:
            since, _ = self._blind.get(probe, (float("-inf"), ""))
            if probe is not self._allowed[-1] and time.monotonic() < since + _RECONSIDER_AFTER:
                continue
            try:
                sample = await probe.sample()
            except Blind as blind:
                self._note_blind(probe, blind)
                continue
            if self.guarantee not in ("none", probe.name):
                reasons = self._reasons() if probe is self._transactions else None
                log.warning("the commit barrier has changed probes", now=probe.name, why=reasons)
            self._blind.pop(probe, None)
            self.guarantee = probe.name
            return probe, sample
        reasons, self._blind = self._reasons(), {}
        raise SetupError(
            f"the commit barrier cannot see open transactions, so late commits would be lost. "
            f"{reasons} Or set compare = true, which needs no grant but SELECT if [state] has a "
            'url. To go on, protected only by clock_skew, set commit_wait = "none".'
        )

    def _reasons(self) -> str:
        return " ".join(
            f'The probe "{probe.name}" {reason}{"" if reason.endswith(";") else "."}'
            for probe, (_, reason) in self._blind.items()
        )

    def _note_blind(self, probe: Probe, blind: Blind) -> None:
        self._blind[probe] = time.monotonic(), str(blind)
        self._may_have_missed_locks |= probe is self._locks

    def _log_once(self, blocker: Blocker, table: TableName, logged: Counter[object]) -> None:
        """`_logged` counts the waits that each blocker holds, for all captures together."""
        who = blocker.connection_id or blocker.kind
        if who in logged:
            return
        if not self._logged[who]:
            log.warning(
                "the seal is held",
                table=table.name,
                by=blocker.kind,
                connection_id=blocker.connection_id,
                user=blocker.user,
                age_seconds=blocker.age and round(blocker.age, 1),
            )
        logged[who] += 1
        self._logged[who] += 1


class OptionalBarrier(Barrier):
    """For captures that compare. Where it cannot see, it lets every seal pass."""

    _blind_since: float | None = None

    async def prove(self) -> None:
        with self._unless_blind():
            await super().prove()

    async def wait(self, table: TableName, on_held: Callable[[Blocker], None]) -> Sample | None:
        if not self._blind_since or time.monotonic() > self._blind_since + _RECONSIDER_AFTER:
            with self._unless_blind():
                return await super().wait(table, on_held)
        return None

    @contextlib.contextmanager
    def _unless_blind(self) -> Iterator[None]:
        try:
            yield
        except SetupError:
            if not self._blind_since:
                log.info(
                    "the commit barrier cannot see all open transactions, so comparing covers "
                    "late commits. They arrive with the next pass"
                )
            self._blind_since, self.guarantee = time.monotonic(), "none"
        else:
            self._blind_since = None

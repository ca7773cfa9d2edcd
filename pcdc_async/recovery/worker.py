"""Claiming a capture's audit when it is due, and working it within `compare_share`."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.comparing.share import Account
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import HandlerExited
from pcdc_async.delivery.redaction import error_text
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.recovery.watch import Watch
from pcdc_async.runtime.tasks import first_error
from pcdc_async.state.audits import AuditLease, Notice, Pass
from pcdc_async.state.lease import LeaseLost, Leases
from pcdc_async.state.partitions import FIRST_LOAD
from pcdc_async.state.store import CaptureStore
from pcdc_async.status.verdict import counted

if TYPE_CHECKING:
    from pcdc_async.verify.audit import Audit, Progress

log = structlog.get_logger()

_CHECKPOINT_EVERY = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_MANY_RANGES = 1000
_UNREPAIRED = "verifying has found differences"


@dataclass(kw_only=True, eq=False)
class AuditWorker:
    settings: CaptureSettings
    store: CaptureStore
    watch: Watch
    leases: Leases
    account: Account | None
    """None under `--once`."""
    new_audit: Callable[[str | None], "Audit"]
    """It gets the stored position."""
    _saved_at: float = field(default=0, init=False)

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            await self.watch.is_due.wait()
            if await self.work_if_due():
                pause = _FIRST_PAUSE
            else:
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    async def work_if_due(self) -> bool:
        """Returns False if it is due still."""
        row, patrol = self.watch.row, self.watch.patrol
        if not (row and self.watch.is_due.is_set()):
            return True
        try:
            if await self._is_loading():
                return False
            lease = AuditLease(self.leases, row.id)
            async with patrol.repairs if row.reason else patrol.routines, lease.claimed() as work:
                self.watch.is_due.clear()
                return not work or await self._work_or_fail(lease, work)
        except (LeaseLost, DatabaseError, SetupError):  # the capture's loops report an outage
            self.watch.is_due.set()
            return False

    async def _is_loading(self) -> bool:
        """A pass would only do the load's work a second time."""
        if self.settings.compare and await self.store.ledger.is_loading(False):
            return True
        head = (await self.store.progress.heads()).get(FIRST_LOAD)
        return bool(head and (head.uncut or await self.store.reports.unfinished(FIRST_LOAD, 1)))

    async def _work_or_fail(self, lease: AuditLease, work: Pass) -> bool:
        name, notice = self.settings.name, work.notice
        audit = self.new_audit(work.position)
        progress = audit.progress
        # With `verify_every`, the user has asked for a copy that equals the table.
        rule = Notice("", 0) if self.settings.verify_every else notice
        rule = rule or Notice("", 0 if self.settings.hard_deletes else None)
        try:
            step = partial(self._step, lease, progress, is_urgent=bool(notice))
            await audit.run(rule.surplus_after, rule.may_delete, step)
        except Exception as raised:  # a handler may raise any
            if isinstance(error := first_error(raised), LeaseLost | HandlerExited):
                raise error from None
            is_ours = isinstance(error, SetupError | DatabaseError)
            reason = str(error) if is_ours else type(error).__name__  # its text may quote a row
            log.error("verifying has failed, and will be tried again", capture=name, reason=reason)
            await lease.fail(str(error) if is_ours else error_text(error))
            return False
        left = await self._left(notice, progress)
        await lease.finish(left, rechecks=not self.settings.compare)
        if left:
            log.error("the destination may be wrong", capture=name, reason=left)
        else:
            log.info("the destination is verified", capture=name, repaired=progress.repaired)
        return True

    async def _step(self, lease: AuditLease, progress: "Progress", is_urgent: bool) -> None:
        if time.monotonic() > self._saved_at + _CHECKPOINT_EVERY:
            await lease.checkpoint(progress.dump())
            self._saved_at = time.monotonic()
        if self.account:
            await self.account.settle(_MANY_RANGES, is_urgent)
        await lease.confirm()

    async def _left(self, notice: Notice | None, progress: "Progress") -> str | None:
        """Dead letters are reported as such."""
        faults, letters = progress.unrepaired, self.store.dead_letters.each()
        while faults > 0 and await anext(letters, None) is not None:
            faults -= 1
        left = [f"{counted(faults, 'row')} could not be repaired"] * bool(faults)
        if progress.kept and notice:
            left.append(
                f"the copy has {counted(progress.kept, 'row')} that we may not delete unasked"
            )
        reason = notice.reason.partition("; ")[0] if notice else _UNREPAIRED
        return "; ".join([reason, *left]) if left else None

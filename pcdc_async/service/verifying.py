"""Putting together the verification of one capture."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.destinations import Destinations
from pcdc_async.delivery.loading import load_deliveries
from pcdc_async.delivery.verifiable import Verifiable
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.pacing import RateLimit
from pcdc_async.service.node import Capture, Node
from pcdc_async.service.startup import Mode, start
from pcdc_async.verify.copy import Copy
from pcdc_async.verify.frontier import Frontier
from pcdc_async.verify.ledger_judge import LedgerJudge
from pcdc_async.verify.original import Original
from pcdc_async.verify.rechecker import Judge
from pcdc_async.verify.recorded import Recorded
from pcdc_async.verify.stamp_judge import StampJudge
from pcdc_async.verify.suspect_rows import SuspectRows
from pcdc_async.verify.suspects import Suspects
from pcdc_async.verify.verification import Verification


class NotVerifiable(SetupError):
    pass


@dataclass(frozen=True, slots=True)
class Verifier:
    node: Node
    destinations: Destinations
    running: Collection[str]
    """The captures that compare, and that a process is running."""

    @classmethod
    async def open(cls, node: Node, captures: Sequence[CaptureSettings]) -> Self:
        """`captures` are all of the config's."""
        running: Collection[str] = ()
        with contextlib.suppress(DatabaseError):  # the server may have no named locks
            running = await node.presence.running([c.name for c in captures if c.compare])
        return cls(node, Destinations(captures), running)

    async def verify(
        self, settings: CaptureSettings, repair: bool, shows_progress: bool
    ) -> dict[str, Any]:
        deliveries = load_deliveries([settings])
        delivery = deliveries[settings.name]
        handler = delivery.handler
        if not isinstance(handler, Verifiable):
            raise NotVerifiable(
                f"capture {settings.name!r}: handler {settings.handler!r} offers no "
                'verification. "mysql" does, as do all destinations and subclasses of Verifiable'
            )
        (capture,) = await start(self.node, Mode.ATTACH, [settings], deliveries)
        began = await self.node.state.now()
        sharers = len(self.running) if settings.name in self.running else 1
        async with delivery.started():
            with contextlib.closing(Suspects()) as suspects:
                copy = Copy(handler, delivery)
                verification = _verification(
                    self.node, capture, delivery, copy, suspects, sharers, shows_progress
                )
                report = await verification.compare()
                if repair and not report["equal"]:
                    sharing = self.destinations.sharing(settings, handler)
                    report |= await verification.repair(sharing)
                await verification.require_same_columns()
        if report["equal"]:
            await capture.store.audits.clear(began, is_verified=True)
        return report


def _verification(
    node: Node,
    capture: Capture,
    delivery: Delivery,
    copy: Copy,
    suspects: Suspects,
    sharers: int,
    shows_progress: bool,
) -> Verification:
    settings, source, store = capture.settings, capture.source, capture.store
    rate_limit = RateLimit(settings.max_rows_per_second, settings.batch_size)
    original = Original(source, settings, rate_limit)
    recorded = Recorded(settings, source, store) if settings.compare else None
    rows = SuspectRows(original, suspects, recorded)
    judge: Judge
    if recorded:
        judge = LedgerJudge(
            original=original,
            copy=copy,
            suspects=suspects,
            recorded=recorded,
            store=store,
            now=node.state.now,
            settings=node.settings,
            sharers=sharers,
        )
    else:
        judge = StampJudge(
            original=original,
            suspects=suspects,
            rows=rows,
            delete_log=capture.delete_log,
            read_frontier=lambda: Frontier.read(
                settings, store, node.clock, source.schema, node.settings.poll_interval
            ),
        )
    return Verification(
        original=original,
        copy=copy,
        suspects=suspects,
        rows=rows,
        judge=judge,
        delivery=delivery,
        sender=capture.sender(delivery),
        versions=store.versions,
        shows_progress=shows_progress,
    )

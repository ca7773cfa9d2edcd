"""How the parts are connected that notice a restore, and repair a capture's copy."""

import asyncio
import contextlib
import hashlib
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any

from pcdc_async.comparing.share import Account
from pcdc_async.delivery.verifiable import Scope, Verifiable
from pcdc_async.recovery.landmarks import Landmarks
from pcdc_async.recovery.marks import Marks
from pcdc_async.recovery.watch import Watch
from pcdc_async.recovery.worker import AuditWorker
from pcdc_async.service.node import Capture, Node, Sending
from pcdc_async.source.reader import BilledReader
from pcdc_async.source.source import Source
from pcdc_async.verify.copy import Copy
from pcdc_async.verify.original import Original

if TYPE_CHECKING:
    from pcdc_async.verify.audit import Audit

_LOCAL_HOSTS = "localhost", "127.0.0.1", "::1"


class Recovering:
    def __init__(
        self, node: Node, capture: Capture, sending: Sending, restart: Callable[[], None]
    ) -> None:
        self._node, self._capture, self._sending = node, capture, sending
        settings, handler = capture.settings, sending.delivery.handler
        self._copy = Copy(handler, sending.delivery) if isinstance(handler, Verifiable) else None
        self._account = Account(node.share)
        turn, is_on_source = asyncio.Event(), bool(node.state.source)
        self.watch = Watch(
            settings=settings,
            store=capture.store,
            patrol=node.patrol,
            turn=turn,
            marks=Marks(self._copy, self._scope, turn.set),
            landmarks=None if settings.compare else Landmarks(capture.source, not is_on_source),
            # A repair would also load the rows that `start` leaves out.
            can_repair=bool(
                self._copy and (settings.start == "beginning" or settings.verify_every)
            ),
            is_on_source=is_on_source,
            restart=restart,
        )
        sending.delivery.on_delivered = self.watch.on_delivered
        self._worker = AuditWorker(
            settings=settings,
            store=capture.store,
            watch=self.watch,
            leases=sending.leases,
            account=None if sending.leases.give_up else self._account,
            new_audit=self._new_audit,
        )

    async def open(self) -> None:
        node, settings = self._node, self._capture.settings
        if not node.state.source and (settings.compare or settings.hard_deletes):
            self.watch.marks.former_name = _mark_name(node, is_on_source=True)
        await self.watch.open(_mark_name(node, bool(node.state.source)))

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [self.watch.run(), self.watch.marks.run(), self._worker.run()]

    async def once(self) -> bool:
        """After the deliveries of `--once`. Returns False if a repair has failed."""
        if not self.watch.marks.name:
            return True
        await self.watch.marks.exchange()
        await self._node.health.with_retry(self._capture.settings.name, "look", self.watch.look)
        return await self._worker.work_if_due()

    def _scope(self) -> Scope:
        return self._original(self._capture.source).scope()

    def _original(self, source: Source) -> Original:
        return Original(source, self._capture.settings, self._sending.rate_limit)

    def _new_audit(self, position: str | None) -> "Audit":
        from pcdc_async.verify.audit import Audit, Progress  # most processes never need these
        from pcdc_async.verify.recorded import Recorded

        assert self._copy
        settings, store = self._capture.settings, self._capture.store
        reader = BilledReader(self._capture.source.reader, settings, self._account.charge)
        source = Source(reader, settings)
        return Audit(
            original=self._original(source),
            copy=self._copy,
            recorded=Recorded(settings, source, store) if settings.compare else None,
            delivery=self._sending.delivery,
            sender=self._sending.sender,
            versions=store.versions,
            is_shared=self._is_shared,
            turn=self._turn,
            progress=Progress.load(position),
        )

    def _is_shared(self) -> bool:
        handler = self._sending.delivery.handler
        assert isinstance(handler, Verifiable)
        return bool(self._node.destinations.sharing(self._capture.settings, handler))

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        turns = self._sending.turns(self._node, self._capture)
        while True:
            async with turns.take() as is_ours:
                if is_ours:
                    yield
                    return


def _mark_name(node: Node, is_on_source: bool) -> str:
    """For a capture that has none stored. State that was lost must come to the same name again,
    and two sources that write one copy must not."""
    mysql, source = node.settings.mysql, node.database.server
    if not is_on_source:
        source = mysql.address + socket.gethostname() * (mysql.host in _LOCAL_HOSTS)
    return hashlib.sha256(str(source).encode()).hexdigest()[:16]

"""How the parts are connected that follow a capture's stamps and the notes of its triggers."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from pcdc_async.pipeline.look_ahead import LookAhead
from pcdc_async.pipeline.master import Master
from pcdc_async.pipeline.offers import OfferQueue
from pcdc_async.pipeline.once import Once
from pcdc_async.pipeline.worker import Worker
from pcdc_async.sealing.load_cutting import LoadCutter
from pcdc_async.sealing.sealer import Sealer
from pcdc_async.service.node import Capture, Node, Sending
from pcdc_async.state.partitions import LIVE, GiveUp


class Polling:
    def __init__(
        self, node: Node, capture: Capture, sending: Sending, stopping: asyncio.Event
    ) -> None:
        settings, store, progress = capture.settings, capture.store, capture.store.progress
        self._node, self._settings, self._progress = node, settings, progress
        queue = OfferQueue(4 * sending.workers)
        self.sealers = [
            Sealer(
                settings=settings,
                track=track,
                source=source,
                progress=progress,
                clock=node.clock,
                barrier=node.barrier(settings),
                handler_failures=lambda: sending.delivery.failures_in_a_row,
                append=partial(queue.append, progress, not settings.ordered),
                on_waiting=queue.wanted.set,
            )
            for track, source in capture.live_sources.items()
        ]
        self._master = Master(
            settings=settings,
            progress=progress,
            sealers=self.sealers,
            load_cutter=LoadCutter(settings, capture.source, progress),
            delete_log=capture.delete_log,
            queue=queue,
            timer=node.timer,
            watcher=node.watcher,
            health=node.health,
            give_up=sending.leases.give_up,
        )
        self._look_aheads = {
            sealer.track: LookAhead(
                settings=settings,
                sealer=sealer,
                progress=progress,
                sender=sending.sender,
                rate_limit=sending.rate_limit,
                turns=sending.turns(node, capture),
                clock=node.clock,
                health=node.health,
            )
            for sealer in self.sealers
        }
        live = self._look_aheads.get(LIVE)
        self.workers = [
            Worker(
                settings=settings,
                queue=queue,
                leases=sending.leases,
                source_of=capture.source_of,
                versions=store.versions,
                sender=sending.sender,
                rate_limit=sending.rate_limit,
                pages=node.pages,
                health=node.health,
                turn=sending.turn,
                stopping=stopping,
                on_delivered=live.forget if live else lambda _: None,
            )
            for _ in range(sending.workers if self.sealers else 0)
        ]

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        if not self.sealers:
            return []
        return [self._master.run(), *(ahead.run() for ahead in self._look_aheads.values())]

    async def once(self, give_up: GiveUp) -> bool:
        """Returns whether nothing is left failed."""
        return await Once(
            settings=self._settings,
            progress=self._progress,
            master=self._master,
            workers=self.workers,
            look_aheads=self._look_aheads,
            clock=self._node.clock,
            health=self._node.health,
            give_up=give_up,
        ).run()

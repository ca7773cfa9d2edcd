"""How the parts are connected that compare a capture's table with its ledger."""

import asyncio

from pcdc_async.comparing.comparison import Comparer
from pcdc_async.comparing.filing import Filer
from pcdc_async.comparing.former_key import FormerKey
from pcdc_async.comparing.live import LiveTracks
from pcdc_async.comparing.planner import Planner
from pcdc_async.comparing.resizing import Resizer
from pcdc_async.comparing.worker import RangeWorker
from pcdc_async.service.node import Capture, Node, Sending
from pcdc_async.source.range_reader import RangeReader


class Comparing:
    def __init__(
        self, node: Node, capture: Capture, sending: Sending, stopping: asyncio.Event
    ) -> None:
        settings, source, store = capture.settings, capture.source, capture.store
        give_up, poll_interval = sending.leases.give_up, node.settings.poll_interval
        reader = RangeReader(source, settings)
        filer = Filer(settings, source, store.ledger, store.notes)
        live = LiveTracks(settings, source.schema, store.progress, node.clock, poll_interval)
        self.planner = Planner(
            settings=settings,
            schema=source.schema,
            ledger=store.ledger,
            filer=filer,
            share=node.share,
            now=node.state.now,
            health=node.health,
            poll_interval=poll_interval,
            workers=sending.workers,
            give_up=give_up,
        )
        comparer = Comparer(
            source=source,
            reader=reader,
            live=None if give_up else live,
            filer=filer,
            versions=store.versions,
            sender=sending.sender,
            rate_limit=sending.rate_limit,
            load_reads=asyncio.Semaphore(max(1, sending.workers // 2)),
            stopping=stopping,
        )
        self.workers = [
            RangeWorker(
                settings=settings,
                schema=source.schema,
                planner=self.planner,
                leases=sending.leases,
                comparer=comparer,
                resizer=Resizer(source, reader, store.ledger),
                former_key=FormerKey(
                    source.schema, filer, store.versions, sending.sender, sending.rate_limit
                ),
                turns=sending.turns(node, capture),
                pages=node.pages,
                health=node.health,
                stopping=stopping,
            )
            for _ in range(sending.workers)
        ]

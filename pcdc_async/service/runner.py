"""One capture at work: polling its stamps, comparing it, or both."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Self

import structlog

from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.empty_batches import EmptyBatches
from pcdc_async.runtime.pacing import RateLimit
from pcdc_async.runtime.tasks import in_background
from pcdc_async.sealing.sealer import Sealer
from pcdc_async.service.crew import Crew
from pcdc_async.service.node import Capture, Node, Sending
from pcdc_async.service.origins import follow_stamp
from pcdc_async.service.polling import Polling
from pcdc_async.service.recovering import Recovering
from pcdc_async.state.partitions import GiveUp

log = structlog.get_logger()


class Runner:
    """`async with` starts and stops the handler. Inside it, `run` works until `stop` is called."""

    def __init__(
        self,
        node: Node,
        capture: Capture,
        delivery: Delivery,
        worker_id: int,
        once_since: datetime | None = None,
    ) -> None:
        """With `once_since`, the time at which `--once` started, it stops by itself."""
        settings = capture.settings
        self.capture, self.delivery = capture, delivery
        self.barrier = node.barrier(settings)
        self.sender = capture.sender(delivery)
        self.sealers: list[Sealer] = []
        """Those that are at work. They change if the table gains or loses its stamp."""
        self._node, self._name = node, settings.name
        self._give_up = GiveUp(once_since, settings.max_attempts or 1) if once_since else None
        self._sending = Sending(
            delivery=delivery,
            sender=self.sender,
            leases=capture.store.leases(worker_id, self._give_up),
            rate_limit=RateLimit(settings.max_rows_per_second, settings.batch_size),
            workers=1 if settings.ordered else node.settings.workers,
        )
        self._recovering = Recovering(node, capture, self._sending, self.stop)
        self._crews: set[Crew] = set()
        self._is_stopping = self._has_failed = False

    async def __aenter__(self) -> Self:
        await self._recovering.open()
        await self.delivery.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delivery.stop()

    def stop(self, drain: bool = True) -> None:
        """With `drain`, the batches in hand may finish first."""
        self._is_stopping = True
        for crew in self._crews:
            crew.stop(drain)

    async def run(self) -> bool:
        """Returns False if `--once` could not deliver everything."""
        schema, versions = self.capture.source.schema, self.capture.store.versions
        empty = EmptyBatches(schema, versions, self.delivery, self._node.health)
        try:
            if self._give_up:
                async with in_background(self._recovering.watch.marks.run()):
                    await self._run_once(empty)
            else:
                async with in_background(empty.run(), *self._recovering.loops()):
                    await self._keep_running()
            await self._recovering.watch.close()
        finally:
            self._node.health.forget(self._name)
            self._node.watcher.forget(self._name)
        return not (self._has_failed or (self._give_up and self.sender.rows_set_aside))

    async def _run_once(self, empty: EmptyBatches) -> None:
        with self._crew() as crew:
            await crew.run([], [self._then_stop(empty.send, crew)])
        await self._poll()
        if self.capture.settings.compare:  # it comes last, and so finds only what has no stamp
            await self._compare()
        if not self._has_failed:
            with self._crew() as crew:
                await crew.run([], [self._then_stop(self._recovering.once, crew)])

    async def _keep_running(self) -> None:
        if not self.capture.settings.compare:
            return await self._poll()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_polling())
            tasks.create_task(self._compare())

    async def _keep_polling(self) -> None:
        """Beside comparing, a table may gain, lose or change its stamp."""
        while not self._is_stopping:
            await self._poll()
            self._node.health.forget(self._name)

    async def _poll(self) -> None:
        with self._crew() as crew:
            polling = Polling(self._node, self.capture, self._sending, crew.stopping)
            self.sealers[:] = polling.sealers
            if self._give_up:
                loops = [self._then_stop(partial(polling.once, self._give_up), crew)]
            else:
                loops = polling.loops()
                if self.capture.settings.compare:
                    loops.append(self._then_stop(self._follow_next_stamp, crew))
            table, waking = self.capture.source.schema.name, self._node.survey.waking
            with waking(self._name, table) if self.sealers else contextlib.nullcontext():
                await crew.run(polling.workers, loops)

    async def _follow_next_stamp(self) -> bool:
        schema = self.capture.source.schema
        await schema.stamp_changed.wait()
        schema.stamp_changed.clear()
        column = schema.table.stamp.name if schema.table.has_stamp else None
        follow = partial(follow_stamp, self._node, self.capture)
        await self._node.health.with_retry(self._name, "follow the stamp", follow)
        log.info("the timestamp column has changed", capture=self._name, column=column)
        return True

    async def _compare(self) -> None:
        from pcdc_async.comparing.once import one_pass  # many processes only poll
        from pcdc_async.service.comparing import Comparing

        node, ledger = self._node, self.capture.store.ledger
        with self._crew() as crew:
            comparing = Comparing(node, self.capture, self._sending, crew.stopping)
            planner = comparing.planner
            if self._give_up:
                whole = partial(one_pass, self._name, planner, ledger, node.health, self._give_up)
                await crew.run(comparing.workers, [self._then_stop(whole, crew)])
            else:
                table = self.capture.source.schema.name
                planner.on_first_news(await node.survey.news_of(table))
                with node.survey.telling(self._name, table, planner.on_news):
                    await crew.run(comparing.workers, [])

    async def _then_stop(self, work: Callable[[], Awaitable[bool]], crew: Crew) -> None:
        """It takes a function, since a crew that is stopping cancels it before it begins."""
        self._has_failed |= not await work()
        crew.stop()

    @contextlib.contextmanager
    def _crew(self) -> Iterator[Crew]:
        self._crews.add(crew := Crew(self._name, self._node.settings.drain_timeout))
        if self._is_stopping:
            crew.stop()
        try:
            yield crew
        finally:
            self._crews.remove(crew)

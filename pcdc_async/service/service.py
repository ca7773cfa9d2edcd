"""The running service: its captures, and the loops that they share."""

import asyncio
import contextlib
import sys
import time
from datetime import datetime

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.delivery.loading import load_deliveries
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.tasks import in_background
from pcdc_async.service.identity import recording_source
from pcdc_async.service.member import Launch
from pcdc_async.service.node import Node
from pcdc_async.service.roster import Roster
from pcdc_async.status.verdict import counted, duration

log = structlog.get_logger()

_WAIT_FOR_MYSQL = _WAIT_FOR_TABLES = 20.0
_LONGEST_OUTAGE = 60.0
_LONGEST_SETUP_ERROR = 2.0
"""For `--once`. A table may be away for a moment, in a swap by two RENAMEs."""


class Service:
    def __init__(self, node: Node, once: bool = False, shows_progress: bool = True) -> None:
        """`shows_progress` is for the bar of `--once` on a terminal."""
        self.node, self.roster = node, Roster(node)
        node.database.follows_restarts = True
        self.ready = asyncio.Event()
        self.is_stopping = False
        self._once, self._shows_progress = once, shows_progress

    def stop(self) -> None:
        """Drain and stop. Asked twice, stop without draining."""
        self.roster.stop(drain=not self.is_stopping)
        if not self.is_stopping:
            self.is_stopping = True
            log.info("stopping")

    async def run(self) -> bool:
        """Returns False if `--once` could not deliver everything."""
        node, began = self.node, time.monotonic()
        launch = await self._open_when_mysql_answers()
        if node.state_warning:
            log.warning(node.state_warning)
        loops = [node.watcher.run(), node.survey.run(), node.conflicts.run(), node.patrol.run()]
        if launch.once_since:
            loops += [self._give_up_on_problems(), self._show_progress(launch.once_since)]
        async with recording_source(node), in_background(*loops), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(self.roster.run())
            for member in list(self.roster.members.values()):
                if not member.settings.is_matched:
                    await member.was_tried.wait()
            async with self._http():
                launch.go.set()
                if not self._once:
                    await self._wait_for_tables()
                self._announce(launch)
                await asyncio.wait([running])
        return not self._once or self._sum_up(time.monotonic() - began)

    async def _open_when_mysql_answers(self) -> Launch:
        """MySQL may be starting too. If it takes long, give up and let systemd try again."""
        deliveries = load_deliveries(c for c in self.node.settings.capture if not c.is_pattern)
        give_up, said = time.monotonic() + (0 if self._once else _WAIT_FOR_MYSQL), set()
        while True:
            try:
                return await self.roster.open(deliveries, self._once)
            except DatabaseError as error:
                if not error.transient or time.monotonic() > give_up:
                    raise
                if error.code not in said:
                    said.add(error.code)
                    log.warning("waiting for MySQL", reason=str(error))
                await asyncio.sleep(0.5)

    async def _wait_for_tables(self) -> None:
        """With `start`, the first pass only records the rows, so an earlier write may be lost."""
        give_up = time.monotonic() + _WAIT_FOR_TABLES
        for member in list(self.roster.members.values()):
            while not member.was_tried.is_set() and time.monotonic() < give_up:
                await asyncio.sleep(0.05)
            if member.runner and member.settings.compare and member.settings.start != "beginning":
                ledger = member.runner.capture.store.ledger
                with contextlib.suppress(DatabaseError, SetupError):  # the loops report those
                    while time.monotonic() < give_up and await ledger.is_loading(True):
                        await asyncio.sleep(0.05)

    def _announce(self, launch: Launch) -> None:
        runners = self.roster.runners.items()
        guarantees = {
            n: r.barrier.guarantee for n, r in runners if not r.capture.settings.is_matched
        }
        count = len(self.roster.members)
        log.info("ready", worker_id=launch.worker_id, captures=count, commit_wait=guarantees)
        self.ready.set()

    def _sum_up(self, seconds: float) -> bool:
        runners = self.roster.runners
        rows = {name: runner.delivery.rows_delivered for name, runner in runners.items()}
        skipped = [each.capture for each in self.roster.skipped if not each.is_dropped]
        log.info(
            f"delivered {counted(sum(rows.values()), 'row')} in {duration(seconds)}",
            rows={n: c for n, c in rows.items() if c or not runners[n].capture.settings.is_matched},
            dead_letters=sum(runner.sender.rows_set_aside for runner in runners.values()),
            **({"skipped": skipped} if skipped else {}),
        )
        members = self.roster.members.values()
        return not skipped and all(m.has_succeeded or not m.runner for m in members)

    def _http(self) -> contextlib.AbstractAsyncContextManager[None]:
        # `--once` often shares its config with a service, which has the port.
        if not self.node.settings.http or self._once:
            return contextlib.nullcontext()
        from pcdc_async.service.monitoring import listening

        return listening(self.node, self.roster, lambda: self.is_stopping)

    async def _give_up_on_problems(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            for (name, _), problem in self.node.health.problems.items():
                is_setup = isinstance(problem.error, SetupError)
                if problem.seconds > (_LONGEST_SETUP_ERROR if is_setup else _LONGEST_OUTAGE):
                    member = self.roster.members[name]
                    if not member.settings.is_matched:
                        raise problem.error
                    member.problem = str(problem.error)
                    member.stop()

    async def _show_progress(self, since: datetime) -> None:
        if self._shows_progress and sys.stderr.isatty():
            from pcdc_async.service.progress_bar import show_progress

            await show_progress(lambda: [r.capture for r in self.roster.runners.values()], since)

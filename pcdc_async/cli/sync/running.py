"""One run of a sync: the refusals, and then the service with a screen beside it."""

import asyncio
import contextlib
import os
import time

import structlog

from pcdc_async.cli.sync.plan import Plan
from pcdc_async.cli.sync.progress import Progress
from pcdc_async.cli.sync.refusals import refuse_what_is_wrong
from pcdc_async.cli.sync.screens import Screen
from pcdc_async.runtime.tasks import in_background
from pcdc_async.service.node import Node
from pcdc_async.service.service import Service
from pcdc_async.state.sqlite.location import give_to_owner_of_folder

log = structlog.get_logger()

_NOT_FOR_EDITING = "# Each run writes this file anew. To change it, work on a copy.\n"


class Sync:
    def __init__(self, plan: Plan, screen: Screen, once: bool = False) -> None:
        self.settings = plan.settings()
        self.is_following = asyncio.Event()
        """Set when the first loads have ended."""
        self._plan, self._screen, self._once = plan, screen, once
        self._service = Service(Node(self.settings), once, shows_progress=False)
        self._progress = Progress(self._service.roster)
        self._running: asyncio.Task[bool] | None = None
        self._was_stopped = self._has_given_up = False

    def stop(self) -> None:
        """The batches in hand may finish, unless it is called twice."""
        self._was_stopped = True
        if self._service.ready.is_set():
            self._service.stop()
        elif self._running:
            self._running.cancel()

    async def run(self) -> bool:
        """Returns False if `--once` has not delivered everything."""
        is_chosen = "log_level" in self.settings.model_fields_set
        with (
            self._screen.opened(self.settings.log_level if is_chosen else None),
            contextlib.closing(self._service.node),
        ):
            async with asyncio.TaskGroup() as tasks:
                self._running = running = tasks.create_task(self._serve())
            await self._progress.read()
            self._gives_up()  # a short run may have ended before anyone looked
            self._screen.end(self._progress, self._was_stopped)
        if self._was_stopped or self._has_given_up:
            return not self._once
        return running.result()

    async def _serve(self) -> bool:
        self._plan.make_folder()
        await refuse_what_is_wrong(self._plan, self.settings)
        self._screen.begin(self._plan, self._leave_config())
        async with in_background(self._show_progress()):
            return await self._service.run()

    def _leave_config(self) -> bool:
        """Only other commands need it, so the sync runs without it too."""
        file = self._plan.config_file
        draft = file.with_name(f"{file.name}.{os.getpid()}")
        try:
            draft.write_text(_NOT_FOR_EDITING + self._plan.toml(), encoding="utf-8")
            give_to_owner_of_folder(draft)
            draft.replace(file)
        except OSError as error:
            log.warning(
                f"cannot write {file}: {error.strerror}. For `status` and `verify`, make a config "
                "with --print-config"
            )
            return False
        return True

    def _gives_up(self) -> bool:
        """Says so if `--once` has failed already, since the destination is down."""
        if not (self._once and not self._service.is_stopping and (outage := self._progress.outage)):
            return False
        log.error("giving up, since the destination is unavailable", reason=str(outage))
        self._has_given_up = True
        return True

    async def _show_progress(self) -> None:
        progress = self._progress
        while True:
            began, is_ready = time.monotonic(), self._service.ready.is_set()
            await progress.read()
            if self._gives_up():  # it would still read the whole source
                self._service.stop()
            if progress.tables:
                self._screen.update(progress)
            is_settled = is_ready and progress.is_settled
            if is_settled and not (self._once or self._was_stopped or self.is_following.is_set()):
                self._screen.follow(progress)
                self.is_following.set()
            # Many tables, or the ledger of a very large one, are slow to add up.
            await asyncio.sleep(min(max(0.25, 10 * (time.monotonic() - began)), 5))

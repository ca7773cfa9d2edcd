"""The service as a process of its own: it reports to systemd, and takes a new config."""

import asyncio
from collections.abc import Callable

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import Settings, StateServerSettings
from pcdc_async.delivery.calls import HandlerExited
from pcdc_async.delivery.loading import load_deliveries
from pcdc_async.delivery.redaction import error_text
from pcdc_async.runtime import systemd
from pcdc_async.runtime.logs import configure_logging
from pcdc_async.runtime.tasks import first_error, in_background
from pcdc_async.server.conflicts import config_text
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.service.service import Service
from pcdc_async.service.startup import Mode, start, start_patterns

log = structlog.get_logger()

_SHARED_KEYS = "workers", "poll_interval", "compare_share", "http", "allows_many_servers"
"""With `[mysql]` and `[state]`, these make the parts that all captures share. A change restarts
all captures."""


class Daemon:
    def __init__(self, node: Node, read_config: Callable[[], Settings], once: bool) -> None:
        self._service, self._read_config = Service(node, once), read_config
        self._running: asyncio.Task[bool] | None = None
        self._next: Settings | None = None
        self._must_reload, self._was_ready = asyncio.Event(), asyncio.Event()
        self._is_stopping = False

    def reload(self) -> None:
        self._must_reload.set()

    def stop(self) -> None:
        self._is_stopping, self._next = True, None
        systemd.notify("STOPPING=1")
        if self._service.ready.is_set():
            self._service.stop()
        elif self._running:
            self._running.cancel()

    async def run(self) -> bool:
        """Returns False if `--once` could not deliver everything."""
        async with in_background(self._feed_watchdog()):
            has_succeeded = await self._serve()
            while self._next:
                old, new, self._next = self._service.node.settings, self._next, None
                try:
                    await self._serve(new)
                except Exception as error:
                    if self._service.ready.is_set() or self._is_stopping:
                        raise
                    _refuse(error)
                    await self._serve(old)
        return has_succeeded

    async def _serve(self, settings: Settings | None = None) -> bool:
        if settings:
            self._service = Service(Node(settings))
            configure_logging(settings.log_level)
        try:
            async with asyncio.TaskGroup() as tasks:
                self._running = running = tasks.create_task(self._service.run())
                reloading = tasks.create_task(self._keep_reloading())
                running.add_done_callback(lambda _: reloading.cancel())
        except BaseExceptionGroup as errors:
            raise first_error(errors) from None
        finally:
            self._service.node.close()
        return running.cancelled() or running.result()

    async def _keep_reloading(self) -> None:
        await self._service.ready.wait()
        systemd.notify("READY=1")
        self._was_ready.set()
        while not self._next:
            await self._must_reload.wait()
            self._must_reload.clear()
            try:
                await self._apply(self._read_config())
            except HandlerExited:
                raise
            except Exception as error:  # a handler's `check` may raise any
                _refuse(error)

    async def _apply(self, new: Settings) -> None:
        service, node = self._service, self._service.node
        old = node.settings
        is_whole = not (new.mysql.is_like(old.mysql) and _is_same_state(old, new)) or any(
            getattr(new, key) != getattr(old, key) for key in _SHARED_KEYS
        )
        await _check(new, None if is_whole else old)
        if self._is_stopping:
            return
        log.info("the config is reloaded", restarts_all_captures=is_whole)
        _warn_of_new_handlers(old, new)
        systemd.notify("STATUS=")
        if is_whole:
            self._next = new
            service.stop()
        else:
            node.settings = new
            configure_logging(new.log_level)
            service.roster.reload()

    async def _feed_watchdog(self) -> None:
        await self._was_ready.wait()
        while interval := systemd.watchdog_interval():
            if self._service.node.health.is_alive:
                systemd.notify("WATCHDOG=1")
            await asyncio.sleep(interval)


async def _check(new: Settings, old: Settings | None) -> None:
    """Make the checks of a start on what has changed, with connections of their own."""
    node = Node(new)
    changed = [entry for entry in new.capture if not old or entry not in old.capture]
    named = [entry for entry in changed if not entry.is_pattern]
    try:
        await connect(node)
        await start_patterns(node, Mode.CHECK, changed, await discover(node, new))
        controls = await node.store.controls.read()
        named = [c for c in named if not (c.name in controls and controls[c.name].is_paused)]
        await start(node, Mode.CHECK, named, load_deliveries(named))
    finally:
        node.close()


def _is_same_state(old: Settings, new: Settings) -> bool:
    if isinstance(old.state, StateServerSettings) and isinstance(new.state, StateServerSettings):
        return new.state.is_like(old.state)
    return new.state == old.state


def _warn_of_new_handlers(old: Settings, new: Settings) -> None:
    before = {(c.name, c.database, str(c.tables)): config_text(c) for c in old.capture}
    for entry in new.capture:
        if before.get((entry.name, entry.database, str(entry.tables))) not in (
            None,
            config_text(entry),
        ):
            log.warning(
                "the handler, its options or the selection have changed. Rows that were delivered "
                "before may not be sent again: for a new destination, run `pcdc-async replay`",
                capture=f"{entry.prefix}*" if entry.is_pattern else entry.name,
            )


def _refuse(error: Exception) -> None:
    reason = str(error) if isinstance(error, SetupError) else error_text(error)
    log.error("the new config is refused, and the old one stays", reason=reason)
    systemd.notify(f"STATUS=The new config was refused: {reason.splitlines()[0]}")

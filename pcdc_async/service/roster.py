"""The captures that this process runs. They follow the config, the tables and the controls."""

import asyncio
import time
from collections.abc import Mapping

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.destinations import Destinations
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.pacing import CostPace, wait_for
from pcdc_async.server.conflicts import config_text
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover, tables_checksum
from pcdc_async.service.member import Launch, Member
from pcdc_async.service.node import Node
from pcdc_async.service.runner import Runner
from pcdc_async.service.startup import Mode, set_up_patterns, start, start_patterns
from pcdc_async.source.matching import Found, Skipped
from pcdc_async.state.controls import REMOVED, Control

log = structlog.get_logger()

_LOOK_EVERY = 1.0
_SHARE_OF_A_CORE, _LONGEST_INTERVAL = 0.002, 5.0


class Roster:
    def __init__(self, node: Node) -> None:
        self.members: dict[str, Member] = {}
        self._node = node
        self._found = Found()
        self._controls: dict[str, Control] = {}
        self._running: dict[Member, asyncio.Task[None]] = {}
        self._following: asyncio.Task[None] | None = None
        self._checksum: object = None
        self._pace = CostPace(_SHARE_OF_A_CORE, 0, _LONGEST_INTERVAL)
        self._list_at = 0.0
        self._is_stopping = self._has_new_config = False
        self._wake = asyncio.Event()

    @property
    def runners(self) -> dict[str, Runner]:
        return {name: member.runner for name, member in self.members.items() if member.runner}

    @property
    def paused(self) -> list[CaptureSettings]:
        return [c for c in self._found.captures if self._control(c.name).is_paused]

    @property
    def starting(self) -> list[CaptureSettings]:
        """A table that the config names stays among these while it cannot be started."""
        members = (member for member in self.members.values() if not member.runner)
        return [m.settings for m in members if not (m.problem and m.settings.is_matched)]

    @property
    def skipped(self) -> list[Skipped]:
        unusable = (m for m in self.members.values() if m.settings.is_matched)
        removed = (c for c in self._found.captures if self._control(c.name).is_removed)
        return [
            *self._found.skipped,
            *(Skipped(m.settings.name, m.settings.table, m.problem) for m in unusable if m.problem),
            *(Skipped(c.name, c.table, REMOVED, is_dropped=True) for c in removed),
        ]

    async def open(self, deliveries: Mapping[str, Delivery], once: bool) -> Launch:
        """Make the checks that can refuse a config. `deliveries` are those of the named tables."""
        node = self._node
        await connect(node)
        found = await discover(node, node.settings)
        named = [capture for capture in found.captures if not capture.is_matched]
        node.presence.configs |= {capture.name: config_text(capture) for capture in named}
        self._controls = await node.controls_once_shown()
        for capture in named:
            if self._control(capture.name).is_paused:
                del node.presence.configs[capture.name]
        named = [capture for capture in named if capture.name in node.presence.configs]
        await start_patterns(node, Mode.RUN, node.settings.capture, found)
        captures = await start(node, Mode.RUN, named, deliveries)
        await self._accept(found, is_new_config=True)
        node.has_started = True
        self.launch = Launch(
            await node.store.unique_number(), await node.state.now() if once else None
        )
        for settings, checked in zip(named, captures, strict=True):
            control, opened = self._control(settings.name), (checked, deliveries[settings.name])
            self.members[settings.name] = Member(node, self.launch, settings, control, opened)
        for capture in self.paused:
            log.warning(
                "the capture is paused: `pcdc-async resume` starts it", capture=capture.name
            )
        self._follow()
        return self.launch

    def reload(self) -> None:
        """The node has new settings."""
        self._has_new_config = True
        self._wake.set()

    def stop(self, drain: bool) -> None:
        self._is_stopping = True
        for member in self.members.values():
            member.stop(drain)
        if self._following:
            self._following.cancel()

    async def run(self) -> None:
        """Until `stop` is called, or `--once` is done."""
        async with asyncio.TaskGroup() as tasks:
            self._run_new_members(tasks)
            if self.launch.once_since:
                return
            if not self._is_stopping:
                self._following = tasks.create_task(self._keep_following(tasks))

    async def _keep_following(self, tasks: asyncio.TaskGroup) -> None:
        said = None
        while True:
            await wait_for(self._wake, _LOOK_EVERY)
            self._wake.clear()
            try:
                await self._look()
                said = None
            except (DatabaseError, SetupError) as error:
                is_outage = isinstance(error, DatabaseError) and error.transient
                if not is_outage and said != (said := str(error)):  # the captures report outages
                    log.error("cannot look for new tables and commands", reason=said)
            self._node.health.passed()
            self._follow()
            self._run_new_members(tasks)

    async def _look(self) -> None:
        node, before = self._node, self._controls
        self._controls = await node.store.controls.read()
        for name, control in self._controls.items():
            if control.wakeups != before.get(name, Control()).wakeups:
                node.watcher.wake(name)
        is_new_config, settings = self._has_new_config, node.settings
        must_list = is_new_config or self._controls != before
        if must_list or time.monotonic() >= self._list_at:
            checksum, seconds = await tables_checksum(node, settings)
            self._pace.note(seconds)
            self._list_at = time.monotonic() + self._pace.interval
            if must_list or checksum != self._checksum:
                found = await discover(node, settings)
                if is_new_config:
                    await set_up_patterns(node, Mode.RUN, settings.capture, found)
                await self._accept(found, is_new_config)
                self._checksum = checksum
                self._has_new_config &= settings is not node.settings

    async def _accept(self, found: Found, is_new_config: bool) -> None:
        removed = [c.name for c in found.captures if self._control(c.name).is_removed]
        if is_new_config and removed:
            await self._node.store.controls.forget_removed(removed)
            self._controls = await self._node.store.controls.read()
        for skipped in set(found.skipped) - set(self._found.skipped):
            log.warning("the table is not captured", capture=skipped.capture, reason=skipped.reason)
        if is_new_config and not found.captures:
            log.warning("no table matches the patterns yet")
        self._found, self._node.destinations = found, Destinations(found.captures)

    def _follow(self) -> None:
        """A capture that has changed is stopped, and started again once it has ended."""
        wanted = {
            c.name: c for c in self._found.captures if self._control(c.name).mode == "running"
        }
        for name, member in list(self.members.items()):
            control = self._control(name)
            if member in self._running and self._running[member].done():
                del self.members[name], self._running[member]
            elif not member.stopping.is_set() and (
                wanted.get(name) != member.settings or control.restarts > member.control.restarts
            ):
                log.info("stopping the capture", capture=name, mode=control.mode)
                member.stop()
        for name, settings in wanted.items():
            if name not in self.members:
                self.members[name] = Member(self._node, self.launch, settings, self._control(name))
                if self.launch.go.is_set():
                    log.info("starting the capture", capture=name)

    def _run_new_members(self, tasks: asyncio.TaskGroup) -> None:
        for member in self.members.values():
            if member not in self._running:
                self._running[member] = tasks.create_task(member.run())

    def _control(self, name: str) -> Control:
        return self._controls.get(name) or Control()

"""The parts that all of a process's captures share, and those that each has to itself."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from pcdc_async.comparing.share import Share
from pcdc_async.config import CaptureSettings, CommitWait, Settings
from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.sender import Sender
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.pipeline.turns import Turns
from pcdc_async.runtime.memory import PageBudget
from pcdc_async.runtime.pacing import RateLimit, Timer
from pcdc_async.sealing.barrier import Barrier
from pcdc_async.sealing.probes import new_barrier
from pcdc_async.server.clock import Clock
from pcdc_async.server.conflicts import Conflicts
from pcdc_async.server.database import Database
from pcdc_async.server.health import Health
from pcdc_async.server.replica_guard import ReplicaGuard
from pcdc_async.server.watcher import Watcher
from pcdc_async.service.survey import Survey
from pcdc_async.source.deletes import DeleteLog
from pcdc_async.source.source import ChangeSource, Source
from pcdc_async.state.controls import Control
from pcdc_async.state.lease import Leases
from pcdc_async.state.on_mysql import OnMySQL
from pcdc_async.state.opening import elsewhere
from pcdc_async.state.partitions import DELETES, LIVE, Track
from pcdc_async.state.server import StateServer
from pcdc_async.state.store import CaptureStore, Store


class Node:
    """One process. Making one does no I/O."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.mysql, settings.workers, settings.allows_many_servers)
        self.clock = Clock(self.database)
        # With commit_wait = "none" and no comparing, our tables may be on a replica.
        is_guarded = any(c.compare or c.commit_wait != "none" for c in settings.capture)
        self.guard = ReplicaGuard(self.database) if is_guarded and not settings.state else None
        self.state: StateServer = OnMySQL(self.database, self.clock, True, self.guard)
        if settings.state:
            self.state = elsewhere(settings.state)
        self.store = Store(self.state, settings.mysql.state_database)
        self.timer = Timer(settings.poll_interval)
        self.health = Health(settings)
        self.watcher = Watcher(self.database, self.clock, self.timer, self.health)
        self.presence = self.state.presence
        self.conflicts = Conflicts(self.presence)
        self.survey = Survey(self.database, self.store, self.watcher, self.timer, self.health)
        self.share = Share(settings.compare_share)
        self.pages = PageBudget(settings.workers)
        self.has_started = False
        self._barriers: dict[tuple[CommitWait, bool], Barrier] = {}

    @property
    def state_warning(self) -> str | None:
        """Once connected. It is no error, since an address of replicas may lead to the primary."""
        if self.state.source or not self.state.is_on(self.database):
            return None
        return (
            "[state] leads to the source server itself. So we do write to that server, and a "
            "restore of it takes the state back too"
        )

    def close(self) -> None:
        self.database.close()
        self.state.close()

    async def controls_once_shown(self) -> dict[str, Control]:
        """Ask this before a capture starts. A command writes its control, and then looks for the
        processes that show the capture. So either we see the control, or the command sees us."""
        with contextlib.suppress(DatabaseError):  # the server may have no named locks
            await self.presence.show()
        return await self.store.controls.read()

    def barrier(self, capture: CaptureSettings) -> Barrier:
        """A capture that compares can do without one, since a pass finds each late commit."""
        mode, is_optional = kind = capture.commit_wait, capture.compare
        if kind not in self._barriers:
            interval = self.timer.interval
            self._barriers[kind] = new_barrier(self.database, mode, interval, is_optional)
        return self._barriers[kind]


@dataclass(frozen=True, slots=True)
class Capture:
    """One capture's table and its stored state, after the start-up checks."""

    settings: CaptureSettings
    source: Source
    delete_log: DeleteLog | None
    store: CaptureStore

    @property
    def live_sources(self) -> dict[Track, ChangeSource]:
        """The tables that are polled now."""
        sources: dict[Track, ChangeSource] = {}
        if self.source.schema.table.has_stamp:
            sources[LIVE] = self.source
        return sources | ({DELETES: self.delete_log} if self.delete_log else {})

    def source_of(self, track: Track) -> ChangeSource:
        return self.live_sources.get(track, self.source)

    def sender(self, delivery: Delivery) -> Sender:
        store = self.store
        notes = store.notes if self.settings.compare else None
        return Sender(delivery, self.source, store.versions, store.dead_letters, notes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sending:
    """What a running capture's polling and comparing share."""

    delivery: Delivery
    sender: Sender
    leases: Leases
    rate_limit: RateLimit
    workers: int
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Under `ordered`, whoever delivers holds this."""

    def turns(self, node: Node, capture: Capture) -> Turns:
        return Turns(capture.settings, capture.store.progress, self.leases, self.turn, node.timer)

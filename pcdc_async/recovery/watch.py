"""One capture's look for signs that its table, its state or its copy has gone back in time."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.recovery import notices
from pcdc_async.recovery.landmarks import Landmarks
from pcdc_async.recovery.marks import Marks
from pcdc_async.recovery.patrol import Patrol
from pcdc_async.source.changes import Changes
from pcdc_async.state.audits import AuditRow, Notice, is_reborn
from pcdc_async.state.store import CaptureStore

log = structlog.get_logger()

_LAST_LOOK_TIMEOUT = 2.0
_RETRY = 1.0
_FOR_A_DUMP = 3.0


@dataclass(kw_only=True, eq=False)
class Watch:
    settings: CaptureSettings
    store: CaptureStore
    patrol: Patrol
    turn: asyncio.Event
    marks: Marks
    landmarks: Landmarks | None
    """None under `compare`, which sends each difference by itself."""
    can_repair: bool
    is_on_source: bool
    restart: Callable[[], None]
    row: AuditRow | None = None
    """As it was at the last look. None while there is none."""
    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a pass may be claimed."""
    _given: set[int] = field(default_factory=set)
    """Versions that someone has got, and that the state has yet to be asked about."""
    _is_starting: bool = True
    _is_reborn: bool = False
    _lost_at: float | None = None
    _stored_landmarks: str = ""
    _unstored: list[Notice] = field(default_factory=list)

    async def open(self, mark_name: str) -> None:
        """Before the capture delivers a row."""
        self.store.versions.floor.on_doubt = self._doubt
        self.row = row = await self.store.audits.register(mark_name)
        if not row:
            if self.settings.verify_every:
                raise SetupError(
                    "verify_every needs tables that are missing: run `pcdc-async init`"
                )
            return
        self.marks.name, self.marks.known = row.mark_name, row.mark
        self._is_reborn = is_reborn(row.birth, row.birth_now)
        self._given = {row.mark, self.patrol.floors.pop(self._name, 0)}
        self.turn.set()
        if self.landmarks and row.landmarks:
            self.landmarks.load(row.landmarks)
            self._stored_landmarks = row.landmarks
        if row.needs_person:
            log.error("the destination may be wrong", capture=self._name, reason=row.reason)

    def on_delivered(self, changes: Changes, version: int) -> None:
        self.marks.add(version)
        if self.landmarks:
            self.landmarks.add(changes, version)

    async def run(self) -> None:
        with self.patrol.calling(self.turn):
            while self.marks.name:
                await self.turn.wait()
                self.turn.clear()
                self.marks.add(0)
                if not await self.try_to_look() and (
                    self._given or self._unstored or self._lost_at
                ):
                    await asyncio.sleep(_RETRY)
                    self.turn.set()

    async def try_to_look(self) -> bool:
        """The capture's other loops report an outage."""
        with contextlib.suppress(DatabaseError, SetupError):
            async with self.patrol.looks:
                return await self.look()
        return False

    async def close(self) -> None:
        """Store what the next process needs to know."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_LOOK_TIMEOUT):
                await self.marks.flush()
                if self.row and (self.landmarks or self.marks.known > self.row.mark):
                    await self.try_to_look()

    async def look(self) -> bool:
        """Returns False if the capture has lost its rows in our tables."""
        audits, floor, marks = self.store.audits, self.store.versions.floor, self.marks
        if self._is_starting and marks.first is not None:
            self._is_starting = False
            self._given.add(marks.first)
            # A mark tells for certain whether anything was delivered after the dump.
            if self._is_reborn and not marks.first:
                self._unstored.append(notices.state_is_reborn(self.settings))
        given = {*self._given, floor.highest}
        if not (row := await audits.read(given)):
            self._lose_rows(max(given))
            return False
        self._lost_at = None
        if (after := row.gap_after) is None and max(given) > row.floor:
            after = row.floor
        if after is None:
            await self._check_landmarks()
        else:
            await self._state_went_back(after, max(given))
        floor.highest, self._given = max(floor.highest, row.floor), self._given - given
        if marks.has_fallen:
            marks.has_fallen = False
            self._unstored.append(notices.copy_went_back(self.settings))
        if await self._store_notices():
            row = await audits.read(()) or row
        await self._store_evidence(row)
        self.row = row
        if row.is_due and self.can_repair:
            self.is_due.set()
        return True

    def _lose_rows(self, highest: int) -> None:
        """The state is from before this capture began, unless a dump is still being loaded."""
        self._lost_at = self._lost_at or time.monotonic()
        if time.monotonic() > self._lost_at + _FOR_A_DUMP:
            log.warning("our state has lost the capture, which starts anew", capture=self._name)
            self.patrol.floors[self._name] = highest
            self.restart()

    async def _state_went_back(self, last_version: int, highest: int) -> None:
        self.marks.add(await self.store.versions.raise_above(highest))
        notice = notices.state_went_back(self.settings, last_version, self.is_on_source)
        self._unstored += filter(None, [notice])
        if self.landmarks:
            self.landmarks.forget()

    async def _check_landmarks(self) -> None:
        with contextlib.suppress(DatabaseError, SetupError):  # the table may be locked or away
            if self.landmarks and (loss := await self.landmarks.check()):
                self._unstored.append(notices.source_went_back(self.settings, loss))

    async def _store_notices(self) -> bool:
        has_any = bool(self._unstored)
        if self.landmarks and self.landmarks.is_unsure and self.can_repair:
            await self.store.audits.recheck()
            self.landmarks.is_unsure, has_any = False, True
        while self._unstored:
            notice = self._unstored[0]
            await self.store.audits.notice(notice, needs_person=not self.can_repair)
            del self._unstored[0]
            say = log.warning if self.can_repair else log.error
            what = (
                "repairing the destination" if self.can_repair else "the destination may be wrong"
            )
            say(what, capture=self._name, reason=notice.reason)
            self.patrol.alarm()
        return has_any

    async def _store_evidence(self, row: AuditRow) -> None:
        birth = row.birth if self._is_starting and self._is_reborn else row.birth_now
        if row.birth and birth != row.birth:
            self.patrol.alarm()
        # Each node has landmarks of its own, and stores them only when those have changed.
        landmarks = self.landmarks.dump() if self.landmarks else ""
        news = None if landmarks == self._stored_landmarks else landmarks
        if self.marks.known > row.mark or birth != row.birth or news is not None:
            await self.store.audits.store(self.marks.known, birth, news)
            self._stored_landmarks = landmarks

    def _doubt(self, version: int) -> None:
        self._given.add(version)
        self.turn.set()

    @property
    def _name(self) -> str:
        return self.settings.name

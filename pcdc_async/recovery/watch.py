"""One capture's look for signs that its table, its state or its copy has gone back in time."""

import asyncio
import contextlib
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
from pcdc_async.state.audits import AuditRow, Notice, Past, is_reborn
from pcdc_async.state.store import CaptureStore
from pcdc_async.state.tables import ABSENT

log = structlog.get_logger()

_LAST_LOOK_TIMEOUT = 2.0
_RETRY = 1.0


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
    row: AuditRow | None = None
    """As it was at the last look. None while there is none."""
    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a pass may be claimed."""
    _given: set[int] = field(default_factory=set)
    """Versions that someone has got, and that the state has yet to be asked about."""
    _is_starting: bool = True
    _is_reborn: bool = False
    _unstored: list[Notice] = field(default_factory=list)

    async def open(self, mark_name: str) -> None:
        """Before the capture delivers a row."""
        self.store.versions.floor.on_doubt = self._doubt
        try:
            await self.store.audits.register(mark_name)
            self.row, past = await self.store.audits.read(), await self.store.audits.past()
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
            if self.settings.verify_every:
                raise SetupError(f"verify_every needs `pcdc-async init`: {error}") from None
            return
        if not (self.row and past):
            return
        self.marks.name, self.marks.known = self.row.mark_name, self.row.mark
        self._is_reborn = is_reborn(self.row.birth, past.birth)
        self._doubt(self.row.mark)
        if self.landmarks and self.row.landmarks:
            self.landmarks.load(self.row.landmarks)
        if self.row.needs_person:
            log.error("the destination may be wrong", capture=self._name, reason=self.row.reason)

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
                if not await self.try_to_look() and (self._given or self._unstored):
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
        if not ((past := await audits.past()) and (row := await audits.read())):
            return False
        if not await self._state_went_back(past, given):
            await self._check_landmarks()
        floor.highest, self._given = max(floor.highest, past.floor), self._given - given
        if marks.has_fallen:
            marks.has_fallen = False
            self._unstored.append(notices.copy_went_back(self.settings))
        if await self._store_notices():
            row = await audits.read() or row
        await self._store_evidence(row, past)
        self.row = row
        if row.is_free and self.can_repair and self._needs_a_pass(row):
            self.is_due.set()
        return True

    async def _state_went_back(self, past: Past, given: set[int]) -> bool:
        lost = {v: after for v in given if (after := past.lost_after(v)) is not None}
        if not lost:
            return False
        self.marks.add(await self.store.versions.raise_above(max(lost)))
        notice = notices.state_went_back(self.settings, min(lost.values()), self.is_on_source)
        self._unstored += filter(None, [notice])
        if self.landmarks:
            self.landmarks.forget()
        return True

    async def _check_landmarks(self) -> None:
        with contextlib.suppress(DatabaseError, SetupError):  # the table may be locked or away
            if self.landmarks and (loss := await self.landmarks.check()):
                self._unstored.append(notices.source_went_back(self.settings, loss))

    async def _store_notices(self) -> bool:
        has_any = bool(self._unstored)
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

    async def _store_evidence(self, row: AuditRow, past: Past) -> None:
        birth = row.birth if self._is_starting and self._is_reborn else past.birth
        if row.birth and birth != row.birth:
            self.patrol.alarm()
        landmarks = (self.landmarks and self.landmarks.dump()) or row.landmarks
        if self.marks.known > row.mark or (birth, landmarks) != (row.birth, row.landmarks):
            await self.store.audits.store(self.marks.known, birth, landmarks)

    def _needs_a_pass(self, row: AuditRow) -> bool:
        every = self.settings.verify_every
        is_routine = every and (row.is_under_way or not 0 <= row.verified_seconds < every)
        return bool(is_routine or (row.reason and not row.needs_person))

    def _doubt(self, version: int) -> None:
        self._given.add(version)
        self.turn.set()

    @property
    def _name(self) -> str:
        return self.settings.name

"""A daemon's view of its captures: the database's status, and what only this process knows."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pcdc_async.runtime.pacing import CostPace
from pcdc_async.runtime.tasks import in_background
from pcdc_async.server.conflicts import Conflicts
from pcdc_async.server.health import Health
from pcdc_async.source.matching import Skipped
from pcdc_async.status.assessing import Assessor, Case
from pcdc_async.status.inspection import Finding
from pcdc_async.status.inspector import Inspector, Subject
from pcdc_async.status.model import SourceStatus, Status
from pcdc_async.status.reading import blank
from pcdc_async.web.history import SAMPLE_EVERY, History, Point, is_pass_due, point
from pcdc_async.web.lineup import Entry, Lineup
from pcdc_async.web.readings import Reading, Readings
from pcdc_async.web.series import Series
from pcdc_async.web.silence import Silence

_ANSWER_WITHIN = 1.5
_SHARE_OF_A_CORE = 0.02
_FRESH_FOR, _FRESH_FOR_A_CAPTURE = 1.0, 0.01
"""A reading serves for as long as the share asks, between the first and the sum of the two."""
_SAMPLE_SECONDS_A_CAPTURE, _LONGEST_SAMPLE_PAUSE = 0.1, 50.0
_FEW_CAPTURES = 100
"""With more, the plots show a pass over a quiet table only once someone has asked."""


@dataclass(frozen=True, slots=True)
class View:
    statuses: Sequence[Status]
    skipped: Sequence[Skipped]
    points: Mapping[str, Point]
    """The present one of each capture."""
    unread: set[str]
    """The captures that have no figures yet."""
    is_starting: bool
    """Until each capture of the process's start has been tried and read."""
    source: SourceStatus


class Monitor:
    """Reads the captures' status when asked, and answers in time whatever MySQL does."""

    def __init__(
        self,
        lineup: Callable[[], Lineup],
        inspector: Inspector,
        health: Health,
        conflicts: Conflicts,
    ) -> None:
        self.history, self.series = History(), Series()
        self._lineup, self._inspector = lineup, inspector
        self._health, self._conflicts = health, conflicts
        self._readings, self._assessor = Readings(inspector), Assessor()
        self._silence = Silence(lineup().settings.mysql, self._readings.waited)
        self._pace = CostPace(_SHARE_OF_A_CORE, _FRESH_FOR, float("inf"))
        self._reading: Reading | None = None
        self._is_starting = True

    async def view(self) -> View:
        lineup = self._follow()
        last, stalls = self._reading, lineup.stalls(self._health)
        subjects = [_subject(m, m.settings.name in stalls) for m in lineup.entries if _is_read(m)]
        if not last or self._has_served(last, subjects):
            if last and last.surveyed_at:
                self._pace.note(last.surveyed_at - last.began)
            last = self._reading = self._readings.begin(subjects)
        await last.wait(_ANSWER_WITHIN)
        return self._judged(self._follow())

    async def run(self) -> None:
        """Add points to the plots. A quiet capture costs no query until a pass is due."""
        reading, read_at, passes_at = None, 0.0, 0.0
        async with in_background(self._silence.run()):
            while True:
                now, lineup = time.monotonic(), self._follow()
                if now >= read_at and (not reading or reading.surveyed_at):
                    with_passes = now >= passes_at and len(lineup.entries) <= _FEW_CAPTURES
                    subjects = self._to_sample(lineup, with_passes)
                    passes_at = now + _LONGEST_SAMPLE_PAUSE if with_passes else passes_at
                    pause = min(_SAMPLE_SECONDS_A_CAPTURE * len(subjects), _LONGEST_SAMPLE_PAUSE)
                    reading, read_at = self._readings.begin(subjects), now + pause
                    await reading.wait(_ANSWER_WITHIN)
                for entry in self._follow().entries:
                    self.history.add(entry, self._finding(entry))
                await asyncio.sleep(SAMPLE_EVERY)

    async def close(self) -> None:
        await self._readings.close(_ANSWER_WITHIN)
        self.series.follow(())

    def _follow(self) -> Lineup:
        """Take note of the captures that have come and gone."""
        lineup = self._lineup()
        names = {entry.settings.name for entry in lineup.entries}
        self._inspector.keep_only(names)
        self.history.keep_only(names)
        # An unusable table is tried again, and may then be running before we next look.
        self.series.follow(names, kept={s.capture for s in lineup.skipped if not s.is_dropped})
        if self._is_starting:
            self._is_starting = not all(m.is_paused or self._finding(m) for m in lineup.entries)
        return lineup

    def _has_served(self, reading: Reading, subjects: Sequence[Subject]) -> bool:
        if not reading.surveyed_at:
            return False
        fresh_for = min(self._pace.interval, _FRESH_FOR + _FRESH_FOR_A_CAPTURE * len(subjects))
        age = time.monotonic() - reading.surveyed_at
        # A few new captures are read at once. While a thousand start, that would never end.
        unread = (s for s in subjects if not self._inspector.finding(s))
        has_new = any(s.settings.name not in self._readings.alone for s in unread)
        return age > fresh_for or (has_new and age > fresh_for - 2 * _FRESH_FOR)

    def _to_sample(self, lineup: Lineup, with_passes: bool) -> list[Subject]:
        stalls, subjects = lineup.stalls(self._health), []
        for entry in (entry for entry in lineup.entries if entry.running):
            finding = self._finding(entry)
            is_suspect = self.history.is_stirring(entry, finding) or entry.settings.name in stalls
            if is_suspect or (with_passes and finding and is_pass_due(finding)):
                subjects.append(_subject(entry, is_suspect))
        return subjects

    def _finding(self, entry: Entry) -> Finding | None:
        """While MySQL is silent, the last one is not known to hold."""
        last = self._inspector.finding(_subject(entry)) if _is_read(entry) else None
        if error := self._silence.error or entry.problem:
            status = blank(entry.settings)
            status.error, status.method = error, last.status.method if last else status.method
            return Finding(entry.settings, status)
        return last

    def _judged(self, lineup: Lineup) -> View:
        stalls, cases, points, unread = lineup.stalls(self._health), [], {}, set()
        for entry in lineup.entries:
            name, finding = entry.settings.name, self._finding(entry)
            points[name] = point(entry, finding)
            if not finding:
                unread.add(name)
                finding = Finding(entry.settings, blank(entry.settings), is_read=False)
            cases.append(case := Case.of(finding, entry.is_paused, stalls.get(name, ())))
            case.status.conflict = self._conflicts.found.get(name)
            for failure in case.status.failures:
                failure.error = entry.without_row_values(failure.error)
            if entry.running:
                entry.running.add_to(case.status)
        statuses = [case.status for case in cases]
        source = self._inspector.source(statuses, is_answering=not self._silence.error)
        self._assessor.assess(cases, lineup.settings, source)
        return View(statuses, lineup.skipped, points, unread, self._is_starting, source)


def _is_read(entry: Entry) -> bool:
    return bool(entry.running or entry.is_paused)


def _subject(entry: Entry, is_suspect: bool = False) -> Subject:
    return Subject(entry.settings, entry.running.opened if entry.running else None, is_suspect)

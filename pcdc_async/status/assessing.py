"""Judging captures together, since they share a process's time and memory. No I/O here."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from pcdc_async.config import Settings
from pcdc_async.status.freshness import add_estimates
from pcdc_async.status.inspection import Finding
from pcdc_async.status.model import SourceStatus, Status
from pcdc_async.status.passes import Passes
from pcdc_async.status.verdict import Circumstances, is_load_advancing, judge, time_limit_of


@dataclass(frozen=True, slots=True)
class Case:
    finding: Finding
    status: Status
    """A copy of the finding's, to which the caller adds what else it knows."""
    is_paused: bool
    stalls: Sequence[str]

    @classmethod
    def of(cls, finding: Finding, is_paused: bool, stalls: Sequence[str] = ()) -> "Case":
        status = copy.copy(finding.status)
        status.failures = [copy.copy(failure) for failure in status.failures]
        if status.comparison:
            status.comparison = copy.copy(status.comparison)
        return cls(finding, status, is_paused, stalls)


class Assessor:
    def __init__(self) -> None:
        self._load_advanced_at = -math.inf

    def assess(
        self, cases: Sequence[Case], settings: Settings, source: SourceStatus | None = None
    ) -> None:
        """Sets the state, the reasons and the estimates of each case's status."""
        now, interval = time.monotonic(), settings.poll_interval
        demands = {}
        for finding in (case.finding for case in cases if not case.is_paused):
            status = finding.status
            if finding.demand:
                demands[status.capture] = finding.demand
            if is_load_advancing(status, time_limit_of(finding.settings, interval)):
                advanced_at = finding.read_at - min(load.idle_seconds for load in status.loads)
                self._load_advanced_at = max(self._load_advanced_at, advanced_at)
        passes = Passes(settings.compare_share, demands)
        for case in cases:
            read_at = case.finding.read_at
            add_estimates(case.status, passes)
            given = Circumstances(
                poll_interval=interval,
                source=source,
                is_paused=case.is_paused,
                is_read=case.finding.is_read,
                stalls=case.stalls,
                age=now - read_at,
                loads_idle=read_at - self._load_advanced_at,
            )
            judge(case.status, case.finding.settings, given)

"""From figures to a state and its reasons in words. Nothing here does I/O."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pcdc_async.config import CaptureSettings
from pcdc_async.status.doubts import doubt_finding
from pcdc_async.status.model import (
    RANGE,
    BlockedBy,
    Comparison,
    Slowest,
    SourceStatus,
    State,
    Status,
)

WORST_FIRST: tuple[State, ...] = ("broken", "stalled", "behind", "new", "paused", "ok")
_FAR_AHEAD = 60
_UNREAD_AFTER = 60
_STARTING: tuple[State, str] = "new", "this process is starting the capture"
_PAUSED = "nothing is delivered until `pcdc-async resume`"


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """What bears on a capture's state beside its own figures."""

    poll_interval: float
    source: SourceStatus | None = None
    is_paused: bool = False
    is_read: bool = True
    stalls: Sequence[str] = ()
    """Those that a daemon knows of from within."""
    age: float = 0
    """Of the figures, in seconds."""
    loads_idle: float = math.inf
    """The seconds since any capture's load last advanced."""


def time_limit_of(settings: CaptureSettings, poll_interval: float) -> float:
    return settings.lease + settings.clock_skew + settings.throttle + poll_interval


def judge(status: Status, settings: CaptureSettings, given: Circumstances) -> None:
    """Set `state` and `reasons`."""
    time_limit = time_limit_of(settings, given.poll_interval)
    if given.is_paused:
        status.state = "paused"
        status.reasons = [_PAUSED, *filter(None, [status.error])]
        return
    # Loads share one budget of memory, and take their turn at it before they claim work.
    is_queued = bool(status.loads) and not status.leases and given.loads_idle <= time_limit
    found = list(_findings(status, time_limit, is_queued)) if given.is_read else [_STARTING]
    if status.comparison:
        found += _comparison_findings(status, status.comparison, time_limit, is_queued)
    found += [("stalled", stall) for stall in given.stalls if stall != status.error]
    if not any(state in ("broken", "stalled") for state, _ in found):
        found += _unexplained_lag(status, time_limit, is_queued, given.source)
    if status.doubt:
        found.append(doubt_finding(status.doubt, status.capture, time_limit))
    if given.source:
        found += _source_findings(given.source, time_limit)
    if given.age > _UNREAD_AFTER:
        age = duration(given.age)
        found.append(
            ("behind", f"these figures are {age} old: this process has yet to read new ones")
        )
    found.sort(key=lambda finding: WORST_FIRST.index(finding[0]))
    status.state = found[0][0] if found else "ok"
    status.reasons = list(dict.fromkeys(reason for _, reason in found))


def is_load_advancing(status: Status, time_limit: float) -> bool:
    """A worker that renews its lease on a hung call keeps a load from looking idle."""
    slowest = status.slowest, status.comparison and status.comparison.slowest
    is_stuck = status.failures or any(work and work.seconds > time_limit for work in slowest)
    return bool(status.loads and not is_stuck)


def _findings(status: Status, time_limit: float, is_queued: bool) -> Iterator[tuple[State, str]]:
    if status.error:
        yield "broken", status.error
    elif status.idle_seconds is None:
        yield "new", "no daemon has run this capture yet"
    elif status.method != "timestamp" and not status.comparison:
        yield "new", "no daemon has run this capture with `compare` yet"
    if status.failures:
        worst = max(status.failures, key=lambda failure: failure.attempts)
        noun = "range" if worst.track == RANGE else "partition"
        is_mixed = len({failure.track == RANGE for failure in status.failures}) > 1
        count = counted(status.failing_partitions, noun)
        if is_mixed:
            count = f"{status.failing_partitions:,} partitions and ranges"
        yield (
            "stalled",
            f"{count} failing; {noun} "
            f"{worst.partition} has failed {counted(worst.attempts, 'time')}: {worst.error}",
        )
    is_worked = (status.idle_seconds or 0) <= time_limit  # if not, that is the better reason
    if is_worked and (slowest := status.slowest) and slowest.seconds > time_limit:
        yield "stalled", _no_progress("partition", slowest)
    # Loads take turns, so one that waits behind another is not stuck.
    waited = min((load.idle_seconds for load in status.loads), default=0)
    if is_queued and waited > time_limit:
        yield "ok", f"the {status.loads[0].kind} waits its turn behind those of other captures"
    elif is_worked and not status.failures and waited > time_limit + _turn_seconds(status):
        yield (
            "stalled",
            f"no node has cut or worked the {status.loads[0].kind} for {duration(waited)}: "
            "read the daemons' logs",
        )
    if status.blocked_by:
        is_long = status.unsealed_seconds > time_limit
        yield "stalled" if is_long else "ok", _held(status.blocked_by)
    if status.conflict:
        yield "ok", status.conflict
    if status.lag_age_seconds:
        yield (
            "behind" if status.lag_age_seconds > time_limit else "ok",
            f"lag and backlog were measured {duration(status.lag_age_seconds)} ago: the index is "
            "slow to read, as it is during a large transaction",
        )
    if status.dead_letters:
        yield "ok", f"{counted(status.dead_letters, 'row')} set aside: see `dead-letters list`"
    if status.future_seconds > _FAR_AHEAD:
        yield (
            "ok",
            f"stamps lie up to {duration(status.future_seconds)} in the future, and such rows "
            f"wait {'for a pass' if status.comparison else 'until then'}: check `timezone`",
        )


def _comparison_findings(
    status: Status, comparison: Comparison, time_limit: float, is_queued: bool
) -> Iterator[tuple[State, str]]:
    """This also sets `is_overdue`."""
    every, oldest = comparison.every_seconds, comparison.oldest_seconds or 0
    idle_limit = time_limit + comparison.turn_seconds
    is_worked = comparison.idle_seconds <= idle_limit
    is_abandoned = not (is_worked or is_queued) and oldest > every + idle_limit
    # Ranges that were read together fall due together, and the last then waits for a whole pass.
    allowance = 0 if comparison.is_share_too_small else comparison.pass_seconds or 0
    comparison.is_overdue = is_abandoned or oldest > every + allowance + time_limit
    overdue = (
        f"the comparison is overdue: writes of the last {duration(oldest)} may be undelivered, "
        f"and compare_every is {duration(every)}"
    )
    if comparison.problem:
        yield "stalled", comparison.problem
    if is_worked and (slowest := comparison.slowest) and slowest.seconds > idle_limit:
        yield "stalled", _no_progress("range", slowest)
    if comparison.problem or status.failures:  # these explain it, and a failed range is left alone
        is_abandoned = False
    if is_abandoned:
        yield (
            "stalled",
            f"{overdue}. No node has compared the table for {duration(comparison.idle_seconds)}: "
            "check that a daemon is running, and read its log",
        )
    elif comparison.is_overdue:
        yield "behind", overdue
    elif status.compared_seconds is None and not status.loads and not comparison.problem:
        yield "ok", "some rows have yet to be compared for the first time"
    if comparison.is_share_too_small:
        yield (
            "behind" if comparison.is_overdue else "ok",
            f"compare_share = {comparison.share:g} is too small for this table: one process needs "
            f"about {duration(comparison.pass_seconds or 0)} for a pass, and compare_every is "
            f"{duration(every)}. Raise compare_share to {comparison.share_needed:g}, or raise "
            "compare_every",
        )


def _source_findings(source: SourceStatus, time_limit: float) -> Iterator[tuple[State, str]]:
    if fault := not_replicating(source):
        yield "behind", f"{fault}, so newer writes do not reach us"
    elif source.lag_seconds and source.lag_seconds > time_limit:
        name = "this node of the cluster" if source.cluster else "the replica"
        yield "behind", f"{name} lags by {duration(source.lag_seconds)}"


def not_replicating(source: SourceStatus) -> str | None:
    error = f" (error {source.error_number})" if source.error_number else ""
    if source.replication == "stopped":
        return f"replication has stopped{error}"
    if source.replication == "connecting":
        return f"the replica cannot reach its primary{error}"
    return None


def _may_have_just_come(lag: float, time_limit: float, source: SourceStatus | None) -> bool:
    """Whether a row with a stamp of this age may have reached the source only a moment ago."""
    if not (source and source.may_lag) or not_replicating(source):
        return False
    return source.lag_seconds is None or lag <= source.lag_seconds + time_limit


def _turn_seconds(status: Status) -> float:
    """A node that waits for its `compare_share` writes nothing meanwhile, but is not idle."""
    return status.comparison.turn_seconds if status.comparison else 0


def _no_progress(noun: str, slowest: Slowest) -> str:
    cause = slowest.error or "its handler call is slow or hung, or the process keeps dying"
    return (
        f"{noun} {slowest.partition} has made no progress for {duration(slowest.seconds)}, "
        f"last on {slowest.node}: {cause}"
    )


def _unexplained_lag(
    status: Status, time_limit: float, is_queued: bool, source: SourceStatus | None
) -> Iterator[tuple[State, str]]:
    lag, idle = status.live_lag_seconds or 0, status.idle_seconds or 0
    # With `compare`, an overdue comparison still shows that no daemon is running.
    may_be_new = bool(status.comparison) and _may_have_just_come(lag, time_limit, source)
    has_waited = lag > time_limit and not may_be_new
    has_work = has_waited or status.pending_partitions or status.loads
    idle_limit = time_limit + (0 if has_waited else _turn_seconds(status))
    # A worker renews its lease, so one that is merely slow never looks idle.
    if has_work and idle > idle_limit and not is_queued:
        yield (
            "stalled",
            f"changes are waiting, and no node has worked on this capture for {duration(idle)}: "
            "check that a daemon is running, and read its log",
        )
    elif lag > time_limit and may_be_new:
        yield (
            "behind",
            f"the oldest undelivered change is {duration(lag)} old, which includes the time that "
            "it took to reach this server",
        )
    elif lag > time_limit:
        nodes = ", ".join(sorted({lease.node for lease in status.leases}))
        yield (
            "behind",
            f"the oldest undelivered change is {duration(lag)} old"
            + (f": if that keeps rising, the handler on {nodes} is slow or hung" if nodes else ""),
        )


def _held(by: BlockedBy) -> str:
    if by.connection_id is None:
        return f"the seal is held by a {by.kind} that has no connection: see XA RECOVER"
    age = "" if by.age_seconds is None else f", open for {duration(by.age_seconds)}"
    return (
        f"the seal is held by a {by.kind} of connection {by.connection_id} (user {by.user}{age}): "
        f"let it end, or run KILL {by.connection_id}"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    for unit, length in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{round(seconds, 1 if seconds < 10 else 0):g} s"

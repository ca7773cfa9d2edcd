"""What `status` prints for a person. Nothing here does I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pcdc_async.status.model import RANGE, Failure, Holder, SkippedTable, SourceStatus, Status
from pcdc_async.status.source import source_lines
from pcdc_async.status.verdict import WORST_FIRST, counted, duration

_FEW = 20
"""So many blocks of details are printed. With more captures, each block is shorter too."""
_MOST_ROWS = 100
"""Beyond so many, the table has only the captures that are behind or worse."""
_FAILURES_SHOWN = _NAMES_SHOWN = 5
_HEADINGS = "CAPTURE", "STATE", "LAG", "BACKLOG", "PENDING", "FAILING", "DEAD", "GUARANTEE"


def lines(
    statuses: Sequence[Status], skipped: Sequence[SkippedTable], source: SourceStatus | None = None
) -> Iterator[str]:
    return map(_printable, _lines(statuses, skipped, source))


def _lines(
    statuses: Sequence[Status], skipped: Sequence[SkippedTable], source: SourceStatus | None
) -> Iterator[str]:
    ranked = sorted(
        statuses, key=lambda s: (WORST_FIRST.index(s.state), not (s.reasons or s.loads))
    )
    is_few = len(statuses) <= _FEW
    listed = max(
        _MOST_ROWS, sum(status.is_stalled or status.state == "behind" for status in ranked)
    )
    yield from _table(ranked[:listed])
    if len(ranked) > listed:
        yield f"and {len(ranked) - listed:,} more: see --json"
    # Captures of which the same is said share a block, as they do when no daemon has run.
    blocks: dict[tuple[str, ...], list[str]] = {}
    for status in ranked:
        if details := tuple(_details(status, is_few, len(statuses) > 2)):
            blocks.setdefault(details, []).append(status.capture)
    for details, names in list(blocks.items())[:_FEW]:
        yield from ("", f"{_listed(names)}:", *(f"  {line}" for line in details))
    if more := sum(map(len, list(blocks.values())[_FEW:])):
        yield from ("", f"--json has the details of {more:,} more")
    if skipped:
        by_reason: dict[str, list[str]] = {}
        for table in skipped:
            by_reason.setdefault(table.reason, []).append(table.table)
        yield from ("", "skipped:", *(f"  {_listed(ts)}: {why}" for why, ts in by_reason.items()))
    if source:
        yield from source_lines(source)
    if not is_few:
        counts = Counter(status.state for status in ranked)
        summary = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        yield from ("", summary + f", {len(skipped):,} skipped" * bool(skipped))


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)


def _table(statuses: Sequence[Status]) -> Iterator[str]:
    rows: list[tuple[str, ...]] = [_HEADINGS, *map(_cells, statuses)]
    if any(status.method != "timestamp" for status in statuses):
        column = ["COMPARED", *map(_compared, statuses)]
        rows = [(*row[:3], cell, *row[3:]) for row, cell in zip(rows, column, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _cells(status: Status) -> tuple[str, ...]:
    """A figure is `?` if it is not known, and `-` if the capture has no such figure."""
    is_unstamped = status.method == "compare" and not status.error
    lag = backlog = absent = "-" if is_unstamped else "?"
    if status.lag_seconds is not None:
        lag = duration(status.lag_seconds)
    if status.has_backlog and (status.lag_seconds is not None or is_unstamped):
        backlog = f"{status.backlog_rows:,}{'+' * status.backlog_is_partial}"
    counts = status.pending_partitions, status.failing_partitions, status.dead_letters
    guarantee = status.guarantee or absent
    return status.capture, status.state, lag, backlog, *map(str, counts), guarantee


def _compared(status: Status) -> str:
    if status.compared_seconds is None:
        return "-" if status.method == "timestamp" else "?"
    return duration(status.compared_seconds)


def _details(status: Status, with_passes: bool, is_one_of_several: bool) -> Iterator[str]:
    yield from status.reasons
    passes = status.comparison if with_passes else None
    is_long = passes and (passes.ranges > 1 or not is_one_of_several)
    if passes and is_long and passes.pass_seconds and not passes.is_share_too_small:
        yield (
            f"a pass over {counted(passes.ranges, 'range')} takes up to "
            f"{duration(max(passes.pass_seconds, 0.1))} at compare_share = {passes.share:g}"
        )
    for load in status.loads:
        left = f", about {duration(load.seconds_left)} to go" if load.seconds_left else ""
        yield f"{load.kind}: {load.rows_done:,} of {counted(load.rows_expected, 'row')}{left}"
    if status.loads and status.live_lag_seconds not in (None, status.lag_seconds):
        yield f"lag without the first load: {duration(status.live_lag_seconds or 0)}"
    for lease in status.leases:
        yield (
            f"{_name(lease)} is leased to {lease.node}, "
            f"worker {lease.worker_id}, for another {duration(lease.expires_in_seconds)}"
        )
    for failure in status.failures[:_FAILURES_SHOWN]:
        yield (
            f"{_name(failure)} is tried again in "
            f"{duration(failure.retry_in_seconds)}, after {counted(failure.attempts, 'failure')}: "
            f"{failure.error}"
        )
    if status.failing_partitions > _FAILURES_SHOWN:
        yield f"and {status.failing_partitions - _FAILURES_SHOWN} more: see --json"


def _name(work: Holder | Failure) -> str:
    if work.track == RANGE:
        return f"range {work.partition}"
    return f"partition {work.partition} ({work.track})"


def _printable(text: str) -> str:
    """An error may quote a row, whose line breaks and escape codes must not reach the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)

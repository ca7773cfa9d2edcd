"""What page.json holds. Nothing here does I/O."""

import time
from collections.abc import Collection, Sequence

from msgspec import Struct

from pcdc_async.state.lease import node_name
from pcdc_async.status.model import SkippedTable, Status
from pcdc_async.web.history import HISTORY_SECONDS, History, Point
from pcdc_async.web.monitor import View

_LONGEST_NOTE = 160


class Row(Struct, omit_defaults=True):
    """A line of the page's table. A figure is left out if it is zero, unknown or meaningless."""

    capture: str
    state: str
    lag: float | None = None
    """Without the first load. Zero is given, since it says more than no figure."""
    compared: float | None = None
    backlog: int = 0
    is_partial: bool = False
    rate: float = 0
    """The rows a second that this process has lately delivered."""
    note: str = ""


def page_data(view: View, history: History, opened: Collection[str] | None) -> dict[str, object]:
    """`captures` has the details and plots of those that are opened, or else of all."""
    rows, captures, wanted = [], [], set(opened or ())
    for status in view.statuses:
        points = [*history.points.get(status.capture, ()), view.points[status.capture]]
        rows.append(_row(status, points))
        if opened is None or status.capture in wanted:
            captures.append({"status": status, "points": points})
    return {
        "node": node_name(),
        "now": time.monotonic(),
        "span": HISTORY_SECONDS,
        "source": view.source,
        "rows": rows,
        "captures": captures,
        "skipped": [SkippedTable(table.table, table.reason) for table in view.skipped],
    }


def _row(status: Status, points: Sequence[Point]) -> Row:
    row = Row(status.capture, status.state, note=_note(status)[:_LONGEST_NOTE])
    (then, _, before, *_), (now, _, delivered, *_) = points[-3:][0], points[-1]
    seconds = max((now or 0) - (then or 0), 1)
    row.rate = round(max((delivered or 0) - (before or 0), 0) / seconds, 1) or 0
    if not status.error:
        row.lag, row.compared = _rounded(status.live_lag_seconds), _rounded(status.compared_seconds)
        row.backlog = status.backlog_rows
        row.is_partial = status.backlog_is_partial and status.backlog_rows > 0
    return row


def _note(status: Status) -> str:
    loads = (f"{x.kind}: {x.rows_done:,} of {x.rows_expected:,} rows" for x in status.loads)
    return next(iter([*status.reasons, *loads]), "")


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)

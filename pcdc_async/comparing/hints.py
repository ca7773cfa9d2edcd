"""Telling from the server's statistics whether a table may have changed. Nothing here does I/O."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pcdc_async.state.ledger import Marks

SHORTEST_INTERVAL = 0.1
"""Between two surveys."""

_SETTLED_AFTER = timedelta(seconds=1.05)


@dataclass(frozen=True, slots=True)
class Hint:
    """It can miss a change, and so it is never a proof."""

    updated_at: datetime | None
    created_at: datetime | None
    rows: int | None


@dataclass(frozen=True, slots=True)
class News:
    """What a survey has found about one capture. A part is None if it could not be read."""

    now: datetime | None
    hint: Hint | None
    marks: Marks | None
    detours: int
    """This rises when another server has answered. A hint speaks only of its own server."""


class HintFollower:
    """Each call gets the server's time before it gave the hint, and answers for the time since
    the last call. Without a hint, anything may have happened."""

    def __init__(self) -> None:
        self._writes, self._definition = _TimeFollower(), _TimeFollower()
        self._rows: int | None = None

    def may_be_altered(self, hint: Hint | None, now: datetime | None) -> bool:
        return bool(hint and now and self._definition.has_moved(hint.created_at, now))

    def is_only_forgotten(self, hint: Hint | None) -> bool:
        """Ask this before `may_be_written`. A server with many tables drops the quiet ones from
        its cache, and with them the time of their last write."""
        return bool(hint and not hint.updated_at and hint.rows == self._rows)

    def may_be_written(self, hint: Hint | None, now: datetime | None) -> bool:
        if not (hint and now):
            return True
        rows, self._rows = self._rows, hint.rows
        return self._writes.has_moved(hint.updated_at, now) or rows != hint.rows


class _TimeFollower:
    """The times are whole seconds, so one more change in the same second does not move them. Each
    therefore counts a second time once its second has passed."""

    def __init__(self) -> None:
        self._last: datetime | None = None
        self._was_settled = True

    def has_moved(self, time: datetime | None, now: datetime) -> bool:
        is_settled = not time or abs(now - time) >= _SETTLED_AFTER
        has_moved = time != self._last or (is_settled and not self._was_settled)
        self._last, self._was_settled = time, is_settled
        return has_moved

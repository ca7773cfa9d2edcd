"""Telling from the server's statistics whether a table may have changed. Nothing here does I/O."""

from bisect import bisect
from collections.abc import Sequence
from datetime import datetime

import msgspec

from pcdc_async.state.ledger import Marks

SHORTEST_INTERVAL = 0.1
"""Between two surveys."""

_AGAIN_AFTER = (1.05,)
"""The times are whole seconds, so one more change in the same second does not move them."""
_AGAIN_AFTER_A_START = 1.05, 4, 16, 64, 256
"""Nor does the commit, however late, of another transaction that began in that second."""


class Hint(msgspec.Struct, frozen=True):
    """It can miss a change, and so it is never a proof."""

    updated_at: datetime | None
    created_at: datetime | None
    rows: int | None
    is_of_start: bool = False
    """On MariaDB, `updated_at` is when the last transaction began, and not when it committed."""


class News(msgspec.Struct, frozen=True):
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
        again = _AGAIN_AFTER_A_START if hint.is_of_start else _AGAIN_AFTER
        return self._writes.has_moved(hint.updated_at, now, again) or rows != hint.rows


class _TimeFollower:
    """A time that stays the same counts again when it reaches each of some ages."""

    def __init__(self) -> None:
        self._last: datetime | None = None
        self._ages_passed = 0

    def has_moved(
        self, time: datetime | None, now: datetime, again: Sequence[float] = _AGAIN_AFTER
    ) -> bool:
        passed = bisect(again, abs(now - time).total_seconds()) if time else 0
        has_moved = time != self._last or passed > self._ages_passed
        self._last, self._ages_passed = time, passed
        return has_moved

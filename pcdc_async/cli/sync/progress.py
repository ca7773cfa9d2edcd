"""How far each table of a running sync has come."""

import contextlib
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

from pcdc_async.api.errors import SetupError, Unavailable
from pcdc_async.delivery.calls import Delivery
from pcdc_async.delivery.redaction import error_text
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.service.member import Member
from pcdc_async.service.roster import Roster

_LONG_AGO = datetime(2000, 1, 1)


@dataclass(slots=True)
class Table:
    name: str
    rows_read: int = 0
    rows: int = 0
    """The server's estimate, until all are read."""
    is_done: bool = False
    """Whether its first load has ended, or with `--once` this run's work on it."""
    sent: int = 0
    """The rows and deletes that this process has delivered."""
    problem: str | None = None
    is_skipped: bool = False


class Progress:
    def __init__(self, roster: Roster) -> None:
        self.tables: dict[str, Table] = {}
        self._roster = roster
        self._counted: WeakKeyDictionary[Delivery, int] = WeakKeyDictionary()
        """A capture that is started again, as by `resume`, counts from zero."""

    @property
    def sent(self) -> int:
        return sum(table.sent for table in self.tables.values())

    @property
    def is_settled(self) -> bool:
        return all(table.is_done or table.is_skipped for table in self.tables.values())

    @property
    def outage(self) -> Unavailable | None:
        """The destination's error, if it has been down for each table that has started."""
        errors = [runner.delivery.empty_batch_error for runner in self._roster.runners.values()]
        outages = [error for error in errors if isinstance(error, Unavailable)]
        return outages[0] if outages and len(outages) == len(errors) and not self.sent else None

    async def read(self) -> None:
        """A table that is done costs no query."""
        members = dict(self._roster.members)
        for name in self.tables.keys() - members.keys():  # it was dropped or paused
            self.tables[name].is_skipped = True
        for name, member in members.items():
            table = self.tables.setdefault(name, Table(name))
            if not table.is_done:
                with contextlib.suppress(DatabaseError, SetupError):  # the captures report those
                    await self._read_state(table, member)
            table.problem, table.is_skipped = _problem(member), bool(member.problem)
            if member.runner:
                delivery = member.runner.delivery
                table.sent += delivery.rows_delivered - self._counted.get(delivery, 0)
                self._counted[delivery] = delivery.rows_delivered

    async def _read_state(self, table: Table, member: Member) -> None:
        if not member.runner:
            return
        capture, once_since = member.runner.capture, self._roster.launch.once_since
        if once_since:
            is_done = member.has_succeeded and not member.stopping.is_set()
        else:
            is_done = not await capture.store.ledger.is_loading(skips_old_rows=False)
        table.rows_read, table.rows = await capture.store.ledger_reports.totals(
            once_since or _LONG_AGO, capture.source.schema.table.estimated_rows
        )
        table.is_done = is_done and member.runner.delivery.empty_batch_error is None


def _problem(member: Member) -> str | None:
    if member.problem or not member.runner:
        return member.problem
    delivery = member.runner.delivery
    if refused := member.runner.sender.rows_set_aside:
        return f"rows that the destination has refused: {refused:,}. See `dead-letters list`"
    if delivery.empty_batch_error is not None:
        return error_text(delivery.empty_batch_error)
    return delivery.recent_errors[-1][1] if delivery.failures_in_a_row else None

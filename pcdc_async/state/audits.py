"""Each capture's audit: what shows a restore, what was noticed, and the lease on repairing it."""

from dataclasses import dataclass
from datetime import datetime

from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.state.lease import Leases, Term
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import ABSENT, AUDITS, CAPTURES, CaptureTables, micros
from pcdc_async.state.versions import KEPT_GAPS

_MOST_NOTICES = 100_000


@dataclass(frozen=True, slots=True)
class AuditRow:
    """sql/schema.sql explains the columns."""

    id: int
    mark_name: str
    mark: int
    birth: str | None
    landmarks: str | None
    reason: str | None
    needs_person: bool
    is_under_way: bool
    verified_seconds: float
    """Since the last pass ended, or since the capture began."""
    is_free: bool


@dataclass(frozen=True, slots=True)
class Past:
    """Which versions this state has given."""

    floor: int
    gaps: list[tuple[int, int]]
    birth: str | None

    def lost_after(self, version: int) -> int | None:
        """None if the state may have given that version, or else the last one that it did."""
        if version > self.floor:
            return self.floor
        return next((after for after, before in self.gaps if after < version < before), None)


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    """What has happened, in words."""
    surplus_after: int | None
    """A row that only the copy has is a fault if its version is higher. With None, it is none."""
    may_delete: bool = True


@dataclass(frozen=True, slots=True)
class OpenNotice:
    is_reborn: bool
    """Whether our tables were created anew, and no daemon has looked since."""
    reason: str | None
    noticed_at: datetime | None
    needs_person: bool
    error: str | None
    """That of the last pass."""
    is_free: bool
    idle_seconds: float


class Audits:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables, self._state = tables, tables.state

    async def register(self, mark_name: str) -> None:
        await self._tables.rows("register_audit", mark_name=mark_name)

    async def read(self) -> AuditRow | None:
        rows = await self._tables.rows("read_audit")
        return AuditRow(*rows[0]) if rows else None

    async def past(self) -> Past | None:
        """None if the capture has lost its row."""
        sql = self._tables.sql("read_past", kept=KEPT_GAPS, birth=_birth_sql(self._state))
        floor, gaps, born = (result.rows for result in await self._state.run(sql))
        return Past(floor[0][0], list(gaps), born[0][0]) if floor and born else None

    async def store(self, mark: int, birth: str | None, landmarks: str | None) -> None:
        await self._tables.rows("store_evidence", version=mark, birth=birth, landmarks=landmarks)

    async def notice(self, notice: Notice, needs_person: bool) -> None:
        await self._tables.rows(
            "notice",
            reason=notice.reason,
            surplus_after=notice.surplus_after,
            may_delete=notice.may_delete,
            needs_person=needs_person,
        )

    async def clear(self, before: datetime) -> bool:
        """Returns whether there was a notice from before that time."""
        try:
            (result,) = await self._state.run(self._tables.sql("clear_notice", before=before))
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
            return False
        return result.matched > 0


@dataclass(frozen=True, slots=True)
class Pass:
    position: str | None
    notice: Notice | None


class AuditLease(Term[Pass]):
    def __init__(self, leases: Leases, id: int) -> None:
        super().__init__(leases, leases.tables.state.table(AUDITS), id)

    async def checkpoint(self, position: str) -> None:
        await self._update("checkpoint_audit", position=position)

    async def finish(self, left: str | None) -> None:
        """`left` says in words what a person must still see to."""
        await self._update("finish_audit", ends_term=True, reason=left)

    async def _claim(self) -> Pass | None:
        every = self._settings.verify_every
        is_due = self._tables.sql("is_routine_due", micros=micros(every)) if every else False
        if not (row := await self._claimed_row("claim_audit", is_routine_due=is_due)):
            return None
        position, reason, surplus_after, may_delete = row
        return Pass(position, reason and Notice(reason, surplus_after, bool(may_delete)))


async def open_notices(state: StateServer) -> dict[str, OpenNotice]:
    sql = state.sql(
        "open_notices",
        audits=state.table(AUDITS),
        is_free=state.sql("is_free"),
        birth=_birth_sql(state),
        limit=_MOST_NOTICES,
    )
    try:
        born, found = await state.run(sql, "polls")
    except DatabaseError as error:
        if error.code not in ABSENT:
            raise
        return {}
    now = born.rows[0][0]
    return {name: OpenNotice(is_reborn(was, now), *values) for name, was, *values in found.rows}


def is_reborn(before: str | None, now: str | None) -> bool:
    """Each birth is a server and a time. On a replica, the same table has another time."""
    return bool(before and now and before != now and before.split("|")[0] == now.split("|")[0])


def _birth_sql(state: StateServer) -> Sql:
    return state.sql("birth", whoami=state.sql("whoami"), name=CAPTURES)

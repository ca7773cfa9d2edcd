"""Each capture's audit: what shows a restore, what was noticed, and the lease on repairing it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.state.lease import Leases, Term
from pcdc_async.state.server import StateServer
from pcdc_async.state.tables import ABSENT, AUDITS, CAPTURES, CaptureTables, micros


class AuditRow(msgspec.Struct, frozen=True):
    """sql/schema.sql explains the columns."""

    id: int
    mark_name: str
    mark: int
    birth: str | None
    birth_now: str | None
    landmarks: str | None
    reason: str | None
    needs_person: bool
    is_due: bool
    """Whether a pass may be claimed."""
    floor: int
    gap_after: int | None
    """Where the earliest gap begins that holds one of the versions that were asked about."""


class Notice(msgspec.Struct, frozen=True):
    reason: str
    """What has happened, in words."""
    surplus_after: int | None
    """A row that only the copy has is a fault if its version is higher. With None, it is none."""
    may_delete: bool = True


class OpenNotice(msgspec.Struct, frozen=True):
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

    async def register(self, mark_name: str) -> AuditRow | None:
        """None if the account may not use our tables for this."""
        try:
            birth = _birth_sql(self._state)
            await self._tables.rows("register_audit", mark_name=mark_name, birth=birth)
            return await self.read((), with_landmarks=True)
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
            return None

    async def read(self, versions: Iterable[int], with_landmarks: bool = False) -> AuditRow | None:
        """None if the capture has lost one of its rows."""
        holds = (f"(after_version < {v:d} AND before_version > {v:d})" for v in versions)
        rows = await self._tables.rows(
            "read_audit",
            birth=_birth_sql(self._state),
            with_landmarks=with_landmarks,
            is_audit_due=_is_due_sql(self._tables),
            holds_a_version=Sql(" OR ".join(holds) or "FALSE"),
        )
        return AuditRow(*rows[0]) if rows else None

    async def recheck(self) -> None:
        """Have a pass made, though nothing is known to be wrong."""
        await self._tables.rows("recheck")

    async def store(self, mark: int, birth: str | None, landmarks: str | None) -> None:
        """Without `landmarks`, the stored ones stay."""
        await self._tables.rows("store_evidence", version=mark, born=birth, landmarks=landmarks)

    async def notice(self, notice: Notice, needs_person: bool) -> None:
        await self._tables.rows(
            "notice",
            reason=notice.reason,
            surplus_after=notice.surplus_after,
            may_delete=notice.may_delete,
            needs_person=needs_person,
        )

    async def clear(self, before: datetime, is_verified: bool = False) -> bool:
        """Returns whether there was a notice from before that time. One that waits for a repair
        stays, unless the copy `is_verified`."""
        sql = self._tables.sql("clear_notice", before=before, is_verified=is_verified)
        try:
            (result,) = await self._state.run(sql)
        except DatabaseError as error:
            if error.code not in ABSENT:
                raise
            return False
        return result.matched > 0


class Pass(msgspec.Struct, frozen=True):
    position: str | None
    notice: Notice | None


class AuditLease(Term[Pass]):
    def __init__(self, leases: Leases, id: int) -> None:
        super().__init__(leases, leases.tables.state.table(AUDITS), id)

    async def checkpoint(self, position: str) -> None:
        await self._update("checkpoint_audit", position=position)

    async def finish(self, left: str | None, rechecks: bool) -> None:
        """`left` says in words what a person must still see to."""
        pause = self._tables.sql("pause_before_recheck")
        await self._update("finish_audit", True, reason=left, rechecks=rechecks, pause=pause)

    async def _claim(self) -> Pass | None:
        if not (
            row := await self._claimed_row("claim_audit", is_audit_due=_is_due_sql(self._tables))
        ):
            return None
        position, reason, surplus_after, may_delete = row
        return Pass(position, reason and Notice(reason, surplus_after, bool(may_delete)))


def notice_columns_sql(state: StateServer) -> Sql:
    return state.sql("notice_columns", birth=_birth_sql(state), is_free=state.sql("is_free"))


def read_notice(values: Sequence[Any]) -> OpenNotice | None:
    """From the values of `notice_columns`, if there are any."""
    if not values:
        return None
    notice = OpenNotice(is_reborn(*values[:2]), *values[2:])
    return notice if notice.is_reborn or notice.reason or notice.error else None


def is_reborn(before: str | None, now: str | None) -> bool:
    """Each birth is a server and a time. On a replica, the same table has another time."""
    return bool(before and now and before != now and before.split("|")[0] == now.split("|")[0])


def _is_due_sql(tables: CaptureTables) -> Sql:
    every = tables.settings.verify_every
    is_routine_due = tables.sql("is_routine_due", micros=micros(every)) if every else False
    return tables.sql("is_audit_due", is_routine_due=is_routine_due)


def _birth_sql(state: StateServer) -> Sql:
    return state.sql("birth", whoami=state.sql("whoami"), name=CAPTURES)

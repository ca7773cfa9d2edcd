"""Whether the server is a primary, a replica or a node of a cluster, and how far behind it is."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql
from pcdc_async.server.database import Database, Purpose

Kind = Literal["primary", "replica", "read-only", "cluster node", "unknown"]
Replication = Literal["running", "connecting", "stopped"]
Variables = list[tuple[Any, ...]]
"""The names and values of those that show a cluster."""

_CHOOSE_AGAIN_AFTER = 300.0
"""Choosing is rare, since each statement that is denied costs a connection."""
_WORST_FIRST: tuple[Replication, ...] = "stopped", "connecting", "running"
_GROUP_APPLIER, _GROUP_RECOVERY = "group_replication_applier", "group_replication_recovery"
GROUP_CHANNELS = {_GROUP_APPLIER, _GROUP_RECOVERY}

# Places in a row of SHOW REPLICA STATUS. Versions rename the columns, but only add them at the end.
_RECEIVER, _APPLIER, _SECONDS_BEHIND, _RECEIVER_ERROR, _APPLIER_ERROR = 10, 11, 32, 34, 36
_BEFORE_THOSE = {"replica_by_status": 0, "replica_by_old_status": 0, "replica_by_mariadb_status": 2}


@dataclass(frozen=True, slots=True)
class Role:
    kind: Kind
    cluster: str | None = None
    """In words, if several nodes may take writes."""
    replication: Replication | None = None
    """That of the worst channel. None if there is none, or if the grants hide it."""
    lag_seconds: float | None = None
    error_number: int | None = None
    """Why replication does not run. The server's text is left out, since it may quote a row."""


@dataclass(frozen=True, slots=True)
class _Channel:
    replication: Replication | None
    lag_seconds: float | None = None
    error_number: int = 0


class RoleReader:
    """A reading is one packet, once we know which statements the server and the grants allow."""

    def __init__(self, database: Database, purpose: Purpose = "polls") -> None:
        self._database, self._purpose = database, purpose
        self._variables: Variables = []
        self._ways: list[str] = []
        """The ways to find replication that have not been refused, the best one first."""
        self._chosen_at, self._failovers = float("-inf"), 0

    async def read(self) -> Role:
        is_old = time.monotonic() > self._chosen_at + _CHOOSE_AGAIN_AFTER
        if is_old or self._failovers != self._database.failovers:
            self._begin_choice([])
        variables, role = await self._read_by_best_way()
        if variables != self._variables:  # the question about clusters was incomplete
            self._begin_choice(variables)
            _, role = await self._read_by_best_way()
        return role

    def _begin_choice(self, variables: Variables) -> None:
        ways = ["replica_by_status", "replica_by_old_status"]
        # Only the performance schema shows the channel of a group.
        ways.insert(0 if _is_in_cluster(variables) else len(ways), "replica_by_workers")
        ways = ["replica_by_mariadb_status"] if self._database.is_mariadb else ways
        self._variables, self._ways = variables, [*ways, "replica_by_threads"]
        self._chosen_at, self._failovers = time.monotonic(), self._database.failovers

    async def _read_by_best_way(self) -> tuple[Variables, Role]:
        for way in list(self._ways):
            try:
                return await self._read(way)
            except DatabaseError as error:
                if error.transient:
                    raise
                self._ways = [other for other in self._ways if other != way]
        try:
            return await self._read(None)
        except DatabaseError:
            self._chosen_at = float("-inf")  # a plugin may have gone, with its variables
            raise

    async def _read(self, way: str | None) -> tuple[Variables, Role]:
        asks = [query("cluster_variables"), _role_sql(self._variables)]
        asks += [query("may_see_threads")] * (way == "replica_by_threads")
        asks += [query(way, in_cluster=_is_in_cluster(self._variables))] if way else []
        variables, role, *found = await self._database.run(self._purpose, ";\n".join(asks))
        ((is_read_only, cluster),) = role.rows
        rows = found[-1].rows if found else ()
        others = [row for row in rows if GROUP_CHANNELS.isdisjoint(row)]
        kind: Kind = "primary" if found else "unknown"
        if cluster or others or is_read_only:
            kind = "cluster node" if cluster else "replica" if others else "read-only"
        if cluster or is_read_only:  # a group's only primary applies nothing
            others += [row for row in rows if row[0] == _GROUP_APPLIER]
        channels = [_channel(way, row) for row in others]
        in_use = [row for row in variables.rows if _is_in_cluster([row])]
        return in_use, _with_channels(kind, cluster, channels)


async def role_question(database: Database, purpose: Purpose) -> tuple[Sql, bool]:
    """The statement `role` for this server, and whether it is in a cluster of any kind."""
    variables = list(await database.rows(purpose, query("cluster_variables")))
    return _role_sql(variables), _is_in_cluster(variables)


def _role_sql(variables: Variables) -> Sql:
    asks = [query(name.lower()) for name, _ in variables]
    return query("role", clusters=Sql(", ".join([*asks, "NULL"])))


def _is_in_cluster(variables: Variables) -> bool:
    return any(value not in ("", "OFF") for _, value in variables)


async def first_allowed(database: Database, purpose: Purpose, names: Sequence[str]) -> str | None:
    """The first of these statements that the server knows and the account may run."""
    for name in names:
        try:
            await database.run(purpose, query(name))
            return name
        except DatabaseError as error:
            if error.transient:
                raise
    return None


def _channel(way: str | None, row: Sequence[Any]) -> _Channel:
    if way == "replica_by_workers":
        _, receiver, applier, lag, error = row
    elif way in _BEFORE_THOSE:
        row = row[_BEFORE_THOSE[way] :]
        receiver, applier, lag = row[_RECEIVER], row[_APPLIER], row[_SECONDS_BEHIND]
        error = row[_APPLIER_ERROR] or row[_RECEIVER_ERROR]
        # Azure's replicas get their log another way. Elsewhere, a replica whose receiver has
        # stopped knows its lag only until it has applied what it had received.
        if receiver == "No" and lag is not None and not error:
            receiver = "Yes"
    else:
        return _Channel(None)
    states = {receiver.lower(), applier.lower()}
    if states <= {"yes", "on"}:
        return _Channel("running", None if lag is None else max(round(float(lag), 3), 0))
    return _Channel("stopped" if states & {"no", "off"} else "connecting", None, int(error or 0))


def _with_channels(kind: Kind, cluster: str | None, channels: Sequence[_Channel]) -> Role:
    states, lags = {c.replication for c in channels}, [c.lag_seconds for c in channels]
    known = [lag for lag in lags if lag is not None]
    return Role(
        kind,
        cluster,
        replication=next((state for state in _WORST_FIRST if state in states), None),
        lag_seconds=max(known) if known and known == lags else None,
        error_number=max((channel.error_number for channel in channels), default=0) or None,
    )

"""Saying what kind of server the source is, and how fresh its data is. Nothing here does I/O."""

from collections.abc import Iterator

from pcdc_async.server.database import Database
from pcdc_async.server.role import Role
from pcdc_async.state.server import StateServer
from pcdc_async.status.model import SourceStatus
from pcdc_async.status.verdict import duration, not_replicating

_KINDS = {
    "primary": "is a primary",
    "replica": "is a replica",
    "read-only": "is read-only, like a replica",
    "unknown": "takes writes, and the grants hide whether it is also a replica",
    None: "has not told us what kind of server it is",
}
_NO_BARRIER = (
    "no commit barrier is in force: timestamps give the speed, and comparing finds late commits"
)


def describe_source(
    database: Database, state: StateServer, role: Role | None, lacks_barrier: bool
) -> SourceStatus:
    """`lacks_barrier` says that a capture uses both methods, and has no commit barrier."""
    source = SourceStatus(
        address=database.settings.address,
        is_one_of_several=database.has_met_others,
        state=state.name,
        is_state_on_source=bool(state.source) or state.is_on(database),
    )
    if role:
        source.kind, source.cluster, source.replication = role.kind, role.cluster, role.replication
        source.lag_seconds, source.error_number = role.lag_seconds, role.error_number
    source.notes = [*_server(source), *_freshness(source, database)]
    source.notes += [_NO_BARRIER] * lacks_barrier
    where = "on the source" if source.is_state_on_source else "and not on the source"
    source.notes.append(f"the state is kept in {state.name}, {where}")
    return source


def source_lines(source: SourceStatus) -> list[str]:
    return ["", "source:", *(f"  {note}" for note in source.notes)]


def _server(source: SourceStatus) -> Iterator[str]:
    kind = f"is a node of {source.cluster}" if source.cluster else _KINDS[source.kind]
    yield f"{source.address} {kind}"
    if source.is_one_of_several:
        yield "several servers have answered at this address, and we keep to one while we can"


def _freshness(source: SourceStatus, database: Database) -> Iterator[str]:
    if not source.may_lag:
        return
    relative = f"freshness is relative to {'this node' if source.cluster else 'the replica'}"
    if fault := not_replicating(source):
        yield f"{fault}, and {relative}"
    elif source.lag_seconds is not None:
        yield f"it lags by {duration(source.lag_seconds)}, so a write needs that long to reach us"
    else:
        yield f"its lag is not known, so {relative}" + _grant_for_lag(source, database)


def _grant_for_lag(source: SourceStatus, database: Database) -> str:
    if source.replication or (source.cluster and database.is_mariadb):  # no grant would help
        return ""
    grant = "SLAVE MONITOR ON *.*" if database.is_mariadb else "REPLICATION CLIENT ON *.*"
    return (
        f". Reading the lag needs {'SELECT ON performance_schema.*' if source.cluster else grant}"
    )

"""A capture's status. The field names are those of `status --json`."""

from datetime import datetime
from typing import Literal, Self

from msgspec import UNSET, Struct, UnsetType

from pcdc_async.sealing.samples import Blocker
from pcdc_async.server.role import Kind, Replication

State = Literal["ok", "paused", "new", "behind", "stalled", "broken"]
Method = Literal["timestamp", "compare", "both"]

RANGE = "range"
"""A range of the ledger is listed among the partitions, with this as its track."""


class SkippedTable(Struct):
    """A table that a pattern matches, and that is not captured."""

    table: str
    reason: str


class SourceStatus(Struct, kw_only=True):
    """The server that all captures read, and where their state is."""

    address: str
    kind: Kind | None = None
    """None if it could not be read."""
    cluster: str | None = None
    replication: Replication | None = None
    lag_seconds: float | None = None
    error_number: int | None = None
    is_one_of_several: bool
    state: str
    is_state_on_source: bool
    notes: list[str] = []
    """The same in words."""

    @property
    def may_lag(self) -> bool:
        return self.kind in ("replica", "read-only", "cluster node")


class BlockedBy(Struct):
    kind: str
    connection_id: int | None
    user: str | None
    age_seconds: float | None

    @classmethod
    def of(cls, blocker: Blocker) -> Self:
        age = None if blocker.age is None else round(float(blocker.age), 1)
        return cls(blocker.kind, blocker.connection_id, blocker.user, age)


class Failure(Struct):
    partition: int
    track: str
    attempts: int
    error: str
    retry_in_seconds: float


class Holder(Struct):
    partition: int
    track: str
    node: str
    worker_id: int
    expires_in_seconds: float


class Slowest(Struct):
    """The partition that workers have tried for longest without progress, failing ones aside."""

    partition: int
    seconds: float
    node: str
    error: str | None


class Tile(Struct):
    """A partition, as the page draws it."""

    id: int
    track: str
    state: Literal["complete", "held", "waiting", "failing"]
    rows: int


class Load(Struct):
    """A first load, a replay, or a backlog of several partitions."""

    kind: str
    rows_done: int
    rows_expected: int
    seconds_left: float | None
    idle_seconds: float = 0
    """Since any node last cut or worked one of its partitions."""


class Comparison(Struct, kw_only=True):
    """How the passes over a table are going."""

    ranges: int
    every_seconds: float
    share: float = 0
    pass_seconds: float | None = None
    """How long one process needs for a pass. None until the first pass has measured that."""
    share_needed: float | None = None
    """A `compare_share` at which a pass keeps within `compare_every`."""
    turn_seconds: float = 0
    """The longest that a node waits for its share between two ranges."""
    oldest_seconds: float | None
    """`compared_seconds`, but a range that was never compared counts with its own age. None
    during the first pass."""
    is_overdue: bool = False
    idle_seconds: float
    """Since any node last worked on a range."""
    problem: str | None
    """What is wrong with the keys of some rows."""
    slowest: Slowest | None

    @property
    def is_share_too_small(self) -> bool:
        return (self.pass_seconds or 0) > self.every_seconds


class Doubt(Struct):
    """Why the destination may be wrong although all changes were delivered."""

    reason: str
    needs_person: bool
    """If not, a daemon sees to it."""
    noticed_at: datetime | None = None
    error: str | None = None
    """That of the last attempt to verify it."""
    idle_seconds: float = 0
    """For how long no node has held the repair."""


class Status(Struct):
    capture: str
    database: str
    table: str
    method: Method = "timestamp"
    state: State = "ok"
    reasons: list[str] = []
    error: str | None = None
    """Why the capture could not be read to the end. Fields may then be missing or too low."""
    lag_seconds: float | None = None
    live_lag_seconds: float | None = None
    """Without the first load, whose stamps may be years old."""
    lag_age_seconds: float = 0
    """How long ago lag and backlog were measured, if that is too costly to do each time."""
    compared_seconds: float | None = None
    """Every write that is older has been delivered, whatever it stamped."""
    unsealed_seconds: float = 0
    """The age of the oldest change that is in no partition yet."""
    future_seconds: float = 0
    """How far the newest stamp lies ahead of the clock."""
    idle_seconds: float | None = None
    """Since any node last wrote to the progress table or to a range. None: none ever has."""
    backlog_rows: int = 0
    backlog_is_partial: bool = False
    pending_partitions: int = 0
    failing_partitions: int = 0
    dead_letters: int = 0
    guarantee: str | None = None
    """None if it could not be read, or if nothing is polled, so that no barrier is needed."""
    blocked_by: BlockedBy | None = None
    conflict: str | None = None
    """Says that a running process has this capture's name and another handler."""
    doubt: Doubt | None = None
    slowest: Slowest | None = None
    failures: list[Failure] = []
    leases: list[Holder] = []
    loads: list[Load] = []
    partitions: list[Tile] = []
    comparison: Comparison | UnsetType = UNSET
    """Left out unless the capture has a ledger."""

    @property
    def has_backlog(self) -> bool:
        """With no stamp, the only rows that are known to wait are those of a load or a trigger."""
        return self.method != "compare" or self.backlog_rows > 0

    @property
    def lacks_barrier(self) -> bool:
        """Whether it is left to comparing to find late commits."""
        return self.method == "both" and self.guarantee == "none"

    @property
    def is_stalled(self) -> bool:
        return self.state in ("stalled", "broken")

"""What a probe reports about the writes that are under way. Nothing here does I/O."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol

from pcdc_async.server.clock import Glance
from pcdc_async.source.table import TableName


class Blind(Exception):
    """The probe cannot see every write. The text says why, and what would let it."""


@dataclass(frozen=True, slots=True)
class Blocker:
    """A statement or transaction that may yet commit a write."""

    kind: str
    connection_id: int | None = None
    user: str | None = None
    age: float | None = None
    began: tuple[float, float] | None = None
    """A statement's earliest and latest start, on our monotonic clock."""
    transaction: tuple[datetime, object] | None = None
    """When a statement's transaction started, and its id once it has written."""

    def follows(self, earlier: "Blocker") -> bool:
        """Whether the connection's earlier statement has ended, and this is another one."""
        if self.began and earlier.began and self.began[0] > earlier.began[1]:
            return True
        if not earlier.transaction:
            return False
        # A transaction cannot end inside a statement that has taken its stamp.
        (started, id), (now_started, now_id) = earlier.transaction, self.transaction or (None, None)
        return started != now_started or (None not in (id, now_id) and id != now_id)

    def seen_again(self, now: "Blocker") -> "Blocker":
        """What we know of this blocker after a later sample."""
        return replace(now, began=self.began)


Blockers = dict[Hashable, Blocker]


@dataclass(frozen=True, slots=True)
class Sample:
    """Taken in the order of its fields."""

    statements: Blockers
    writers: Callable[[TableName], Blockers]
    prepared: Blockers
    clock: Glance | None = None


class Probe(Protocol):
    name: str

    @property
    def sample(self) -> Callable[[], Awaitable[Sample]]:
        """Raises Blind if the probe cannot prove that it sees every write."""

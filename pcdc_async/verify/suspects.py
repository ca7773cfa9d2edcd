"""Rows that have been seen to differ. There may be millions, so they wait in a temporary file."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pcdc_async.api.batch import Row
from pcdc_async.source.keys import Key
from pcdc_async.source.stamps import BEGINNING
from pcdc_async.state.partitions import DELETES, Track
from pcdc_async.verify.frontier import Frontier
from pcdc_async.verify.original import KEYS_AT_ONCE

OPEN, BUSY, UNDELIVERED = "open", "busy", "undelivered"

MOST_CHANGES = 6


@dataclass(slots=True)
class Suspect:
    id: str
    delivered_key: Row
    key: Key | None
    """As the source has it. Unknown for a hashed key that only the copy holds."""
    state: str = OPEN
    """Once it is settled: BUSY, UNDELIVERED, or the kind of difference."""
    deleted_at: datetime = BEGINNING
    """The newest note of its deletion."""
    last_write: tuple[Track, datetime] | None = None
    """Its track and stamp."""
    first_write: tuple[Track, datetime] | None = None
    changes: int = 0
    digests: set[bytes] = field(default_factory=set)
    """Of the rows that the source had at earlier looks."""
    looks: int = 0
    """In a row, at which it differed although `last_write` had been delivered. Under `compare`
    they need not be in a row, and the ledger is what shows the delivery."""
    hash: int | None = None
    """Under `compare`, as are the rest: the row's hash at the last look."""
    first_seen: datetime | None = None
    last_seen: datetime = BEGINNING
    """When `changes` last rose. Both times are the server's, in UTC."""
    group: int = 0
    """Pages keep a group together. It is the id of the key's range in the ledger."""

    def differs(self, kind: str, last_write: tuple[Track, datetime], frontier: Frontier) -> None:
        """Note one more look. A write may race it, which the next look shows as a new stamp."""
        self.first_write = self.first_write or last_write
        if last_write != self.last_write:
            self.last_write, self.changes, self.looks = last_write, self.changes + 1, 0
        self.looks = self.looks + 1 if frontier.has_passed(*last_write) else 0
        # An absent row has no stamp, and the note of its deletion is read one round later.
        if self.looks == (3 if last_write[0] == DELETES else 2):
            self.state = kind
        elif self.changes >= MOST_CHANGES and frontier.has_passed(*self.first_write):
            self.state = BUSY


class Suspects:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")  # private, and gone with the process
        self._file.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE suspects (id TEXT PRIMARY KEY, grp INT, state TEXT, pickle BLOB)
              WITHOUT ROWID;
            CREATE INDEX paged ON suspects (grp, id)""")

    def close(self) -> None:
        self._file.close()

    def put(self, suspects: Iterable[Suspect]) -> None:
        rows = ((s.id, s.group, s.state, pickle.dumps(s)) for s in suspects)
        self._file.executemany("REPLACE INTO suspects VALUES (?, ?, ?, ?)", rows)

    def clear(self, ids: Iterable[str]) -> None:
        self._file.executemany("DELETE FROM suspects WHERE id = ?", ((id,) for id in ids))

    def get_open(self, id: str) -> Suspect | None:
        sql = "SELECT pickle FROM suspects WHERE id = ? AND state = ?"
        row = self._file.execute(sql, (id, OPEN)).fetchone()
        return pickle.loads(row[0]) if row else None

    def pages(self, states: Collection[str], size: int = KEYS_AT_ONCE) -> Iterator[list[Suspect]]:
        """Suspects may be put or cleared between pages. One whose group rises may come twice."""
        marks, after = ", ".join("?" * len(states)), (0, "")
        sql = f"""SELECT pickle FROM suspects WHERE (grp, id) > (?, ?) AND state IN ({marks})
            ORDER BY grp, id LIMIT ?"""
        while rows := self._file.execute(sql, (*after, *states, size)).fetchall():
            page = [pickle.loads(data) for (data,) in rows]
            after = page[-1].group, page[-1].id
            yield page

    def counts(self) -> Counter[str]:
        rows = self._file.execute("SELECT state, COUNT(*) FROM suspects GROUP BY state")
        return Counter(dict(rows.fetchall()))

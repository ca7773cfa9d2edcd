"""What differs between a run that finds changes by timestamp and one that compares."""

import time
from collections import Counter

from tests.chaos import compare_writers, writers
from tests.chaos.compare_writers import BulkWriter, CompareWriter, StampedCompareWriter
from tests.chaos.faults import PROGRESS, RANGES
from tests.chaos.writers import WRITERS, Writer

_WATCH_EVERY = 0.1

STAMPS_ARE_DELIVERED = f"""
    NOT EXISTS (SELECT 1 FROM {PROGRESS} WHERE NOT is_complete)
    AND (SELECT MAX(upper_boundary) FROM {PROGRESS} WHERE track = 0)
      > (SELECT MAX(updated_at) FROM orders)"""


class ByTimestamp:
    def __init__(self):
        self.tables, self.lease_tables = writers.TABLE, [PROGRESS]
        self.writers, self.expected = [Writer] * WRITERS, list(writers.KINDS)
        self.settings, self.top_settings = {"hard_deletes": True}, {}
        self.written, self.seen = Counter(), Counter()

    def watch(self, store):
        pass

    def before_fault(self, db, number):
        pass

    def nothing_is_left(self, db, store, last_write):
        """Whether the daemons hold that they have delivered every stamp and every delete."""
        return db.one(f"""
            SELECT {STAMPS_ARE_DELIVERED}
              AND NOT EXISTS (SELECT 1 FROM zzz_pcdc_deletes_orders WHERE deleted_at >=
                (SELECT MAX(upper_boundary) FROM {PROGRESS} WHERE track = 1))""")


class ByComparing:
    def __init__(self, plan):
        self.tables, self.lease_tables = compare_writers.TABLES, [RANGES]
        self.expected = [*compare_writers.COUNTED, "truncated rows", "splits", "merges with rows"]
        if plan.stamp:
            self.lease_tables.append(PROGRESS)
            self.expected += compare_writers.UNSTAMPED
        else:
            self.tables += "; ALTER TABLE orders DROP updated_at"
        usual = StampedCompareWriter if plan.stamp else CompareWriter
        self.writers = [usual] * (WRITERS - 1) + [BulkWriter]
        self.settings = {
            "compare": True,
            "compare_every": 1,
            "timestamp_column": "updated_at" if plan.stamp else None,
            "partition_rows": compare_writers.bulk_rows(plan.rate / WRITERS) // 4,
        }
        self.top_settings = {"compare_share": 4}
        self.written, self.seen = Counter(), Counter()
        self._plan, self._ranges, self._watched_at = plan, {}, 0

    def watch(self, store):
        """Count splits and merges. It misses some, if a range has several between two looks."""
        if time.monotonic() < self._watched_at + _WATCH_EVERY:
            return
        rows = store(f"SELECT after_key, id, through_key, row_count FROM {RANGES}")
        for after, id, through, row_count in rows:
            old_id, old_through = self._ranges.get(after, (id, through))
            if id != old_id:  # only a split makes new ranges
                self.seen["splits"] += 1
            elif through != old_through:  # only a merge moves the end of a range
                self.seen["merges with rows" if row_count else "merges of empty ranges"] += 1
        self._ranges = {after: (id, through) for after, id, through, _ in rows}
        self._watched_at = time.monotonic()

    def before_fault(self, db, number):
        """TRUNCATE, so that the fault comes while its deletes are on their way.

        It comes after a fifth of the writes, since it hides the rows that were missing or stale
        until then. It hides no surplus row.
        """
        if number == (self._plan.faults + 1) // 5:
            rows = db.one("SELECT COUNT(*) FROM orders")
            db(f"TRUNCATE orders; {writers.SHARED_ROWS}")
            self.written["truncated rows"] += rows

    def nothing_is_left(self, db, store, last_write):
        """Whether the daemons hold that they have delivered every write, and have no note left."""
        ((is_compared, are_partitions_done, boundary),) = store(
            f"""SELECT (SELECT MIN(compared_at) > %s AND MIN(is_settled) FROM {RANGES})
                AND NOT EXISTS (SELECT 1 FROM zzz_pcdc_entries WHERE kind <> 2),
              NOT EXISTS (SELECT 1 FROM {PROGRESS} WHERE NOT is_complete),
              (SELECT MAX(upper_boundary) FROM {PROGRESS} WHERE track = 0)""",
            last_write,
        )
        if not (is_compared and self._plan.stamp):
            return is_compared
        newest = db.one("SELECT MAX(updated_at) FROM orders")
        return are_partitions_done and store.time(boundary) > newest

"""The two ways of seeing which writes are in flight. Each sample proves that it could see."""

import asyncio
import random
import secrets
import time
from collections import Counter
from collections.abc import Collection

from pcdc_async.config import CommitWait
from pcdc_async.mysql.drivers import Result
from pcdc_async.mysql.failures import DENIED, Code, DatabaseError
from pcdc_async.mysql.queries import OUR_READS, query
from pcdc_async.mysql.text import Sql
from pcdc_async.runtime.pacing import SharedCall
from pcdc_async.sealing.barrier import Barrier, OptionalBarrier
from pcdc_async.sealing.primary import Primary
from pcdc_async.sealing.samples import Blind, Blocker, Blockers, Sample
from pcdc_async.server.clock import Glance, with_glance
from pcdc_async.server.database import Database
from pcdc_async.source.table import TableName

_XA_DENIED = 1401

# InnoDB refreshes innodb_trx only after this long with no reader, whoever the reader is.
_CACHE_IDLE = 0.105
_FROZEN_AFTER = 10.0


def new_barrier(
    database: Database, mode: CommitWait, poll_interval: float, is_optional: bool = False
) -> Barrier:
    pause, tables = min(poll_interval / 10, 0.1), Counter[TableName]()
    kind = OptionalBarrier if is_optional else Barrier
    return kind(mode, Locks(database, tables, pause), Transactions(database, pause), tables)


class _ServerProbe:
    def __init__(self, database: Database, pause: float) -> None:
        self._database = database
        self._primary = Primary(database)
        self.sample = SharedCall(self._sample, pause)

    async def _sample(self) -> Sample:
        raise NotImplementedError

    async def _run(self, sql: str, grants: str) -> tuple[list[Result], Glance]:
        try:
            return await with_glance(self._database, self._primary.run, sql)
        except DatabaseError as error:
            if error.transient or error.code == Code.CANNOT_CONVERT:
                raise
            denied = error.code in DENIED or error.code == _XA_DENIED
            raise Blind(f"needs {grants}" if denied else str(error)) from None


class Locks(_ServerProbe):
    """Sees who holds a write lock on which table, through MySQL's performance schema."""

    name = "locks"

    def __init__(self, database: Database, tables: Collection[TableName], pause: float) -> None:
        """`tables` may change. Each sample covers those that are in it when the sample begins."""
        super().__init__(database, pause)
        self._tables = tables

    async def _sample(self) -> Sample:
        if self._database.is_mariadb:
            raise Blind("needs MySQL 8 or later")
        account = self._database.account
        writers: dict[TableName, Blockers] = {table: {} for table in self._tables}
        names = [(table.database, table.name) for table in writers] or [("", "")]
        each = (query("captured_table", database=database, name=name) for database, name in names)
        (statements, locks, prepared, proof), clock = await self._run(
            _sample_sql("locks_sample", tables=Sql(" UNION ALL ".join(each))),
            f"GRANT SELECT ON performance_schema.* TO {account}; "
            f"GRANT XA_RECOVER_ADMIN ON *.* TO {account};",
        )
        if reason := proof.rows[0][0]:
            raise Blind(f"cannot see: {reason}")
        for row in locks.rows:
            writers[TableName(*row[:2])][row[2:5]] = Blocker("transaction", *row[5:])
        return Sample(
            {row[:2]: Blocker("statement", *row[2:]) for row in statements.rows},
            writers.__getitem__,
            {row: Blocker(f"prepared XA transaction {row[3]}") for row in prepared.rows},
            clock,
        )


class Transactions(_ServerProbe):
    """Sees every running statement, and every InnoDB transaction that has changed something."""

    name = "transactions"

    async def _sample(self) -> Sample:
        give_up = time.monotonic() + _FROZEN_AFTER
        while True:
            try:
                if sample := await self._try_sample():
                    break
                problem = "is frozen, because something reads it more than ten times a second"
            except DatabaseError as error:
                if error.code != Code.CANNOT_CONVERT:
                    raise
                problem = "cannot be read on MySQL 9 while a statement with an emoji is running"
            if time.monotonic() > give_up:
                raise DatabaseError(
                    Code.LOCK_TIMEOUT,
                    f"information_schema.innodb_trx {problem}: "
                    'stop that, or use commit_wait = "locks"',
                )
            # Other pollers keep the cache from being idle. All back off until it is.
            self.sample.pause = min(max(self.sample.pause, _CACHE_IDLE) * 1.5, 1.5)
            await asyncio.sleep(random.uniform(_CACHE_IDLE, 2 * self.sample.pause))
        self.sample.pause = max(self.sample.pause * 0.8, _CACHE_IDLE)
        return sample

    async def _try_sample(self) -> Sample | None:
        asked = time.monotonic()
        (statements, _, transactions, _), clock = await self._run(
            _sample_sql("transactions_sample", nonce=secrets.token_hex(8)),
            f"GRANT PROCESS ON *.* TO {self._database.account};",
        )
        answered = time.monotonic()
        if not any(is_ours and has_nonce for _, is_ours, has_nonce, *_ in transactions.rows):
            return None
        writers: Blockers = {}
        by_connection = {}
        for _, is_ours, _, has_written, id, started, connection, user, age in transactions.rows:
            by_connection[connection] = started, id if has_written else None
            if has_written and not is_ours:
                writers[id] = Blocker("transaction", connection, user, age)
        # The process list names no statement, and gives its age only to the second. On MariaDB
        # even that is of no use: it starts anew with each statement inside a function or trigger.
        running: Blockers = {}
        for id, user, age in statements.rows:
            began = None if self._database.is_mariadb else (asked - age - 1.1, answered - age + 1.1)
            running[id] = Blocker("statement", id, user, age, began, by_connection.get(id))
        return Sample(running, lambda _: writers, {}, clock)


def _sample_sql(name: str, **values: object) -> Sql:
    ours, ours_within = OUR_READS
    return query(
        name, ours=ours, ours_within=ours_within, never_write=query("never_write"), **values
    )

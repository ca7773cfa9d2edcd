"""Making the mirror's tables, and following the source's columns.

The kit's `plan_columns` says what is due. A column that is gone is made invisible, not dropped: the
batch may come from a process with other `columns`, and only a replay could bring the values back.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import structlog

from pcdc_async import Batch, Column, SetupError
from pcdc_async.destination import (
    ColumnPlan,
    Record,
    Shard,
    by_name,
    common_type,
    foreign_rows_error,
    is_empty,
    merge,
    plan_columns,
)
from pcdc_async.toolkit import ROW_ID, DatabaseError, Session, literal, quote, table_name
from pcdc_plugins.mirror.catalog import check_engine, create_bookkeeping, describe
from pcdc_plugins.mirror.connections import LOCK_TIMEOUT
from pcdc_plugins.mirror.dialect import Dialect
from pcdc_plugins.mirror.key_change import empty_for_new_key, has_rows, key_rules, require_no_key
from pcdc_plugins.mirror.layout import DOES_NOT_FIT, Layout, definition
from pcdc_plugins.mirror.marks import forget_marks
from pcdc_plugins.mirror.shards import ShardColumns
from pcdc_plugins.mirror.tables import Table, read_record, refuse_the_source, write_record

log = structlog.get_logger()

# A value is out of range, is truncated, cannot be converted, or is no longer unique.
_VALUES_DO_NOT_FIT = {1062, 1264, 1265, 1292, 1366, 1406, 1416, 3140, 3144, 4025}
_ALTER_TIMEOUT = 86400.0  # if we give up, the server goes on, and the next attempt waits for it


@dataclass(frozen=True)
class Followed:
    table: Table
    record: Record
    columns: tuple[Column, ...]
    """Until the record changes, batches with these columns need no `follow`."""


class NeedsAlter(Exception):
    """`follow` must be called again, with `may_alter`."""


async def follow(
    session: Session,
    database: str,
    name: str,
    batch: Batch,
    shard: Shard | None,
    may_alter: bool,
    must_be_ours: bool,
) -> Followed | NeedsAlter:
    """Make the mirror ready for `batch`. If a call is interrupted, the next does the rest.

    The table keeps another key than the batch's only if the batch has nothing to write.
    """
    lock = literal(table_name("pcdc_mirror_", f"{database}.{name}"))
    # If we are stopped while we hold the lock, the server ends the session.
    ((locked,),) = await session.query(
        f"SET wait_timeout = 10; SELECT GET_LOCK({lock}, {20 if may_alter else 1})"
    )
    if not locked:
        raise DatabaseError(LOCK_TIMEOUT, f"{quote(database, name)} is still being altered")
    follower = _Follower(
        session, database, name, batch, shard, await Dialect.of(session), may_alter, must_be_ours
    )
    outcome: Followed | NeedsAlter
    try:
        outcome = await follower.run()
    except NeedsAlter as need:  # if it were raised, the pool would close the connection
        outcome = need
    await session.run(f"DO RELEASE_LOCK({lock}); SET wait_timeout = 28800")
    return outcome


class _Follower:
    def __init__(
        self,
        session: Session,
        database: str,
        name: str,
        batch: Batch,
        shard: Shard | None,
        dialect: Dialect,
        may_alter: bool,
        must_be_ours: bool,
    ) -> None:
        self.must_be_ours = must_be_ours
        self.session, self.database, self.name = session, database, name
        self.batch, self.shard, self.dialect, self.may_alter = batch, shard, dialect, may_alter
        self.sql = quote(database, name)
        self.keys = [key.lower() for key in batch.key_columns]
        self.source_column = shard.column_name.lower() if shard else None
        self._want(batch.columns)

    def _want(self, columns: Sequence[Column]) -> None:
        self.source = by_name(columns)
        self.wanted = {
            name: self.dialect.translate(column, key=name in self.keys)
            for name, column in self.source.items()
        }

    async def run(self) -> Followed:
        if ROW_ID in self.batch.columns and not self.dialect.has_invisible_columns:
            raise SetupError(
                f"the source has no key, so the mirror {self.sql} needs an INVISIBLE column, which "
                "its server lacks: set key_columns, or use MySQL 8.0.23, MariaDB 10.3.3 or later"
            )
        record = await read_record(self.session, self.database, self.name)
        table = await self._describe()
        if not table.columns:
            if record:
                log.warning("the mirror is gone: making it again", mirror=self.sql)
                await forget_marks(self.session, self.database, self.name)
            await self._create_table()
            table, record = await self._describe(), None
        else:
            await refuse_the_source(self.session, self.database, self.name, self.batch)
            if self.must_be_ours and not record and await has_rows(self.session, table):
                raise foreign_rows_error(f"the table {self.sql}")
        await check_engine(self.session, table)
        is_new = record is None
        if not table.has_key(self.keys):
            if record:
                rules = await key_rules(self.session, table, record, self.batch, self.source_column)
                if rules.ignores():
                    return Followed(table, record, ())
                self._require_alter()
                await empty_for_new_key(self.session, table, rules)
            else:
                self._require_alter()
                await require_no_key(self.session, table, self.batch)
            await create_bookkeeping(self.session, table)
            await ShardColumns(self.session, table).forget_all()
            await self._change_key(table)
            table = await self._describe()
        await create_bookkeeping(self.session, table)
        if is_new and self.shard:
            await ShardColumns(self.session, table).forget_all()
        record = record or Record(self.batch.version, self.batch.columns)
        record, columns = await self._follow_columns(table, record)
        record.source_column = self.source_column
        await write_record(self.session, self.database, self.name, record)
        return Followed(await self._describe(), record, columns)

    async def _follow_columns(
        self, table: Table, record: Record
    ) -> tuple[Record, tuple[Column, ...]]:
        """Return the new record, and the newest columns of this batch's source."""
        batch = self.batch
        if self.shard:
            shards = ShardColumns(self.session, table)
            newest = await shards.update(self.shard, batch)
            if not newest == batch.columns == record.columns:
                shapes = await shards.of_all() | ({batch.columns} if batch.hard_deletes else set())
                self._want(merge(shapes, record.columns, self.keys))
            plan = plan_columns(record, [*self.source.values()], record.version, table.columns)
            record = await self._adopt(table, record, plan)
            table = await self._describe()
            self._want(batch.columns)
        elif (plan := plan_columns(record, batch.columns, batch.version, table.columns)).is_newest:
            record = await self._adopt(table, record, plan)
            return record, record.columns
        else:
            newest = record.columns
        missing = [name for name in self.wanted if name not in table.columns]
        if missing and not is_empty(batch):
            await self._alter(lambda to: [f"ADD {to.definition(n)} INVISIBLE" for n in missing])
            record.hidden |= set(missing)
        return record, newest

    async def _adopt(self, table: Table, record: Record, plan: ColumnPlan) -> Record:
        before = by_name(record.columns)
        clauses = [
            f"DROP {quote(name)}"
            if name in table.generated or before[name] == ROW_ID
            else f"MODIFY {definition(replace(table.columns[name], nullable=True))} INVISIBLE"
            for name in plan.gone
        ]
        await self._alter(lambda layout: clauses + self._placements(layout, table, record))
        for name, column in self.source.items():
            if name not in table.columns or name in table.generated:
                continue
            allows_null = before.get(name, column).nullable or table.columns[name].nullable
            is_due = name in plan.retyped or (column.nullable and not allows_null)
            if is_due and not await self._convert(table, name):
                plan.record.unconverted.add(name)
        return plan.record

    def _placements(self, layout: Layout, table: Table, record: Record) -> list[str]:
        """Return clauses that add, show and move columns into the source's order."""
        unplaced = [
            name
            for name in by_name(record.columns)
            if name in self.source and name in table.columns
        ]
        clauses, place = [], "FIRST"
        for name in self.wanted:
            moved = name in unplaced and name != unplaced[0]
            if name not in table.columns:
                clauses.append(f"ADD {layout.definition(name)} {place}")
            elif (moved or name in record.hidden) and name not in table.generated:
                clauses.append(f"MODIFY {definition(table.columns[name])} {place}")
            if name in unplaced:
                unplaced.remove(name)
            place = f"AFTER {quote(name)}"
        return clauses

    async def _convert(self, table: Table, name: str) -> bool:
        if await self._change_type(table, name):
            return True
        # Such rows have changed at the source, but cannot arrive if we fail here.
        log.warning(
            "a column keeps its old type for now: the mirror has values that the new one lacks",
            mirror=self.sql,
            column=name,
        )
        # Nor can they arrive if the old type refuses their new values.
        old, new = table.columns[name], self.wanted[name]
        both = common_type(old, new, key=name in self.keys)
        if (both.type, both.charset) != (old.type, old.charset):
            self.wanted[name] = replace(both, name=new.name, nullable=new.nullable)
            with contextlib.suppress(SetupError):  # an index of the user's may not take that type
                await self._change_type(table, name)
            self.wanted[name] = new
        return False

    async def _change_type(self, table: Table, name: str) -> bool:
        """Give the column its wanted type, unless a value does not fit."""

        def clauses(layout: Layout) -> list[str]:
            if name in self.keys and layout.has_prefixes:  # it has outgrown the index
                return self._key_clauses(layout, table)
            return [f"CHANGE {quote(name)} {layout.definition(name)}"]

        try:
            await self._alter(clauses)
        except DatabaseError as error:
            if error.code not in _VALUES_DO_NOT_FIT:
                raise
            return False
        return True

    async def _change_key(self, table: Table) -> None:
        # This also takes AUTO_INCREMENT, which only a key may have, from a table of the user's.
        former = [
            f"MODIFY {definition(replace(table.columns[name], nullable=True))}"
            for name in table.key
            if name not in self.keys and name not in table.generated
            if table.columns[name] != ROW_ID
        ]
        await self._alter(lambda layout: former + self._key_clauses(layout, table))

    def _key_clauses(self, layout: Layout, table: Table) -> list[str]:
        clauses, place = ["DROP PRIMARY KEY"] * bool(table.key), "FIRST"
        for name in self.wanted:
            if name in self.keys and name not in table.columns:
                clauses.append(f"ADD {layout.definition(name)} {place}")
            elif name in self.keys and name not in table.generated:
                clauses.append(f"CHANGE {quote(name)} {layout.definition(name)}")
            if name in self.keys or name in table.columns:
                place = f"AFTER {quote(name)}"
        return [*clauses, f"ADD {layout.primary_key}"]

    def _require_alter(self) -> None:
        if not self.may_alter:
            raise NeedsAlter

    async def _alter(self, clauses: Callable[[Layout], list[str]]) -> None:
        if clauses(Layout(self.wanted, self.keys)):
            self._require_alter()
            sql = await self._define(lambda to: f"ALTER TABLE {self.sql} {', '.join(clauses(to))}")
            log.info("altered the mirror; compare or replay fills new columns in old rows", sql=sql)

    async def _define(self, statement: Callable[[Layout], str]) -> str:
        """Run the statement with the first layout that the server accepts, and return it."""
        layout = Layout(self.wanted, self.keys)
        while True:
            try:
                await self.session.run(sql := statement(layout), timeout=_ALTER_TIMEOUT)
                return sql
            except DatabaseError as error:
                if error.code not in DOES_NOT_FIT:
                    raise
                if not (other := layout.after(error.code)):
                    raise SetupError(
                        f"the mirror {self.sql} cannot have the source's columns and key: {error}. "
                        "Capture fewer columns, choose other key_columns, or CAST them in a view"
                    ) from None
                layout = other

    async def _describe(self) -> Table:
        return await describe(self.session, self.database, self.name, self.dialect.max_packet)

    async def _create_table(self) -> None:
        def statement(layout: Layout) -> str:
            columns = ", ".join(map(layout.definition, self.wanted))
            return (
                f"CREATE TABLE {self.sql} ({columns}, {layout.primary_key}) "
                "ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4"
            )

        await self._define(statement)

"""Making a table, and following the source's columns and key. The kit says what is due.

It all happens in one transaction. An ALTER waits for those who write, and each of them reads the
stored state after it has locked the table, so nobody writes by an outdated description.
"""

import secrets
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from pcdc_async import Batch, Column, SetupError
from pcdc_async.destination import (
    KeyRules,
    Record,
    Shard,
    by_name,
    common_type,
    foreign_rows_error,
    is_empty,
    merge,
    plan_columns,
)
from pcdc_plugins.postgres.alterations import change_type, drop_column
from pcdc_plugins.postgres.column_types import columns_to_hash, type_of
from pcdc_plugins.postgres.connections import Session
from pcdc_plugins.postgres.names import column_name, quote
from pcdc_plugins.postgres.notes import NOTES, Notes, Place, State, writer_name
from pcdc_plugins.postgres.tables import Table, describe, existing, hash_sql

log = structlog.get_logger()

_OUR_LOCKS = int.from_bytes(b"pcdc")


@dataclass(frozen=True)
class Followed:
    table: Table
    state: State
    newest: tuple[Column, ...]
    """The newest columns of the batch's source that any process has seen."""

    @property
    def has_work_left(self) -> bool:
        return bool(self.state.record.unconverted or self.state.record.hidden)


class Follower:
    """Makes the table ready for one batch."""

    def __init__(
        self, session: Session, place: Place, batch: Batch, shard: Shard | None, must_be_ours: bool
    ) -> None:
        self._session, self._place, self._batch, self._shard = session, place, batch, shard
        self._must_be_ours = must_be_ours
        self._notes = Notes(session, place)
        self._key = [name.lower() for name in batch.key_columns]
        self._source_column = shard.column_name.lower() if shard else None

    async def run(self) -> Followed:
        """The table keeps another key than the batch's only if the batch has nothing to write."""
        batch = self._batch
        await self._lock(self._place.sql)
        table = await describe(self._session, self._place)
        if table and not table.state and self._must_be_ours and await table.has_rows(self._session):
            raise foreign_rows_error(f"the table {self._place.sql}")
        await self._create_bookkeeping()
        if table and table.state:
            state = table.state
        else:
            state = await self._begin(table)
            table = await self._describe(state)
        if not table.has_key(self._key):
            if (await self._key_rules(table, state)).ignores():
                return Followed(table, state, batch.columns)
            await self._empty_for_new_key(table, state)
            table = await self._describe(state)
        newest, hashed_before = batch.columns, self._columns_to_hash(state)
        if batch.hard_deletes and table.key:
            await self._widen_key(table, state)
        else:
            newest = await self._follow_columns(table, state)
        table = await self._describe(state)
        if not table.key or self._columns_to_hash(state) - hashed_before:
            await self._index_key(table, state)
        state.record.source_column = self._source_column
        if not is_empty(batch):  # a capture that has sent no row cannot have overwritten one
            await self._join_writers()
        return Followed(await self._describe(state), state, newest)

    async def _lock(self, name: str) -> None:
        number = zlib.crc32(name.encode()) >> 1
        await self._session.execute(f"SELECT pg_advisory_xact_lock({_OUR_LOCKS}, {number})")

    async def _describe(self, state: State) -> Table:
        """Store the state, and read the table as it is now."""
        await self._notes.store(state)
        if not (table := await describe(self._session, self._place)):
            raise SetupError(f"the table {self._place.sql} was dropped while we altered it")
        return table

    async def _alter(self, clause: str) -> None:
        await self._session.execute(sql := f"ALTER TABLE {self._place.sql} {clause}")
        log.info("altered the table; compare or replay fills new columns in old rows", sql=sql)

    async def _create_bookkeeping(self) -> None:
        session, place = self._session, self._place
        found = await existing(session, place, NOTES, place.versions)
        if NOTES not in found:
            await self._lock(place.schema)  # IF NOT EXISTS fails if two sessions run it at once
            if not await session.fetch("SELECT FROM pg_namespace WHERE nspname = $1", place.schema):
                await session.execute(f"CREATE SCHEMA {quote(place.schema)}")
            await self._notes.create()
        if place.versions not in found:
            await session.execute(
                f'CREATE TABLE {place.versions_sql} (key text COLLATE "C" '
                f"CONSTRAINT {_index_name()} PRIMARY KEY, precedence bigint NOT NULL)"
            )

    async def _begin(self, table: Table | None) -> State:
        """Make the table, or take over one that a user has made."""
        batch = self._batch
        if not table:
            if await self._notes.state():
                log.warning("the table is gone: making it again", table=self._place.sql)
            await self._notes.forget()
            columns = ", ".join(map(self._definition, batch.columns))
            await self._session.execute(f"CREATE TABLE {self._place.sql} ({columns})")
        elif not table.has_key(self._key) and (table.key or await table.has_rows(self._session)):
            raise SetupError(
                f"the table {self._place.sql} must have the source's primary key, "
                f"{self._key_text}: alter it, or drop it"
            )
        record = Record(batch.version, batch.columns, source_column=self._source_column)
        state = State(record, by_name(batch.columns))
        if not (table and table.key):
            table = await self._describe(state)
            await self._add_missing(table, state, batch.columns)
            await self._index_key(await self._describe(state), state)
        return state

    def _definition(self, column: Column) -> str:
        """Only the key is NOT NULL: an old row has no value for a new column."""
        if (name := column_name(column.name)) != column.name:
            log.warning(
                "PostgreSQL cannot use the name of a column, so it has another",
                table=self._place.sql,
                column=column.name,
                stored_as=name,
            )
        return f"{quote(name)} {type_of(column)}"

    async def _add_missing(self, table: Table, state: State, columns: Sequence[Column]) -> None:
        for name, column in by_name(columns).items():
            if not table.field(column.name):
                await self._alter(f"ADD {self._definition(column)}")
                state.held[name] = column
            state.held.setdefault(name, column)

    async def _follow_columns(self, table: Table, state: State) -> tuple[Column, ...]:
        batch, record = self._batch, state.record
        columns, version, newest = batch.columns, batch.version, None
        if self._shard:
            newest = await self._notes.newest_columns(self._shard, batch)
            columns = merge(await self._notes.columns_of_shards(), record.columns, self._key)
            version = record.version
        known = state.held | by_name(columns)
        present = {name: field for name, c in known.items() if (field := table.field(c.name))}
        plan = plan_columns(record, columns, version, present)
        if not plan.is_newest:
            return record.columns  # the columns that only this batch has are left out of its rows
        state.record, source = plan.record, by_name(columns)
        for name in sorted(state.record.hidden):
            if name not in present or await drop_column(self._session, self._place, present[name]):
                state.record.hidden.remove(name)
                state.held.pop(name, None)
                state.dropped.add(name)
        if returned := state.dropped & source.keys():
            # A process with other `columns` may have caused the drop. With no marks the table
            # counts as restored, so the daemon repairs it, and that brings the values back.
            log.warning("dropped columns are back", table=self._place.sql, columns=sorted(returned))
            await self._notes.forget("mark")
            state.dropped -= returned
        await self._add_missing(table, state, columns)
        for name in plan.retyped:
            await self._retype(table, state, source[name])
        return newest or columns

    async def _widen_key(self, table: Table, state: State) -> None:
        """Deletes may come with the columns of a former key, so they change no other column."""
        for name, column in by_name(self._batch.columns).items():
            if name in self._key and (held := state.held.get(name)):
                await self._retype(table, state, common_type(held, column, key=True))
                if state.held[name] != held:
                    state.record.unconverted.add(name)

    async def _retype(self, table: Table, state: State, wanted: Column) -> None:
        name = wanted.name.lower()
        field, held = table.field(wanted.name), state.held[name]
        if not field or field.is_generated:
            return
        now = wanted
        if type_of(held) != type_of(wanted):
            is_key = name in self._key
            if name in state.hashed:  # the expression of the index depends on the type
                await self._drop_key_index(state)
            now = await change_type(self._session, self._place, field, held, wanted, is_key)
            if type_of(now) != type_of(wanted):
                state.record.unconverted.add(name)
        if held.name != wanted.name and field.name != column_name(wanted.name):
            await self._alter(f"RENAME {field.sql} TO {quote(column_name(wanted.name))}")
        state.held[name] = replace(now, name=wanted.name)

    def _columns_to_hash(self, state: State) -> set[str]:
        return columns_to_hash({name: state.held[name] for name in self._key})

    async def _index_key(self, table: Table, state: State) -> None:
        """Give the table its primary key, or a unique index of hashes if the key is too long."""
        hashed = self._columns_to_hash(state)
        await self._drop_key(table, state)
        fields = {name: field for name in self._key if (field := table.field(name))}
        name = _index_name()
        if not hashed:
            columns = ", ".join(field.sql for field in fields.values())
            await self._session.execute(
                f"ALTER TABLE {self._place.sql} ADD CONSTRAINT {name} PRIMARY KEY ({columns})"
            )
            return
        state.key_index = name
        state.key, state.hashed = tuple(self._key), hashed
        parts = (hash_sql(f.sql, f.type) if name in hashed else f.sql for name, f in fields.items())
        await self._session.execute(
            f"CREATE UNIQUE INDEX {state.key_index} ON {self._place.sql} ({', '.join(parts)})"
        )
        log.warning(
            "the key may be too long for a primary key, so a unique index has its hash",
            table=self._place.sql,
        )

    async def _drop_key(self, table: Table, state: State) -> None:
        await self._drop_key_index(state)
        if table.constraint:
            await self._alter(f"DROP CONSTRAINT {quote(table.constraint)}")

    async def _drop_key_index(self, state: State) -> None:
        if state.key_index:
            index = quote(self._place.schema, state.key_index)
            await self._session.execute(f"DROP INDEX IF EXISTS {index}")
        state.key_index, state.key, state.hashed = None, (), set()

    @property
    def _key_text(self) -> str:
        return f"({', '.join(quote(column_name(name)) for name in self._batch.key_columns)})"

    async def _key_rules(self, table: Table, state: State) -> KeyRules:
        return KeyRules(
            record=state.record,
            batch=self._batch,
            has_rows=await table.has_rows(self._session),
            source_column=self._source_column,
            name=f"the table {self._place.sql}",
            key=self._key_text,
            how_to_empty=f"run TRUNCATE TABLE {self._place.sql}",
        )

    async def _empty_for_new_key(self, table: Table, state: State) -> None:
        session, place = self._session, self._place
        await session.execute(f"LOCK TABLE {place.sql}")  # the rules must see every row
        rules = await self._key_rules(table, state)
        is_alone = await self._notes.writers(None) == {writer_name(self._batch)}
        state.record.key_change = rules.change(table.key, is_alone)
        log.warning(
            "the key has changed: emptying the table; compare or replay fills it",
            table=place.sql,
            key=rules.key,
        )
        await session.execute(f"TRUNCATE {place.sql}, {place.versions_sql}")
        await self._notes.forget("shard")
        await self._drop_key(table, state)
        for field in table.key_fields:
            await self._alter(f"ALTER {field.sql} DROP NOT NULL")
        key = [c for c in self._batch.columns if c.name.lower() in self._key]
        await self._add_missing(table, state, key)

    async def _join_writers(self) -> None:
        writers, ours = await self._notes.writers(self._shard), writer_name(self._batch)
        if ours not in writers:
            await self._notes.add_writer(self._shard, ours)
        if writers - {ours}:
            log.warning(
                "several captures write this table, and rows with equal keys overwrite each other",
                table=self._place.sql,
                captures=sorted({ours, *writers}),
            )


def _index_name() -> str:
    """Indexes and tables share their names, so the usual `orders_pkey` may be that of a table."""
    return f"zzz_pcdc_key_{secrets.token_hex(8)}"

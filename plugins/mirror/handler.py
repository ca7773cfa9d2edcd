"""The handler itself: its options, its start-up checks, and which errors a person must fix."""

import contextlib
from collections.abc import AsyncIterator, Collection, Hashable, Sequence
from functools import partial

import structlog
from pydantic import Field

from pcdc_async import Batch, Scope, SetupError, Unavailable, Verifiable
from pcdc_async.destination import (
    DestinationOptions,
    Shard,
    foreign_rows_error,
    precedence,
    version_keys,
)
from pcdc_async.toolkit import (
    DatabaseError,
    MySQLSettings,
    Session,
    Shared,
    SharedCheck,
    literal,
    quote,
)
from pcdc_plugins.mirror.connections import open_connections
from pcdc_plugins.mirror.dialect import Dialect, keeps_bytes
from pcdc_plugins.mirror.marks import raise_mark
from pcdc_plugins.mirror.reader import Reader, matches
from pcdc_plugins.mirror.tables import KEY_CHANGED, NO_TABLE, RECORDS, read_record, versions_table
from pcdc_plugins.mirror.target import DENIED, FULL, Target
from pcdc_plugins.mirror.values import Row
from pcdc_plugins.mirror.writer import DEADLOCK
from pcdc_plugins.mirror.writers import Writers

log = structlog.get_logger()

_NO_DATABASE = 1049
_CANNOT_PREPARE = 1461  # max_prepared_stmt_count is used up


class MirrorOptions(MySQLSettings, DestinationOptions):
    table: str | None = Field(None, min_length=1, max_length=64)
    connections: int = Field(4, ge=1)


class Mirror(Verifiable):
    Options = MirrorOptions
    json_as_text = True
    lazy_rows = True  # for `column_values` and `Batch.with_encoded_text`
    empty_batches = True

    def __init__(self, options: MirrorOptions) -> None:
        super().__init__(options)
        login = options.model_dump(exclude={"database", "table", *DestinationOptions.model_fields})
        key = Mirror, *login.items()
        self._connections = Shared(key, partial(open_connections, options, options.connections))
        self._check = SharedCheck((key, options.database))
        self._targets: dict[tuple[str, str, str], Target] = {}

    async def check(self) -> None:
        await self._check.run(self._probe)
        if self.options.existing_rows == "refuse" and self.options.table:
            await self._refuse_foreign_rows(self.options.database, self.options.table)

    async def _refuse_foreign_rows(self, database: str, name: str) -> None:
        """If the server does not answer now, the first batch makes the same check."""
        with contextlib.suppress(DatabaseError):
            async with self._connections.borrowed() as shared, shared.pool.session() as session:
                has_rows = await session.query(f"SELECT 1 FROM {quote(database, name)} LIMIT 1")
                if has_rows and not await read_record(session, database, name):
                    raise foreign_rows_error(f"the table {quote(database, name)}")

    async def _probe(self) -> None:
        records = quote(self.options.database, RECORDS)
        try:
            async with self._connections.borrowed() as shared, shared.pool.session() as session:
                await session.run(
                    f"SHOW TABLES FROM {quote(self.options.database)} LIKE '{RECORDS}'"
                )
                for statement in (
                    f"CREATE TABLE IF NOT EXISTS {records} (name INT PRIMARY KEY)",
                    f"REPLACE INTO {records} (name) VALUES ('')",
                    f"UPDATE {records} SET name = name",
                ):
                    await _check_rights(session, statement)
        except DatabaseError as error:
            if not error.transient:
                raise self._setup_error(error) from None
            log.warning("cannot use the mirror's server yet", error=str(error))

    async def start(self) -> None:
        await self._connections.get()

    async def handle(self, batch: Batch) -> None:
        if not batch.columns:
            raise ValueError("the mysql handler needs Batch.columns")
        target = await self._target(batch)
        for last_try in False, True:
            try:
                return await target.write(batch, last_try)
            except DatabaseError as error:
                if error.code == DEADLOCK and not last_try:
                    continue  # the server has undone our step, and the other side goes on
                if error.transient or error.code in FULL:
                    raise Unavailable(str(error)) from None
                if error.code in (*DENIED, _NO_DATABASE):
                    raise self._setup_error(error) from None
                target.forget()  # someone may have altered or dropped the mirror
                if last_try and error.code == KEY_CHANGED:
                    raise Unavailable("the mirror's key changed during the write") from None
                if last_try:
                    raise

    async def stop(self) -> None:
        try:
            while self._targets:
                await self._targets.popitem()[1].stop()
        finally:
            await self._connections.release()

    async def keys(self, scope: Scope) -> AsyncIterator[Sequence[Row]]:
        if reader := await self._reader(scope):
            async for keys in reader.keys():
                yield keys

    async def read(self, scope: Scope, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        if reader := await self._reader(scope):
            async for rows in reader.read(keys):
                yield rows

    def matches(self, scope: Scope, row: Row, copy: Row) -> bool:
        return matches(row, copy)

    async def checksum(self, scope: Scope) -> tuple[int, int] | None:
        reader = await self._reader(scope)
        return await reader.checksum() if reader else None

    async def encoded_columns(self, scope: Scope) -> Collection[str]:
        reader = await self._reader(scope)
        async with (await self._connections.get()).pool.session() as session:
            dialect = await Dialect.of(session)
        # A column that is missing will be made by a repair.
        here = {c.name: dialect.translate(c, key=False) for c in scope.columns}
        here |= reader.columns if reader else {}
        return [column.name for column in scope.columns if keeps_bytes(column, here[column.name])]

    def destination(self, table: str) -> Hashable:
        if self.options.source_column:
            return self  # a shard's rows are its own
        return self.options.address, self.options.database, self.options.table or table

    async def other_writers(self, scope: Scope) -> Collection[str]:
        return await (await self._target(scope)).other_writers()

    async def raise_mark(self, scope: Scope, name: str, version: int) -> int:
        database, mirror = self.options.database, self.options.table or scope.table
        return await (await self._connections.get()).run(
            quote(database, mirror),
            lambda session: raise_mark(session, database, mirror, scope, name, version),
        )

    async def written_after(self, scope: Scope, keys: Sequence[Row], version: int) -> list[Row]:
        database, mirror = self.options.database, self.options.table or scope.table
        rows, names = keys, scope.key_columns
        if shard := self._shard(scope):
            rows = [{shard.column_name: shard.name} | key for key in keys]
            names = shard.column_name, *names
        spelled = version_keys(rows, names)
        sql = (
            f"SELECT row_key FROM {versions_table(database, mirror)} "
            f"WHERE row_key IN {literal(spelled)} AND precedence > {precedence(version, True)}"
        )
        connections = await self._connections.get()
        found = await connections.run(quote(database, mirror), lambda session: session.query(sql))
        newer = {text.decode() for (text,) in found}
        return [key for key, text in zip(keys, spelled, strict=True) if text in newer]

    async def _target(self, source: Batch | Scope) -> Target:
        connections, shard = await self._connections.get(), self._shard(source)
        key = source.capture, source.database, source.table
        if key not in self._targets:
            database, name = self.options.database, self.options.table or source.table
            writers = Writers(database, name, source, shard)
            self._targets[key] = Target(
                connections, database, name, shard, writers, self.options.existing_rows == "refuse"
            )
        return self._targets[key]

    async def _reader(self, scope: Scope) -> Reader | None:
        connections, name = await self._connections.get(), self.options.table or scope.table
        return await Reader.open(
            connections, self.options.database, name, scope, self._shard(scope)
        )

    def _shard(self, source: Batch | Scope) -> Shard | None:
        column = self.options.source_column
        return Shard.of(column, source) if column else None

    def _setup_error(self, error: DatabaseError) -> SetupError:
        database, problem = quote(self.options.database), f"the mirror at {self.options.address}"
        if error.code == _NO_DATABASE:
            return SetupError(f"{problem} has no database: run CREATE DATABASE {database}")
        if error.code in DENIED:
            return SetupError(
                f"{problem}: {error}: run GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER "
                f"ON {database}.* TO {literal(self.options.user)}"
            )
        return SetupError(f"{problem}: {error}")


async def _check_rights(session: Session, statement: str) -> None:
    """Preparing runs nothing, and tests privileges before it looks for the table."""
    try:
        await session.run(f"PREPARE probe FROM {literal(statement)}; DEALLOCATE PREPARE probe")
    except DatabaseError as error:
        if error.code not in (NO_TABLE, _CANNOT_PREPARE):
            raise

"""The handler itself: its start-up checks, and which table each call is about."""

import contextlib
from collections.abc import AsyncIterator, Collection, Hashable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import structlog

from pcdc_async import Batch, Scope, SetupError, Unavailable, Verifiable
from pcdc_async.destination import Shard, foreign_rows_error, mark_key, precedence
from pcdc_async.toolkit import Shared, SharedCheck, read_secret
from pcdc_plugins.postgres.comparison import same
from pcdc_plugins.postgres.connections import Session, Work, open_connections
from pcdc_plugins.postgres.errors import DRIVER_ERRORS, translate
from pcdc_plugins.postgres.names import fitted, quote
from pcdc_plugins.postgres.notes import NOTES, Notes, Place, writer_name
from pcdc_plugins.postgres.options import PostgresOptions
from pcdc_plugins.postgres.reader import Reader
from pcdc_plugins.postgres.rows import Row, stored_keys
from pcdc_plugins.postgres.tables import describe, existing
from pcdc_plugins.postgres.target import Target

T = TypeVar("T")

log = structlog.get_logger()

_SET_UP = """
SELECT current_user, current_database(), current_setting('server_encoding'),
  has_database_privilege(current_database(), 'CREATE'),
  (SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
   FROM pg_namespace WHERE nspname = $1)"""


class Postgres(Verifiable):
    Options = PostgresOptions
    options: PostgresOptions
    json_as_text = True
    lazy_rows = True
    empty_batches = True
    default_batch_size = 10_000

    def __init__(self, options: PostgresOptions) -> None:
        super().__init__(options)
        password = read_secret(options.password_file)
        settings = options.url, password, options.connections, options.timeout
        self._schema = fitted(options.schema_name)
        self._connections = Shared((Postgres, *settings), partial(open_connections, *settings))
        self._check = SharedCheck((Postgres, *settings, self._schema))
        self._targets: dict[tuple[str, str, str], Target] = {}

    async def check(self) -> None:
        """If the server does not answer now, the first batch finds the same faults."""
        is_reachable = await self._check.run(partial(self._probe, self._check_set_up))
        if is_reachable and self.options.existing_rows == "refuse" and self.options.table:
            await self._probe(partial(self._refuse_foreign_rows, self._place(self.options.table)))

    async def _probe(self, work: Work[None]) -> bool:
        try:
            with self._translating():
                async with self._connections.borrowed() as connections:
                    await connections.run("", work)
        except Unavailable as error:
            log.warning("cannot use PostgreSQL yet", error=str(error))
            return False
        return True

    async def _check_set_up(self, session: Session) -> None:
        ((user, database, encoding, may_make_schemas, may_make_tables),) = await session.fetch(
            _SET_UP, self._schema
        )
        subject, schema = f"PostgreSQL at {self.options.address}", quote(self._schema)
        if encoding != "UTF8":
            raise SetupError(
                f"{subject} has the encoding {encoding}, which lacks some characters: use a "
                "database that was made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"
            )
        if may_make_tables is None and not may_make_schemas:
            raise SetupError(
                f"{subject} has no schema {schema}: in the database {quote(database)}, run "
                f"CREATE SCHEMA {schema} AUTHORIZATION {quote(user)}"
            )
        if may_make_tables is False:
            raise SetupError(
                f"{subject} does not let us make tables: in the database {quote(database)}, run "
                f"GRANT USAGE, CREATE ON SCHEMA {schema} TO {quote(user)}"
            )

    async def _refuse_foreign_rows(self, place: Place, session: Session) -> None:
        table = await describe(session, place)
        if table and not table.state and await table.has_rows(session):
            raise foreign_rows_error(f"the table {place.sql}")

    async def start(self) -> None:
        await self._connections.get()

    async def handle(self, batch: Batch) -> None:
        if not batch.columns:
            raise ValueError("the postgres handler needs Batch.columns")
        connections, place = await self._connections.get(), self._place(batch.table)
        if (key := (batch.capture, batch.database, batch.table)) not in self._targets:
            must_be_ours = self.options.existing_rows == "refuse"
            self._targets[key] = Target(connections, place, self._shard(batch), must_be_ours)
            wanted = quote(self.options.schema_name, self.options.table or batch.table)
            if wanted != place.sql:
                log.warning("a name over 63 bytes is shortened", table=wanted, stored_as=place.sql)
        with self._translating(place):
            await self._targets[key].write(batch)

    async def stop(self) -> None:
        try:
            while self._targets:
                await self._targets.popitem()[1].stop()
        finally:
            await self._connections.release()

    async def keys(self, scope: Scope) -> AsyncIterator[Sequence[Row]]:
        with self._translating(self._place(scope.table)):
            if reader := await self._reader(scope):
                async for keys in reader.keys():
                    yield keys

    async def read(self, scope: Scope, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        with self._translating(self._place(scope.table)):
            if reader := await self._reader(scope):
                async for rows in reader.read(keys):
                    yield rows

    def matches(self, scope: Scope, row: Row, copy: Row) -> bool:
        return row.keys() == copy.keys() and all(
            same(row[column.name], copy[column.name], column) for column in scope.columns
        )

    def destination(self, table: str) -> Hashable:
        if self.options.source_column:
            return self  # a shard's rows are its own
        return Postgres, self.options.address, self._place(table)

    async def other_writers(self, scope: Scope) -> Collection[str]:
        place, shard = self._place(scope.table), self._shard(scope)
        writers = await self._if_made(place, lambda session: Notes(session, place).writers(shard))
        return (writers or set()) - {writer_name(scope)}

    async def raise_mark(self, scope: Scope, name: str, version: int) -> int:
        place, key = self._place(scope.table), mark_key(scope, name)
        mark = await self._if_made(place, lambda s: Notes(s, place).raise_mark(key, version))
        return mark or 0

    async def written_after(self, scope: Scope, keys: Sequence[Row], version: int) -> list[Row]:
        place = self._place(scope.table)
        stored = stored_keys(keys, scope.key_columns, self._shard(scope))
        sql = f"SELECT key FROM {place.versions_sql} WHERE key = ANY($1) AND precedence > $2"
        found = await self._if_made(
            place, lambda session: session.fetch(sql, stored, precedence(version, True))
        )
        newer = {text for (text,) in found or ()}
        return [key for key, text in zip(keys, stored, strict=True) if text in newer]

    async def _if_made(self, place: Place, work: Work[T]) -> T | None:
        """Call `work` only if the table and our bookkeeping exist."""
        needed = {place.name, place.versions, NOTES}

        async def guarded(session: Session) -> T | None:
            return (
                await work(session) if await existing(session, place, *needed) == needed else None
            )

        with self._translating(place):
            return await (await self._connections.get()).run(place.sql, guarded)

    async def _reader(self, scope: Scope) -> Reader | None:
        connections = await self._connections.get()
        return await Reader.open(connections, self._place(scope.table), scope, self._shard(scope))

    def _place(self, table: str) -> Place:
        return Place(self._schema, fitted(self.options.table or table))

    def _shard(self, source: Batch | Scope) -> Shard | None:
        column = self.options.source_column
        return Shard.of(column, source) if column else None

    @contextlib.contextmanager
    def _translating(self, place: Place | None = None) -> Iterator[None]:
        try:
            yield
        except DRIVER_ERRORS as error:
            server = f"PostgreSQL at {self.options.address}"
            raise translate(error, f"{place.sql} in {server}" if place else server) from None

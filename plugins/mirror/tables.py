"""The mirror's table, and the record in which we store the columns that it follows."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from pcdc_async import Batch, Column, Scope, SetupError
from pcdc_async.destination import Record, names_of
from pcdc_async.toolkit import SERVER_SQL, DatabaseError, Session, literal, quote, table_name

FORMAT = 1
RECORDS = "zzz_pcdc_mirrors"
NO_TABLE = 1146
KEY_CHANGED = 1242  # to the server: a subquery has more than one row


@dataclass(frozen=True)
class Table:
    """The mirror as it is now. The keys of `columns` are names in lower case."""

    database: str
    name: str
    columns: dict[str, Column]
    key: dict[str, int | None]
    """The columns of the primary key, each with the length of its prefix if it has one."""
    generated: frozenset[str]
    max_packet: int

    @property
    def sql(self) -> str:
        return quote(self.database, self.name)

    def has_key(self, key_columns: Sequence[str]) -> bool:
        return self.key.keys() == names_of(key_columns)

    def holds_all_of(self, columns: Sequence[Column]) -> bool:
        """Whether any value of these columns fits here as it is."""
        here = [(c, self.columns[c.name.lower()]) for c in columns]
        return all(
            (ours.type, ours.charset) == (theirs.type, theirs.charset)
            or (theirs.type, ours.type) == ("json", "longtext")  # MariaDB's
            for theirs, ours in here
        ) and all(ours.nullable or not theirs.nullable for theirs, ours in here)

    @property
    def versions(self) -> str:
        return versions_table(self.database, self.name)


def versions_table(database: str, name: str) -> str:
    return quote(database, table_name("zzz_pcdc_versions_", name))


async def read_record(session: Session, database: str, name: str) -> Record | None:
    try:
        rows = await session.query(
            f"SELECT format, record FROM {quote(database, RECORDS)} WHERE name = {literal(name)}"
        )
    except DatabaseError as error:
        if error.code != NO_TABLE:
            raise
        return None
    if rows and rows[0][0] > FORMAT:
        raise SetupError(
            f"the mirror {quote(database, name)} has format {rows[0][0]}, "
            f"and this release knows only {FORMAT}: upgrade pcdc-async"
        )
    return msgspec.json.decode(rows[0][1], type=Record) if rows else None


async def write_record(session: Session, database: str, name: str, record: Record) -> None:
    values = literal((name, FORMAT, msgspec.json.encode(record)))
    await session.run(f"REPLACE INTO {quote(database, RECORDS)} VALUES {values}")


def same_key_sql(table: Table, record: Record) -> str:
    """Return a statement that fails with KEY_CHANGED if the key has changed since this record."""
    known = record.key_change.version if record.key_change else 0
    stored = "JSON_EXTRACT(CONVERT(record USING utf8mb4), '$.key_change.version')"
    return (
        f"SELECT (SELECT 1 UNION ALL SELECT 1 FROM {quote(table.database, RECORDS)} "
        f"WHERE name = {literal(table.name)} AND CAST({stored} AS SIGNED) > {known})"
    )


async def refuse_the_source(
    session: Session, database: str, name: str, source: Batch | Scope
) -> None:
    """A table of the source's name is the source, or a replica or the primary of it, if its server
    is the source's or holds the capture's progress."""
    has_same_name = (database.lower(), name.lower()) == (
        source.database.lower(),
        source.table.lower(),
    )
    if not has_same_name or await read_record(session, database, name):
        return
    ((server,),) = await session.query(SERVER_SQL)
    if server == source.server:
        raise SetupError(
            f"{quote(database, name)} would be mirrored onto itself: set another url or table"
        )
    progress = table_name("zzz_pcdc_progress_", source.capture)
    for (schema,) in await session.query(
        f"SELECT table_schema FROM information_schema.tables WHERE table_name = {literal(progress)}"
    ):
        raise SetupError(
            f"{quote(database, name)} would be mirrored onto itself: set another url or table. If "
            f"this server only holds a copy of the source, drop its {quote(schema, progress)}"
        )

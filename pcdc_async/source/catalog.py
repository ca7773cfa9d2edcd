"""What the server's catalog says of a table: its columns, its indexes and its engine."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pcdc_async.api.batch import Column
from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DENIED, Code, DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import quote
from pcdc_async.server.database import Database
from pcdc_async.source.keyset import Part
from pcdc_async.source.table import TableName

_Rows = Sequence[tuple[Any, ...]]


@dataclass(slots=True)
class Index:
    parts: list[Part] = field(default_factory=list)
    """Up to the first one that is an expression, or a column that we may not read."""
    is_whole: bool = True
    """Whether those are all of its parts."""
    is_unique: bool = False
    is_ordered: bool = False
    """A hash index, for one, cannot find a range."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(part.column for part in self.parts)

    def starts_with(self, column: Column, then: Sequence[Column]) -> bool:
        """Whether it starts with that column, and has no others but some of `then`."""
        columns = self.columns
        return self.is_whole and columns[0] == column and set(columns[1:]) <= set(then)


@dataclass(frozen=True, slots=True)
class Catalog:
    name: TableName
    kind: str
    engine: str | None
    estimated_rows: int
    row_bytes: int
    is_mariadb: bool
    fingerprint: str
    columns: dict[str, Column]
    """By name in lower case."""
    extras: dict[str, str]
    """By name: words such as `on update` and `auto_increment`."""
    clustered: set[Column]
    """The primary key's columns, or those of the unique index that InnoDB uses in its place."""
    indexes: dict[str, Index]


async def read_catalog(database: Database, table: TableName) -> Catalog:
    fingerprint, kinds, column_rows, index_rows = await _ask(database, table)
    if not kinds or not column_rows:  # dropped between two of the questions
        raise _missing(table)
    ((kind, *_, is_mariadb),) = kinds
    may_have_json = is_mariadb and any(row[1] == "longtext" for row in column_rows)
    text = await definition(database, table) if may_have_json and kind != "VIEW" else ""
    return _catalog(table, kinds[0], fingerprint[0][0], column_rows, index_rows, text)


async def read_catalogs(
    database: Database, tables: Iterable[TableName]
) -> dict[TableName, Catalog]:
    """Three statements for each schema, and no table is opened. One that is not seen is left out.

    This is not for reading rows: MariaDB's JSON columns show as LONGTEXT.
    """
    names, catalogs = defaultdict(set), {}
    for table in tables:
        names[table.database].add(table.name)
    for schema, some in names.items():
        sql = query("describe_many", database=schema, names=sorted(some))
        results = await database.run("polls", sql)
        kinds, columns, indexes = (_by_table(database, result.rows) for result in results)
        for name in some:
            table, key = TableName(schema, name), database.fold(name)
            if kinds[key] and columns[key]:
                fingerprint = f"{len(columns[key])}/{sum(row[-1] for row in columns[key])}"
                rows = [row[:-1] for row in columns[key]]
                catalogs[table] = _catalog(table, kinds[key][0], fingerprint, rows, indexes[key])
    return catalogs


def _by_table(database: Database, rows: _Rows) -> dict[str, list[tuple[Any, ...]]]:
    found = defaultdict(list)
    for row in rows:
        found[database.fold(row[0])].append(row[1:])
    return found


def _catalog(
    table: TableName,
    facts: tuple[Any, ...],
    fingerprint: str,
    column_rows: _Rows,
    index_rows: _Rows,
    text: str = "",
) -> Catalog:
    """`text` is the table's definition."""
    kind, engine, estimated_rows, row_bytes, is_mariadb = facts
    columns, extras, clustered = {}, {}, set()
    for name, type_, nullable, charset, collation, is_clustered, extra in column_rows:
        if f"CHECK (json_valid({quote(name)}))" in text and type_ == "longtext":
            type_, charset, collation = "json", None, None
        columns[name.lower()] = column = Column(name, type_, bool(nullable), charset, collation)
        extras[name] = (extra or "").lower()
        if is_clustered:
            clustered.add(column)
    indexes: dict[str, Index] = defaultdict(Index)
    for index_name, name, descending, prefix, is_unique, is_ordered in index_rows:
        index = indexes[index_name]
        index.is_unique, index.is_ordered = bool(is_unique), bool(is_ordered)
        index.is_whole &= (name or "").lower() in columns
        if index.is_whole:
            index.parts.append(Part(columns[name.lower()], bool(descending), prefix))
    return Catalog(
        name=table,
        kind=kind,
        engine=engine,
        estimated_rows=estimated_rows or 0,
        row_bytes=row_bytes or 0,
        is_mariadb=bool(is_mariadb),
        fingerprint=fingerprint,
        columns=columns,
        extras=extras,
        clustered=clustered,
        indexes=dict(indexes),
    )


async def definition(database: Database, table: TableName) -> str:
    """The table's CREATE TABLE, or nothing if the grants hide it."""
    try:
        rows = await database.rows("polls", query("definition", table=table.sql), table=table.sql)
    except DatabaseError as error:
        if error.code == Code.NO_TABLE:
            raise _missing(table) from None
        if error.code not in DENIED:  # as it is to an account that may read only some columns
            raise
        return ""
    return str(rows[0][1]) if rows else ""


async def _ask(database: Database, table: TableName) -> list[_Rows]:
    sql = query(
        "describe",
        table=table.sql,
        database=table.database,
        name=table.name,
        fingerprint=table.fingerprint_sql,
    )
    try:
        return [result.rows for result in (await database.run("polls", sql, table=table.sql))[1:]]
    except DatabaseError as error:
        if error.code in (Code.NO_TABLE, Code.NO_DATABASE):
            raise _missing(table) from None
        if error.code in DENIED:
            raise SetupError(
                f"table {table.sql} is missing, or may not be read. If it exists, run: "
                f"GRANT SELECT ON {table.sql} TO {database.account};"
            ) from None
        raise


def _missing(table: TableName) -> SetupError:
    return SetupError(
        f"table {table.sql} does not exist: unless it was dropped or renamed, check the keys table "
        "and database"
    )

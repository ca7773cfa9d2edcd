"""Finding out a table's shape, and refusing one that cannot be polled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pcdc_async.batch import Column
from pcdc_async.database import Database
from pcdc_async.errors import SetupError
from pcdc_async.keyset import Order, Part
from pcdc_async.mysql.failures import DENIED, Code, DatabaseError
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.queries import query
from pcdc_async.stamps import StampType

_SELF_STAMPING = "NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)"


@dataclass(frozen=True, slots=True)
class TableName:
    database: str
    name: str

    @property
    def sql(self) -> Sql:
        return quote(self.database, self.name)

    @property
    def fingerprint_sql(self) -> Sql:
        """An expression whose value changes with the table's columns."""
        return query("fingerprint", database=self.database, name=self.name)


@dataclass(frozen=True, slots=True)
class Table:
    columns: tuple[Column, ...]
    key: tuple[Column, ...]
    index: str
    order: Order
    fingerprint: str
    estimated_rows: int
    stamp_extra: str
    """What the server says of the stamp column, such as `on update` and `invisible`."""

    @property
    def stamp(self) -> Column:
        return self.order.parts[0].column

    @property
    def stamp_type(self) -> StampType:
        return self.order.stamp_type


def add_stamp_sql(table: TableName, column: str, key: Sequence[Column], invisible: bool) -> str:
    definition = f"TIMESTAMP(6) {_SELF_STAMPING}{' INVISIBLE' if invisible else ''}"
    index = _add_index(column, key)
    return f"ALTER TABLE {table.sql} ADD COLUMN {quote(column)} {definition}, {index};"


async def describe(database: Database, table: TableName, stamp_name: str) -> Table:
    """Raises a SetupError with the remedy if the table cannot be polled by that column."""
    fingerprint, kinds, column_rows, index_rows = await _ask(database, table)
    if not kinds or not column_rows:  # dropped between two of the questions
        raise _missing(table)
    ((kind, engine, estimated_rows, is_mariadb),) = kinds
    if kind == "VIEW":
        raise SetupError(f"{table.sql} is a view: capture the table behind it")
    if engine != "InnoDB":
        raise SetupError(
            f"table {table.sql} uses {engine}, and only InnoDB can be polled safely. "
            f"Run: ALTER TABLE {table.sql} ENGINE = InnoDB;"
        )

    may_have_json = is_mariadb and any(row[1] == "longtext" for row in column_rows)
    definition = await _mariadb_definition(database, table) if may_have_json else ""
    columns = {}
    for name, type_, nullable, charset, collation, _ in column_rows:
        if f"CHECK (json_valid({quote(name)}))" in definition and type_ == "longtext":
            type_, charset, collation = "json", None, None
        columns[name.lower()] = Column(name, type_, bool(nullable), charset, collation)
    indexes: dict[str, list[Part | None]] = defaultdict(list)
    for index, name, descending in index_rows:
        column = columns.get((name or "").lower())  # None: an expression, or not ours to read
        indexes[index].append(Part(column, bool(descending)) if column else None)

    primary = [part for part in indexes["PRIMARY"] if part]
    if not primary or None in indexes["PRIMARY"]:
        raise SetupError(
            f"table {table.sql} has no primary key that we may read, so its rows cannot be told "
            f"apart. Run: ALTER TABLE {table.sql} ADD PRIMARY KEY (its unique columns); or: "
            f"ALTER TABLE {table.sql} ADD COLUMN `row_id` BIGINT AUTO_INCREMENT PRIMARY KEY;"
        )
    key = tuple(part.column for part in primary)
    stamp = columns.get(stamp_name.lower())
    if not stamp:
        raise SetupError(
            f"table {table.sql} has no column {quote(stamp_name)}. Set timestamp_column, "
            f"or run: {add_stamp_sql(table, stamp_name, key, invisible=False)}"
        )
    stamp_type = StampType.parse(stamp.type)
    if not stamp_type:
        raise SetupError(
            f"column {quote(stamp.name)} of {table.sql} is {stamp.type}, not DATETIME or "
            "TIMESTAMP. Set timestamp_column to one that is. To add one, run: "
            f"{add_stamp_sql(table, 'pcdc_stamp', key, invisible=True)}"
        )
    for index, parts in indexes.items():
        if walk := _walk(parts, stamp, primary):
            extra = next(row[-1] for row in column_rows if row[0] == stamp.name).lower()
            order = Order(walk, stamp_type)
            all_columns = tuple(columns.values())
            return Table(all_columns, key, index, order, fingerprint[0][0], estimated_rows, extra)
    raise SetupError(
        f"table {table.sql} has no index on {quote(stamp.name)}, alone or followed by the primary "
        f"key, so each poll would scan it. "
        f"Run: ALTER TABLE {table.sql} {_add_index(stamp.name, key)};"
    )


async def _ask(database: Database, table: TableName) -> list[Sequence[tuple[Any, ...]]]:
    sql = query(
        "describe",
        table=table.sql,
        database=table.database,
        name=table.name,
        fingerprint=table.fingerprint_sql,
    )
    try:
        return [result.rows for result in (await database.run("polls", sql))[1:]]
    except DatabaseError as error:
        if error.code in (Code.NO_TABLE, Code.NO_DATABASE):
            raise _missing(table) from None
        if error.code in DENIED:
            raise SetupError(
                f"table {table.sql} is missing, or may not be read. If it exists, run: "
                f"GRANT SELECT ON {table.sql} TO {database.account};"
            ) from None
        raise


async def _mariadb_definition(database: Database, table: TableName) -> str:
    try:
        rows = await database.rows("polls", query("mariadb_definition", table=table.sql))
    except DatabaseError as error:
        if error.code == Code.NO_TABLE:
            raise _missing(table) from None
        if error.code not in DENIED:  # as it is to an account that may read only some columns
            raise
        return ""
    return str(rows[0][1]) if rows else ""


def _walk(index: list[Part | None], stamp: Column, primary: list[Part]) -> list[Part] | None:
    """How to walk an index in the order of its stamps, if it holds just the stamp and the key."""
    parts = [part for part in index if part]
    allowed = {stamp, *(part.column for part in primary)}
    if not parts or None in index or parts[0].column != stamp:
        return None
    if not {part.column for part in parts} <= allowed:
        return None
    # InnoDB appends what an index lacks of the primary key.
    parts += [part for part in primary if part.column not in {p.column for p in parts}]
    return [Part(part.column, part.descending != parts[0].descending) for part in parts]


def _add_index(stamp: str, key: Sequence[Column]) -> str:
    # InnoDB appends the key anyway. Naming it would fail if it is long, or has a prefix.
    simple = [c.name for c in key if c.name != stamp and "int" in c.base_type]
    names = [stamp, *simple] if len(simple) == len(key) else [stamp]
    return f"ADD INDEX ({', '.join(map(quote, names))})"


def _missing(table: TableName) -> SetupError:
    return SetupError(f"table {table.sql} does not exist: check the keys table and database")

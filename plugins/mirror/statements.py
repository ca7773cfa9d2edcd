"""The SQL that writes the rows of one batch. Nothing here does I/O."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import msgspec

from pcdc_async import Batch, Column
from pcdc_async.destination import Record, version_keys
from pcdc_async.toolkit import PrimaryKey, quote
from pcdc_plugins.mirror.dialect import keeps_bytes
from pcdc_plugins.mirror.tables import Table, same_key_sql
from pcdc_plugins.mirror.values import Row, literals

# A failed statement leaves its transaction open. If we are stopped just then, the server ends
# the session. Foreign keys cannot hold while each table arrives at its own pace, and MariaDB
# lets a source hold rows that fail its checks.
BEGIN = "SET wait_timeout = 5, foreign_key_checks = 0 /*M! , check_constraint_checks = 0 */; BEGIN"
_COMMIT = "COMMIT; SET wait_timeout = 28800"
ROLLBACK = "ROLLBACK; SET wait_timeout = 28800"


class Change(msgspec.Struct, frozen=True, gc=False):
    key: str
    sql: str
    """The row's values, or for a delete the condition that finds it."""
    rows: Sequence[Row]
    at: int = 0

    @property
    def row(self) -> Row:
        """Reading one of a batch's lazy rows builds all of them, and most batches need none."""
        return self.rows[self.at]


class Statements:
    def __init__(self, table: Table, record: Record, batch: Batch) -> None:
        here = {column.name: table.columns[column.name.lower()] for column in batch.columns}
        self.table = table
        self.columns = {n: c for n, c in here.items() if n.lower() not in table.generated}
        """The columns that we write, by the source's names."""
        self.keys = {name: here[name] for name in batch.key_columns}
        self.key = PrimaryKey(here.values(), [(name, False) for name in self.keys])
        self.documents = [quote(n) for n, c in self.columns.items() if c.base_type == "json"]
        self.keeping_bytes = [c.name for c in batch.columns if keeps_bytes(c, here[c.name])]
        self.encoded = {here[name].name for name in self.keeping_bytes}
        """The same columns, by the mirror's names."""
        self.commit = f"{same_key_sql(table, record)}; {_COMMIT}"
        # Our checks run in an assignment to this column. A generated key cannot be assigned.
        self.first = quote(next(n for n in (*self.keys, *self.columns) if n in self.columns))

    def claim(self, changes: Sequence[Change], precedence: int) -> str:
        keys = literals(sorted([change.key for change in changes]))  # all writers lock in one order
        values = f",{precedence}),(".join(keys)
        return (
            f"INSERT INTO {self.table.versions} VALUES ({values},{precedence}) "
            "ON DUPLICATE KEY UPDATE "
            f"precedence = {_unless(f'precedence > {precedence}', str(precedence))}"
        )

    def insert(self, changes: Sequence[Change]) -> str:
        names = ",".join(map(quote, self.columns))
        values = "),(".join([change.sql for change in changes])
        return f"INSERT INTO {self.table.sql} ({names}) VALUES ({values}) ON DUPLICATE KEY UPDATE"

    def upsert(self, changes: Sequence[Change]) -> str:
        same_key = " AND ".join(
            f"{_exact(column, quote(name))} = {_exact(column, f'VALUES({quote(name)})')}"
            for name, column in self.keys.items()
        )
        # MySQL skips an update that only changes how JSON spells a number, as from 1 to 1.0.
        failures = [f"NOT ({same_key})"] + [
            f"({n} = VALUES({n}) AND CAST({n} AS BINARY) <> CAST(VALUES({n}) AS BINARY)) IS TRUE"
            for n in self.documents
        ]
        updates = [f"{self.first} = {_unless(' OR '.join(failures), self.first)}"]
        updates += [f"{name} = VALUES({name})" for name in map(quote, self.columns)]
        return f"{self.insert(changes)} {', '.join(updates)}"

    def delete(self, changes: Sequence[Change]) -> str:
        return self.delete_where(" OR ".join(change.sql for change in changes))

    def delete_where(self, condition: str) -> str:
        return f"DELETE FROM {self.table.sql} WHERE {condition}"

    def find(self, row: Row) -> str:
        return self.key.exactly(self.key_of(row))

    def key_of(self, row: Row) -> tuple[Any, ...]:
        """A column may still be text where the source has a number. The server would then compare
        the two as numbers, and fail on any other text."""
        return tuple(
            str(row[name]) if column.charset and isinstance(row[name], Number) else row[name]
            for name, column in self.keys.items()
        )

    def select_keys(self, condition: str) -> str:
        keys = self.key.encoded_sql(self.key.columns, self.encoded)
        return f"SELECT {keys} FROM {self.table.sql} WHERE {condition}"

    def named(self, keys: Sequence[tuple[Any, ...]]) -> list[Row]:
        keys = self.key.encoded_rows(self.key.columns, self.encoded, keys)
        return [dict(zip(self.keys, key, strict=False)) for key in keys]

    def text_key(self, row: Row) -> str:
        texts = {n: str(row[n]) if isinstance(row[n], str) else row[n] for n in self.keys}
        return "~" + version_keys([texts], self.keys)[0]

    def newer(self, keys: Sequence[str], precedence: int) -> str:
        return (
            f"SELECT row_key FROM {self.table.versions} "
            f"WHERE row_key IN ({','.join(literals(keys))}) AND precedence > {precedence}"
        )


def _unless(failure: str, value: str) -> str:
    """Return SQL for `value` that overflows if `failure` is true. SQL has no assertions."""
    return f"IF(~0 + ({failure}), {value}, {value})"


def _exact(column: Column, sql: str) -> str:
    if column.base_type == "enum":
        return f"{sql} + 0"
    return f"CAST({sql} AS BINARY)" if column.collation else sql

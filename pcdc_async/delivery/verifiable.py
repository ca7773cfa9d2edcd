"""The optional part of the handler interface, through which `verify` reads a copy back."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Hashable, Sequence
from dataclasses import dataclass, field

from pcdc_async.api.batch import Column, Row
from pcdc_async.api.handler import Handler
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.source.charsets import lossy_bytes_sql, may_be_lossy
from pcdc_async.source.keyset import select

# All other types may be long, and a CONCAT that passes max_allowed_packet gives NULL.
_SHORT_TYPES = {
    *("tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double", "bit"),
    *("year", "date", "time", "datetime", "timestamp", "char", "varchar", "enum", "set"),
    *("binary", "varbinary", "uuid", "inet4", "inet6"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    """The rows that `verify` is asking about. The first five fields are those of a Batch."""

    capture: str
    database: str
    table: str
    key_columns: tuple[str, ...]
    columns: tuple[Column, ...]
    condition: str = field(default="TRUE", repr=False)
    """A range of keys, as SQL. Only a handler that gives checksums is asked about a range."""
    limit: int = 0
    """The most rows that a checksum reads."""
    encoded_columns: frozenset[str] = frozenset()
    """What the handler's `encoded_columns` gave."""
    server: str = field(default="", repr=False, compare=False)
    """As in a Batch."""

    def checksum_sql(self, table: str, index_hint: str = "FORCE INDEX (PRIMARY)") -> str:
        """Return the source's checksum query for this range, but for another quoted table."""
        return query(
            "checksum",
            values=Sql(", ".join(map(self._framed, self.columns))),
            table=Sql(table),
            hint=Sql(index_hint),
            condition=Sql(self.condition),
            limit=self.limit,
        )

    def _framed(self, column: Column) -> str:
        if column.name not in self.encoded_columns or not may_be_lossy(column):
            return _framed(column)
        digest = f"CAST(SHA2({lossy_bytes_sql(column)}, 256) AS BINARY)"
        return f"{_framed(column)}, IFNULL({digest}, '-')"


class Verifiable(Handler):
    """A handler that keeps a copy of the table, and can read it back."""

    @abstractmethod
    def keys(self, scope: Scope) -> AsyncIterator[Sequence[Row]]:
        """Yield the keys of all rows in the copy, some at a time and in any order."""

    @abstractmethod
    def read(self, scope: Scope, keys: Sequence[Row]) -> AsyncIterator[Sequence[Row]]:
        """Yield the copy's rows that have these keys, some at a time and in any order."""

    def matches(self, scope: Scope, row: Row, copy: Row) -> bool:
        """Whether `copy`, from `read`, is what `handle` would make of `row`."""
        return row == copy

    async def checksum(self, scope: Scope) -> tuple[int, int] | None:
        """Return the result of `scope.checksum_sql`, if the copy is on a MySQL server.

        With None, rows are compared one by one.
        """
        return None

    async def encoded_columns(self, scope: Scope) -> Collection[str]:
        """Return the text columns whose bytes the copy keeps through `Batch.with_encoded_text`."""
        return ()

    async def check_copy(self, capture: str) -> None:
        """For a handler that names a copy after its capture, which `check` does not know. `sync`
        calls it after `check`, so that `existing_rows = "refuse"` refuses before any write."""

    def destination(self, table: str) -> Hashable:
        """Return where this table's copy is. Captures that share a copy return equal values."""
        return self

    async def other_writers(self, scope: Scope) -> Collection[str]:
        """Return other captures that have written this copy. If any has, repair deletes nothing."""
        return ()

    async def raise_mark(self, scope: Scope, name: str, version: int) -> int | None:
        """Keep the highest `version` under this name, in a place that is restored with the copy.

        Return what was kept before, which is 0 for a new name or if the copy is gone. This is how
        a restore of either side is noticed. None says that the copy keeps no marks.
        """
        return None

    async def written_after(
        self, scope: Scope, keys: Sequence[Row], version: int
    ) -> Sequence[Row] | None:
        """Return those of the keys whose rows have a higher version. None if that is not known."""
        return None


def _framed(column: Column) -> str:
    """Return SQL for a value's bytes. It marks NULL, and where the value ends in a CONCAT."""
    is_text = column.charset or column.base_type == "json"
    value = f"CONVERT({quote(column.name)} USING utf8mb4)" if is_text else select(column)
    if column.base_type not in _SHORT_TYPES:
        framed = f"CAST(SHA2({value}, 256) AS BINARY)"
    else:
        framed = f"CONCAT(LENGTH(CAST({value} AS BINARY)), ':', CAST({value} AS BINARY))"
    return f"IF({quote(column.name)} <=> NULL, '-', {framed})"

"""A captured table's shape. Nothing here does I/O."""

from dataclasses import dataclass

from pcdc_async.api.batch import ROW_ID, Column
from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.source.keyset import KeyOrder, Order
from pcdc_async.source.stamps import StampType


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
class Stamping:
    """A column by which the table can be polled."""

    index: str
    order: Order
    extra: str
    """What the server says of the column, such as `on update` and `invisible`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    columns: tuple[Column, ...]
    key: tuple[Column, ...]
    key_order: KeyOrder
    key_index: str | None = "PRIMARY"
    """The index that finds rows by key. A view has none."""
    is_key_unique: bool = True
    """Whether an index makes sure of it."""
    is_read_whole: bool = False
    """Whether the server cannot read a range of the key without reading all rows."""
    stamping: Stamping | None
    """Only a capture that compares can do without."""
    fingerprint: str = ""
    estimated_rows: int = 0
    row_bytes: int = 0
    """The server's estimate of the space that a row takes."""
    is_versioned: bool = False
    """MariaDB's WITH SYSTEM VERSIONING."""
    has_update_time: bool = True
    """Whether the server records the time of the last write."""

    @property
    def column_names(self) -> set[str]:
        """In lower case."""
        return {column.name.lower() for column in self.columns}

    @property
    def is_keyless(self) -> bool:
        return self.key == (ROW_ID,)

    @property
    def key_hint(self) -> Sql:
        """What follows the table's name in a query by key."""
        return Sql(f"FORCE INDEX ({quote(self.key_index)})" if self.key_index else "")

    @property
    def indexes(self) -> tuple[str | None, str | None]:
        """Those that our queries name."""
        return self.key_index, self.stamping.index if self.stamping else None

    @property
    def has_stamp(self) -> bool:
        return self.stamping is not None

    @property
    def index(self) -> str:
        return self._stamping.index

    @property
    def order(self) -> Order:
        return self._stamping.order

    @property
    def stamp_extra(self) -> str:
        return self._stamping.extra

    @property
    def stamp(self) -> Column:
        return self.order.parts[0].column

    @property
    def stamp_type(self) -> StampType:
        return self.order.stamp_type

    @property
    def _stamping(self) -> Stamping:
        if not self.stamping:
            raise SetupError(
                "the timestamp column, its index or the key is gone: comparing goes on alone"
            )
        return self.stamping

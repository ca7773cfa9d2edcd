"""What a handler receives."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pcdc_async.api.encoded_text import EncodedText
from pcdc_async.api.page import Row, Rows

__all__ = ["ROW_ID", "Batch", "Column", "EncodedText", "Row", "encoded_rows"]


@dataclass(frozen=True, slots=True)
class Column:
    """A column as the source defines it."""

    name: str
    type: str
    """The type as CREATE TABLE has it, such as `decimal(12,2)`. MariaDB's JSON is `json` too."""
    nullable: bool = True
    charset: str | None = None
    collation: str | None = None

    @property
    def base_type(self) -> str:
        """The type without sizes or attributes: `decimal`, `bigint`."""
        return self.type.partition("(")[0].partition(" ")[0]

    def limit_passed_by(self, value: Any) -> float | None:
        """Return the column's limit, with the value's sign, if the value was rounded past it.

        FLOAT(8,2) stores its limit, 999999.99, as 1000000. The server then refuses to store that
        number, and a comparison with it finds no row.
        """
        size = isinstance(value, float) and re.match(r"\w+\((\d+),(\d+)\)", self.type)
        if not size or self.base_type not in ("float", "double"):
            return None
        limit = 10.0 ** (int(size[1]) - int(size[2])) - 10.0 ** -int(size[2])
        return math.copysign(limit, value) if limit < abs(value) < limit * (1 + 2**-23) else None


ROW_ID = Column("_pcdc_id", "varchar(32)", False, "ascii", "ascii_bin")
"""The key that we give to the rows of a table that has none."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Rows of one table, as they were at one moment. No key is in a batch twice."""

    capture: str
    database: str
    table: str
    key_columns: tuple[str, ...]
    version: int
    """Of two deliveries of a key, keep the one with the higher version."""
    rows: Sequence[Row] = field(repr=False)
    deleted: Sequence[Row] = field(default=(), repr=False)
    """The whole row after a soft delete, the key alone after a hard one."""
    hard_deletes: bool = False
    """Whether `deleted` holds keys alone. A batch never mixes the two kinds of delete."""
    columns: tuple[Column, ...] = field(default=(), repr=False)
    """The captured columns, in the table's order."""
    server: str = field(default="", repr=False, compare=False)
    """What `toolkit.SERVER_SQL` gives on the source. A handler can so avoid writing to it."""
    is_load: bool = False
    """Whether a first load or a replay has read these rows. They need not have changed."""

    def with_encoded_text(self, columns: Collection[str], lazy: bool = False) -> Self:
        """Return this batch with an EncodedText for each value of these columns whose text does
        not identify the stored bytes. The handler must set `lazy_rows`. The rows are then lists,
        or with `lazy` they stay lazy."""
        rows, deleted = (encoded_rows(rows, columns, lazy) for rows in (self.rows, self.deleted))
        return replace(self, rows=rows, deleted=deleted)


def encoded_rows(
    rows: Sequence[Row], columns: Collection[str], lazy: bool = False
) -> Sequence[Row]:
    """Do what `Batch.with_encoded_text` does. Only lazy rows know the stored bytes."""
    if not isinstance(rows, Rows):
        return rows
    rows.add_encoded_text(columns)
    return rows if lazy else list(rows)

"""What a handler receives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Column:
    """A column as the source defines it."""

    name: str
    type: str
    """As in CREATE TABLE: `decimal(12,2)`, `bigint unsigned`. MariaDB's JSON is `json` too."""
    nullable: bool = True
    charset: str | None = None
    collation: str | None = None

    @property
    def base_type(self) -> str:
        """The type without sizes or attributes: `decimal`, `bigint`."""
        return self.type.partition("(")[0].partition(" ")[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Rows of one table, as they stood at one moment. No key is in a batch twice."""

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

"""What a destination stores about the columns that it follows. msgspec encodes it as JSON."""

from collections.abc import Iterable
from typing import Protocol

import msgspec

from pcdc_async.api.batch import Batch, Column


class Origin(Protocol):
    """A Batch or a Scope."""

    @property
    def capture(self) -> str: ...
    @property
    def database(self) -> str: ...
    @property
    def table(self) -> str: ...
    @property
    def columns(self) -> tuple[Column, ...]: ...


class KeyChange(msgspec.Struct, frozen=True):
    """The last change of the destination's key."""

    former: frozenset[str]
    version: int
    """No batch with the former key has a version above this."""
    previous_version: int
    """The same of the change before, or 0."""


class Record(msgspec.Struct):
    """The names in its sets are in lower case, since the source ignores the case of a column."""

    version: int
    columns: tuple[Column, ...]
    """The source's columns in the batch of that version."""
    hidden: set[str] = set()
    """Columns that the source has had, and has no more."""
    unconverted: set[str] = set()
    """Columns whose type has yet to change, since old values here do not fit the new one."""
    key_change: KeyChange | None = None
    source_column: str | None = None
    """With it, `columns` are those of all shards, whatever their versions."""


def by_name(columns: Iterable[Column]) -> dict[str, Column]:
    return {column.name.lower(): column for column in columns}


def names_of(columns: Iterable[str]) -> frozenset[str]:
    return frozenset(map(str.lower, columns))


def is_empty(batch: Batch) -> bool:
    """Such a batch only tells the source's columns and key."""
    return not (batch.rows or batch.deleted)

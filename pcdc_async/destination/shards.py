"""Several source tables in one destination, told apart by `source_column`.

The destination has the columns of all shards, with types that hold the values of all, so a
migration can reach them in any order.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

from pcdc_async.api.batch import Batch, Column
from pcdc_async.api.errors import SetupError
from pcdc_async.destination.records import Origin, by_name
from pcdc_async.destination.widening import common_type


@dataclass(frozen=True)
class Shard:
    column_name: str
    name: str
    """The value of that column in the shard's rows. Its spelling must never change."""

    @classmethod
    def of(cls, column_name: str, source: Origin) -> Self:
        if column_name.lower() in by_name(source.columns):
            raise SetupError(
                f"{_quoted(source.database)}.{_quoted(source.table)} has a column "
                f"{_quoted(column_name)} already: choose another source_column"
            )
        parts = source.database, source.table
        return cls(column_name, ".".join(_quoted(p) if {".", "`"} & set(p) else p for p in parts))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.name.encode()).hexdigest()[:16]

    def with_column(self, batch: Batch) -> Batch:
        """The rows stay as they are, since a copy of lazy rows would lose their stored bytes."""
        column = Column(self.column_name, "varchar(160)", False, "utf8mb4", "utf8mb4_bin")
        key_columns = self.column_name, *batch.key_columns
        return replace(batch, columns=(column, *batch.columns), key_columns=key_columns)

    def with_values(self, batch: Batch) -> Batch:
        ours = {self.column_name: self.name}
        rows, deleted = ([ours | row for row in rows] for rows in (batch.rows, batch.deleted))
        return replace(batch, rows=rows, deleted=deleted)


def merge(
    shapes: Iterable[Sequence[Column]], present: Sequence[Column], keys: Collection[str]
) -> tuple[Column, ...]:
    """Return columns that hold every shape. While the shapes differ, none of `present` moves."""
    shards = [by_name(shape) for shape in sorted(shapes, key=repr)]
    if len(shards) == 1:
        return tuple(shards[0].values())
    order = [name for name in by_name(present) if any(name in shard for shard in shards)]
    for shard in shards:
        place = 0
        for name in shard:
            if name not in order:
                order.insert(place, name)
            place = order.index(name) + 1

    def merged(name: str) -> Column:
        columns = [shard[name] for shard in shards if name in shard]
        nullable = len(columns) < len(shards) or any(column.nullable for column in columns)
        return replace(reduce(partial(common_type, key=name in keys), columns), nullable=nullable)

    return tuple(map(merged, order))


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"

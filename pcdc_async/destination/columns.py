"""The plan for a change of the source's columns.

Batches come in any order, so the one with the highest version decides which columns a destination
has, and of what types. An older one changes nothing. Only what has changed at the source is
applied, which leaves alone what a user has chosen differently.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pcdc_async.api.batch import Column
from pcdc_async.destination.records import Record, by_name


@dataclass(frozen=True, slots=True)
class ColumnPlan:
    """The names are in lower case, and in the source's order."""

    is_newest: bool
    """If not, the only step that may be needed is to make room for `missing` columns."""
    missing: list[str]
    """The destination lacks these."""
    gone: list[str]
    """The source has dropped these, or they are no longer captured."""
    retyped: list[str]
    """These may need another type. If old values do not fit, use `common_type` for now, and add
    the name to the record's `unconverted`, so that it is tried again."""
    record: Record
    """To be stored once the steps are done."""


def plan_columns(
    record: Record, columns: Sequence[Column], version: int, present: Collection[str]
) -> ColumnPlan:
    """`present` has the destination's columns in lower case. A new destination starts with
    `Record(batch.version, batch.columns)`. For shards, give what `merge` returns and the record's
    own version."""
    source, before = by_name(columns), by_name(record.columns)
    missing = [name for name in source if name not in present]
    if version < record.version and tuple(columns) != record.columns:
        return ColumnPlan(False, missing, [], [], record)

    def is_retyped(name: str, column: Column) -> bool:
        old = replace(before.get(name, column), nullable=column.nullable)
        return old != column or name in record.unconverted | record.hidden

    gone = [name for name in before if name not in source and name in present]
    retyped = [name for name, c in source.items() if name in present and is_retyped(name, c)]
    new = Record(
        version=max(record.version, version),
        columns=tuple(columns),
        hidden=(record.hidden | set(gone)) - set(source),
        unconverted=set(),
        key_change=record.key_change,
        source_column=record.source_column,
    )
    return ColumnPlan(True, missing, gone, retyped, new)

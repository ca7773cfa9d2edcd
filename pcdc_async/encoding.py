"""The JSON form of a change, shared by every handler that sends JSON."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec

from pcdc_async.batch import Batch, Column, Row

_encoder = msgspec.json.Encoder()


class _Change(msgspec.Struct, gc=False):
    capture: str
    database: str
    table: str
    op: str
    key: Row
    version: int
    row: Row | None


def json_lines(batch: Batch) -> bytes:
    """The batch's changes, one a line, each ending in a newline."""
    return _encoder.encode_lines(_changes(batch))


def json_changes(batch: Batch) -> list[bytes]:
    """One JSON object for each change: `rows` first, then `deleted`."""
    return [_encoder.encode(change) for change in _changes(batch)]


def json_keys(batch: Batch) -> list[bytes]:
    """The `key` object of each change, in the order of `json_changes`."""
    return [_encoder.encode(change.key) for change in _changes(batch)]


def time_text(value: timedelta) -> str:
    """A TIME as MySQL writes it: `-00:30:00`, `838:59:59`."""
    seconds, micros = divmod(abs(value) // timedelta(microseconds=1), 1_000_000)
    sign = "-" if value < timedelta(0) else ""
    fraction = f".{micros:06}" if micros else ""
    return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"


def _changes(batch: Batch) -> list[_Change]:
    capture, database, table, version = batch.capture, batch.database, batch.table, batch.version
    changes = []
    for op, rows in ("upsert", batch.rows), ("delete", batch.deleted):
        rows = _respelled(rows, batch.columns)
        gone = op == "delete" and batch.hard_deletes
        changes += [
            _Change(capture, database, table, op, key, version, None if gone else row)
            for key, row in zip(_keys(rows, batch.key_columns), rows, strict=True)
        ]
    return changes


def _keys(rows: Sequence[Row], names: tuple[str, ...]) -> list[Row]:
    if len(names) == 1:  # the usual case, at a third of the cost
        (name,) = names
        return [{name: row[name]} for row in rows]
    return [{name: row[name] for name in names} for row in rows]


def _respelled(rows: Sequence[Row], columns: tuple[Column, ...]) -> Sequence[Row]:
    """Replace the values that msgspec spells its own way: durations, and decimals like 1E-7."""
    if columns and not any(map(_needs_respelling, columns)):
        return rows
    return [{name: _respell(value) for name, value in row.items()} for row in rows]


def _needs_respelling(column: Column) -> bool:
    if column.base_type == "decimal":
        scale = column.type.partition(",")[2].partition(")")[0]
        return int(scale or 0) > 6  # Python writes no exponent down to six places
    return column.base_type == "time"


def _respell(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    return time_text(value) if isinstance(value, timedelta) else value

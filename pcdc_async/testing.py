"""Helpers for the tests of a handler."""

import time
from collections.abc import Iterable

from pcdc_async.api.batch import Batch, Column, Row

__all__ = ["make_batch"]


def make_batch(
    rows: Iterable[Row] = (),
    *,
    deleted: Iterable[Row] = (),
    key_columns: Iterable[str] = ("id",),
    version: int | None = None,
    capture: str = "orders",
    database: str = "shop",
    table: str = "orders",
    columns: Iterable[Column] = (),
    hard_deletes: bool | None = None,
    is_load: bool = False,
) -> Batch:
    """Build a batch as the daemon would. Deletes that hold only their key are hard deletes."""
    deleted, key_columns = list(deleted), tuple(key_columns)
    if hard_deletes is None:
        hard_deletes = bool(deleted) and all(row.keys() == set(key_columns) for row in deleted)
    return Batch(
        capture=capture,
        database=database,
        table=table,
        key_columns=key_columns,
        version=time.time_ns() // 1000 if version is None else version,
        rows=list(rows),
        deleted=deleted,
        hard_deletes=hard_deletes,
        columns=tuple(columns),
        is_load=is_load,
    )

"""Python's values as Arrow arrays, and back."""

import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from pcdc_async import Column
from pcdc_async.destination import as_text, key_text, logical_type
from pcdc_plugins.parquet.columns import arrow_type
from pcdc_plugins.parquet.conversion import DoesNotFit, converted

Row = dict[str, Any]


def is_bad_date(column: Column, value: Any) -> bool:
    """A zero, partial or invalid date comes as text."""
    return isinstance(value, str) and logical_type(column).kind in ("date", "datetime", "instant")


def to_array(values: Sequence[Any], column: Column, kind: pa.DataType, is_key: bool) -> pa.Array:
    """A decimal may be given as text. A bad date becomes NULL."""
    if logical_type(column).kind == "decimal":
        if kind == pa.string():
            spell = key_text if is_key else as_text  # a key must survive a change of the scale
            return pa.array([None if v is None else spell(Decimal(v)) for v in values], kind)
        if isinstance(next((v for v in values if v is not None), None), str):
            return pa.array(values, pa.string()).cast(kind)
    try:
        return pa.array(values, kind)
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return pa.array([None if is_bad_date(column, v) else v for v in values], kind)


def to_values(array: pa.ChunkedArray, column: Column) -> list[Any]:
    """Return the values as a batch has them. One that the column cannot hold stays as it is."""
    try:
        values: list[Any] = converted(array, arrow_type(column)).to_pylist()
        if logical_type(column).kind == "decimal":
            return [Decimal(v) if isinstance(v, str) else v for v in values]
        return values
    except (DoesNotFit, ArithmeticError):
        if len(array) == 1:
            return list(array.to_pylist())
        half = len(array) // 2
        return to_values(array[:half], column) + to_values(array[half:], column)


def is_stored_as(column: Column, value: Any, stored: Any) -> bool:
    if is_bad_date(column, value):
        return stored is None
    if isinstance(value, float) and logical_type(column).bits == 32:
        (value,) = struct.unpack("f", struct.pack("f", value))
    return bool(value == stored)

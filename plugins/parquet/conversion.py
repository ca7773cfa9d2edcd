"""Stored values in another type, after the source has changed a column."""

import pyarrow as pa

from pcdc_async.destination import as_text

_CAST_ERRORS = pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError


class DoesNotFit(Exception):
    """Some value would be changed or lost. The message has no value in it."""

    def __init__(self, kind: pa.DataType, column: str = "") -> None:
        super().__init__(f"a value of {column!r}, of type {kind}, does not fit the new type")
        self.kind, self.column = kind, column


def converted(array: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.chunked_array([pa.nulls(len(array), kind)])
    try:
        return _cast(array, kind)
    except _CAST_ERRORS:
        raise DoesNotFit(array.type) from None


def _cast(array: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if array.type == pa.json_():
        array = array.cast(pa.string())
    if array.type in (pa.string(), pa.binary()):
        if kind == pa.json_():  # only the source knows how it spells the document
            raise DoesNotFit(array.type)
        return array.cast(kind)
    if kind in (pa.string(), pa.binary()):
        if pa.types.is_timestamp(array.type):
            array = array.cast(pa.timestamp("us"))
        texts = [None if value is None else as_text(value) for value in array.to_pylist()]
        return pa.chunked_array([texts], kind)
    if pa.types.is_temporal(array.type) != pa.types.is_temporal(kind):
        raise DoesNotFit(array.type)  # Arrow would count from 1970, which MySQL does not
    if pa.types.is_decimal(kind) or pa.types.is_decimal(array.type):
        # Arrow casts an integer only to a decimal that would hold every integer of its type.
        is_exact = not (pa.types.is_floating(kind) or pa.types.is_floating(array.type))
        step = pa.decimal256(76, 38) if is_exact else pa.string()
        return array.cast(step).cast(kind)
    result = array.cast(kind)
    if not result.cast(array.type).equals(array):  # a time of day was cut, or a float rounded
        raise DoesNotFit(array.type)
    return result


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table with exactly these columns. One that it lacks is NULL."""
    if table.schema == schema:
        return table
    present = dict(zip(map(str.lower, table.column_names), table.columns, strict=True))
    arrays = []
    for field in schema:
        array = present.get(field.name.lower(), pa.nulls(len(table), field.type))
        try:
            arrays.append(converted(array, field.type))
        except DoesNotFit as error:
            raise DoesNotFit(array.type, field.name) from error
    return pa.table(arrays, schema=schema)

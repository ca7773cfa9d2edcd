"""The names and the Arrow types under which the source's columns are stored."""

import re
from collections.abc import Collection, Iterable

import pyarrow as pa

from pcdc_async import Column
from pcdc_async.destination import common_type, logical_type

OP, VERSION = "_op", "_version"
UPSERT, DELETE = "upsert", "delete"
MOST_DIGITS = 38
"""DuckDB reads a longer decimal as a DOUBLE, and Spark does not read it."""

_INTEGERS = {8: "tinyint", 16: "smallint", 32: "int", 64: "bigint"}
_PLAIN_TYPES = {
    "text": ("longtext", pa.string()),
    "bytes": ("longblob", pa.binary()),
    "json": ("json", pa.json_()),
    "date": ("date", pa.date32()),
    "datetime": ("datetime(6)", pa.timestamp("us")),
    "instant": ("timestamp(6)", pa.timestamp("us", "UTC")),
    "duration": ("time(6)", pa.duration("us")),
}


def stored_name(name: str) -> str:
    """`_op` becomes `__op`, and so `__op` must become `___op`."""
    return f"_{name}" if re.fullmatch("_+(op|version)", name, re.IGNORECASE) else name


def arrow_type(column: Column) -> pa.DataType:
    logical = logical_type(column)
    if logical.kind == "integer":
        bits = next(bits for bits in _INTEGERS if bits >= logical.bits)
        return pa.type_for_alias(f"{'u' * logical.is_unsigned}int{bits}")
    if logical.kind == "float":
        return pa.float32() if logical.bits == 32 else pa.float64()
    if logical.kind == "decimal":
        fits = logical.precision <= MOST_DIGITS
        return pa.decimal128(logical.precision, logical.scale) if fits else pa.string()
    return _PLAIN_TYPES[logical.kind][1]


def schema_of(columns: Iterable[Column], key: Collection[str]) -> pa.Schema:
    """Every column allows NULL, since a hard delete has only its key."""
    fields = []
    for column in columns:
        kind = arrow_type(column)
        cannot_sort = column.name in key and kind == pa.json_()
        fields.append((stored_name(column.name), pa.string() if cannot_sort else kind))
    return pa.schema([*fields, (OP, pa.string()), (VERSION, pa.int64())])


def types_by_name(schema: pa.Schema) -> dict[str, pa.DataType]:
    """In lower case, since the source and DuckDB ignore the case of a column."""
    return {field.name.lower(): field.type for field in schema}


def with_type(schema: pa.Schema, name: str, kind: pa.DataType) -> pa.Schema:
    return schema.set(schema.get_field_index(name), pa.field(name, kind))


def wider_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return a type that holds the values of both."""
    if first == second:
        return first
    return arrow_type(common_type(_as_column(first), _as_column(second), key=False))


def _as_column(kind: pa.DataType) -> Column:
    if pa.types.is_integer(kind):
        sign = " unsigned" * pa.types.is_unsigned_integer(kind)
        return Column("", _INTEGERS[kind.bit_width] + sign)
    if pa.types.is_floating(kind):
        return Column("", "double")
    if pa.types.is_decimal(kind):
        return Column("", f"decimal({kind.precision},{kind.scale})")
    return Column("", next((sql for sql, t in _PLAIN_TYPES.values() if t == kind), "longtext"))

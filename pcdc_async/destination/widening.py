"""A source's type that holds the values of two others.

A destination needs one while shards disagree, and while it has values from both sides of an ALTER.
"""

import re
from dataclasses import replace

from pcdc_async.api.batch import Column

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_MOST_DIGITS = 65
_EXACT_IN_A_DOUBLE = 2**53
_FLOATS = {"float", "double"}
_DATES = {"date", "datetime", "timestamp"}
_LONG_SIZES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
_TEXT_BYTES = {f"{size}text": limit for size, limit in _LONG_SIZES.items()} | {"json": 2**32 - 1}
_BLOB_BYTES = {f"{size}blob": limit for size, limit in _LONG_SIZES.items()}
_BINARIES = {"binary", "varbinary"}
_SHAPES = {"geometry", "geometrycollection", "geomcollection"}
_SHAPES |= {f"{n}{shape}" for n in ("", "multi") for shape in ("point", "linestring", "polygon")}
_LONGEST_NUMBER_OR_TIME = 67


def common_type(first: Column, second: Column, *, key: bool) -> Column:
    """Return `first`, with a wider type if its own lacks a value of `second`."""
    if (first.type, first.collation) == (second.type, second.collation):
        return first
    if kind := _number(first, second) or _time(first, second) or _bytes(first, second):
        return replace(first, type=kind, charset=None, collation=None)
    return _text(first, second, key)


def _number(first: Column, second: Column) -> str | None:
    ranges = [found for column in (first, second) if (found := _range(column))]
    if len(ranges) == 2:
        lows, highs = zip(*ranges, strict=True)
        for kind in first.type, second.type, "bigint":
            low, high = _range(Column("", kind)) or (0, 0)
            if low <= min(lows) and max(highs) <= high:
                return kind
    if {first.base_type, second.base_type} == {"decimal", "bigint"} and max(ranges)[0] == 0:
        return None  # MySQL cannot ALTER a decimal of 2**63 or more to unsigned, but can a text
    if (a := _digits(first)) and (b := _digits(second)):
        whole, places = map(max, a, b)
        return f"decimal({whole + places},{places})" if whole + places <= _MOST_DIGITS else None
    floats = sum(column.base_type in _FLOATS for column in (first, second))
    small_integers = sum(high <= _EXACT_IN_A_DOUBLE for _, high in ranges)
    return "double" if floats + small_integers == 2 else None


def _range(column: Column) -> tuple[int, int] | None:
    """Return the lowest and the highest value of a type of whole numbers."""
    if column.base_type == "bit":
        return 0, 2 ** _sizes(column)[0] - 1
    if not (bits := _INTEGER_BITS.get(column.base_type)):
        return None
    low = 0 if "unsigned" in column.type else -(2 ** (bits - 1))
    return low, low + 2**bits - 1


def _digits(column: Column) -> tuple[int, int] | None:
    """Return how many digits an exact number has before its point, and how many after it."""
    if column.base_type == "decimal":
        precision, places = _sizes(column)
        return precision - places, places
    limits = (0, 2155) if column.base_type == "year" else _range(column)
    return (len(str(limits[1])), 0) if limits else None


def _time(first: Column, second: Column) -> str | None:
    kinds = {first.base_type, second.base_type}
    if not (kinds <= _DATES or kinds == {"time"}):
        return None
    places = max(_sizes(first)[0], _sizes(second)[0])
    return (first.base_type if len(kinds) == 1 else "datetime") + f"({places})" * bool(places)


def _bytes(first: Column, second: Column) -> str | None:
    kinds = {first.base_type, second.base_type}
    if kinds <= _SHAPES:
        return "geometry"
    if kinds.isdisjoint({*_BINARIES, *_BLOB_BYTES, *_SHAPES, "vector"}):
        return None
    if not kinds.isdisjoint({*_SHAPES, "vector"}):
        return "longblob"
    size = max(_most_bytes(first), _most_bytes(second))
    if kinds.isdisjoint({*_BLOB_BYTES, *_TEXT_BYTES}):
        return f"varbinary({size})"
    return next(kind for kind, limit in _BLOB_BYTES.items() if limit >= size)


def _text(first: Column, second: Column, key: bool) -> Column:
    columns = first, second
    charsets = {"utf8mb4" if c.type == "json" else c.charset for c in columns} - {None}
    charset = charsets.pop() if len(charsets) == 1 else "utf8mb4"
    collations = [c.collation for c in columns if c.charset == charset]
    # Keys that differ under either collation must differ under ours.
    is_exact = not collations or (
        key and {c.collation for c in columns if c.charset} != {collations[0]}
    )
    collation = f"{charset}_bin" if is_exact else collations[0]

    kinds = {column.base_type for column in columns}
    if first.type == second.type and first.base_type not in _TEXT_BYTES:
        kind = first.type
    elif kinds.isdisjoint(_TEXT_BYTES):
        kind = f"varchar({max(map(_most_characters, columns))})"
    else:
        # These types are sized in bytes, and another character set may need four for each.
        size = max(
            _most_bytes(c) if c.charset in (charset, None) else 4 * _most_bytes(c) for c in columns
        )
        kind = next((name for name, limit in _TEXT_BYTES.items() if limit >= size), "longtext")
    return replace(first, type=kind, charset=charset, collation=collation)


def _most_characters(column: Column) -> int:
    if column.base_type in ("char", "varchar", *_BINARIES):
        return _sizes(column)[0]
    if column.base_type in ("enum", "set"):
        return len(column.type)
    digits = _digits(column)
    return sum(digits) + len("-0.") if digits else _LONGEST_NUMBER_OR_TIME


def _most_bytes(column: Column) -> int:
    limit = (_TEXT_BYTES | _BLOB_BYTES).get(column.base_type)
    return limit or _most_characters(column) * (4 if column.charset else 1)


def _sizes(column: Column) -> tuple[int, int]:
    found = re.match(r"\w+\((\d+)(?:,(\d+))?\)", column.type)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)

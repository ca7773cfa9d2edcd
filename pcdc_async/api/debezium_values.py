"""Column values as Debezium's MySQL connector encodes them with its default settings.

Its snapshot and its binlog reader disagree on a few values. We follow the binlog reader, in loads
too, so that a key has one spelling. docs/from-debezium.md lists the encodings.
"""

import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, TypeVar

from pcdc_async.api.batch import Column
from pcdc_async.api.rows import Conversion

_Day = TypeVar("_Day", bound=date)

_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()
_MILLISECOND, _MICROSECOND = timedelta(milliseconds=1), timedelta(microseconds=1)
_FLOAT = struct.Struct("<f")
_POINT = struct.Struct("<5xdd")  # the byte order and the type come before the coordinates
_SHAPES = {
    *("geometry", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"),
    *("geomcollection", "geometrycollection"),
}


@lru_cache(4096)
def conversion(column: Column) -> Conversion | None:
    """Return what converts a value that is not NULL, or None if the value is right as it is."""
    match column.base_type:
        case "bigint" if "unsigned" in column.type:
            return _signed
        case "bit":
            bits = _size(column) or 1
            return bool if bits == 1 else partial(_bits, (bits + 7) // 8)
        case "year":
            return _year
        case "decimal":
            return partial(_unscaled, _size(column, 1))
        case "float" if "(" not in column.type:  # Debezium takes FLOAT(8,2) for a double
            return _shortest_float
        case "date":
            return partial(_days, None if column.nullable else 0)
        case "datetime":
            unit = _MILLISECOND if _size(column) <= 3 else _MICROSECOND
            return partial(_since_epoch, unit, None if column.nullable else 0)
        case "timestamp":
            zero = None if column.nullable else "1970-01-01T00:00:00Z"
            digits = _size(column)
            return partial(_instant, 20 + digits if digits else 19, zero)
        case "time":
            return _microseconds
        case "point":
            return _point
        case "vector":
            return _vector
    return _shape if column.base_type in _SHAPES else None


def _size(column: Column, place: int = 0) -> int:
    """One of the numbers in the type's brackets, or 0 if it is not there."""
    sizes = column.type.partition("(")[2].partition(")")[0].split(",")
    return int(sizes[place] or 0) if place < len(sizes) else 0


def _signed(value: int) -> int:
    """Java has no unsigned long."""
    return value - 2**64 if value >= 2**63 else value


def _bits(length: int, value: int) -> bytes:
    return value.to_bytes(length, "little")


def _year(value: int) -> int:
    return value or 1900


def _unscaled(scale: int, value: Decimal | str) -> bytes:
    """The digits without the point, as an integer in the fewest bytes of two's complement."""
    whole, _, fraction = value.partition(".") if isinstance(value, str) else ("", "", "")
    if not whole or len(fraction) != scale:
        whole, _, fraction = format(Decimal(value), f".{scale}f").partition(".")
    number = int(whole + fraction)
    length = (~number if number < 0 else number).bit_length() // 8 + 1
    return number.to_bytes(length, "big", signed=True)


def _shortest_float(value: float) -> float:
    """Drop the digits that a 32-bit float does not need: 0.10000000149011612 becomes 0.1."""
    stored = _FLOAT.pack(value)
    for digits in ".6g", ".7g", ".8g":
        if _FLOAT.pack(short := float(format(value, digits))) == stored:
            return short
    return float(format(value, ".9g"))


def _days(zero: int | None, value: date | str) -> int | None:
    """Here and below, a `str` is a zero, partial or invalid date."""
    return zero if isinstance(value, str) else _adjusted(value).toordinal() - _EPOCH_DAY


def _since_epoch(unit: timedelta, zero: int | None, value: datetime | str) -> int | None:
    return zero if isinstance(value, str) else (_adjusted(value) - _EPOCH) // unit


def _adjusted(value: _Day) -> _Day:
    """Debezium reads a year below 100 as an abbreviation of one from 1970 to 2069."""
    year = value.year
    return value if year >= 100 else value.replace(year=year + (2000 if year < 70 else 1900))


def _instant(length: int, zero: str | None, value: datetime | str) -> str | None:
    if isinstance(value, str):
        return zero
    return value.astimezone(UTC).isoformat("T", "microseconds")[:length] + "Z"


def _microseconds(value: timedelta) -> int:
    return value // _MICROSECOND


def _shape(value: bytes) -> dict[str, Any]:
    """The server stores four bytes of SRID, and then the shape as well-known binary (WKB)."""
    return {"wkb": value[4:], "srid": int.from_bytes(value[:4], "little") or None}


def _point(value: bytes) -> dict[str, Any]:
    """A NOT NULL column that was added to a table with rows can hold an empty value."""
    x, y = _POINT.unpack_from(value, 4) if value else (None, None)
    return {"x": x, "y": y} | _shape(value)


def _vector(value: bytes) -> list[float]:
    return [_shortest_float(number) for (number,) in _FLOAT.iter_unpack(value)]

"""What the values of a source's column are, in terms that any store can map to its own types."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from pcdc_async.api.batch import Column

Kind = Literal[
    "integer",
    "decimal",
    "float",
    "text",
    "bytes",
    "json",
    "date",
    "datetime",
    "instant",
    "duration",
]

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_TIMES: dict[str, Kind] = {
    "date": "date",
    "datetime": "datetime",
    "timestamp": "instant",
    "time": "duration",
}
_TEXTS = {"char", "varchar", "tinytext", "text", "mediumtext", "longtext", "uuid", "inet4", "inet6"}


@dataclass(frozen=True, slots=True)
class LogicalType:
    """A `date`, a `datetime` or an `instant` may also be a `str`: a zero, partial or invalid date.

    An `instant` is in UTC, and a `datetime` has no zone. A `duration` is within 839 hours of zero.
    """

    kind: Kind
    bits: int = 0
    """Of an integer or a float."""
    is_unsigned: bool = False
    precision: int = 0
    """All digits of a decimal."""
    scale: int = 0
    """The digits after the point: of a decimal, or of the seconds of a time."""
    length: int | None = None
    """The most characters of a text or bytes of a binary, if the type names a number."""

    @property
    def signed_bits(self) -> int:
        """The bits of a signed integer that holds each value. That is 65 for an unsigned BIGINT."""
        return self.bits + self.is_unsigned


@lru_cache(4096)
def logical_type(column: Column) -> LogicalType:
    """Spatial values and vectors are bytes. ENUM and SET are text, unless they are binary."""
    base = column.base_type
    found = re.match(r"\w+\((\d+)(?:,(\d+))?\)", column.type)
    size, places = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
    if base in _INTEGER_BITS:
        return LogicalType("integer", _INTEGER_BITS[base], "unsigned" in column.type)
    if base in ("bit", "year"):
        return LogicalType("integer", (size or 1) if base == "bit" else 12, is_unsigned=True)
    if base == "decimal":
        return LogicalType("decimal", precision=size or 10, scale=places)
    if base in ("float", "double"):
        return LogicalType("float", 32 if base == "float" else 64)
    if base in _TIMES:
        return LogicalType(_TIMES[base], scale=size)
    if base == "json":
        return LogicalType("json")
    length = size if base in ("char", "varchar", "binary", "varbinary") and found else None
    is_text = base in _TEXTS or (base in ("enum", "set") and column.charset not in (None, "binary"))
    return LogicalType("text" if is_text else "bytes", length=length)

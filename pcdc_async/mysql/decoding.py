"""Turning the text protocol's row packets into Python values, one column at a time."""

import io
import struct
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
from pymysql.constants import FIELD_TYPE

from pcdc_async.api.rows import ByColumn, converted_values

_BINARY_CHARSET = 63
_NULL, _END = 0xFB, 0xFE  # only an error, 0xFF, is higher
LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
LONGEST_PACKET = 0xFFFFFF
HEADER_BYTES = 4
_packet_start = struct.Struct("<IB").unpack_from


def parse_time(text: str) -> timedelta:
    hours, minutes, seconds = text.lstrip("-").split(":")
    micros = int(Decimal(seconds) * 1_000_000)
    length = timedelta(hours=int(hours), minutes=int(minutes), microseconds=micros)
    return -length if text.startswith("-") else length


class _Floats(dict[bytes, float]):
    """Gives msgspec's reading of each text that it does not hold. No Python code runs for it."""

    __missing__ = staticmethod(msgspec.json.Decoder(float).decode)


parse_float = _Floats({b"-0": -0.0}).__getitem__
"""Quicker than `float`, but it raises ValueError for the leading zeros of ZEROFILL."""

_INTEGERS = {
    *(FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG),
    FIELD_TYPE.YEAR,
}
_FROM_TEXT: dict[int, Callable[[str], Any]] = {
    FIELD_TYPE.NEWDECIMAL: Decimal,
    FIELD_TYPE.DATE: date.fromisoformat,
    FIELD_TYPE.DATETIME: datetime.fromisoformat,
    FIELD_TYPE.TIMESTAMP: datetime.fromisoformat,
    FIELD_TYPE.TIME: parse_time,
}
_parse_integers = msgspec.json.Decoder(list[int | None]).decode


def has_packet(data: bytearray, at: int, end: int) -> bool:
    """Whether a whole packet lies between these two places."""
    return at + HEADER_BYTES + int.from_bytes(data[at : at + 3], "little") <= end


def count_rows(data: bytes, at: int, most: int) -> tuple[int, int]:
    """Pass over the row packets that start at `at`, and over `most` bytes at most.

    It stops before a packet that is incomplete, that continues in the next one, or that may not be
    a row. It returns where it stopped, and how many packets it has passed.
    """
    size, packets = min(len(data), at + most), 0
    while at + 5 <= size:
        header, first = _packet_start(data, at)
        length = header & LONGEST_PACKET
        end = at + 4 + length
        if end > size or length == LONGEST_PACKET or first >= _END:
            break
        at = end
        packets += 1
    return at, packets


def split_rows(packets: bytes | bytearray, count: int, width: int) -> list[bytes | None]:
    """Return the cells of so many row packets, each of which holds a whole row."""
    read, columns = io.BytesIO(packets).read, range(width)
    cells: list[bytes | None] = []
    for _ in range(count):
        read(HEADER_BYTES)
        for _ in columns:
            length = ord(read(1))
            if length < _NULL:
                cells.append(read(length))
            elif length == _NULL:
                cells.append(None)
            else:
                cells.append(read(int.from_bytes(read(LENGTH_BYTES[length]), "little")))
    return cells


def decode_rows(fields: Sequence[Any], packets: bytes | bytearray, count: int) -> ByColumn:
    """`fields` are the descriptors of the columns, from either driver."""
    width = len(fields)
    cells = split_rows(packets, count, width)
    return ByColumn(
        _decode_column(cells[place::width], field.type_code, field.charsetnr)
        for place, field in enumerate(fields)
    )


def _decode_column(cells: list[Any], field_type: int, charset: int) -> Sequence[Any]:
    if field_type in _INTEGERS:
        try:
            digits = b",".join([cell or b"null" for cell in cells])
            return _parse_integers(b"[%b]" % digits)
        except ValueError:  # ZEROFILL
            return _convert(int, cells)
    if field_type in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE):
        try:
            return converted_values(cells, parse_float)
        except ValueError:
            return _convert(float, cells)
    if field_type in _FROM_TEXT:
        return _convert(_FROM_TEXT[field_type], _convert(bytes.decode, cells))
    is_binary = charset == _BINARY_CHARSET and field_type != FIELD_TYPE.JSON
    return cells if is_binary else _convert(bytes.decode, cells)


def _convert(function: Callable[[Any], Any], cells: Sequence[Any]) -> list[Any]:
    try:
        return list(map(function, cells)) if all(cells) else converted_values(cells, function)
    except ValueError:
        return converted_values(cells, partial(converted_or_text, function))


def converted_or_text(function: Callable[[Any], Any], cell: Any) -> Any:
    """No Python type can hold a zero or partial date, so such a value stays text."""
    try:
        return function(cell)
    except ValueError:
        return cell if isinstance(cell, str) else cell.decode(errors="replace")

"""PostgreSQL's text as the source's values again, and whether two values are the same."""

import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from pcdc_async import Column
from pcdc_async.destination import LogicalType, logical_type
from pcdc_plugins.postgres.substitutes import (
    parse_document,
    source_key_date,
    source_key_text,
    stored_document,
    stored_text,
)
from pcdc_plugins.postgres.values import DATES


def parse(text: str | None, column: Column, here: str, is_key: bool) -> Any:
    """A text that is no value of the source's type stays as it is, and so differs from any."""
    if text is None:
        return None
    logical = logical_type(column)
    try:
        if here == "bytea":
            data = bytes.fromhex(text[2:])
            return data if logical.kind == "bytes" else _parse(data.decode(), logical)
        if is_key and logical.kind == "text":
            return source_key_text(text)
        if is_key and logical.kind in DATES and (odd := source_key_date(text, logical.scale)):
            return odd[:10] if logical.kind == "date" else odd
        return _parse(text, logical)
    except (ValueError, ArithmeticError):
        return text


def _parse(text: str, logical: LogicalType) -> Any:
    match logical.kind:
        case "integer":
            number = Decimal(text)
            return int(number) if number == int(number) else number
        case "decimal":
            return Decimal(text)
        case "float":
            return _as_float32(float(text)) if logical.bits == 32 else float(text)
        case "date":
            return date.fromisoformat(text.removesuffix(" 00:00:00"))
        case "datetime" | "instant":
            zone = UTC if logical.kind == "instant" else None
            return datetime.fromisoformat(text).replace(tzinfo=zone)
        case "duration":
            hours, minutes, seconds = map(Decimal, text.removeprefix("-").split(":"))
            size = timedelta(microseconds=int((hours * 3600 + minutes * 60 + seconds) * 10**6))
            return -size if text.startswith("-") else size
    return text


def same(value: Any, copy: Any, column: Column) -> bool:
    """Whether `copy`, from `parse`, is what we store for `value`."""
    logical = logical_type(column)
    if isinstance(value, float) and isinstance(copy, float):
        value = _as_float32(value) if logical.bits == 32 else value
        return bool(value.hex() == copy.hex())  # zero has a sign
    if value == copy or not isinstance(value, str):
        return bool(value == copy)
    if logical.kind in DATES:
        return copy is None
    if logical.kind == "json" and copy is not None:
        ours, theirs = (parse_document(stored_document(text)) for text in (value, copy))
        return _same_document(ours, theirs)
    return bool(stored_text(value, is_key=False) == copy)


def _same_document(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            _same_document(first[name], second[name]) for name in first
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same_document, first, second))
    # To Python, true equals 1.
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def _as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])

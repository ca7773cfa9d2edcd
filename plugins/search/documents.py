"""Rows as JSON documents, and documents as rows again."""

import base64
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from pcdc_async import Column
from pcdc_async.destination import Kind, as_text, column_values, logical_type
from pcdc_plugins.search.names import Row

_encode = msgspec.json.Encoder(enc_hook=str).encode  # the hook is for a subclass of str


def encode(
    rows: Sequence[Row], fields: Mapping[str, Column], scalar_fields: Collection[str]
) -> list[bytes]:
    """In `scalar_fields` a JSON column goes as its text, since they would refuse an object."""
    names = list(fields)
    columns = [_values(rows, column, name in scalar_fields) for name, column in fields.items()]
    return [_encode(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]


def _values(rows: Sequence[Row], column: Column, is_scalar: bool) -> list[Any]:
    values = column_values(rows, column.name, decimals_as_text="zerofill" not in column.type)
    kind = logical_type(column).kind
    if kind in ("decimal", "duration"):
        return [v if v is None or isinstance(v, str) else as_text(v) for v in values]
    if kind == "json" and not is_scalar:
        return [None if text is None else _embedded(text) for text in values]
    return values


def _embedded(text: str) -> object:
    try:
        return msgspec.Raw(msgspec.json.format(text, indent=-1))  # one line, with all digits
    except (msgspec.DecodeError, RecursionError):  # MariaDB may hold any text
        return text


def parse(text: str | bytes) -> Any:
    """Equal documents have an equal `repr`, in which `true` is not `1`."""
    return json.loads(text, parse_float=Decimal, object_pairs_hook=_sorted)


def _sorted(members: list[tuple[str, Any]]) -> dict[str, Any]:
    return dict(sorted(members, key=lambda member: member[0]))


def decode(document: Mapping[str, Any], fields: Mapping[str, Column]) -> Row:
    """Return the row that a batch would have, but with JSON columns parsed.

    A field that is missing is NULL. A value from before a change of type is read as the new type.
    """
    return {column.name: _value(column, document.get(name)) for name, column in fields.items()}


def _value(column: Column, value: Any) -> Any:
    read = _READERS.get(logical_type(column).kind)
    if not read or value is None or isinstance(value, bool | list | dict):
        return value
    try:
        return read(as_text(value))
    except (ValueError, ArithmeticError):  # a zero date, or something that we have not written
        return value


def _duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(-?)(\d+):(\d\d):(\d\d(?:\.\d+)?)", text)):
        raise ValueError
    seconds = int(found[2]) * 3600 + int(found[3]) * 60 + Decimal(found[4])
    return timedelta(microseconds=int(seconds * 1_000_000)) * (-1 if found[1] else 1)


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_READERS: dict[Kind, Callable[[str], Any]] = {
    "integer": int,
    "decimal": Decimal,
    "float": float,
    "text": str,
    "bytes": lambda text: base64.b64decode(text, validate=True),
    "date": date.fromisoformat,
    "datetime": lambda text: _instant(text).replace(tzinfo=None),
    "instant": _instant,
    "duration": _duration,
}


def matches(columns: Sequence[Column], row: Row, copy: Row) -> bool:
    return all(_same(column, row[column.name], copy[column.name]) for column in columns)


def _same(column: Column, value: Any, copy: Any) -> bool:
    if column.base_type == "json" and value is not None and value != copy:
        try:
            return repr(parse(value)) == repr(copy)
        except (ValueError, RecursionError):
            return False
    if isinstance(value, float):
        return repr(value) == repr(copy)  # zero has a sign
    return bool(value == copy) and not isinstance(copy, bool)

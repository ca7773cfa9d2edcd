"""Rows and keys as SQL text."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from operator import itemgetter
from typing import Any

import msgspec

from pcdc_async.toolkit import literal

Row = dict[str, Any]

KEY_BYTES = 255

# As JSON these hold no comma or backslash, and MySQL reads them as they stand.
_JSON_IS_SQL = {int, Decimal, date, datetime}


def tuples(rows: Sequence[Row], names: Sequence[str]) -> list[str]:
    """The values of each row, parted by commas. Works a column at a time, for speed."""
    columns = [literals(list(map(itemgetter(name), rows))) for name in names]
    return list(map(",".join, zip(*columns, strict=True)))


def literals(values: Sequence[Any]) -> list[str]:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return [
            "NULL" if text is None else "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
            for text in values
        ]
    if values and kinds <= _JSON_IS_SQL:
        text = msgspec.json.encode(values).decode()[1:-1]
        return text.replace('Z"', '"').split(",")  # sessions run in UTC
    return list(map(literal, values))


def version_keys(rows: Sequence[Row], key_columns: Iterable[str]) -> list[str]:
    """What each row's version is stored under. This spelling is part of the stored format.

    It is the same after a key column is widened. Lengths come first, which keeps the parts apart
    and lets rising ids go to the end of the index.
    """
    parts = []
    for name in key_columns:
        texts = map(_key_text, map(itemgetter(name), rows))
        parts.append([f"{len(text)}:{text}" for text in texts])
    keys = map("".join, zip(*parts, strict=True))
    return [key if len(key) <= KEY_BYTES // 4 else _digest(key) for key in keys]


def _key_text(value: Any) -> str:
    if isinstance(value, int | str):
        return str(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal):
        text = format(value, "f")
        return text.rstrip("0").rstrip(".") if "." in text else text
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return str(value)


def _digest(key: str) -> str:
    return "#" + hashlib.sha256(key.encode()).hexdigest()

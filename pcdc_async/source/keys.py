"""Keys and positions as we store them: JSON arrays, with a tag on each value that JSON lacks."""

import json
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from pcdc_async.api.batch import Column, EncodedText
from pcdc_async.api.spelling import as_text
from pcdc_async.mysql.decoding import converted_or_text, parse_time
from pcdc_async.mysql.text import quote

Key = tuple[Any, ...]

INTEGERS = {"tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"}
_BINARIES = {"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"}

_TEXTS = {"char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set"}
SPELLED_AS_TEXT = {"uuid", "inet4", "inet6"}
"""MariaDB's types that we receive as text, and that have an order of their own."""
_KINDS = {
    **dict.fromkeys(INTEGERS, "integer"),
    **dict.fromkeys(_BINARIES, "bytes"),
    **dict.fromkeys(_TEXTS | SPELLED_AS_TEXT, "text"),
    **dict.fromkeys(["float", "double"], "float"),
    **dict.fromkeys(["datetime", "timestamp"], "datetime"),
    **{kind: kind for kind in ("decimal", "date", "time")},
}

# Each tag has its type, and the function that parses its text. A datetime is also a date, so it
# comes first.
_TAGS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "hex": (bytes, bytes.fromhex),
    "decimal": (Decimal, Decimal),
    "double": (float, float),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (timedelta, parse_time),
}


def kind_of(column: Column) -> str | None:
    """What a key's values are like in Python. None for a type that cannot be a key, as JSON."""
    return _KINDS.get(column.base_type)


def dump_key(key: Sequence[Any]) -> str:
    return json.dumps([tagged(value) for value in key], ensure_ascii=False)


def load_key(text: str) -> Key:
    return tuple(untagged(value) for value in json.loads(text))


def dump_key_sql(row: str, key: Sequence[Column]) -> str:
    """Return SQL that computes `dump_key` in a trigger. `row` is OLD or NEW."""
    return f"JSON_ARRAY({', '.join(_tagged_sql(f'{row}.{quote(c.name)}', c) for c in key)})"


def tagged(value: Any) -> Any:
    if isinstance(value, EncodedText):
        data = None if value.data is None else value.data.hex()
        return {"encoded": [str(value), data, value.charset]}
    for tag, (kind, _) in _TAGS.items():
        if isinstance(value, kind):
            return {tag: as_text(value)}
    return value


def untagged(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, text),) = value.items()
    if tag == "encoded":
        text, data, charset = text
        return EncodedText(text, None if data is None else bytes.fromhex(data), charset)
    return converted_or_text(_TAGS[tag][1], text)


def _tagged_sql(name: str, column: Column) -> str:
    kind = column.base_type
    if kind in INTEGERS:
        return f"{name} + 0"
    if kind in _BINARIES:
        return f"JSON_OBJECT('hex', HEX({name}))"
    if kind in ("float", "double"):
        kind, name = "double", f"{name} + 0e0"
    elif kind == "timestamp":  # the deleting session may be in any zone
        since_1970 = f"INTERVAL UNIX_TIMESTAMP({name}) * 1000000 MICROSECOND"
        in_utc = f"TIMESTAMP('1970-01-01') + {since_1970}"
        kind, name = "datetime", f"IF(UNIX_TIMESTAMP({name}), {in_utc}, CAST({name} AS CHAR))"
    text = f"CAST({name} AS CHAR CHARACTER SET utf8mb4)"
    return f"JSON_OBJECT('{kind}', {text})" if kind in _TAGS else text

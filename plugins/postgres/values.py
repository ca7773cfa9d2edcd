"""The source's values as the text that PostgreSQL reads. One column at a time is faster."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Any

import msgspec

from pcdc_async import Column
from pcdc_async.destination import as_text, logical_type
from pcdc_plugins.postgres.substitutes import (
    needs_substitute,
    stored_document,
    stored_key_date,
    stored_text,
)

Texts = Sequence[str | None]
Report = Callable[[Column, str], None]
"""Takes a column, and the rule that has changed one of its values."""

DATES = "date", "datetime", "instant"
# As JSON these hold no comma, and PostgreSQL reads them as they stand.
_PLAIN = {int, float, date, datetime}
_COPY_ESCAPES = ("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r")


def spell(values: list[Any], column: Column, here: str, is_key: bool, report: Report) -> Texts:
    """`here` is the column's type in PostgreSQL, which may be wider than `type_of(column)`."""
    kind, types = logical_type(column).kind, set(map(type, values))
    has_null = type(None) in types
    types.discard(type(None))
    if here == "bytea":
        return _each(_hex, values)
    if kind in DATES and here == "text":
        return _each(str, values)
    if kind in DATES and str in types:
        stored = "a day after the year 9999" if is_key else "NULL"
        report(column, f"a zero, partial or invalid date is stored as {stored}")
        return _each(_key_date if is_key else _valid_date, values)
    if types and types <= _PLAIN:
        texts = msgspec.json.encode(values).decode()[1:-1].replace('"', "").split(",")
        return [None if text == "null" else text for text in texts] if has_null else texts
    if types != {str}:
        values = _each(as_text, values)
    if kind == "json" and here == "jsonb":
        documents = _each(stored_document, values)
        if documents != values:
            report(column, "NUL in JSON is stored as U+2400, and invalid JSON as a JSON string")
        return documents
    if needs_substitute("".join(filter(None, values)), is_key):
        report(column, "NUL in text is stored as U+2400")
        return _each(lambda text: stored_text(text, is_key), values)
    return values


def copy_data(columns: Sequence[Texts]) -> bytes:
    """Return the rows in the text format of COPY."""
    escaped = list(map(_for_copy, columns))
    lines = escaped[0] if len(escaped) == 1 else map("\t".join, zip(*escaped, strict=True))
    return ("\n".join(lines) + "\n").encode()


def _for_copy(texts: Sequence[Any]) -> Sequence[str]:
    try:
        whole, has_null = "".join(texts), False
    except TypeError:
        whole, has_null = "".join(filter(None, texts)), True
    for character, escape in _COPY_ESCAPES:
        if character in whole:
            texts = [text and text.replace(character, escape) for text in texts]
    return ["\\N" if text is None else text for text in texts] if has_null else texts


def _each(function: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else function(value) for value in values]


def _hex(value: Any) -> str:
    return "\\x" + (value if isinstance(value, bytes) else as_text(value).encode()).hex()


def _key_date(value: date | str) -> str:
    return stored_key_date(value) if isinstance(value, str) else str(value)


def _valid_date(value: date | str) -> str | None:
    return None if isinstance(value, str) else str(value)

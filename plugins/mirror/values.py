"""Rows and keys as SQL text."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from math import isfinite
from typing import Any

import msgspec

from pcdc_async import Column
from pcdc_async.destination import column_values
from pcdc_async.toolkit import literal
from pcdc_plugins.mirror.documents import with_exact_numbers

Row = dict[str, Any]

# As JSON these hold no comma or backslash, and MySQL reads them as they stand.
_JSON_IS_SQL = {int, Decimal, date, datetime}


def tuples(rows: Sequence[Row], columns: Mapping[str, Column]) -> list[str]:
    """Return each row's values, separated by commas. One column at a time is faster."""
    spelled = [
        _for_column(column_values(rows, name, decimals_as_text=True), column)
        for name, column in columns.items()
    ]
    return list(map(",".join, zip(*spelled, strict=True)))


def _for_column(values: list[Any], column: Column) -> list[str]:
    if column.type.startswith(("float(", "double(")):
        values = [column.limit_passed_by(value) or value for value in values]
    spelled = literals(values)
    if column.type != "json":
        return spelled
    return [
        with_exact_numbers(sql, text) if isinstance(text, str) else sql
        for sql, text in zip(spelled, values, strict=True)
    ]


def stored_bytes(value: Any) -> bytes | None:
    """Return the bytes of a text from `Batch.with_encoded_text`, if the text would lose them."""
    return getattr(value, "data", None)


def literals(values: Sequence[Any]) -> list[str]:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        whole = "".join(filter(None, values))
        if "\\" in whole or "'" in whole:
            values = [text and text.replace("\\", "\\\\").replace("'", "''") for text in values]
        return ["NULL" if text is None else f"'{text}'" for text in values]
    if kinds == {float} and all(map(isfinite, filter(None, values))):
        # With no exponent, a number would be read as a DECIMAL.
        texts = _json_items(values).split(",")
        return [text if "e" in text or text == "null" else text + "e0" for text in texts]
    if values and kinds <= _JSON_IS_SQL:
        return _json_items(values).replace('Z"', '"').split(",")  # sessions run in UTC
    return [getattr(value, "sql", None) or literal(value) for value in values]


def _json_items(values: Sequence[Any]) -> str:
    return msgspec.json.encode(values).decode()[1:-1]

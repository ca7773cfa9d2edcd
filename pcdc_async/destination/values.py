"""A batch's rows, column by column."""

from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any

from pcdc_async.api.batch import EncodedText, Row
from pcdc_async.api.page import parse_json, unread_page
from pcdc_async.api.rows import converted_values


def column_values(rows: Sequence[Row], name: str, decimals_as_text: bool = False) -> list[Any]:
    """Return what `[row[name] for row in rows]` does. With `lazy_rows` it builds no dicts.

    With `decimals_as_text`, a DECIMAL may be its digits as a `str`, which is quicker.
    """
    if not (rows and (page := unread_page(rows))):
        return list(map(itemgetter(name), rows))
    values = page.column(name)
    if name in page.decimals and not decimals_as_text:
        return converted_values(values, Decimal)
    if name in page.documents:
        return converted_values(values, parse_json)
    if name in page.encoded:
        return [str(value) if isinstance(value, EncodedText) else value for value in values]
    return list(values)

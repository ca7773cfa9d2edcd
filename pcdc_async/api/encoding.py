"""The JSON form of a change, shared by every handler that sends JSON."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, Self

import msgspec

from pcdc_async.api.batch import Batch, Column, EncodedText, Row
from pcdc_async.api.page import PageValues, parse_json, unread_page
from pcdc_async.api.rows import Conversion, converted, converted_values, map_rows, pieces_of
from pcdc_async.api.spelling import as_text, time_text


def _plain_text(value: Any) -> str:
    if not isinstance(value, EncodedText):
        raise TypeError(f"a {type(value).__name__} has no JSON form")
    return str(value)


encoder = msgspec.json.Encoder(enc_hook=_plain_text)


class _Change(msgspec.Struct, gc=False):
    capture: msgspec.Raw
    """The JSON of its value, and then of `database`, `table` and `op`, which many rows share."""
    key: object
    version: msgspec.Raw
    row: object


def json_lines(batch: Batch) -> bytes:
    """Return the batch's changes, one on each line. Each line ends in a newline."""
    # One buffer that grew step by step would leave large holes in the heap.
    return b"".join(map(encoder.encode_lines, _changes(batch, in_pieces=True)))


def json_changes(batch: Batch) -> list[bytes]:
    """Return one JSON object for each change: `rows` first, then `deleted`."""
    # Its callers often want the keys too, and pieces would then be decoded twice.
    return list(map(encoder.encode, chain.from_iterable(_changes(batch, in_pieces=False))))


def json_keys(batch: Batch) -> list[bytes]:
    """Return the `key` object of each change, in the order of `json_changes`."""
    keys = chain(_view(batch.rows, batch).keys(), _view(batch.deleted, batch).keys())
    return list(map(encoder.encode, keys))


def _changes(batch: Batch, in_pieces: bool) -> Iterator[Iterator[_Change]]:
    names = {"capture": batch.capture, "database": batch.database, "table": batch.table}
    version = msgspec.Raw(encoder.encode(batch.version))
    for op, whole in ("upsert", _view(batch.rows, batch)), ("delete", _view(batch.deleted, batch)):
        start = encoder.encode(names | {"op": op})
        capture = msgspec.Raw(start.removeprefix(b'{"capture":').removesuffix(b"}"))
        for view in whole.pieces() if in_pieces else [whole]:
            rows = repeat(None) if op == "delete" and batch.hard_deletes else view.rows()
            yield map(_Change, repeat(capture), view.keys(), repeat(version), rows)


class _DictView:
    """Gives the encoder the keys and the rows of a sequence of dicts."""

    def __init__(self, rows: Sequence[Row], batch: Batch) -> None:
        if not batch.columns or any(map(_needs_respelling, batch.columns)):
            rows = [{name: _respell(value) for name, value in row.items()} for row in rows]
        self._rows, self._key_columns = rows, batch.key_columns

    def keys(self) -> Iterable[object]:
        return [{name: row[name] for name in self._key_columns} for row in self._rows]

    def rows(self) -> Iterable[object]:
        return self._rows

    def pieces(self) -> Iterator[Self]:
        yield self


class _PageView:
    """Gives the same for a page. It builds no dicts, and keeps all digits in JSON columns."""

    def __init__(self, page: PageValues, batch: Batch) -> None:
        self._page, self._key_columns = page, batch.key_columns
        self._conversions: dict[str, Conversion] = {
            column.name: _respell
            for column in batch.columns
            if _needs_respelling(column) and column.name not in page.decimals
        }
        self._conversions.update(dict.fromkeys(page.documents, _document))

    def keys(self) -> Iterable[object]:
        return map(object_type(self._key_columns), *map(self._column, self._key_columns))

    def rows(self) -> Iterable[object]:
        page = self._page
        return map_rows(
            object_type(page.names), converted(page.names, page.rows, self._conversions)
        )

    def pieces(self) -> Iterator[Self]:
        """A view of each piece of the page. Only one piece need be decoded at a time."""
        for rows in pieces_of(self._page.rows):
            view = copy(self)
            view._page = replace(self._page, rows=rows)
            yield view

    def _column(self, name: str) -> Iterable[Any]:
        values, convert = self._page.column(name), self._conversions.get(name)
        return converted_values(values, convert) if convert else values


def _view(rows: Sequence[Row], batch: Batch) -> _DictView | _PageView:
    page = unread_page(rows)
    return (
        _PageView(page, batch) if page and page.rows and batch.columns else _DictView(rows, batch)
    )


@lru_cache(1024)
def object_type(names: tuple[str, ...]) -> Callable[..., object]:
    """Return what makes a JSON object with these names from its values."""
    fields = {f"column{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", fields.keys(), rename=fields, gc=False)
    except ValueError:  # msgspec refuses a name that JSON has to escape
        return lambda *values: dict(zip(names, values, strict=True))


def _document(text: str) -> Any:
    try:
        return msgspec.Raw(msgspec.json.format(text, indent=-1))  # this puts it on one line
    except msgspec.DecodeError:
        return parse_json(text)


def _needs_respelling(column: Column) -> bool:
    """msgspec spells some values its own way: durations, and decimals like 1E-7."""
    if column.base_type == "decimal":
        scale = column.type.partition(",")[2].partition(")")[0]
        return int(scale or 0) > 6  # Python writes no exponent down to six places
    return column.base_type == "time"


def _respell(value: Any) -> Any:
    if isinstance(value, timedelta):
        return time_text(value)
    return as_text(value) if isinstance(value, Decimal) else value

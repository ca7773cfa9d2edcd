"""Which columns a capture selects, and how the rows that come back become a handler's rows."""

import hmac
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pcdc_async.api.batch import ROW_ID, Column
from pcdc_async.api.errors import SetupError
from pcdc_async.api.page import PageValues, Rows
from pcdc_async.api.rows import (
    Conversion,
    Keys,
    Raw,
    changed_on_use,
    converted,
    rows_with,
    values_at,
    with_values_at,
)
from pcdc_async.api.spelling import as_text
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.source.changes import Changes
from pcdc_async.source.charsets import lossy_bytes_sql, marked, may_be_lossy
from pcdc_async.source.hashes import row_hashes, row_ids
from pcdc_async.source.keys import Key
from pcdc_async.source.keyset import Position, select
from pcdc_async.source.table import Table

_SKIP, _UPSERT, _DELETE = range(3)
_EPOCH, _EPOCH_IN_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_OUTSIDE_THE_ROW = re.compile(
    r"(?i)\b(select|current_(date|time|timestamp)|utc_(date|time|timestamp)|localtime(stamp)?)\b"
    r"|\b(now|curdate|curtime|sysdate|rand)\s*\(|\bunix_timestamp\s*\(\s*\)"
    r"|\.\s*(\w+|`[^`]+`)\s*\("  # a stored function, which must name its database
)


class SelectList:
    """Selects some columns, followed by what gives a row's key and its position in the index."""

    def __init__(self, table: Table, expressions: Iterable[str] = ()) -> None:
        self.table = table
        self._expressions = list(expressions)
        self._key = [self._include(select(column)) for column in table.key]
        walk = table.order.parts if table.has_stamp else ()
        self._place = [self._include(part.selected) for part in walk]
        self._lossy: dict[Column, tuple[int, int]] = {}
        self._include_bytes(table.key)

    @property
    def sql(self) -> Sql:
        return Sql(", ".join(self._expressions))

    def keys(self, rows: Sequence[Raw]) -> list[Key]:
        return list(Keys(self._marked(rows), self._key))

    def stamps(self, rows: Sequence[Raw]) -> list[Any]:
        return list(values_at(rows, self._place[0]))

    def position(self, row: Raw) -> Position:
        return Position(self.table.order.signature, tuple(row[i] for i in self._place))

    def _include_bytes(self, columns: Iterable[Column]) -> None:
        for column in (c for c in columns if may_be_lossy(c) and c != ROW_ID):
            text, data = select(column), lossy_bytes_sql(column)
            self._lossy[column] = self._include(text), self._include(data)

    def _marked(self, rows: Sequence[Raw]) -> Sequence[Raw]:
        def mark(rows: Sequence[Raw]) -> Sequence[Raw]:
            for column, places in self._lossy.items():
                rows = marked(rows, column, *places, is_key=column in self.table.key)
            return rows

        return changed_on_use(rows, mark) if self._lossy else rows

    def _include(self, expression: str) -> int:
        if expression not in self._expressions:
            self._expressions.append(expression)
        return self._expressions.index(expression)


class Selection(SelectList):
    """Applies `columns`, `exclude_columns`, `hash_columns`, `where` and `deleted_when`."""

    def __init__(self, table: Table, settings: CaptureSettings, json_as_text: bool) -> None:
        self.captured = _captured(table, settings)
        self.hashed = {c.name for c in self.captured if _named(c, settings.hash_columns)}
        self._decimals = [
            column.name
            for column in self.captured
            if column.base_type == "decimal" and "zerofill" not in column.type
            if column.name not in self.hashed and column not in table.key
        ]
        super().__init__(table, map(self._select, self.captured))
        plain = [column for column in self.captured if column.name not in self.hashed]
        self._include_bytes(plain)
        self._encoded = [column.name for column in self._lossy]
        self._documents = [c.name for c in plain if c.base_type == "json" and not json_as_text]
        self._names = tuple(column.name for column in self.captured)
        self._key_names = tuple(column.name for column in table.key)

        # `where` is selected, not filtered on: a page then costs the same however few rows match.
        self._operation_at = None
        if settings.where or settings.deleted_when:
            keep, delete = condition(settings.where, True), condition(settings.deleted_when, False)
            self._operation_at = self._include(
                f"IF({keep}, IF({delete}, {_DELETE}, {_UPSERT}), {_SKIP})"
            )

        self._settings = settings
        self._conversions = self._conversions_of(self.captured)
        self.columns = tuple(self._as_delivered(column, table.key) for column in self.captured)

    def identified(self, raw: Sequence[Raw]) -> Sequence[Raw]:
        """Give the rows of a table with no key their ids. `raw` must be all of its rows."""
        if not (self.table.is_keyless and raw):
            return raw
        hashes = row_hashes(self._rows(self._marked(raw)).page, ())
        if self._operation_at is not None:  # a row that `where` skips must not take another's id
            operations = values_at(raw, self._operation_at)
            hashes = [hash ^ kind ^ _UPSERT for hash, kind in zip(hashes, operations, strict=True)]
        return with_values_at(raw, self._key[0], row_ids(hashes))

    def changes(self, raw: Sequence[Raw]) -> Changes:
        last = [raw[-1]] if raw and self._place else ()
        last_read = (self.keys(last)[0], self.stamps(last)[0]) if last else None
        upserts = raw = self._marked(raw)
        deletes: Sequence[Raw] = ()
        if self._operation_at is not None:
            upserts, deletes = (
                rows_with(raw, self._operation_at, kind) for kind in (_UPSERT, _DELETE)
            )
        keys: Sequence[Key] = Keys(upserts, self._key)
        if deletes:
            keys = [*keys, *Keys(deletes, self._key)]
        rows, deleted = self._rows(upserts), self._rows(deletes)
        names, key = self._key_names, self.table.key
        return Changes(names, self.columns, keys, rows, deleted, key=key, last_read=last_read)

    def hard_deletes(self, keys: Sequence[Key], key: tuple[Column, ...] = ()) -> Changes:
        """`key` has their columns, if those are not the table's key any more."""
        key, columns = key or self.table.key, self.columns
        names = tuple(column.name for column in key)
        if names != self._key_names:
            others = (c for c in self.captured if c.name not in names and c != ROW_ID)
            columns = tuple(self._as_delivered(column, key) for column in (*key, *others))
        elif key != self.table.key:  # the columns had other types
            former = {column.name: self._as_delivered(column, key) for column in key}
            columns = tuple(former.get(column.name, column) for column in columns)
        values = converted(names, keys, self._conversions_of(key))
        deleted = Rows(PageValues(names, values, encoded=names))
        return Changes(names, columns, keys, [], deleted, True, key)

    def _conversions_of(self, columns: Iterable[Column]) -> dict[str, Conversion]:
        conversions: dict[str, Conversion] = {}
        secret = self._settings.hash_key
        for column in columns:
            if secret and _named(column, self._settings.hash_columns):
                conversions[column.name] = _hasher(secret.get_secret_value())
            elif column.base_type == "timestamp":
                conversions[column.name] = _in_utc
        return conversions

    def _rows(self, raw: Sequence[Raw]) -> Rows:
        if self._conversions:
            raw = converted(self._names, raw, self._conversions)
        return Rows(PageValues(self._names, raw, self._decimals, self._documents, self._encoded))

    def _as_delivered(self, column: Column, key: Sequence[Column]) -> Column:
        if column in key:  # a row whose key is NULL is never delivered
            column = replace(column, nullable=False)
        if _named(column, self._settings.hash_columns):
            return Column(column.name, "char(64)", column.nullable, "ascii", "ascii_bin")
        return column

    def _select(self, column: Column) -> str:
        if column.name in self._decimals:  # the server makes digits in latin1, so this is cheapest
            return f"CAST({quote(column.name)} AS CHAR CHARACTER SET latin1)"
        return select(column)


def condition(text: str | None, otherwise: bool) -> str:
    """Wrap the operator's SQL, so that a comment at its end does not hide any of our SQL."""
    return f"({text}\n)" if text else str(otherwise).upper()


def looks_outside_the_row(text: str | None) -> bool:
    """Whether a condition depends on the time or on another table."""
    return bool(_OUTSIDE_THE_ROW.search(text or ""))


def _captured(table: Table, settings: CaptureSettings) -> list[Column]:
    for column in table.key:
        if _named(column, settings.exclude_columns):
            raise SetupError(
                f"exclude_columns names {quote(column.name)}, which is part of the "
                f"{'primary ' * (table.key_index == 'PRIMARY')}key and so must be delivered: "
                "move it to hash_columns, or take it out"
            )
    return [
        column
        for column in table.columns
        if (not settings.columns or column in table.key or _named(column, settings.columns))
        and not _named(column, settings.exclude_columns)
    ]


def _named(column: Column, names: Iterable[str]) -> bool:
    return column.name.lower() in map(str.lower, names)


def _hasher(secret: str) -> Callable[[Any], str]:
    def digest(value: Any) -> str:
        message = value if isinstance(value, bytes) else as_text(value).encode()
        return hmac.digest(secret.encode(), message, "sha256").hex()

    return digest


def _in_utc(value: datetime | str) -> datetime | str:
    """`replace(tzinfo=UTC)` gives the same, and takes several times as long."""
    return value if isinstance(value, str) else _EPOCH_IN_UTC + (value - _EPOCH)

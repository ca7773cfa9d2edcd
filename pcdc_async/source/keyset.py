"""Spelling the conditions that walk an index. Nothing here does I/O."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pcdc_async.api.batch import ROW_ID, Column
from pcdc_async.mysql.text import Sql, literal, quote
from pcdc_async.source.charsets import is_ambiguous, members, reads_as, spelled
from pcdc_async.source.keys import Key
from pcdc_async.source.stamps import BEGINNING, Span, StampType

_MOST_LISTED = 4096


def select(column: Column) -> str:
    """The expression that reads all that a column stores."""
    name = quote(column.name)
    if column is ROW_ID:
        return "''"  # `Selection.identified` fills it in
    if column.base_type == "float" or column.type.startswith("double("):
        return f"{name} * 1e0"  # as it stands, the server prints a FLOAT to six digits
    if column.charset in ("ucs2", "utf32"):
        return f"CONVERT({name} USING utf16)"  # they hold lone surrogates, which are not UTF-8
    if column.base_type == "vector":
        return f"CAST({name} AS BINARY)"  # asyncmy does not know the type, and takes it for text
    return f"CAST({name} AS UNSIGNED)" if column.base_type == "bit" else name


@dataclass(frozen=True, slots=True)
class Part:
    """A column of an index, and the way in which we walk it."""

    column: Column
    descending: bool = False
    prefix: int | None = None
    """Order by this many characters, as the index does. The server cannot sort a longer value."""

    @property
    def ordered(self) -> str:
        """The expression by which rows are sorted and compared."""
        return self._cut(self.name)

    def reversed(self) -> "Part":
        return replace(self, descending=not self.descending)

    @property
    def name(self) -> Sql:
        return quote(self.column.name)

    @property
    def selected(self) -> str:
        """The expression whose value marks a place in the index."""
        if self.column.base_type in ("enum", "set"):
            return f"CAST({self.name} AS UNSIGNED)"  # they sort by number, and compare as text
        if self.column.charset and not self.column.charset.startswith("utf8"):
            return f"CAST({self.name} AS BINARY)"  # not all text survives a trip through Unicode
        return select(self.column)

    def at(self, value: Any) -> str:
        if value is not None and self._numbered_values():
            # With `=` on the last member, the server would sort the rest of its rows for each page.
            return f"{self.name} IN {literal([value, value])}"
        if isinstance(value, float):
            return equals(self.column, value)
        return (
            f"{self.name} IS NULL" if value is None else f"{self.ordered} = {self._literal(value)}"
        )

    def past(self, value: Any) -> str:
        if value is None:
            return f"{self.name} IS NOT NULL"
        if (count := self._numbered_values()) and count <= _MOST_LISTED:
            # The optimizer makes no index range from `>` on an ENUM or a SET. It does from a list.
            rest = range(value) if self.descending else range(value + 1, count)
            return f"{self.name} IN {literal(list(rest))}" if rest else "FALSE"
        name = select(self.column) if self.column.limit_passed_by(value) else self.ordered
        return f"{name} {'<' if self.descending else '>'} {self._literal(value)}"

    def up_to(self, value: Any) -> str:
        """One comparison where that will do, since the server tests it for each row."""
        if value is None or isinstance(value, float) or self._numbered_values():
            return f"({self.reversed().past(value)} OR {self.at(value)})"
        return f"{self.ordered} {'>=' if self.descending else '<='} {self._literal(value)}"

    def _literal(self, value: Any) -> str:
        if isinstance(value, bytes) and self.column.charset:
            return self._cut(f"_{self.column.charset} {literal(value)}")
        return self._cut(literal(value))

    def _cut(self, sql: str) -> str:
        return f"LEFT({sql}, {self.prefix})" if self.prefix else sql

    def _numbered_values(self) -> int:
        count = len(members(self.column))
        return int({"enum": count + 1, "set": 2**count}.get(self.column.base_type, 0))


@dataclass(frozen=True, slots=True)
class Position:
    """The last row read: the values of an Order's parts, and that order's signature."""

    signature: int
    values: Key


class Order:
    """The order of the stamp's index: the stamp, then the columns of the primary key."""

    def __init__(self, parts: Sequence[Part], stamp_type: StampType) -> None:
        self.parts = parts
        self.stamp_type = stamp_type
        facts = [f"{p.ordered} {p.column.type} {p.column.collation} {p.descending}" for p in parts]
        self.signature = zlib.crc32(", ".join(facts).encode())

    def sql(self, backwards: bool = False) -> Sql:
        ways = (p.ordered + " DESC" * (p.descending != backwards) for p in self.parts)
        return Sql(", ".join(ways))

    def within(self, span: Span, after: Position | None = None) -> Sql:
        """The rows of a span. A position from before an ALTER of the index means nothing now."""
        stamp, terms = self.parts[0], []
        if span.lower > BEGINNING:
            terms.append(f"{stamp.name} >= {self._bound(span.lower)}")
        if span.upper:
            below = f"{stamp.name} < {self._bound(span.upper)}"
            with_nulls = span.lower <= BEGINNING and stamp.column.nullable
            terms.append(f"({below} OR {stamp.name} IS NULL)" if with_nulls else below)
        if after and after.signature == self.signature:
            terms.append(past(self.parts, after.values))
        return Sql(" AND ".join(terms) or "TRUE")

    def _bound(self, stamp: datetime) -> str:
        # The server rounds a bound that is finer than the column, in either direction.
        return literal(max(self.stamp_type.ceil(stamp), self.stamp_type.lowest_bound))


class KeyOrder:
    """The order of the key."""

    def __init__(self, parts: Sequence[Part], has_prefix: bool = False) -> None:
        self.parts = parts
        self.has_prefix = has_prefix
        """Whether the index holds only the start of a column. The server must then sort."""
        # A stored place stays valid when a number or a text is widened.
        facts = [
            f"{p.ordered} {_family(p.column)} {p.column.collation} {p.descending}" for p in parts
        ]
        self.signature = zlib.crc32(f"key order {facts}".encode())

    def sql(self) -> Sql:
        return Sql(", ".join(part.ordered + " DESC" * part.descending for part in self.parts))

    def between(self, after: Key | None, through: Key | None = None) -> Sql:
        """The rows after one place, up to and including another. None is no bound."""
        terms = [past(self.parts, after)] if after else []
        terms += [_up_to(self.parts, through)] if through else []
        return Sql(" AND ".join(terms) or "TRUE")

    def bounded_by(self, after: Key | None, through: Key | None = None) -> Sql:
        """Like `between`, but by whole values, so that the server can use the index."""
        return KeyOrder([replace(part, prefix=None) for part in self.parts]).between(after, through)


def any_null(key: Sequence[Column]) -> str:
    """Rows whose key has a NULL. Only `key_columns` allows such a key."""
    return " OR ".join(f"{quote(c.name)} IS NULL" for c in key if c.nullable) or "FALSE"


def _family(column: Column) -> str:
    kind = "integer" if column.base_type.endswith("int") else column.base_type
    return kind if kind in ("integer", "char", "varchar", "varbinary", "decimal") else column.type


def past(parts: Sequence[Part], values: Key) -> str:
    """Rows after these values. Spelled with OR: MySQL scans the index for `(a, b) > (x, y)`."""
    part, value = parts[0], values[0]
    if len(parts) == 1:
        return part.past(value)
    return f"({part.past(value)} OR ({part.at(value)} AND {past(parts[1:], values[1:])}))"


def _up_to(parts: Sequence[Part], values: Key) -> str:
    part, value = parts[0], values[0]
    if len(parts) == 1:
        return part.up_to(value)
    before = part.reversed().past(value)
    return f"({before} OR ({part.at(value)} AND {_up_to(parts[1:], values[1:])}))"


def equals(column: Column, value: Any) -> str:
    if limit := column.limit_passed_by(value):
        near = f"{'>' if limit > 0 else '<'} {literal(limit * (1 - 2**-21))}"
        return f"{quote(column.name)} {near} AND {select(column)} = {literal(value)}"
    return f"{quote(column.name)} = {spelled(column, value)}"


def one_of(key_columns: Sequence[Column], keys: Sequence[Key]) -> Sql:
    """Rows with one of these primary keys."""
    keys = [key for key in keys if len(key) == len(key_columns)]
    column, listed, terms = key_columns[0], [], []
    is_listed = len(key_columns) == 1 and column.base_type not in ("enum", "float", "double")
    for key in keys:
        if is_listed and not is_ambiguous(column, key[0]):
            listed.append(spelled(column, key[0]))
        else:
            terms.append(" AND ".join(map(_finds, key_columns, key)))
    if listed:
        terms.append(f"{quote(column.name)} IN ({', '.join(listed)})")
    return Sql(" OR ".join(terms) or "FALSE")


def _finds(column: Column, value: Any) -> str:
    return reads_as(column, value) if is_ambiguous(column, value) else equals(column, value)

"""Rows as a driver returns them: stored row by row, or column by column.

asyncmy builds a tuple for each row, and our own decoder builds a list for each column. To
transpose is to turn one of these layouts into the other, which costs time for every value. The
functions here accept both layouts. Only `converted` transposes, and only from rows to columns.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, starmap
from operator import itemgetter
from typing import Any, TypeVar

T = TypeVar("T")

Raw = tuple[Any, ...]
Conversion = Callable[[Any], Any]


class ByColumn(Sequence[Raw]):
    """Rows that are stored as one or more columns of equal length."""

    __slots__ = ("columns",)

    def __init__(self, columns: Iterable[Sequence[Any]]) -> None:
        self.columns = tuple(columns)

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[Raw]:
        return zip(*self.columns, strict=True)

    def __getitem__(self, index: Any) -> Any:
        found = [values[index] for values in self.columns]
        return ByColumn(found) if isinstance(index, slice) else tuple(found)


class Keys(Sequence[Raw]):
    """The keys of some rows. They are built on demand, since most batches never need them."""

    def __init__(self, rows: Sequence[Raw], places: Sequence[int]) -> None:
        self._rows = rows
        self._places = places

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Raw]:
        return zip(*(values_at(self._rows, place) for place in self._places), strict=True)

    def __getitem__(self, index: Any) -> Any:
        found = self._rows[index]
        if isinstance(index, slice):
            return list(Keys(found, self._places))
        return tuple(found[place] for place in self._places)

    def columns(self) -> list[Sequence[Any]]:
        return [list(values_at(self._rows, place)) for place in self._places]

    def at(self, places: Sequence[int]) -> "Keys":
        return Keys(rows_at(self._rows, places), self._places)


def key_columns(keys: Sequence[Raw]) -> Iterable[Sequence[Any]]:
    """Return the values of each column of these keys."""
    return keys.columns() if isinstance(keys, Keys) else zip(*keys, strict=True)


def values_at(rows: Sequence[Raw], place: int) -> Iterable[Any]:
    """Return the values of one column."""
    return rows.columns[place] if isinstance(rows, ByColumn) else map(itemgetter(place), rows)


def with_values_at(rows: Sequence[Raw], place: int, values: Sequence[Any]) -> Sequence[Raw]:
    """Return the rows with other values in one column."""
    if isinstance(rows, ByColumn):
        return ByColumn((*rows.columns[:place], values, *rows.columns[place + 1 :]))
    return [
        row if row[place] is value else (*row[:place], value, *row[place + 1 :])
        for row, value in zip(rows, values, strict=True)
    ]


def rows_with(rows: Sequence[Raw], place: int, value: Any) -> Sequence[Raw]:
    """Return the rows that have this value in one column."""
    if not isinstance(rows, ByColumn):
        return [row for row in rows if row[place] == value]
    wanted = [found == value for found in rows.columns[place]]
    if not any(wanted):
        return ()
    return ByColumn(list(compress(values, wanted)) for values in rows.columns)


def rows_at(rows: Sequence[Raw], places: Sequence[int]) -> Sequence[Raw]:
    """Return some of the rows."""
    if isinstance(rows, Keys):
        return rows.at(places)
    if isinstance(places, range):
        return rows[places.start : places.stop : places.step]
    if isinstance(rows, ByColumn):
        return ByColumn(list(map(values.__getitem__, places)) for values in rows.columns)
    return list(map(rows.__getitem__, places))


def converted(
    names: Sequence[str], rows: Sequence[Raw], conversions: Mapping[str, Conversion]
) -> Sequence[Raw]:
    """Convert the values of some columns, and drop the last columns if they have no name."""
    if not rows or (len(rows[0]) == len(names) and conversions.keys().isdisjoint(names)):
        return rows
    columns = rows.columns if isinstance(rows, ByColumn) else zip(*rows, strict=True)
    return ByColumn(
        converted_values(values, conversions[name]) if name in conversions else values
        for name, values in zip(names, columns, strict=False)
    )


def converted_values(values: Iterable[Any], convert: Conversion) -> list[Any]:
    """Convert each value, except NULL."""
    return [None if value is None else convert(value) for value in values]


def map_rows(function: Callable[..., T], rows: Sequence[Raw]) -> Iterator[T]:
    """Call the function for each row, with the row's values as its arguments."""
    return map(function, *rows.columns) if isinstance(rows, ByColumn) else starmap(function, rows)

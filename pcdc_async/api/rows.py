"""Rows as a driver returns them: stored row by row, column by column, or not yet decoded.

asyncmy builds a tuple for each row, and our own decoder builds a list for each column. To
transpose is to turn one of these layouts into the other, which costs time for every value. The
functions here accept both layouts. Only `converted` transposes, and only from rows to columns.

Decoded rows take several times the memory of their packets, so a large result is `Deferred`.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, compress, starmap
from operator import itemgetter
from typing import Any, TypeVar

T = TypeVar("T")

Raw = tuple[Any, ...]
Conversion = Callable[[Any], Any]
RowsChange = Callable[[Sequence[Raw]], Sequence[Raw]]
Piece = tuple[int, Callable[..., Sequence[Raw]]]
"""A count of rows, and a function that decodes them each time that it is called."""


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


class Deferred(Sequence[Raw]):
    """Rows that are decoded when they are first used.

    They come in pieces. The last is decoded already, since every page is asked for its last row.
    """

    def __init__(
        self, pieces: Sequence[Piece], last: Sequence[Raw], can_skip: bool = False
    ) -> None:
        """With `can_skip`, a piece's function takes a `width`, and may skip the later columns."""
        self._pieces, self._last, self._can_skip = pieces, last, can_skip
        self._length = sum(count for count, _ in pieces) + len(last)
        self._whole: Sequence[Raw] | None = None

    def pieces(self) -> Iterable[Sequence[Raw]]:
        """For one pass over the rows. It keeps none of them, and so stays in the CPU's cache."""
        if self._whole:
            return [self._whole]
        return chain((decode() for _, decode in self._pieces), [self._last])

    def whole(self) -> Sequence[Raw]:
        """Decode all rows, and keep them in place of the bytes."""
        if not self._whole:
            self._whole, self._pieces = self._decode_all(), ()
        return self._whole

    def columns_at(self, places: Sequence[int]) -> list[Sequence[Any]]:
        """The values of some columns. If the decoder allows it, the rows stay undecoded."""
        if self._whole or not self._can_skip:
            return [list(values_at(self.whole(), place)) for place in places]
        pieces = (decode(width=max(places) + 1) for _, decode in self._pieces)
        columns: list[Any] = [[] for _ in places]
        for piece in chain(pieces, [self._last]):
            for values, place in zip(columns, places, strict=True):
                values += values_at(piece, place)
        return columns

    def at(self, places: Sequence[int]) -> Sequence[Raw]:
        """Some rows, by their rising places. A piece that has none of them is never decoded."""
        if self._whole:
            return rows_at(self._whole, places)
        pieces, start, last = [], 0, self._last
        for count, decode in [*self._pieces, (len(last), lambda: last)]:
            if some := places[bisect_left(places, start) : bisect_left(places, start + count)]:
                pieces.append((len(some), partial(_decode_some, decode, some, start)))
            start += count
        return Deferred(pieces[:-1], pieces[-1][1]()) if pieces else ()

    def _decode_all(self) -> Sequence[Raw]:
        pieces = list(self.pieces())
        columns = [piece.columns for piece in pieces if isinstance(piece, ByColumn)]
        if len(columns) < len(pieces):
            return _joined(pieces)
        return ByColumn(map(_joined, zip(*columns, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A handler may send its batch to another process, where the decoder cannot follow."""
        return list, (list(self),)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Raw]:
        return iter(self.whole())

    def __getitem__(self, index: Any) -> Any:
        return self._last[-1] if index == -1 else self.whole()[index]


class _Mapped(Deferred):
    """It shares the decoded values with its source."""

    def __init__(self, source: Deferred, change: RowsChange) -> None:
        super().__init__((), change([source[-1]]))
        self._source, self._change, self._length = source, change, len(source)

    def at(self, places: Sequence[int]) -> Sequence[Raw]:
        if self._whole:
            return rows_at(self._whole, places)
        return changed_on_use(self._source.at(places), self._change) if places else ()

    def pieces(self) -> Iterable[Sequence[Raw]]:
        return [self._whole] if self._whole else map(self._change, self._source.pieces())

    def _decode_all(self) -> Sequence[Raw]:
        return self._change(self._source.whole())


class Measured(_Mapped):
    """The same rows, and a number for each. A pass for another purpose computes the numbers too,
    so that the rows are decoded only once."""

    def __init__(self, source: Deferred, measure: Callable[[Sequence[Raw]], list[int]]) -> None:
        super().__init__(source, lambda rows: rows)
        self._measure = measure
        self._numbers: list[int] | None = None

    def pieces(self) -> Iterator[Sequence[Raw]]:
        numbers = []
        for piece in self._source.pieces():
            numbers += self._measure(piece)
            yield piece
        self._numbers = numbers

    def numbers(self) -> list[int]:
        if self._numbers is None:
            self._numbers = _joined(map(self._measure, self._source.pieces()))
        return self._numbers


def pieces_of(rows: Sequence[Raw]) -> Iterable[Sequence[Raw]]:
    return rows.pieces() if isinstance(rows, Deferred) else [rows]


def changed_on_use(rows: Sequence[Raw], change: RowsChange) -> Sequence[Raw]:
    """Return `change(rows)`, and decode nothing yet. It must treat each row by itself."""
    return _Mapped(rows, change) if isinstance(rows, Deferred) else change(rows)


def _decoded(rows: Sequence[Raw]) -> Sequence[Raw]:
    return rows.whole() if isinstance(rows, Deferred) else rows


def _decode_some(
    decode: Callable[[], Sequence[Raw]], places: Sequence[int], start: int
) -> Sequence[Raw]:
    rows = decode()
    if places[-1] - places[0] == len(places) - 1:
        return rows[places[0] - start : places[-1] - start + 1]
    return rows_at(rows, [place - start for place in places])


def _joined(parts: Iterable[Sequence[T]]) -> list[T]:
    joined: list[T] = []
    for part in parts:
        joined += part
    return joined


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
        if isinstance(self._rows, Deferred):
            return self._rows.columns_at(self._places)
        return [list(values_at(self._rows, place)) for place in self._places]

    def at(self, places: Sequence[int]) -> "Keys":
        return Keys(rows_at(self._rows, places), self._places)


def key_columns(keys: Sequence[Raw]) -> Iterable[Sequence[Any]]:
    """Return the values of each column of these keys."""
    if isinstance(keys, ByColumn):
        return keys.columns
    return keys.columns() if isinstance(keys, Keys) else zip(*keys, strict=True)


def values_at(rows: Sequence[Raw], place: int) -> Iterable[Any]:
    """Return the values of one column."""
    rows = _decoded(rows)
    return rows.columns[place] if isinstance(rows, ByColumn) else map(itemgetter(place), rows)


def with_values_at(rows: Sequence[Raw], place: int, values: Sequence[Any]) -> Sequence[Raw]:
    """Return the rows with other values in one column."""
    if isinstance(rows := _decoded(rows), ByColumn):
        return ByColumn((*rows.columns[:place], values, *rows.columns[place + 1 :]))
    return [
        row if row[place] is value else (*row[:place], value, *row[place + 1 :])
        for row, value in zip(rows, values, strict=True)
    ]


def rows_with(rows: Sequence[Raw], place: int, value: Any) -> Sequence[Raw]:
    """Return the rows that have this value in one column."""
    if not isinstance(rows := _decoded(rows), ByColumn):
        return [row for row in rows if row[place] == value]
    wanted = [found == value for found in rows.columns[place]]
    if not any(wanted):
        return ()
    return ByColumn(list(compress(values, wanted)) for values in rows.columns)


def rows_at(rows: Sequence[Raw], places: Sequence[int]) -> Sequence[Raw]:
    """Return some of the rows, by their rising places."""
    if isinstance(rows, Keys | Deferred):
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
    if not rows or (len(rows[-1]) == len(names) and conversions.keys().isdisjoint(names)):
        return rows

    def convert(rows: Sequence[Raw]) -> ByColumn:
        columns = rows.columns if isinstance(rows, ByColumn) else zip(*rows, strict=True)
        return ByColumn(
            converted_values(values, conversions[name]) if name in conversions else values
            for name, values in zip(names, columns, strict=False)
        )

    return changed_on_use(rows, convert)


def converted_values(values: Iterable[Any], convert: Conversion) -> list[Any]:
    """Convert each value, except NULL."""
    return [None if value is None else convert(value) for value in values]


def map_rows(function: Callable[..., T], rows: Sequence[Raw]) -> Iterator[T]:
    """Call the function for each row, with the row's values as its arguments."""
    rows = _decoded(rows)
    return map(function, *rows.columns) if isinstance(rows, ByColumn) else starmap(function, rows)

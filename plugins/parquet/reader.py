"""The present state, as the query in the manual gives it. Every function blocks."""

import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pcdc_async import Column
from pcdc_async.destination import by_name, names_of
from pcdc_plugins.parquet.columns import OP, UPSERT, VERSION, schema_of, stored_name, types_by_name
from pcdc_plugins.parquet.conversion import conformed
from pcdc_plugins.parquet.files import File, Layout
from pcdc_plugins.parquet.folder import Folder, Listing, is_removal
from pcdc_plugins.parquet.merging import Merger, key_at, rows_up_to
from pcdc_plugins.parquet.values import Row, to_array, to_values

_KEYS_IN_A_PAGE = 5000
_CACHE_BYTES = 64 * 2**20


class GroupCache:
    """The row groups that were read last. `verify` asks for a few keys of each at a time."""

    def __init__(self) -> None:
        self._tables: OrderedDict[object, tuple[pa.Table, int]] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def read(self, merger: Merger, file: File, group: int, only_keys: bool) -> pa.Table:
        name = file, group, only_keys, merger.key_schema
        with self._lock:
            if name in self._tables:
                self._tables.move_to_end(name)
                return self._tables[name][0]
        (table,) = merger.read(file, [group], only_keys)
        with self._lock:
            if name not in self._tables:
                self._tables[name] = table, table.nbytes
                self._bytes += table.nbytes
            while self._bytes > _CACHE_BYTES:
                self._bytes -= self._tables.popitem(last=False)[1][1]
        return table


class State:
    """What one listing shows."""

    def __init__(self, listing: Listing, layout: Layout) -> None:
        needed = names_of((*layout.stored_key, OP, VERSION))
        foreign = map(listing.folder.file, listing.foreign)
        added = [[file] for file in foreign if needed <= names_of(file.schema.names)]
        self._layout, self._runs = layout, listing.runs + added
        self._files = [file for run in self._runs for file in run]
        self.merger = Merger(listing.folder, layout, self._files)

    @classmethod
    def of(cls, listing: Listing, key: Sequence[str]) -> "State | None":
        """None if no file has this key."""
        layout = listing.layout
        return cls(listing, layout) if layout and names_of(layout.key) == names_of(key) else None

    def key_tables(self) -> Iterator[pa.Table]:
        streams = self.merger.streams(self._runs, only_keys=True)
        return filter(len, map(_upserts, self.merger.merge(streams, self.merger.key_schema)))

    def find(
        self, keys: Sequence[Row], columns: Sequence[Column], cache: GroupCache, after: int = -1
    ) -> list[Row]:
        """Return those columns of the rows with these keys, whose version is above `after`."""
        wanted, names = self._as_table(keys, columns), self.merger.key
        values = {name.lower(): sorted(wanted[name].to_pylist()) for name in names}
        kinds, only_keys = types_by_name(wanted.schema), len(columns) == len(names)
        best: dict[tuple[Any, ...], tuple[tuple[int, bool], Row]] = {}
        for file in self._files:
            is_comparable = kinds.items() <= types_by_name(file.schema).items()
            for group, bounds in enumerate(file.groups):
                if is_comparable and not all(
                    _has_any(values[n.lower()], *bounds[n]) for n in bounds
                ):
                    continue
                places = _places_of(wanted, cache.read(self.merger, file, group, True))
                if not len(places):
                    continue
                found = cache.read(self.merger, file, group, only_keys).take(places)
                ranks = zip(found[VERSION].to_pylist(), found[OP].to_pylist(), strict=True)
                ids = zip(*(found[name].to_pylist() for name in names), strict=True)
                for id, (version, op), row in zip(ids, ranks, _rows(found, columns), strict=True):
                    rank = version or 0, op != UPSERT
                    if id not in best or best[id][0] < rank:
                        best[id] = rank, row
        return [row for (version, gone), row in best.values() if version > after and not gone]

    def _as_table(self, keys: Sequence[Row], columns: Sequence[Column]) -> pa.Table:
        own = [by_name(columns)[name.lower()] for name in self._layout.key]
        schema = schema_of(own, [column.name for column in own])
        arrays = {
            field.name: _key_array([key[column.name] for key in keys], column, field.type)
            for column, field in zip(own, schema, strict=False)
        }
        wide = pa.schema(map(self.merger.schema.field, self.merger.key))
        return conformed(pa.table(arrays).drop_null(), wide)


def present_keys(folder: Folder, columns: Sequence[Column]) -> Iterator[list[Row]]:
    """Yield each key once, also if compaction removes files on the way."""
    key = [column.name for column in columns]
    last: tuple[Any, ...] | None = None
    schema = None
    while state := folder.with_listing(lambda listing: State.of(listing, key)):
        if schema != state.merger.key_schema:
            last, schema = None, state.merger.key_schema
        try:
            for table in state.key_tables():
                first = rows_up_to(table, state.merger.key, last) if last else 0
                for start in range(first, len(table), _KEYS_IN_A_PAGE):
                    page = table[start : start + _KEYS_IN_A_PAGE]
                    last = key_at(page, state.merger.key, -1)
                    yield _rows(page, columns)
            return
        except OSError as error:
            if not is_removal(error):
                raise


def _key_array(values: list[Any], column: Column, kind: pa.DataType) -> pa.Array:
    """A key that `present_keys` gave may be of a former, wider type of its column."""
    try:
        return to_array(values, column, kind, is_key=True)
    except (pa.ArrowException, OverflowError):
        are_numbers = all(isinstance(value, int) for value in values)
        return pa.array(list(map(str, values)) if are_numbers else values)


def _upserts(table: pa.Table) -> pa.Table:
    return table.filter(pc.equal(table[OP], UPSERT))


def _has_any(values: Sequence[Any], low: Any, high: Any) -> bool:
    place = bisect_left(values, low)
    return place < len(values) and bool(values[place] <= high)


def _places_of(wanted: pa.Table, table: pa.Table) -> pa.Array:
    names = wanted.column_names
    is_near = pc.is_in(table[names[0]], wanted[0].combine_chunks())
    for name in names[1:]:
        is_near = pc.and_(is_near, pc.is_in(table[name], wanted[name].combine_chunks()))
    places = pc.indices_nonzero(is_near.combine_chunks())
    if len(names) == 1:
        return places
    keys = set(zip(*(values.to_pylist() for values in wanted.columns), strict=True))
    near = zip(*(table[name].take(places).to_pylist() for name in names), strict=True)
    return places.filter(pa.array([key in keys for key in near], pa.bool_()))


def _rows(table: pa.Table, columns: Sequence[Column]) -> list[Row]:
    present = dict(zip(map(str.lower, table.column_names), table.columns, strict=True))
    absent = pa.chunked_array([pa.nulls(len(table))])
    values = [to_values(present.get(stored_name(c.name).lower(), absent), c) for c in columns]
    names = [column.name for column in columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)]

"""The winning change of each key in several files, with one row group of each in memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pcdc_plugins.parquet.columns import OP, VERSION, types_by_name, wider_type, with_type
from pcdc_plugins.parquet.conversion import conformed, converted
from pcdc_plugins.parquet.files import File, Layout
from pcdc_plugins.parquet.folder import Folder

Stream = Iterator[pa.Table]
"""Tables with rows, which are in the order of the key from the first table to the last."""


def sorted_by_key(table: pa.Table, key: Sequence[str]) -> pa.Table:
    return table.sort_by([(name, "ascending") for name in key])


def key_at(table: pa.Table, key: Sequence[str], row: int) -> tuple[Any, ...]:
    """Python orders these as Arrow does."""
    return tuple(table[name][row].as_py() for name in key)


def rows_up_to(table: pa.Table, key: Sequence[str], last: tuple[Any, ...]) -> int:
    if key_at(table, key, 0) > last:
        return 0
    return bisect_right(range(len(table)), last, key=partial(key_at, table, key))


class Merger:
    def __init__(self, folder: Folder, layout: Layout, files: Iterable[File]) -> None:
        self._folder, self.key = folder, layout.stored_key
        self.schema = layout.schema
        """The layout's, but with key columns that hold the keys of all the files."""
        found = [types_by_name(schema) for schema in {file.schema for file in files}]
        for name in self.key:
            kinds = [types[name.lower()] for types in found]
            widest = reduce(wider_type, kinds, self.schema.field(name).type)
            self.schema = with_type(self.schema, name, widest)
        self.key_schema = pa.schema(map(self.schema.field, (*self.key, OP, VERSION)))

    def is_in_order(self, file: File) -> bool:
        """Numbers keep their order in another type of number, but not as text."""
        if list(map(str.lower, file.sorted_by)) != list(map(str.lower, self.key)):
            return False
        pairs = zip(file.sorted_by, self.key, strict=True)
        kinds = [(file.schema.field(a).type, self.schema.field(b).type) for a, b in pairs]
        return all(old == new or new not in (pa.string(), pa.binary()) for old, new in kinds)

    def streams(self, runs: Iterable[Sequence[File]], only_keys: bool = False) -> list[Stream]:
        """A run that is out of order gives one stream for each row group. Nothing is read yet."""
        streams = []
        for run in runs:
            parts = [(file, range(len(file.groups))) for file in run]
            if all(map(self.is_in_order, run)):
                streams.append(self._stream(parts, only_keys))
            else:
                alone = [(file, [group]) for file, groups in parts for group in groups]
                streams += [self._stream([part], only_keys) for part in alone]
        return streams

    def _stream(self, parts: Sequence[tuple[File, Sequence[int]]], only_keys: bool) -> Stream:
        for file, groups in parts:
            for table in self.read(file, groups, only_keys):
                if len(table):
                    yield table if self.is_in_order(file) else sorted_by_key(table, self.key)

    def read(self, file: File, groups: Iterable[int], only_keys: bool) -> Iterator[pa.Table]:
        """The key columns get their final names and types, and the others stay as they are."""
        ours = {name.lower(): name for name in self.key_schema.names}
        names = [name for name in file.schema.names if not only_keys or name.lower() in ours]
        with self._folder.open(file.entry) as opened:
            for group in groups:
                table = opened.read_row_group(group, names, use_threads=False)
                table = table.rename_columns([ours.get(name.lower(), name) for name in names])
                for field in self.key_schema:
                    place = table.schema.get_field_index(field.name)
                    table = table.set_column(place, field, converted(table[place], field.type))
                yield table

    def merge(self, streams: Sequence[Stream], schema: pa.Schema) -> Stream:
        heads = {stream: table for stream in streams if (table := next(stream, None))}
        while heads:
            # No stream has a key up to this one that is still unread.
            last = min(key_at(table, self.key, -1) for table in heads.values())
            pieces = []
            for stream, table in list(heads.items()):
                if count := rows_up_to(table, self.key, last):
                    pieces.append(table[:count])
                    heads[stream] = table[count:] or next(stream, None)
            heads = {stream: table for stream, table in heads.items() if table}
            yield self.winners(pieces, schema)

    def winners(self, pieces: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
        """Only they are converted, since a value that has lost need not fit the schema."""
        places = self._winning_places(pieces)
        if all(piece.schema == schema for piece in pieces):
            return pa.concat_tables(pieces).take(places)
        kept, start = [], 0
        for piece in pieces:
            end = start + len(piece)
            own = places.filter(pc.and_(pc.greater_equal(places, start), pc.less(places, end)))
            kept.append(conformed(piece.take(pc.subtract(own, start)), schema))
            start = end
        return sorted_by_key(pa.concat_tables(kept), self.key)

    def _winning_places(self, pieces: Sequence[pa.Table]) -> pa.Array:
        """This is the kit's `precedence`: "delete" sorts before "upsert"."""
        changes = pa.concat_tables(piece.select(self.key_schema.names) for piece in pieces)
        order = [(name, "ascending") for name in self.key]
        places = pc.sort_indices(changes, [*order, (VERSION, "descending"), (OP, "ascending")])
        keys = [changes[name].take(places).combine_chunks() for name in self.key]
        is_new = reduce(pc.or_, (pc.not_equal(values[1:], values[:-1]) for values in keys))
        return places.filter(pa.concat_arrays([pa.array([True]), is_new])).cast(pa.int64())

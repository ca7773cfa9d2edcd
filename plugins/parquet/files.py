"""One Parquet file: what its name and its footer say, and how it is written."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from pcdc_async.destination import Record, names_of
from pcdc_plugins.parquet.columns import schema_of, stored_name
from pcdc_plugins.parquet.stores import Entry

FORMAT = 1
GROUP_BYTES = 4 * 2**20
"""The size in memory of a row group, which is the unit in which a file is read."""

_GROUP_ROWS = 2**16
# With pyarrow's 1 MiB, columns of unique values take much longer to write, and more room.
_DICTIONARY_BYTES = 2**14
_NAME = re.compile(rf"pcdc{FORMAT}-(\d+)-([0-9a-f]+)-(\d+)-([0-9a-f]+)-(\d+)\.parquet")
_LAYOUT, _REPLACES = b"pcdc.layout", b"pcdc.replaces"


class Layout(msgspec.Struct, frozen=True):
    """What the source's table was like. That of the file with the highest name is in force."""

    source: tuple[str, str]
    key: tuple[str, ...]
    generation: int
    """How often the key has changed."""
    record: Record

    @property
    def epoch(self) -> tuple[int, str]:
        """Two processes that follow the same change of the key arrive at the same epoch."""
        digest = hashlib.sha256(repr(sorted(names_of(self.key))).encode())
        return self.generation, digest.hexdigest()[:8]

    @property
    def schema(self) -> pa.Schema:
        return schema_of(self.record.columns, self.key)

    @property
    def stored_key(self) -> list[str]:
        return list(map(stored_name, self.key))


class Name(NamedTuple):
    epoch: tuple[int, str]
    version: int
    run: str
    """A run is a series of files, its parts, whose rows are in the order of the key."""
    part: int

    @classmethod
    def new(cls, layout: Layout) -> Self:
        return cls(layout.epoch, layout.record.version, secrets.token_hex(8), 0)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (found := _NAME.fullmatch(text)):
            return None
        return cls((int(found[1]), found[2]), int(found[3]), found[4], int(found[5]))

    def __str__(self) -> str:
        parts = *self.epoch, self.version, self.run, self.part
        return f"pcdc{FORMAT}-{'-'.join(map(str, parts))}.parquet"


def has_newer_format(name: str) -> bool:
    found = re.match(r"pcdc(\d+)-.*\.parquet$", name)
    return bool(found and int(found[1]) > FORMAT)


@dataclass(frozen=True, eq=False)
class File:
    entry: Entry
    schema: pa.Schema
    rows: int
    layout: Layout | None
    sorted_by: tuple[str, ...]
    """Empty if another program has written the file."""
    replaces: frozenset[str]
    """Files of which each change is in this file's run, or has lost to one that is."""
    groups: Sequence[dict[str, tuple[Any, Any]]]
    """For each row group, the lowest and the highest value of the columns in `sorted_by`."""

    @classmethod
    def of(cls, entry: Entry, file: pq.ParquetFile) -> Self:
        footer, schema = file.metadata, file.schema_arrow.remove_metadata()
        notes = footer.metadata or {}
        layout = msgspec.json.decode(notes[_LAYOUT], type=Layout) if _LAYOUT in notes else None
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        is_intact = layout and all(group.sorting_columns for group in groups)
        sorted_by = tuple(layout.stored_key) if layout and is_intact else ()
        replaces = msgspec.json.decode(notes.get(_REPLACES, b"[]")) if is_intact else ()
        bounds = [_bounds(group, schema, sorted_by) for group in groups]
        return cls(entry, schema, footer.num_rows, layout, sorted_by, frozenset(replaces), bounds)


def _bounds(
    group: pq.RowGroupMetaData, schema: pa.Schema, names: Sequence[str]
) -> dict[str, tuple[Any, Any]]:
    bounds = {}
    for name in names:
        found = group.column(schema.get_field_index(name)).statistics
        if found and found.has_min_max:
            ends = pa.array([found.min, found.max], schema.field(name).type)
            bounds[name] = tuple(ends.to_pylist())
    return bounds


class FileWriter:
    """It must be given the rows in the order of the key, and each key once."""

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, layout: Layout) -> None:
        order = [pq.SortingColumn(schema.get_field_index(name)) for name in layout.stored_key]
        # As a part of the schema, the layout stays if someone edits the file with pyarrow.
        schema = schema.with_metadata({_LAYOUT: msgspec.json.encode(layout)})
        self._writer = pq.ParquetWriter(
            sink,
            schema,
            compression="snappy",
            sorting_columns=order,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        )

    def write(self, table: pa.Table) -> None:
        if len(table):
            groups = max(1, round(table.nbytes / GROUP_BYTES))
            self._writer.write_table(table, min(_GROUP_ROWS, -(-len(table) // groups)))

    def close(self, replaces: Sequence[str] = ()) -> None:
        self._writer.add_key_value_metadata({_REPLACES: msgspec.json.encode(replaces)})
        self._writer.close()

    def abandon(self) -> None:
        """Otherwise pyarrow writes a footer to the closed sink when it frees the writer."""
        self._writer.is_open = False

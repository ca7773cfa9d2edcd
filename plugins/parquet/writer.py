"""A batch becomes one file. Every function blocks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import structlog

from pcdc_async import Batch, Column, Rejected, SetupError, Unavailable
from pcdc_async.destination import (
    KeyRules,
    Record,
    Shard,
    by_name,
    column_values,
    foreign_rows_error,
    is_empty,
    logical_type,
    names_of,
    refuse_if_older,
)
from pcdc_plugins.parquet.columns import DELETE, OP, UPSERT, VERSION, schema_of, stored_name
from pcdc_plugins.parquet.files import Layout
from pcdc_plugins.parquet.folder import MARKS, Folder, Listing
from pcdc_plugins.parquet.merging import sorted_by_key
from pcdc_plugins.parquet.options import ParquetOptions
from pcdc_plugins.parquet.reader import State
from pcdc_plugins.parquet.values import Row, to_array

log = structlog.get_logger()


class Writer:
    def __init__(self, folder: Folder, options: ParquetOptions) -> None:
        self._folder, self._options = folder, options
        self._source_column = options.source_column and options.source_column.lower()
        self._with_bad_dates: set[str] = set()

    def write(self, batch: Batch) -> None:
        shard = Shard.of(name, batch) if (name := self._options.source_column) else None
        batch = shard.with_column(batch) if shard else batch
        if not (layout := self._folder.with_listing(partial(self._layout_for, batch))):
            return
        self._folder.add(self._table(batch, layout, shard), layout)
        listing = self._folder.look()
        self._folder.remove(listing.of_former_keys)
        if listing.epoch != layout.epoch:
            raise Unavailable(f"{self._folder.shown} got another key, or was removed, in mid-write")

    def _layout_for(self, batch: Batch, listing: Listing) -> Layout | None:
        """None if the batch asks for no file."""
        record = Record(batch.version, batch.columns, source_column=self._source_column)
        own = Layout((batch.database, batch.table), batch.key_columns, 0, record)
        if not (known := listing.layout):
            if listing.foreign and self._options.existing_rows == "refuse":
                raise foreign_rows_error(f"the folder {self._folder.shown}")
            self._folder.remove(listing.starting_with(MARKS))  # they speak of files that are gone
            return own
        require_source(listing, own.source)
        self._folder.remove(listing.of_former_keys)
        has_key = names_of(known.key) == names_of(own.key)
        if not has_key or known.record.source_column != self._source_column:
            return self._with_new_key(batch, listing, known, own)
        if change := known.record.key_change:
            refuse_if_older(batch, change.previous_version, self._folder.shown)
        is_news = batch.version > known.record.version and batch.columns != known.record.columns
        if is_empty(batch) and not is_news:
            return None
        if batch.hard_deletes and not batch.rows:  # its columns may be those of a former key
            return known
        record.key_change = change
        return msgspec.structs.replace(own, generation=known.generation)

    def _with_new_key(
        self, batch: Batch, listing: Listing, known: Layout, own: Layout
    ) -> Layout | None:
        rules = KeyRules(
            record=known.record,
            batch=batch,
            has_rows=any(State(listing, known).key_tables()),
            source_column=self._source_column,
            name=f"the folder {self._folder.shown}",
            key=f"({', '.join(own.key)})",
            how_to_empty="remove the folder",
        )
        if rules.ignores():
            return None
        own.record.key_change = rules.change(known.key, is_alone=True)
        log.warning(
            "the key has changed: removing the files; compare or replay writes new ones",
            folder=self._folder.shown,
            key=rules.key,
        )
        return msgspec.structs.replace(own, generation=known.generation + 1)

    def _table(self, batch: Batch, layout: Layout, shard: Shard | None) -> pa.Table:
        given, key = by_name(batch.columns), names_of(batch.key_columns)
        columns = [
            replace(given[c.name.lower()], name=c.name) if c.name.lower() in key else c
            for c in layout.record.columns
        ]
        schema = schema_of(columns, layout.key)
        tables = [schema.empty_table()]
        for op, rows in (UPSERT, batch.rows), (DELETE, batch.deleted):
            if not rows:
                continue
            constants = {OP: op, VERSION: batch.version}
            constants |= {stored_name(shard.column_name): shard.name} if shard else {}
            has_values = op == UPSERT or not batch.hard_deletes
            arrays = {}
            for column, field in zip(columns, schema, strict=False):
                is_key = column.name.lower() in key
                if field.name not in constants and (is_key or has_values):
                    source = given[column.name.lower()]
                    arrays[field.name] = self._array(rows, source, field.type, is_key)
            for field in schema:
                if field.name not in arrays:
                    value = pa.scalar(constants.get(field.name), field.type)
                    arrays[field.name] = pa.repeat(value, len(rows))
            tables.append(_with_whole_keys(pa.table(arrays, schema=schema), layout, op))
        return sorted_by_key(pa.concat_tables(tables), layout.stored_key)

    def _array(
        self, rows: Sequence[Row], column: Column, kind: pa.DataType, is_key: bool
    ) -> pa.Array:
        values = column_values(rows, column.name, decimals_as_text=True)
        try:
            array = to_array(values, column, kind, is_key)
        except (pa.ArrowInvalid, pa.ArrowTypeError, ArithmeticError, UnicodeError):
            raise Rejected(f"a value of {column.name!r} is not a {column.type}") from None
        is_date = logical_type(column).kind in ("date", "datetime", "instant")
        is_watched = is_date and not is_key and column.name not in self._with_bad_dates
        if is_watched and array.null_count and array.null_count > values.count(None):
            self._with_bad_dates.add(column.name)
            log.warning(
                "Parquet cannot hold a zero or invalid date, so it is stored as NULL",
                folder=self._folder.shown,
                column=column.name,
            )
        return array


def require_source(listing: Listing, source: tuple[str, str]) -> None:
    if listing.layout and listing.layout.source != source:
        raise SetupError(
            f"{listing.folder.shown} holds the table {'.'.join(listing.layout.source)}: give this "
            "capture another name or path, or remove the folder"
        )


def _with_whole_keys(table: pa.Table, layout: Layout, op: str) -> pa.Table:
    """As NULL, two bad dates would be one key. No such row is stored, so none needs a delete."""
    for name in layout.stored_key:
        if table[name].null_count:
            if op == UPSERT:
                raise Rejected(f"Parquet cannot hold a zero or invalid date in the key {name!r}")
            table = table.filter(pc.is_valid(table[name]))
    return table

"""Choosing the key and the timestamp column by which a table is captured."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pcdc_async.api.batch import ROW_ID, Column
from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.text import quote
from pcdc_async.server.database import Database
from pcdc_async.source.catalog import Catalog, Index, read_catalog
from pcdc_async.source.keys import kind_of
from pcdc_async.source.keyset import KeyOrder, Order, Part
from pcdc_async.source.refusal import why_not_by_stamp
from pcdc_async.source.stamps import StampType
from pcdc_async.source.table import Stamping, Table, TableName

_WITH_UPDATE_TIME = {"InnoDB", "MyISAM", "Aria"}
_SOUNDS_MAINTAINED = re.compile("(?i)update|modif|chang|edited|mtime")


async def describe(database: Database, settings: CaptureSettings, at_start: bool = True) -> Table:
    """Raises a SetupError with the remedy if the table cannot be captured with these settings.

    Once it has started, a capture that compares goes on without the timestamp column it names.
    """
    catalog = await read_catalog(database, TableName(settings.database, settings.table))
    return await describe_from(database, catalog, settings, at_start)


async def describe_from(
    database: Database, catalog: Catalog, settings: CaptureSettings, at_start: bool = True
) -> Table:
    """It asks the server only to explain a refusal."""
    if catalog.kind == "SEQUENCE":
        raise SetupError(f"{catalog.name.sql} is a sequence: capture a table that holds rows")
    table = _keyed(catalog, settings.key_columns)
    name = settings.timestamp_column
    if name is None:
        stampings = (_stamping(catalog, table, column) for column in _likely_stamps(catalog))
        table = replace(table, stamping=next(filter(None, stampings), None))
    elif name and (column := catalog.columns.get(name.lower())):
        table = replace(table, stamping=_stamping(catalog, table, column))

    is_usable = table.has_stamp and (settings.compare or table.key_index == "PRIMARY")
    if name and not is_usable and (at_start or not settings.compare):
        raise await why_not_by_stamp(database, catalog, name, settings)
    if settings.hard_deletes and (table.key_index != "PRIMARY" or not table.is_key_unique):
        raise SetupError(
            f"the triggers of hard_deletes need a primary key on {catalog.name.sql}. "
            "compare = true finds deletes without them: take hard_deletes out"
        )
    return table


def _keyed(catalog: Catalog, key_columns: Sequence[str] | None) -> Table:
    """The table with its key, and as yet with no stamp."""
    columns = tuple(catalog.columns.values())
    # The primary key comes first, then the index that stands in for it, then the shortest.
    indexes = sorted(
        catalog.indexes.items(),
        key=lambda item: (
            item[0] != "PRIMARY",
            set(item[1].columns) != catalog.clustered,
            not _is_a_key(item[1]),
            len(item[1].parts),
        ),
    )
    if key_columns:
        key = _named(catalog, key_columns)
        indexes = [item for item in indexes if set(item[1].columns[: len(key)]) == set(key)]
    else:
        indexes = [item for item in indexes if _is_a_key(item[1])]
        key = indexes[0][1].columns if indexes else (ROW_ID,)
    if key == (ROW_ID,):
        if ROW_ID.name in catalog.columns:
            raise SetupError(
                f"{catalog.name.sql} has no key, and we cannot add {ROW_ID.name} as one, since it "
                "has a column of that name: set key_columns"
            )
        columns += key

    name, index = next((item for item in indexes if item[1].is_ordered), (None, None))
    parts = index.parts[: len(key)] if index else [Part(column) for column in key]
    has_prefix = any(part.prefix for part in parts)
    if len(parts) == 1:  # alone, a prefix orders the rows as its column does
        parts = [replace(parts[0], prefix=None)]
    return Table(
        columns=columns,
        key=tuple(part.column for part in parts),
        key_order=KeyOrder(parts, has_prefix),
        key_index=name,
        is_key_unique=any(_is_a_key(i) and len(i.parts) == len(key) for _, i in indexes),
        is_read_whole=not index and not (catalog.kind == "VIEW" and key_columns),
        stamping=None,
        fingerprint=catalog.fingerprint,
        estimated_rows=catalog.estimated_rows,
        row_bytes=catalog.row_bytes,
        is_versioned=catalog.kind == "SYSTEM VERSIONED",
        has_update_time=catalog.engine in _WITH_UPDATE_TIME,
    )


def _is_a_key(index: Index) -> bool:
    return index.is_unique and index.is_whole and not any(c.nullable for c in index.columns)


def _named(catalog: Catalog, names: Sequence[str]) -> tuple[Column, ...]:
    for name in names:
        if not (column := catalog.columns.get(name.lower())):
            raise SetupError(
                f"key_columns names {quote(name)}, but {catalog.name.sql} has only "
                f"{', '.join(quote(column.name) for column in catalog.columns.values())}"
            )
        if not kind_of(column):
            raise SetupError(
                f"key_columns names {quote(name)}, but values of type {column.type} have no "
                "order: name other columns"
            )
    return tuple(dict.fromkeys(catalog.columns[name.lower()] for name in names))


def _likely_stamps(catalog: Catalog) -> list[Column]:
    """Those that the server sets come first, and of these an invisible one, which only it sets."""
    extras, columns = catalog.extras, catalog.columns.values()
    by_server = [column for column in columns if "on update" in extras[column.name]]
    by_server.sort(key=lambda column: "invisible" not in extras[column.name])
    return by_server + [column for column in columns if _SOUNDS_MAINTAINED.search(column.name)]


def _stamping(catalog: Catalog, table: Table, stamp: Column) -> Stamping | None:
    """None unless the table can be polled by this column."""
    stamp_type = StampType.parse(stamp.type)
    is_clustered = table.is_key_unique and table.key_index and set(table.key) == catalog.clustered
    if stamp_type and is_clustered and catalog.engine == "InnoDB":
        for name, index in catalog.indexes.items():
            if index.starts_with(stamp, then=table.key):
                walk = _walk(index, table.key_order.parts)
                return Stamping(name, Order(walk, stamp_type), catalog.extras[stamp.name])
    return None


def _walk(index: Index, key: Sequence[Part]) -> list[Part]:
    """How to walk an index in the order of its stamps."""
    # InnoDB appends what an index lacks of the primary key.
    parts = index.parts + [part for part in key if part.column not in index.columns]
    prefixes = {part.column: part.prefix for part in key}
    return [
        Part(p.column, p.descending != parts[0].descending, prefixes.get(p.column)) for p in parts
    ]

"""Turning a progress table of the Java library PCDC-MySQL into format 1."""

from collections.abc import Collection

from pcdc_async.mysql.text import Sql, quote
from pcdc_async.server.database import Database
from pcdc_async.source.describing import describe
from pcdc_async.state.migrations import FIRST
from pcdc_async.state.tables import CaptureTables

JAVA_COLUMNS = {"upper_boundary", "lock_expire_time", "progress_datetime", "progress_id"}


async def conversion(
    database: Database, tables: CaptureTables, columns: Collection[str], indexes: Collection[str]
) -> list[str]:
    """The statements that are still to run on a table with these columns and indexes."""
    stamp_type = (await describe(database, tables.settings)).stamp_type
    zone = "+00:00" if stamp_type.is_timestamp else Sql("@@global.time_zone")
    drops = Sql("".join(f"DROP INDEX {quote(index)}, " for index in indexes))
    return [
        *([] if "seq" in columns else [tables.sql("java_add_columns", drop_indexes=drops)]),
        tables.sql("java_convert_rows", zone=zone, stamp_type=str(stamp_type)),
        tables.sql("java_finish", format=FIRST.comment),
    ]

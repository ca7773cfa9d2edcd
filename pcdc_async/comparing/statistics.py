"""Asking the server for the hints of many tables at once."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from pcdc_async.comparing.hints import Hint
from pcdc_async.mysql.queries import query
from pcdc_async.server.budget import timed_results, timed_sql
from pcdc_async.server.database import Database
from pcdc_async.source.table import TableName


@dataclass(frozen=True, slots=True)
class Statistics:
    now: datetime
    """The server's time before it gave the hints."""
    hints: dict[TableName, Hint]
    """A table that is gone or denied is left out."""
    seconds: float


async def read_statistics(database: Database, tables: Collection[TableName]) -> Statistics:
    """One statement for each schema. There must be a table."""
    names = defaultdict(list)
    for table in tables:
        names[table.database].append(table.name)
    asks = (query("change_hints", database=schema, names=some) for schema, some in names.items())
    packet = await database.run("polls", timed_sql(";\n".join(asks)))
    seconds, results = timed_results(packet)
    seen = {(row[0], database.fold(row[1])): row[2:] for result in results for row in result.rows}
    found = ((table, seen.get((table.database, database.fold(table.name)))) for table in tables)
    hints = {
        table: Hint(values[0], values[1], values[2], database.is_mariadb)
        for table, values in found
        if values
    }
    return Statistics(packet[0].rows[0][0], hints, seconds)

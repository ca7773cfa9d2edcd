"""The conditions of the promise that can be seen to be at risk, though none stops a capture."""

from pcdc_async.capture import Capture
from pcdc_async.mysql.text import quote
from pcdc_async.queries import query
from pcdc_async.table import add_stamp_sql


async def risks(capture: Capture) -> list[str]:
    settings, table, database = capture.settings, capture.source.table, capture.node.database
    stamp, found = quote(table.stamp.name), []
    if settings.commit_wait == "none":
        found.append(
            f'commit_wait = "none": a write that commits more than clock_skew '
            f"({settings.clock_skew:g} s) after its stamp can be lost"
        )
    if table.stamp.nullable:
        found.append(
            f"{stamp} allows NULL: after the first load, a write that leaves it NULL is missed"
        )
    if "on update" not in table.stamp_extra:
        found.append(f"{stamp} has no ON UPDATE: a write that does not set it is missed")
    sql = query("cascades", database=settings.database, name=settings.table)
    for (name,) in await database.rows("polls", sql):
        found.append(f"foreign key {quote(name)} cascades: that stamps no row and fires no trigger")
    if await database.value("polls", "SELECT @@innodb_flush_log_at_trx_commit") != 1:
        found.append(
            "innodb_flush_log_at_trx_commit is not 1: a crash can undo commits that were delivered"
        )
    return found


def suggestions(capture: Capture) -> list[str]:
    settings, table, found = capture.settings, capture.source.table, []
    if not settings.hard_deletes:
        found.append("a DELETE is not seen: delete softly (deleted_when), or set hard_deletes")
    if not ("on update" in table.stamp_extra and "invisible" in table.stamp_extra):
        alter = add_stamp_sql(capture.source.name, "pcdc_stamp", table.key, invisible=True)
        found.append(
            f"the safest stamp is one that only the database writes: {alter} "
            'Then set timestamp_column = "pcdc_stamp" and clock_skew = 0'
        )
    return found

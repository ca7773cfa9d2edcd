"""The highest version that each capture has delivered to a mirror, in `zzz_pcdc_mirrors`."""

from pcdc_async import Scope
from pcdc_async.destination import mark_key
from pcdc_async.toolkit import DatabaseError, Session, literal, quote
from pcdc_plugins.mirror.tables import FORMAT, NO_TABLE, RECORDS


async def raise_mark(
    session: Session, database: str, mirror: str, scope: Scope, name: str, version: int
) -> int:
    """Return the mark that was there. Its digits have one width, so they compare as bytes."""
    row = literal((_prefix(mirror) + mark_key(scope, name)).encode())
    records, digits = quote(database, RECORDS), literal(f"{version:020}".encode())
    sql = f"SELECT 1 FROM {quote(database, mirror)} LIMIT 0; "
    sql += f"SELECT record FROM {records} WHERE name = {row}"
    if version:
        sql += (
            f"; INSERT INTO {records} VALUES ({row}, {FORMAT}, {digits}) "
            f"ON DUPLICATE KEY UPDATE record = GREATEST(record, {digits})"
        )
    try:
        found = (await session.run(sql))[1].rows
    except DatabaseError as error:
        if error.code != NO_TABLE:
            raise
        return 0
    return int(found[0][0]) if found else 0


async def forget_marks(session: Session, database: str, mirror: str) -> None:
    first, last = (literal(name.encode()) for name in (_prefix(mirror), f"{_prefix(mirror)}~"))
    await session.run(
        f"DELETE FROM {quote(database, RECORDS)} WHERE name BETWEEN {first} AND {last}"
    )


def _prefix(mirror: str) -> str:
    return f"\0{mirror}\0"  # no table has this character in its name

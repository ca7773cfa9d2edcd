"""Emptying the mirror before it gets another primary key. The kit's `KeyRules` say when.

Each transaction checks the mirror's record before it commits, and so sees the change.
"""

import structlog

from pcdc_async import Batch, SetupError
from pcdc_async.destination import ROW_ID, KeyRules, Record
from pcdc_async.toolkit import Session, quote
from pcdc_plugins.mirror.tables import Table, write_record
from pcdc_plugins.mirror.writers import Writers

log = structlog.get_logger()

_DELETES_AT_ONCE = 10_000


async def has_rows(session: Session, table: Table, condition: str = "TRUE") -> bool:
    return bool(await session.query(f"SELECT 1 FROM {table.sql} WHERE {condition} LIMIT 1"))


async def key_rules(
    session: Session, table: Table, record: Record, batch: Batch, source_column: str | None
) -> KeyRules:
    return KeyRules(
        record=record,
        batch=batch,
        has_rows=await has_rows(session, table),
        source_column=source_column,
        name=f"the mirror {table.sql}",
        key=_key(batch),
        how_to_empty=f"run TRUNCATE TABLE {table.sql}",
    )


async def require_no_key(session: Session, table: Table, batch: Batch) -> None:
    """Of a table that we have never written."""
    if table.key or await has_rows(session, table):
        remedy = "" if ROW_ID in batch.columns else "alter it, or "
        raise SetupError(
            f"the mirror {table.sql} must have the source's primary key, {_key(batch)}: "
            f"{remedy}drop it and replay the capture"
        )


async def empty_for_new_key(session: Session, table: Table, rules: KeyRules) -> None:
    is_alone = await Writers(table.database, table.name, rules.batch).is_alone(session)
    rules.record.key_change = rules.change(table.key, is_alone)
    await write_record(session, table.database, table.name, rules.record)
    # A locking read waits for the rows of a transaction that has checked the record already.
    if rules.is_shared and await session.query(f"SELECT 1 FROM {table.sql} LIMIT 1 FOR UPDATE"):
        raise rules.shared_error()
    log.warning(
        "the key has changed: emptying the mirror; compare or replay fills it",
        mirror=table.sql,
        key=rules.key,
    )
    # So does a DELETE.
    await session.run("SET foreign_key_checks = 0")
    for name in table.sql, table.versions:
        while (await session.run(f"DELETE FROM {name} LIMIT {_DELETES_AT_ONCE}"))[0].matched:
            pass


def _key(batch: Batch) -> str:
    return f"({', '.join(map(quote, batch.key_columns))})"

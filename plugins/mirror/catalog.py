"""Asking the server about the mirror's table, and making the tables that we keep beside it."""

from pcdc_async import Column, SetupError
from pcdc_async.destination import KEY_BYTES, by_name
from pcdc_async.toolkit import Session, quote, render
from pcdc_plugins.mirror.tables import RECORDS, Table


async def describe(session: Session, database: str, name: str, max_packet: int) -> Table:
    """A table that does not exist has no columns."""
    rows = await session.query(
        "SELECT column_name, column_type, is_nullable, character_set_name, collation_name, extra "
        f"FROM information_schema.columns WHERE {_named(database, name)} ORDER BY ordinal_position"
    )
    columns = [
        Column(column, kind, nullable == "YES", charset, collation)
        for column, kind, nullable, charset, collation, _ in rows
    ]
    generated = frozenset(row[0].lower() for row in rows if " GENERATED" in row[5])
    parts = await session.query(
        "SELECT column_name, sub_part FROM information_schema.statistics "
        f"WHERE {_named(database, name)} AND index_name = 'PRIMARY'"
    )
    key = {column.lower(): prefix for column, prefix in parts}
    return Table(database, name, by_name(columns), key, generated, max_packet)


async def check_engine(session: Session, table: Table) -> None:
    if not await session.query(
        "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine) "
        f"WHERE {_named(table.database, table.name)} AND transactions = 'YES'"
    ):
        raise SetupError(
            f"the mirror must be a table with transactions: "
            f"run ALTER TABLE {table.sql} ENGINE=InnoDB, ROW_FORMAT=DYNAMIC, KEY_BLOCK_SIZE=0"
        )


async def create_bookkeeping(session: Session, table: Table) -> None:
    await session.run(f"""
        CREATE TABLE IF NOT EXISTS {quote(table.database, RECORDS)} (
          name VARBINARY(255) PRIMARY KEY, format INT NOT NULL, record MEDIUMBLOB NOT NULL
        ) ENGINE=InnoDB;
        CREATE TABLE IF NOT EXISTS {table.versions} (
          row_key VARBINARY({KEY_BYTES}) PRIMARY KEY, precedence BIGINT NOT NULL
        ) ENGINE=InnoDB ROW_FORMAT=DYNAMIC""")


def _named(database: str, name: str) -> str:
    return render("table_schema = {d} AND table_name = {t}", d=database, t=name)

"""Dropping a column and changing its type, which old values or a user's view may prevent."""

import asyncpg
import structlog

from pcdc_async import Column, SetupError
from pcdc_async.destination import common_type
from pcdc_plugins.postgres.column_types import converted, type_of
from pcdc_plugins.postgres.connections import Session, savepoint
from pcdc_plugins.postgres.notes import Place
from pcdc_plugins.postgres.tables import Field

log = structlog.get_logger()

_VALUES_DO_NOT_FIT = asyncpg.DataError, asyncpg.IntegrityConstraintViolationError
# A view, a policy, a trigger or a generated column uses it. Or an index or default needs its type.
_IS_IN_USE = (
    asyncpg.DependentObjectsStillExistError,
    asyncpg.FeatureNotSupportedError,
    asyncpg.DatatypeMismatchError,
    asyncpg.UndefinedFunctionError,
    asyncpg.UndefinedObjectError,
)


async def drop_column(session: Session, place: Place, field: Field) -> bool:
    """Return whether it is gone. We never drop a user's view with it."""
    alter = f"ALTER TABLE {place.sql}"
    try:
        async with savepoint(session):
            await session.execute(f"{alter} DROP {field.sql}")
    except _IS_IN_USE as error:
        log.warning(
            "a column that the source no longer has stays until nothing uses it",
            table=place.sql,
            column=field.name,
            reason=_reason(error),
        )
        await session.execute(f"{alter} ALTER {field.sql} DROP NOT NULL")
        return False
    log.info("dropped a column", table=place.sql, column=field.name)
    return True


async def change_type(
    session: Session, place: Place, field: Field, held: Column, wanted: Column, is_key: bool
) -> Column:
    """Return the source's type that the column has afterwards, which is `wanted` or wider."""
    both = common_type(held, wanted, key=is_key)
    for column in wanted, both:
        new = type_of(column)
        if new == field.type or (column is not wanted and new == type_of(held)):
            return column
        sql = (
            f"ALTER TABLE {place.sql} ALTER {field.sql} TYPE {new} "
            f"USING {converted(field.sql, field.type, new, is_key)}"
        )
        try:
            async with savepoint(session):
                await session.execute(sql)
        except _IS_IN_USE as error:
            reason = _reason(error)
            if type_of(both) != type_of(held):
                raise SetupError(
                    f"the column {field.sql} of {place.sql} must become {new}, but {reason}. "
                    f"In one transaction, drop what uses the column, run {sql}, and create it "
                    "again. Changes wait until then"
                ) from None
        except _VALUES_DO_NOT_FIT:
            reason = "the table has values that the new type lacks"
        else:
            log.info("changed the type of a column", sql=sql)
            return column
        log.warning(
            "a column keeps a wider type for now", table=place.sql, column=field.name, reason=reason
        )
    raise SetupError(
        f"the column {field.sql} of {place.sql} cannot become {type_of(wanted)}, since {reason}: "
        "alter it by hand, or drop the table, which is then loaded again"
    )


def _reason(error: asyncpg.PostgresError) -> str:
    return str(error.detail or error.args[0]).replace("\n", ", ")

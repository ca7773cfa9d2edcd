"""Copying the rows of one of our tables to another store, in bounded steps."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from pcdc_async.mysql.text import Sql, quote
from pcdc_async.state.server import Rows, StateServer

_ROWS_A_PAGE, _BYTES_A_PAGE = 200, 2**20
_ON_THE_SOURCES_CLOCK = {
    *("lower_boundary", "upper_boundary", "goal", "sealed_at", "progress_datetime")
}
"""Every other time in our tables is on the state's clock."""
_ABOUT_THE_PLACE = {"birth"}
"""These columns say nothing in another store."""
_FIRST_REAL_TIME, _LAST_REAL_TIME = datetime(1971, 1, 1), datetime(9999, 1, 1)
"""A time outside these stands for "never"."""


async def clock_difference(origin: StateServer, target: StateServer) -> timedelta:
    """How far the target's clock is ahead. It errs so that times move into the past."""
    before, there, after = await origin.now(), await target.now(), await origin.now()
    return timedelta(0) if before <= there <= after else there - after


async def copy_rows(origin: StateServer, target: StateServer, name: str, shift: timedelta) -> int:
    """Returns their number. `shift` is added to the times that are on the state's clock."""
    wanted = await _names(target, "our_columns", name)
    # A table that was the Java library's may have columns that we never use.
    columns = [column for column in await _names(origin, "our_columns", name) if column in wanted]
    columns = [column for column in columns if column not in _ABOUT_THE_PLACE]
    shifts = [timedelta(0) if column in _ON_THE_SOURCES_CLOCK else shift for column in columns]
    insert = partial(target.sql, "add_copied_rows", table=target.table(name))
    count = 0
    async for page in _pages(origin, name, columns):
        rows = (target.literal(list(map(_shifted, row, shifts))) for row in page)
        await target.run(insert(columns=_listed(columns), rows=Sql(", ".join(rows))))
        count += len(page)
    return count


async def _pages(state: StateServer, name: str, columns: Sequence[str]) -> AsyncIterator[Rows]:
    """One row of the ledger may have megabytes, so the sizes are read before the rows."""
    key = await _names(state, "our_primary_key", name)
    select = partial(state.sql, "rows_to_copy", table=state.table(name), key=_listed(key))
    size = " + ".join(f"COALESCE(LENGTH({quote(column)}), 0)" for column in columns)
    rest = Sql("TRUE")
    while sizes := await state.rows(select(columns=Sql(size), condition=rest, limit=_ROWS_A_PAGE)):
        for count in _page_lengths([size for (size,) in sizes]):
            page = await state.rows(select(columns=_listed(columns), condition=rest, limit=count))
            if not page:
                return
            yield page
            rest = _after(state, key, [page[-1][columns.index(column)] for column in key])


def _page_lengths(sizes: Sequence[int]) -> list[int]:
    lengths, room = list[int](), 0
    for size in sizes:
        if not lengths or size > room:
            lengths.append(0)
            room = _BYTES_A_PAGE
        lengths[-1] += 1
        room -= size
    return lengths


def _after(state: StateServer, key: Sequence[str], values: Sequence[Any]) -> Sql:
    column, value = quote(key[0]), state.literal(values[0])
    if len(key) == 1:
        return Sql(f"{column} > {value}")
    later = _after(state, key[1:], values[1:])
    return Sql(f"{column} >= {value} AND ({column} > {value} OR {later})")


def _shifted(value: Any, shift: timedelta) -> Any:
    is_time = isinstance(value, datetime) and _FIRST_REAL_TIME < value < _LAST_REAL_TIME
    return value + shift if is_time else value


async def _names(state: StateServer, statement: str, table: str) -> list[str]:
    return [name.lower() for (name,) in await state.rows(state.sql(statement, name=table))]


def _listed(columns: Sequence[str]) -> Sql:
    return Sql(", ".join(map(quote, columns)))

"""Asking a server who it is, and for samples of its rows."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable

from pcdc_async.config import SourceSettings
from pcdc_async.mysql.failures import Code, DatabaseError
from pcdc_async.mysql.queries import query, select_within
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.state.identity.facts import MOST_TABLES, Facts, Question, Sample
from pcdc_async.state.server import Rows

Ask = Callable[[str], Awaitable[Rows]]
"""Runs a statement on the source."""

_ROWS = 32
_SECONDS_TO_ANSWER, _SECONDS_TO_SAMPLE, _SECONDS_FOR_ALL_SAMPLES = 1.0, 0.25, 1.0
_MOST_TABLES_TRIED = 4 * MOST_TABLES
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


async def meet(ask: Ask, settings: SourceSettings) -> Facts:
    """All facts but the samples."""
    ((server, *gtids),) = await ask(query("server_and_gtids", whoami=query("whoami")))
    return Facts(
        database=settings.database,
        addresses=(settings.address,),
        servers=(server,),
        gtid_sources=tuple(dict.fromkeys(_UUID.findall("".join(gtids)))),
    )


async def answer(ask: Ask, questions: Iterable[Question]) -> dict[Question, tuple[int, ...]]:
    """The questions about a table that is locked or slow are left out."""
    answers, slow = {}, set()
    for question in dict.fromkeys(questions):
        if question.table not in slow:
            if (checksums := await _checksums(ask, question, _SECONDS_TO_ANSWER)) is None:
                slow.add(question.table)
            else:
                answers[question] = checksums
    return answers


async def take_samples(ask: Ask, questions: list[Question]) -> tuple[Sample, ...]:
    """Of the first tables that answer in time, until enough of them have had rows."""
    samples, give_up = [], time.monotonic() + _SECONDS_FOR_ALL_SAMPLES
    for question in questions[:_MOST_TABLES_TRIED]:
        if (checksums := await _checksums(ask, question, _SECONDS_TO_SAMPLE)) is not None:
            samples.append(Sample(question, checksums))
        if sum(bool(s.checksums) for s in samples) == MOST_TABLES or time.monotonic() > give_up:
            break
    return tuple(samples)


async def _checksums(ask: Ask, question: Question, seconds: float) -> tuple[int, ...] | None:
    """None if it takes too long. A table or a column that is missing or denied has no rows."""
    values = (query("sampled_value", column=quote(name)) for name in question.columns)
    order = (quote(name) + " DESC" * descends for name, descends in question.order)
    sql = query(
        "sample",
        select=select_within(seconds),
        values=Sql(", ".join(values)),
        table=question.table.sql,
        order=Sql(", ".join(order) or "NULL"),
        limit=_ROWS,
    )
    try:
        return tuple(sorted({checksum for (checksum,) in await ask(sql)}))
    except DatabaseError as error:
        is_late = error.timed_out or error.code in (Code.LOCK_TIMEOUT, Code.TABLE_CHANGED)
        if not error.is_from_server or (error.transient and not is_late):
            raise
        return None if is_late else ()

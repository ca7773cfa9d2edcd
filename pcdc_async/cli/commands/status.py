"""`status`: every capture as the database shows it, whether or not a daemon is running."""

import asyncio
import contextlib
import time
from argparse import Namespace

import msgspec

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.sealing.barrier import Barrier
from pcdc_async.sealing.samples import Blocker
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.source.table import TableName
from pcdc_async.state.controls import REMOVED, Control
from pcdc_async.status import text
from pcdc_async.status.assessing import Assessor, Case
from pcdc_async.status.inspector import Inspector, Subject
from pcdc_async.status.model import BlockedBy, SkippedTable, Status
from pcdc_async.status.reading import needs_barrier

_HELD_AFTER = 0.5


class _Held(Exception):
    """Ends a wait at the barrier without cancelling a query."""


async def main(node: Node, arguments: Namespace) -> bool:
    await connect(node)
    inspector = Inspector(node.database, node.store, node.clock)
    cases, skipped = await _inspect(node, inspector)
    conflicts = await node.conflicts.find(case.finding.settings for case in cases)
    for case in cases:
        case.status.conflict = conflicts.get(case.status.capture)
    await asyncio.gather(*(_try_barrier(node, case) for case in cases))
    statuses = [case.status for case in cases]
    source = inspector.source(statuses)
    Assessor().assess(cases, node.settings, source)
    if arguments.json:
        report = {"captures": statuses, "skipped": skipped, "source": source}
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    else:
        print(*text.lines(statuses, skipped, source), sep="\n")
    return True


async def _inspect(node: Node, inspector: Inspector) -> tuple[list[Case], list[SkippedTable]]:
    found, controls = await discover(node, node.settings), await node.store.controls.read()
    subjects, skipped = [], [SkippedTable(table.table, table.reason) for table in found.skipped]
    for settings in found.captures:
        control = controls.get(settings.name) or Control()
        if control.is_removed:
            skipped.append(SkippedTable(settings.table, REMOVED))
        elif control.problem and settings.is_matched and not control.is_paused:
            skipped.append(SkippedTable(settings.table, control.problem))
        else:
            subjects.append(Subject(settings))

    cases = []
    await asyncio.gather(*(read() for read in (await inspector.survey(subjects)).values()))
    for finding in filter(None, map(inspector.finding, subjects)):
        settings = finding.settings
        is_paused = (controls.get(settings.name) or Control()).is_paused
        if finding.is_unusable and settings.is_matched and not is_paused:
            skipped.append(SkippedTable(settings.table, finding.status.error or ""))
        else:
            cases.append(Case.of(finding, is_paused))
    return cases, skipped


async def _try_barrier(node: Node, case: Case) -> None:
    """All captures do this at once, and so share the barrier's samples."""
    settings, status = case.finding.settings, case.status
    if case.is_paused or not needs_barrier(status, settings):
        return
    barrier = node.barrier(settings)
    try:
        await _find_blocker(barrier, TableName(settings.database, settings.table), status)
        status.guarantee = barrier.guarantee
    except (DatabaseError, SetupError) as error:
        status.error = status.error or str(error)


async def _find_blocker(barrier: Barrier, table: TableName, status: Status) -> None:
    """Wait at the barrier as a sealer would, until one writer has held us up for a moment."""
    first_seen: dict[object, float] = {}

    def on_held(blocker: Blocker) -> None:
        since = first_seen.setdefault((blocker.kind, blocker.connection_id), time.monotonic())
        if time.monotonic() - since > _HELD_AFTER:
            status.blocked_by = BlockedBy.of(blocker)
            raise _Held

    with contextlib.suppress(_Held):
        await barrier.wait(table, on_held)

"""`check`: every start-up check of every table, and nothing changed."""

import contextlib
import sys
from argparse import Namespace

from pcdc_async.api.errors import SetupError
from pcdc_async.delivery.loading import load_deliveries
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.server.role import RoleReader
from pcdc_async.service.checking.examination import Examined, examine
from pcdc_async.service.checking.report import error_text, report, unused_report
from pcdc_async.service.checking.script import remedy_script
from pcdc_async.service.checking.unused import find_unused
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.source.finding import Finding
from pcdc_async.source.matching import Found
from pcdc_async.state.install import Installer
from pcdc_async.status.model import SourceStatus
from pcdc_async.status.source import describe_source, source_lines


async def main(node: Node, arguments: Namespace) -> bool:
    found = await _connect(node)
    examined = await examine(node, found)
    conflicts = await node.conflicts.find(found.captures)
    for each in examined:
        if conflict := conflicts.get(each.name):
            each.warnings.append(Finding(conflict))
    controls = await node.store.controls.read()

    lines = [*report(examined, {name for name, control in controls.items() if control.is_paused})]
    lines += source_lines(await _source(node, examined))
    lines += [f"  warning: {node.state_warning}"] * bool(node.state_warning)
    with contextlib.suppress(SetupError):  # such as a newer format, which is among the errors
        lines += unused_report(await find_unused(node, found))
        startable = [e.settings for e in examined if e.probe or e.settings.is_pattern]
        if startable and await Installer(node.state, startable).plan(with_triggers=False):
            lines += [
                "",
                "The first run will create or upgrade our tables. `init --print` shows how.",
            ]
    findings = (finding for each in examined for finding in each.errors + each.warnings)
    lines += remedy_script(remedy for finding in findings for remedy in finding.remedies)
    print("\n".join(lines).lstrip("\n"), flush=True)

    if any(each.errors for each in examined):
        raise SetupError(error_text(examined))
    if failures := error_text(examined):
        print(f"pcdc-async: {failures}", file=sys.stderr)
    return not failures


async def _source(node: Node, examined: list[Examined]) -> SourceStatus:
    role = None
    with contextlib.suppress(SetupError, DatabaseError):  # the captures' checks name the cause
        role = await RoleReader(node.database).read()
    stamped = (e for e in examined if e.settings.compare and e.table and e.table.has_stamp)
    lacks_barrier = any(each.probe == "none" for each in stamped)
    return describe_source(node.database, node.state, role, lacks_barrier)


async def _connect(node: Node) -> Found:
    """Where the server cannot be reached, a fault of a handler is still named, and comes first."""
    try:
        await connect(node)
    except (SetupError, DatabaseError):
        load_deliveries(entry for entry in node.settings.capture if not entry.is_pattern)
        raise
    return await discover(node, node.settings)
